"""The official SDKs, pointed at a farm. They check little, so each answer is checked here."""

import assemblyai as aai
import openai


def assemblyai_client(farm, key):
    settings = aai.Settings(base_url=farm.settings.url, api_key=key, polling_interval=0.1)
    return aai.Client(settings=settings)


def openai_client(farm, key, **options):
    return openai.OpenAI(base_url=f"{farm.settings.url}/v1", api_key=key, **options)


def strictly(model, json_text):
    """No field may be missing, or be of a type that merely converts."""
    return model.model_validate_json(json_text, strict=True)
