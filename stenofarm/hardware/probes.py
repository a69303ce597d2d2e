"""Lists each vendor's cards, from its tool or else its device nodes.

There is one probe for each vendor, and it lists the cards before any visible-devices variable hides
some. `visible_cards` applies such a variable.
"""

import contextlib
import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from stenofarm.hardware.devices import Device

logger = logging.getLogger(__name__)

# Where drivers put their tools, which the PATH of a service often leaves out.
_TOOL_FOLDERS = ("usr/lib/wsl/lib", "opt/mxdriver/bin", "usr/local/corex/bin", "usr/local/sbin")
# A tool stuck inside its driver outlives even SIGKILL, so the wait for its end has a limit too.
_KILL_WAIT_S = 1.0

_KIB = 2**10
_MIB = 2**20
_GB = 10**9

_UUID_PREFIXES = ("GPU-", "MIG-")

# The CUDA version of the `gpu` extra.
_DEFAULT_CUDA = 13
# https://docs.nvidia.com/cuda/archive/13.0.0/cuda-toolkit-release-notes/
_OLDEST_DRIVERS = {12: 525, 13: 580}
_LOWEST_CAPABILITY = 7.5

_QUERY = "--query-gpu=index,uuid,name,memory.total,memory.free"
_AS_CSV = "--format=csv,noheader,nounits"
_QUERY_ROW = re.compile(r"^ *(\d+), *([^,\n]*), *([^,\n]+),([^,\n]*),([^,\n]*)", re.MULTILINE)

_NVIDIA_NAME = re.compile(r"NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN")
_IMITATOR_NAME = re.compile(r"Iluvatar|MetaX|MX[CN]\d|MTT|AMD|Radeon|Ascend|PPU", re.IGNORECASE)
_IMITATOR_NODES = ("dev/mxcd", "dev/iluvatar*", "dev/mtgpu*", "dev/davinci*", "dev/kfd")
_VERSIONS_ROW = re.compile(r"^ *(\d+), *([^,\n]*?) *(?:, *([^,\n]*?) *)?$", re.MULTILINE)
_MIG_ENABLED = re.compile(r"^ *(\d+),.*, *Enabled *$", re.MULTILINE)
_MIG_SLICE = re.compile(r"MIG +(\S*?(\d+)gb\S*) +Device +\d+: \(UUID: (MIG-[^)]+)\)")

_AMD_PCI_VENDOR = 0x1002
_KFD_NODES = "sys/class/kfd/kfd/topology/nodes"
# Graphics built into laptop and desktop processors end here. Ryzen AI Max starts at 32.
_MOST_INTEGRATED_COMPUTE_UNITS = 16
_SAME_MEMORY_TOLERANCE = 0.05

_METAX_PCI_VENDOR = "0x9999"
_METAX_ROW = re.compile(r"^GPU#(\d+) +(.+?) +[\da-fA-F]+:[\da-fA-F:.]+ +(.*)", re.MULTILINE)

_MTHREADS_ROW = re.compile(r"^ *\d+ +([^|\n]+?) *\| *[\da-fA-F]+:[^|\n]+\|(.*)", re.MULTILINE)

_ASCEND_CARD_ROW = re.compile(r"\| *\d+ +(\S+) *\| *[A-Za-z]+ *\|")
_ASCEND_CHIP_ROW = re.compile(r"\|[\d ]+\| *(?:[\da-fA-F]+:[\da-fA-F:.]+|NA) *\|(.*)")


@dataclass(frozen=True)
class Card:
    """A device, with what a variable may call it and whether it deserves a worker."""

    device: Device
    # The slices of a partitioned card share its index.
    index: int
    # None where the probe cannot tell, as opposed to a card that has none.
    uuids: tuple[str, ...] | None = None
    # Why it should get no worker, if so. Such a card still takes up its index.
    fault: str | None = None


@dataclass(frozen=True)
class Machine:
    """The tools, /dev and /sys of a machine. Any of them may be missing, fail or hang."""

    environment: Mapping[str, str]
    root: Path
    timeout_s: float
    # The major version of CUDA that vLLM is built for.
    cuda: int

    def run(self, tool: str, *arguments: str) -> str:
        """Return what the tool prints, or nothing if it is missing, fails or hangs."""
        folders = [self.environment.get("PATH", os.defpath)]
        folders += [str(self.root / folder) for folder in _TOOL_FOLDERS]
        program = shutil.which(tool, path=os.pathsep.join(folders))
        if program is None:
            return ""
        try:
            return self._output([program, *arguments])
        except (OSError, subprocess.SubprocessError) as error:
            logger.warning("%s gave no answer, so less is known of the devices: %s", tool, error)
            return ""

    def has(self, pattern: str) -> bool:
        return any(self.root.glob(pattern))

    def can_open(self, path: str) -> bool:
        return os.access(self.root / path, os.R_OK | os.W_OK)

    def read(self, path: str) -> str:
        try:
            return (self.root / path).read_text(errors="replace").strip()
        except OSError:
            return ""

    def numbers(self, folder: str, prefix: str = "") -> list[int]:
        """List every N for which `folder` holds an entry named `prefix` and then N, in order."""
        try:
            names = [entry.name for entry in (self.root / folder).iterdir()]
        except OSError:
            return []
        numbered = re.compile(re.escape(prefix) + "([0-9]+)")
        return sorted(int(match[1]) for name in names if (match := numbered.fullmatch(name)))

    def _output(self, command: list[str]) -> str:
        process = subprocess.Popen(
            command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # A group of its own, since some tools are scripts around the program that hangs.
            process_group=0,
        )
        try:
            output, _ = process.communicate(timeout=self.timeout_s)
        except BaseException:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate(timeout=_KILL_WAIT_S)
            raise
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return output.decode(errors="replace")


def visible_cards(cards: Sequence[Card], listing: str) -> list[Card]:
    """Return the cards that a visible-devices variable lists, up to an entry that names none.

    They are in the order listed. These are CUDA's rules, which the other vendors copy.
    """
    chosen: list[Card] = []
    for entry in listing.split(","):
        card = _find_card(cards, entry.strip())
        if card is None:
            break
        if card not in chosen:
            chosen.append(card)
    return chosen


def _find_card(cards: Sequence[Card], entry: str) -> Card | None:
    if entry.isdecimal():
        return next((card for card in cards if card.index == int(entry)), None)
    if not entry.startswith(_UUID_PREFIXES):
        return None
    if cards and all(card.uuids is None for card in cards):
        # Nothing here can check it, so it goes to the runtime as it is.
        return Card(Device(entry, cards[0].device.name), index=-1)
    matches = [
        card
        for card in cards
        if any(uuid.lower().startswith(entry.lower()) for uuid in card.uuids or ())
    ]
    is_unambiguous = len({card.index for card in matches}) == 1
    return matches[0] if is_unambiguous else None


def nvidia(machine: Machine) -> list[Card]:
    report = machine.run("nvidia-smi", f"{_QUERY},mig.mode.current", _AS_CSV)
    # Looked for afterwards, because the tool creates the nodes when it is first to use the driver.
    has_driver = machine.has("dev/nvidiactl")
    cards = [card for card in _parse_query(report) if not _IMITATOR_NAME.match(card.device.name)]
    if cards and not has_driver:
        # Either WSL, which has no such nodes, or another vendor's stand-in for the tool.
        is_imitated = any(machine.has(node) for node in _IMITATOR_NODES)
        cards = [card for card in cards if _NVIDIA_NAME.match(card.device.name) and not is_imitated]
    if not cards:
        return (
            _cards_from_nodes("NVIDIA GPU", machine.numbers("dev", "nvidia")) if has_driver else []
        )
    if partitioned := {int(index) for index in _MIG_ENABLED.findall(report)}:
        cards = _with_mig_slices(cards, partitioned, machine.run("nvidia-smi", "-L"))
    faults = _nvidia_faults(machine)
    return [replace(card, fault=faults.get(card.index)) for card in cards]


def _nvidia_faults(machine: Machine) -> dict[int, str | None]:
    """The tool of an old driver refuses a whole query that asks for the compute capability."""
    query = "--query-gpu=index,driver_version"
    report = machine.run("nvidia-smi", f"{query},compute_cap", _AS_CSV)
    rows = _VERSIONS_ROW.findall(report or machine.run("nvidia-smi", query, _AS_CSV))
    return {
        int(index): _cuda_fault(driver, capability, machine.cuda)
        for index, driver, capability in rows
    }


def installed_cuda() -> int:
    """Return the major version that torch was built for, without the seconds of an import."""
    spec = find_spec("torch")
    path = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    text = path.read_text() if path and path.is_file() else ""
    built_for = re.search(r"^cuda\b.*= ['\"](\d+)\.", text, re.MULTILINE)
    return int(built_for[1]) if built_for else _DEFAULT_CUDA


def _cuda_fault(driver: str, capability: str, cuda: int) -> str | None:
    """Return why vLLM cannot run on a card. A value that nvidia-smi lacks is no reason."""
    if re.fullmatch(r"\d+\.\d", capability) and float(capability) < _LOWEST_CAPABILITY:
        return f"its compute capability is {capability}, and vLLM needs {_LOWEST_CAPABILITY}"
    branch, oldest = driver.partition(".")[0], _OLDEST_DRIVERS.get(cuda, 0)
    if branch.isdecimal() and int(branch) < oldest:
        would_run_12 = int(branch) >= _OLDEST_DRIVERS[12]
        return (
            f"its driver is {driver}, and vLLM's build for CUDA {cuda} needs {oldest}. Update the "
            f"driver{', or install the build for CUDA 12.9' if would_run_12 else ''}"
        )
    return None


def _with_mig_slices(cards: list[Card], partitioned: set[int], listing: str) -> list[Card]:
    blocks = _split_by_heading(r"^GPU (\d+):", listing)
    if not blocks:
        # A whole card's memory says nothing about its slices.
        return [replace(card, device=Device(card.device.id, card.device.name)) for card in cards]
    found: list[Card] = []
    for card in cards:
        uuids = card.uuids or ()
        if card.index not in partitioned:
            # Once any card is partitioned, CUDA's indexes no longer follow the tool's.
            found.append(_with_id(card, uuids[0]) if uuids else card)
            continue
        for profile, gigabytes, uuid in _MIG_SLICE.findall(blocks.get(card.index, "")):
            # The profile gives a rounded size, and nothing about what is free.
            device = Device(uuid, f"{card.device.name} MIG {profile}", int(gigabytes) * _GB)
            found.append(Card(device, card.index, (uuid, *uuids)))
    if len(cards) == len(found) == 1:
        # The usual container. Older vLLM takes only indexes, and here one is enough.
        return [_with_id(found[0], str(found[0].index))]
    return found


def amd(machine: Machine) -> list[Card]:
    """Read from the kernel's topology, which is what ROCm numbers: its tools use another order."""
    if not machine.can_open("dev/kfd") or machine.has("dev/mkfd"):  # The second is Hygon's.
        return []
    cards: list[Card] = []
    for number in machine.numbers(_KFD_NODES):
        node = f"{_KFD_NODES}/{number}"
        facts = _read_properties(machine, node)
        is_gpu = facts.get("vendor_id") == _AMD_PCI_VENDOR and facts.get("simd_count")
        # A container sees the whole topology, and only its own render nodes.
        if is_gpu and machine.can_open(f"dev/dri/renderD{facts.get('drm_render_minor')}"):
            cards.append(_amd_card(machine, node, facts, len(cards)))
    if (listing := machine.environment.get("ROCR_VISIBLE_DEVICES")) is None:
        return cards
    # This variable acts below HIP, which counts what is left from 0.
    left = visible_cards(cards, listing)
    return [replace(_with_id(card, str(index)), index=index) for index, card in enumerate(left)]


def _amd_card(machine: Machine, node: str, facts: dict[str, int], index: int) -> Card:
    drm = f"sys/class/drm/renderD{facts['drm_render_minor']}/device"
    vram = _parse_bytes(machine.read(f"{drm}/mem_info_vram_total"))
    used = _parse_bytes(machine.read(f"{drm}/mem_info_vram_used"))
    total = _read_properties(machine, f"{node}/mem_banks/0").get("size_in_bytes") or vram
    # The card's figure for use does not describe a partition, or memory shared with the CPU.
    if not (total and vram and abs(total - vram) <= _SAME_MEMORY_TOLERANCE * total):
        used = None
    name = machine.read(f"{drm}/product_name") or _amd_architecture(facts)
    compute_units = facts["simd_count"] // (facts.get("simd_per_cu") or 1)
    is_integrated = compute_units <= _MOST_INTEGRATED_COMPUTE_UNITS
    return Card(
        _device(index, name, total, used),
        index,
        uuids=(f"GPU-{facts['unique_id']:016x}",) if facts.get("unique_id") else (),
        fault=f"it has only {compute_units} compute units" if is_integrated else None,
    )


def _amd_architecture(facts: dict[str, int]) -> str:
    major, rest = divmod(facts.get("gfx_target_version", 0), 10_000)
    minor, stepping = divmod(rest, 100)
    return f"AMD gfx{major}{minor:x}{stepping:x}" if major else "AMD GPU"


def _read_properties(machine: Machine, folder: str) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) (\d+)$", machine.read(f"{folder}/properties"), re.MULTILINE)
    return {key: int(value) for key, value in pairs}


def metax(machine: Machine) -> list[Card]:
    rows = _METAX_ROW.findall(machine.run("mx-smi", "-L"))
    if not rows:
        return _cards_from_nodes("MetaX GPU", _metax_nodes(machine))
    memory = _split_by_heading(r"^GPU#(\d+)", machine.run("mx-smi", "--show-memory"))
    cards = []
    for index, (number, model, state) in enumerate(rows):
        sizes = dict(re.findall(r"\bvram (total|used) *: *(\d+) KB", memory.get(int(number), "")))
        total, used = (_parse_bytes(sizes.get(key, ""), _KIB) for key in ("total", "used"))
        device = _device(index, f"MetaX {model.removeprefix('MetaX ')}", total, used)
        uuids = tuple(re.findall(r"UUID: ([\w-]+)", state)) or None
        fault = "mx-smi calls it unavailable" if state.startswith(("Un", "Not")) else None
        cards.append(Card(device, index, uuids, fault))
    return cards


def _metax_nodes(machine: Machine) -> list[int]:
    if not machine.has("dev/mxcd"):
        return []
    return [
        minor
        for minor in machine.numbers("dev/dri", "renderD")
        if machine.read(f"sys/class/drm/renderD{minor}/device/vendor") == _METAX_PCI_VENDOR
    ]


def iluvatar(machine: Machine) -> list[Card]:
    cards = _parse_query(machine.run("ixsmi", _QUERY, _AS_CSV))
    return cards or _cards_from_nodes("Iluvatar GPU", machine.numbers("dev", "iluvatar"))


def mthreads(machine: Machine) -> list[Card]:
    cards = []
    for index, (name, usage) in enumerate(_MTHREADS_ROW.findall(machine.run("mthreads-gmi"))):
        used, total = next(iter(re.findall(r"(\d+)MiB *\((\d+)MiB\)", usage)), ("", ""))
        cards.append(
            Card(_device(index, name, _parse_bytes(total, _MIB), _parse_bytes(used, _MIB)), index)
        )
    return cards or _cards_from_nodes("Moore Threads GPU", machine.numbers("dev", "mtgpu."))


def ascend(machine: Machine) -> list[Card]:
    """One device per chip. The tool prints the host's numbers, but the runtime counts from 0."""
    cards: list[Card] = []
    model = None
    for line in machine.run("npu-smi", "info").splitlines():
        if model and (chip := _ASCEND_CHIP_ROW.match(line)):
            # A 910 has an empty DDR column and then HBM, a 310P only DDR.
            used, total = (re.findall(r"(\d+) */ *(\d+)", chip[1]) or [("", "")])[-1]
            device = _device(
                len(cards), f"Ascend {model}", _parse_bytes(total, _MIB), _parse_bytes(used, _MIB)
            )
            cards.append(Card(device, len(cards)))
        elif card := _ASCEND_CARD_ROW.match(line):
            model = card[1].removeprefix("Ascend")
    if cards or not machine.has("dev/davinci_manager"):
        return cards
    return _cards_from_nodes("Ascend NPU", machine.numbers("dev", "davinci"))


def _parse_query(report: str) -> list[Card]:
    return [
        Card(
            Device(
                index, name.strip(), _parse_bytes(total, _MIB) or None, _parse_bytes(free, _MIB)
            ),
            int(index),
            uuids=(uuid,) if uuid.startswith("GPU-") else None,
        )
        for index, uuid, name, total, free in _QUERY_ROW.findall(report)
    ]


def _cards_from_nodes(name: str, nodes: list[int]) -> list[Card]:
    # Nodes keep the host's numbers in a container, where runtimes count from 0.
    return [Card(Device(str(index), name), index) for index in range(len(nodes))]


def _device(index: int, name: str, total: int | None, used: int | None) -> Device:
    free = max(total - used, 0) if total and used is not None else None
    return Device(str(index), name, total or None, free)


def _with_id(card: Card, device_id: str) -> Card:
    return replace(card, device=replace(card.device, id=device_id))


def _split_by_heading(heading: str, report: str) -> dict[int, str]:
    """Return the text under each heading, by the number that the heading captures."""
    parts = re.split(heading, report, flags=re.MULTILINE)
    return {int(number): text for number, text in zip(parts[1::2], parts[2::2], strict=True)}


def _parse_bytes(text: str, unit: int = 1) -> int | None:
    number = text.strip().removesuffix(" MiB")
    return int(number) * unit if number.isdecimal() else None
