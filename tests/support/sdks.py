"""The official SDKs, pointed at a farm. They check little, so each answer is checked here."""

import assemblyai as aai
import openai
from assemblyai import types

TYPES = {
    "sentences": types.SentencesResponse,
    "paragraphs": types.ParagraphsResponse,
    "redacted-audio": types.RedactedAudioResponse,
    "word-search": types.WordSearchMatchResponse,
    "GET /v2/transcript": types.ListTranscriptResponse,
}


def assemblyai_client(farm, key):
    settings = aai.Settings(base_url=farm.settings.url, api_key=key, polling_interval=0.1)
    return aai.Client(settings=settings)


def check_answer(response):
    request = response.request
    last = request.url.path.rpartition("/")[2]
    if response.status_code == 200 and last not in ("upload", "srt", "vtt"):
        kind = TYPES.get(f"{request.method} {request.url.path}") or TYPES.get(last)
        strictly(kind or types.TranscriptResponse, response.read())


def transcriber_for(farm, key):
    client = assemblyai_client(farm, key)
    client.http_client.event_hooks["response"].append(check_answer)
    return aai.Transcriber(client=client)


def openai_client(farm, key, **options):
    return openai.OpenAI(base_url=f"{farm.settings.url}/v1", api_key=key, **options)


def strictly(model, json_text):
    """No field may be missing, or be of a type that merely converts."""
    return model.model_validate_json(json_text, strict=True)
