"""Makes up transcripts, and stores them as completed jobs that the farm has yet to index."""

import json
from datetime import UTC, datetime

from stenofarm.models.tables import Job, new_id
from stenofarm.services import objects
from stenofarm.text.unicode import join_texts
from stenofarm.timebase import to_samples
from tests.support.farm import wait_for

WORD_SECONDS = 0.4


def segment(start, text, speaker=None, channel=None, with_words=True):
    """Its words are split at spaces and at `|`. Each lasts 0.3 s, and a pause of 0.1 s follows."""
    texts = text.replace("|", " ").split()
    starts = [round(start + WORD_SECONDS * n, 3) for n in range(len(texts))]
    labelled = {"speaker": speaker} if speaker else {}
    words = [
        {"word": word, "start": at, "end": round(at + 0.3, 3), "confidence": 0.5, **labelled}
        for word, at in zip(texts, starts, strict=True)
    ]
    return {
        "start": start,
        "end": words[-1]["end"],
        "text": text.replace("|", ""),
        "language": "en",
        "avg_logprob": -0.5,
        "no_speech_prob": 0.0,
        "channel": channel,
        "speaker": speaker,
        "words": words if with_words else [],
    }


def transcript_json(segments, duration, gaps=()):
    fields = {"duration": duration, "segments": segments, "model": "whisper-tiny"}
    fields |= {"text": join_texts(each["text"] for each in segments), "language": "en"}
    fields |= {"language_probability": 1.0, "gaps": list(gaps), "warnings": []}
    return json.dumps(fields).encode()


def job_row(tenant, duration, **columns):
    job_id = new_id("job")
    return Job(
        id=job_id,
        tenant=tenant,
        status="completed",
        progress=1.0,
        model="whisper-tiny",
        length=to_samples(duration),
        transcript_key=objects.transcript_key(job_id, "planted"),
        ended_at=datetime.now(UTC),
        **{"stored_options": {}, "filename": "talk.wav", **columns},
    )


def plant(farm, tenant, segments, duration=None, **columns):
    duration = duration or max(each["end"] for each in segments) + 10
    channels = len({each["channel"] for each in segments} - {None}) or None
    job = job_row(tenant, duration, media={"channels": channels}, **columns)
    farm.inside.storage.put(job.transcript_key, transcript_json(segments, duration))
    with farm.inside.database.transaction() as session:
        session.add(job)
    return job.id


def wait_until_indexed(http, **patience):
    wait_for(lambda: not http.get("/v1/search?q=a").json()["unindexed_jobs"], **patience)
