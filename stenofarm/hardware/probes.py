"""Each vendor's cards, from its tool or else its device nodes, before any variable hides some."""

import re
from dataclasses import replace

from stenofarm.hardware import cuda
from stenofarm.hardware.devices import Device
from stenofarm.hardware.machine import Machine
from stenofarm.hardware.visibility import Card, visible

_KIB = 2**10
_MIB = 2**20
_GB = 10**9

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


def nvidia(machine: Machine) -> list[Card]:
    report = machine.run("nvidia-smi", f"{_QUERY},mig.mode.current", _AS_CSV)
    # Looked for afterwards, because the tool creates the nodes when it is first to use the driver.
    has_driver = machine.has("dev/nvidiactl")
    cards = [card for card in _queried(report) if not _IMITATOR_NAME.match(card.device.name)]
    if cards and not has_driver:
        # Either WSL, which has no such nodes, or another vendor's stand-in for the tool.
        is_imitated = any(machine.has(node) for node in _IMITATOR_NODES)
        cards = [card for card in cards if _NVIDIA_NAME.match(card.device.name) and not is_imitated]
    if not cards:
        return _unmeasured("NVIDIA GPU", machine.numbers("dev", "nvidia")) if has_driver else []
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
        int(index): cuda.fault(driver, capability, machine.cuda)
        for index, driver, capability in rows
    }


def _with_mig_slices(cards: list[Card], partitioned: set[int], listing: str) -> list[Card]:
    blocks = _blocks(r"^GPU (\d+):", listing)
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
    if not machine.may_open("dev/kfd") or machine.has("dev/mkfd"):  # The second is Hygon's.
        return []
    cards: list[Card] = []
    for number in machine.numbers(_KFD_NODES):
        node = f"{_KFD_NODES}/{number}"
        facts = _properties(machine, node)
        is_gpu = facts.get("vendor_id") == _AMD_PCI_VENDOR and facts.get("simd_count")
        # A container sees the whole topology, and only its own render nodes.
        if is_gpu and machine.may_open(f"dev/dri/renderD{facts.get('drm_render_minor')}"):
            cards.append(_amd_card(machine, node, facts, len(cards)))
    if (listing := machine.environment.get("ROCR_VISIBLE_DEVICES")) is None:
        return cards
    # This variable acts below HIP, which counts what is left from 0.
    left = visible(cards, listing)
    return [replace(_with_id(card, str(index)), index=index) for index, card in enumerate(left)]


def _amd_card(machine: Machine, node: str, facts: dict[str, int], index: int) -> Card:
    drm = f"sys/class/drm/renderD{facts['drm_render_minor']}/device"
    vram = _bytes(machine.read(f"{drm}/mem_info_vram_total"))
    used = _bytes(machine.read(f"{drm}/mem_info_vram_used"))
    total = _properties(machine, f"{node}/mem_banks/0").get("size_in_bytes") or vram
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


def _properties(machine: Machine, folder: str) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) (\d+)$", machine.read(f"{folder}/properties"), re.MULTILINE)
    return {key: int(value) for key, value in pairs}


def metax(machine: Machine) -> list[Card]:
    rows = _METAX_ROW.findall(machine.run("mx-smi", "-L"))
    if not rows:
        return _unmeasured("MetaX GPU", _metax_nodes(machine))
    memory = _blocks(r"^GPU#(\d+)", machine.run("mx-smi", "--show-memory"))
    cards = []
    for index, (number, model, state) in enumerate(rows):
        sizes = dict(re.findall(r"\bvram (total|used) *: *(\d+) KB", memory.get(int(number), "")))
        total, used = (_bytes(sizes.get(key, ""), _KIB) for key in ("total", "used"))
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
    cards = _queried(machine.run("ixsmi", _QUERY, _AS_CSV))
    return cards or _unmeasured("Iluvatar GPU", machine.numbers("dev", "iluvatar"))


def mthreads(machine: Machine) -> list[Card]:
    cards = []
    for index, (name, usage) in enumerate(_MTHREADS_ROW.findall(machine.run("mthreads-gmi"))):
        used, total = next(iter(re.findall(r"(\d+)MiB *\((\d+)MiB\)", usage)), ("", ""))
        cards.append(Card(_device(index, name, _bytes(total, _MIB), _bytes(used, _MIB)), index))
    return cards or _unmeasured("Moore Threads GPU", machine.numbers("dev", "mtgpu."))


def ascend(machine: Machine) -> list[Card]:
    """One device per chip. The tool prints the host's numbers, but the runtime counts from 0."""
    cards: list[Card] = []
    model = None
    for line in machine.run("npu-smi", "info").splitlines():
        if model and (chip := _ASCEND_CHIP_ROW.match(line)):
            # A 910 has an empty DDR column and then HBM, a 310P only DDR.
            used, total = (re.findall(r"(\d+) */ *(\d+)", chip[1]) or [("", "")])[-1]
            device = _device(len(cards), f"Ascend {model}", _bytes(total, _MIB), _bytes(used, _MIB))
            cards.append(Card(device, len(cards)))
        elif card := _ASCEND_CARD_ROW.match(line):
            model = card[1].removeprefix("Ascend")
    if cards or not machine.has("dev/davinci_manager"):
        return cards
    return _unmeasured("Ascend NPU", machine.numbers("dev", "davinci"))


def _queried(report: str) -> list[Card]:
    return [
        Card(
            Device(index, name.strip(), _bytes(total, _MIB) or None, _bytes(free, _MIB)),
            int(index),
            uuids=(uuid,) if uuid.startswith("GPU-") else None,
        )
        for index, uuid, name, total, free in _QUERY_ROW.findall(report)
    ]


def _unmeasured(name: str, nodes: list[int]) -> list[Card]:
    # Nodes keep the host's numbers in a container, where runtimes count from 0.
    return [Card(Device(str(index), name), index) for index in range(len(nodes))]


def _device(index: int, name: str, total: int | None, used: int | None) -> Device:
    free = max(total - used, 0) if total and used is not None else None
    return Device(str(index), name, total or None, free)


def _with_id(card: Card, device_id: str) -> Card:
    return replace(card, device=replace(card.device, id=device_id))


def _blocks(heading: str, report: str) -> dict[int, str]:
    """The text under each heading, by the number that the heading captures."""
    parts = re.split(heading, report, flags=re.MULTILINE)
    return {int(number): text for number, text in zip(parts[1::2], parts[2::2], strict=True)}


def _bytes(text: str, unit: int = 1) -> int | None:
    number = text.strip().removesuffix(" MiB")
    return int(number) * unit if number.isdecimal() else None
