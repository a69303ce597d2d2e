"""Divides a device's free memory between the recogniser, the aligner and the torch pass.

vLLM takes a share of the device's *total* memory, for its weights, working memory and cache, and
will not start unless that much is free. So the shares are planned together: a second engine gets
only what the first has left, less the context that every process needs outside its share. After
its warm-up an engine also leaves a margin of the device free, and shrinks its cache to do so.
"""

from dataclasses import dataclass

from stenofarm.errors import FarmError
from stenofarm.hardware.devices import Accelerator, Device, Hardware
from stenofarm.speech.backends.vllm import options as settings
from stenofarm.speech.backends.vllm.arguments import STEP_TOKENS, step_tokens
from stenofarm.speech.backends.vllm.options import VllmOptions
from stenofarm.speech.backends.vllm.shapes import Shape

GIB = 1 << 30

# Estimates, which have not been measured on a device.
PROCESS_BYTES = GIB // 2
TORCH_WORKING_BYTES = GIB // 2
ACTIVATION_BYTES = GIB
GRAPH_BYTES = GIB // 2
# A 30 s chunk with its prompt and transcript, and room to stay cached from scoring to decoding.
_USUAL_TOKENS = 1024
# The aligner holds a request only for the step or two that read it.
_ALIGNER_STEPS = 2
# What `share_memory` asks of one device under default settings, rounded up and without the margin.
# These let a device be passed over before anything is downloaded.
_LEAST_GIB = {
    "whisper-tiny": 3.2,
    "whisper-base": 3.4,
    "whisper-small": 4.2,
    "whisper-medium": 6.7,
    "whisper-large-v3": 10.1,
    "whisper-large-v3-turbo": 6.2,
    "qwen3-asr-0.6b": 10.3,
    "qwen3-asr-1.7b": 12.9,
}


@dataclass(frozen=True)
class Shares:
    """Of each device's total memory."""

    recogniser: float
    aligner: float


# Where a device's memory is unknown. The rest is for the torch pass and the processes.
_BLIND = Shares(recogniser=0.5, aligner=0.25)


@dataclass(frozen=True)
class _Need:
    """In bytes on each device. `wanted` keeps a whole batch running."""

    least: float
    wanted: float


def margin_bytes(accelerator: Accelerator) -> int:
    """vLLM's `KV_CACHE_MARGIN_FLOOR_BYTES`."""
    return 3 * GIB if accelerator == "amd" else GIB


def least_bytes(model: str, accelerator: Accelerator) -> int:
    """Give the free memory that a catalogue model needs by default, and 0 for any other."""
    return int(_LEAST_GIB[model] * GIB) + margin_bytes(accelerator) if model in _LEAST_GIB else 0


def blind_shares(options: VllmOptions) -> Shares:
    return Shares(
        options.memory_share or _BLIND.recogniser, options.aligner_memory_share or _BLIND.aligner
    )


def share_memory(
    hardware: Hardware,
    options: VllmOptions,
    recogniser: Shape,
    aligner: Shape | None = None,
    torch_weight_bytes: int = 0,
) -> Shares:
    """No engine takes more than its batch can use, so that another worker may share the device.

    Raises `FarmError` (`out_of_memory`) if they cannot fit.
    """
    devices = hardware.devices
    totals = [device.total_bytes or 0 for device in devices]
    if not totals or not all(totals):
        return blind_shares(options)
    smallest = min(totals)
    networks = [(recogniser, options.memory_share, settings.MEMORY_SHARE)]
    if aligner:
        networks.append((aligner, options.aligner_memory_share, settings.ALIGNER_MEMORY_SHARE))
    needs = [
        _chosen(shape, share * smallest, setting, len(devices))
        if share
        else _estimated(shape, options, len(devices))
        for shape, share, setting in networks
    ]
    least = sum(need.least for need in needs) / smallest
    wanted = sum(need.wanted for need in needs) / smallest

    outside = [len(networks) * PROCESS_BYTES + margin_bytes(hardware.accelerator)] * len(devices)
    if torch_weight_bytes:
        outside[0] += PROCESS_BYTES + TORCH_WORKING_BYTES + torch_weight_bytes
    # An operator who sets every share is not held to estimates.
    if all(share for _, share, _ in networks):
        outside = [0] * len(devices)
    room = 1.0
    for device, total, taken in zip(devices, totals, outside, strict=True):
        free = total if device.free_bytes is None else device.free_bytes
        room = min(room, (free - taken) / total)
        if room < least:
            raise _does_not_fit(device, free, least * total + taken, options, bool(aligner))

    granted = min((room - least) / (wanted - least), 1) if wanted > least else 0
    shares = [(need.least + granted * (need.wanted - need.least)) / smallest for need in needs]
    return Shares(shares[0], shares[1] if aligner else 0)


def _estimated(shape: Shape, options: VllmOptions, devices: int) -> _Need:
    # vLLM's check at start-up allows one request a whole step of cross-attention
    # (`CrossAttentionManager`), though Whisper's uses far less.
    longest = shape.context + (step_tokens(options) if shape.audio_positions else 0)
    if shape.kind == "aligner":
        batch = _ALIGNER_STEPS * STEP_TOKENS
    else:
        batch = options.batch_size * (shape.audio_positions + min(shape.context, _USUAL_TOKENS))
    fixed = shape.weight_bytes / devices + ACTIVATION_BYTES + (0 if options.eager else GRAPH_BYTES)
    per_token = shape.cache_bytes_per_token / devices
    return _Need(fixed + per_token * longest, fixed + per_token * max(batch, longest))


def _chosen(shape: Shape, size: float, setting: str, devices: int) -> _Need:
    weights = shape.weight_bytes / devices
    if size <= weights:
        raise FarmError(
            "out_of_memory",
            f"{setting} allows {size / GIB:.1f} GiB, and the weights alone take "
            f"{weights / GIB:.1f} GiB. Raise it, or unset it to have it worked out.",
        )
    return _Need(size, size)


def _does_not_fit(
    device: Device, free: int, needed: float, options: VllmOptions, has_aligner: bool
) -> FarmError:
    ways = {
        f"lower {settings.MEMORY_SHARE}": options.memory_share,
        f"lower {settings.ALIGNER_MEMORY_SHARE}": has_aligner and options.aligner_memory_share,
        "stop what else uses the device": True,
        "set STENOFARM_ALIGNER=whisper": has_aligner,
        f"set {settings.EAGER}=true": not options.eager and not options.memory_share,
    }
    advice = ", ".join(way for way, applies in ways.items() if applies)
    return FarmError(
        "out_of_memory",
        f"The model needs {needed / GIB:.1f} GiB on {device.name} ({device.id}), which has "
        f"{free / GIB:.1f} GiB free. You can {advice}, or serve a smaller model.",
    )
