"""A live stream's messages, for the tests of what dialects make of them."""

from stenofarm.api.live.utterances import FinalCollector


def collected(messages):
    """Return the messages as a dialect gets them."""
    return filter(None, map(FinalCollector().collect, messages))


def _words(text, **fields):
    return [
        {"word": w, "start": 0.5, "end": 1.2345, "confidence": 0.9, **fields} for w in text.split()
    ]


def started(seconds):
    return {"type": "speech_started", "start": seconds}


def partial(settled, tentative=""):
    words = _words(settled, settled=True) + _words(tentative, settled=False)
    return {"type": "partial", "settled": settled, "tentative": tentative, "words": words}


def final(text, language="en"):
    return {"type": "final", "text": text, "language": language, "words": _words(text)}


def end(seconds, reason="pause"):
    return {"type": "utterance_end", "end": seconds, "reason": reason}
