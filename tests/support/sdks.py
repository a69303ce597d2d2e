"""The official SDKs, pointed at a farm. They check little, so each answer is checked here."""

import json
from datetime import datetime

import assemblyai as aai
import deepgram
import httpx
import openai
from assemblyai import types
from deepgram.types import ErrorResponseLegacyError, ListenV1AcceptedResponse, ListenV1Response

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


def deepgram_environment(farm):
    url, sockets = farm.settings.url, farm.settings.url.replace("http", "ws", 1)
    return deepgram.DeepgramClientEnvironment(
        base=url, production=sockets, agent=sockets, agent_rest=url
    )


def deepgram_client(farm, key, on_request=id, on_response=id):
    """Return a client whose HTTP answers are checked. `on_response` sees their heads first."""
    environment = deepgram_environment(farm)
    hooks = {"request": [on_request], "response": [on_response, check_deepgram_answer]}
    http = httpx.Client(event_hooks=hooks, timeout=60, trust_env=False)
    return deepgram.DeepgramClient(api_key=key, environment=environment, httpx_client=http)


def check_deepgram_answer(response):
    url = response.request.url
    if not response.is_success:
        assert all(dict(strictly(ErrorResponseLegacyError, response.read())).values())
    elif "callback" in url.params:
        strictly(ListenV1AcceptedResponse, response.read())
    elif url.path == "/v1/listen":
        deepgram_result(response.read())


def deepgram_result(json_text):
    """Validate as `strictly` does. The SDK's own validator keeps Pydantic from parsing the date."""
    fields = json.loads(json_text)
    fields["metadata"]["created"] = datetime.fromisoformat(fields["metadata"]["created"])
    return ListenV1Response.model_validate(fields, strict=True)


def strictly(model, json_text):
    """No field may be missing, or be of a type that merely converts."""
    return model.model_validate_json(json_text, strict=True)
