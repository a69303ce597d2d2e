"""Two voices that take turns, and the weights that tell them apart."""

from tests import voices
from tests.full.speaker_weights import speaker_weights
from tests.support import media

TURNS = ["A", "B", "A"]


def write_conversation(path):
    pause, english = media.silence(1), voices.speech("en")
    return media.write_audio(path, media.join(english, pause, voices.speech("de"), pause, english))


def supply_weights(folder):
    """Until then, a farm whose STENOFARM_SPEAKER_MODELS is this folder fails to find speakers."""
    for path in speaker_weights().glob("*.onnx"):
        (folder / path.name).symlink_to(path)
