"""How many live streams a model worker takes at once."""

import logging
import time

from stenofarm.schemas.request import LiveOptions
from stenofarm.speech.family import Family
from stenofarm.speech.partials import PartialDecoder, StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import read_sample
from stenofarm.timebase import to_samples

logger = logging.getLogger(__name__)

GPU_SLOTS = 8
# The streams' Python code shares one core, however fast the model is.
_MAX_CPU_SLOTS = 16
# A usual step's audio.
_STEP = to_samples(6)
# With its finals and its VAD, a stream of unbroken speech costs this many times its steps.
_STREAM_COST = 1.2
# Steps queue behind each other long before the CPU is full. Jobs get what is left.
_MAX_UTILISATION = 0.8
# The first step is often slow, but a slow model is not worth a second.
_MAX_TRIALS, _TRIAL_SECONDS = 3, 1.5


def measure_cpu_slots(family: Family) -> int:
    options, samples = LiveOptions(), read_sample()[:_STEP]
    config = StreamConfig(len(samples), 0, 0, options.max_new_tokens)
    trials: list[float] = []
    while len(trials) < _MAX_TRIALS and sum(trials) < _TRIAL_SECONDS:
        start = time.perf_counter()
        PartialDecoder(family, RecognitionOptions(), config).step(samples)
        trials.append(time.perf_counter() - start)
    slots = slots_for(min(trials))
    logger.info("A live step takes %.2f s, so there are %d live slots", min(trials), slots)
    return slots


def slots_for(step_seconds: float) -> int:
    """Return how many streams with the default options keep up. Even a slow worker takes one."""
    share = _STREAM_COST * step_seconds / LiveOptions().chunk_seconds
    return min(max(int(_MAX_UTILISATION / share), 1), _MAX_CPU_SLOTS)
