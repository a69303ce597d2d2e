"""Divides a device's free memory between the recogniser, the aligner and the torch pass.

vLLM takes a share of the device's *total* memory, for its weights, working memory and cache, and
will not start unless that much is free. So the shares are planned together: a second engine gets
only what the first has left, less the context that every process needs outside its share.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from stenofarm.errors import PermanentError
from stenofarm.hardware.devices import Device
from stenofarm.speech.backends.vllm import options as settings
from stenofarm.speech.backends.vllm.arguments import STEP_TOKENS
from stenofarm.speech.backends.vllm.options import VllmOptions
from stenofarm.speech.backends.vllm.shapes import Shape

GIB = 1 << 30

# Estimates, which have not been measured on a device.
PROCESS_BYTES = GIB // 2
TORCH_WORKING_BYTES = GIB // 2
ACTIVATION_BYTES = GIB
_GRAPH_BYTES = GIB // 2
# A 30 s chunk with its prompt and transcript, and room to stay cached from scoring to decoding.
_USUAL_TOKENS = 1024
# The aligner holds a request only for the step or two that read it.
_ALIGNER_STEPS = 2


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


def blind_shares(options: VllmOptions) -> Shares:
    return Shares(
        options.memory_share or _BLIND.recogniser, options.aligner_memory_share or _BLIND.aligner
    )


def share_memory(
    devices: Sequence[Device],
    options: VllmOptions,
    recogniser: Shape,
    aligner: Shape | None = None,
    torch_weight_bytes: int = 0,
) -> Shares:
    """No engine takes more than its batch can use, so that another worker may share the device.

    Raises `PermanentError` (`out_of_memory`) if they cannot fit.
    """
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

    outside = [len(networks) * PROCESS_BYTES] * len(devices)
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
    longest = shape.audio_positions + shape.context
    if shape.kind == "aligner":
        batch = _ALIGNER_STEPS * STEP_TOKENS
    else:
        batch = options.batch_size * (shape.audio_positions + min(shape.context, _USUAL_TOKENS))
    fixed = shape.weight_bytes / devices + ACTIVATION_BYTES + (0 if options.eager else _GRAPH_BYTES)
    per_token = shape.cache_bytes_per_token / devices
    return _Need(fixed + per_token * longest, fixed + per_token * max(batch, longest))


def _chosen(shape: Shape, size: float, setting: str, devices: int) -> _Need:
    weights = shape.weight_bytes / devices
    if size <= weights:
        raise PermanentError(
            "out_of_memory",
            f"{setting} allows {size / GIB:.1f} GiB, and the weights alone take "
            f"{weights / GIB:.1f} GiB. Raise it, or unset it to have it worked out.",
        )
    return _Need(size, size)


def _does_not_fit(
    device: Device, free: int, needed: float, options: VllmOptions, has_aligner: bool
) -> PermanentError:
    ways = {
        f"lower {settings.MEMORY_SHARE}": options.memory_share,
        f"lower {settings.ALIGNER_MEMORY_SHARE}": has_aligner and options.aligner_memory_share,
        "stop what else uses the device": True,
        "set STENOFARM_ALIGNER=whisper": has_aligner,
        f"set {settings.EAGER}=true": not options.eager and not options.memory_share,
    }
    advice = ", ".join(way for way, applies in ways.items() if applies)
    return PermanentError(
        "out_of_memory",
        f"The model needs {needed / GIB:.1f} GiB on {device.name} ({device.id}), which has "
        f"{free / GIB:.1f} GiB free. You can {advice}, or serve a smaller model.",
    )
