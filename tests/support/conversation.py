"""A recording of two speakers who take turns, and the networks that diarize it."""

from stenofarm.diarization.networks import SEGMENTATION, locate
from tests import voices
from tests.full.speaker_weights import speaker_weights
from tests.support import media

TURNS = ["A", "B", "A"]


def write_conversation(path):
    pause, english = media.silence(1), voices.speech("en")
    return media.write_audio(path, media.join(english, pause, voices.speech("de"), pause, english))


def supply_weights(folder):
    """Link the networks into `folder`. Until then, diarization that is pointed there fails."""
    for path in speaker_weights().glob("*.onnx"):
        (folder / path.name).unlink(missing_ok=True)
        (folder / path.name).symlink_to(path)


def without_embedding_network(folder):
    """Return `folder`, with which redaction works and diarization fails."""
    folder.mkdir(exist_ok=True)
    (folder / SEGMENTATION.name_in_folder).symlink_to(locate(SEGMENTATION, None))
    return folder
