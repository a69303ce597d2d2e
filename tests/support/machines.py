"""Made-up machines: tools that print in the vendors' formats, and trees for /dev and /sys."""

import shlex
from pathlib import Path

from stenofarm.hardware.detection import detect

MIB = 2**20
GIB = 2**30
UUIDS = [f"GPU-{head}-1111-2222-3333-444455556666" for head in ("aa10c0de", "aa20c0de", "bb30c0de")]
QUERY = "--query-gpu=index,uuid,name,memory.total,memory.free"
AS_CSV = "--format=csv,noheader,nounits"


class FakeMachine:
    def __init__(self, root: Path) -> None:
        self.root = root

    def detect(self, override=None, timeout_s=20, cuda=13, **variables):
        environment = {"PATH": str(self.root / "bin"), **variables}
        return detect(
            override, environment=environment, root=self.root, timeout_s=timeout_s, cuda=cuda
        )

    def ids(self, **variables):
        return [device.id for device in self.detect(**variables).devices]

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def nodes(self, *names):
        for name in names:
            self.write(f"dev/{name}")

    def script(self, name, body, folder="bin"):
        self.write(f"{folder}/{name}", f"#!/bin/sh\n{body}\n").chmod(0o755)

    def tool(self, name, answers, folder="bin"):
        """A tool that answers these arguments and refuses any others."""
        cases = "".join(
            f"{shlex.quote(arguments)}) printf %s {shlex.quote(answer)};;\n"
            for arguments, answer in answers.items()
        )
        self.script(name, f'case "$*" in\n{cases}*) exit 2;;\nesac', folder)

    def nvidia_smi(self, rows, listing="", folder="bin", driver="580.65.06", capabilities=None):
        """With no `capabilities`, it is the tool of a driver that lacks that field."""
        rows, versions = list(rows), "--query-gpu=index,driver_version"
        answers = {f"{QUERY},mig.mode.current {AS_CSV}": "\n".join(rows) + "\n", "-L": listing}
        answers[f"{versions} {AS_CSV}"] = "".join(f"{n}, {driver}\n" for n in range(len(rows)))
        if capabilities := ["8.9"] * len(rows) if capabilities is None else capabilities:
            lines = (f"{n}, {driver}, {each}\n" for n, each in enumerate(capabilities))
            answers[f"{versions},compute_cap {AS_CSV}"] = "".join(lines)
        self.tool("nvidia-smi", answers, folder)

    def kfd_gpu(self, node, *, units=104, total=64 * GIB, vram=None, target=90010, vendor=0x1002):
        self.nodes("kfd", f"dri/renderD{127 + node}")
        nodes = "sys/class/kfd/kfd/topology/nodes"
        self.write(f"{nodes}/0/properties", "cpu_cores_count 16\nsimd_count 0\nvendor_id 0\n")
        self.write(
            f"{nodes}/{node}/properties",
            f"cpu_cores_count 0\nsimd_count {units * 4}\nsimd_per_cu 4\n"
            f"gfx_target_version {target}\nvendor_id {vendor}\n"
            f"drm_render_minor {127 + node}\nunique_id {0xABC000 + node}\n",
        )
        bank = f"heap_type 1\nsize_in_bytes {total}\n"
        self.write(f"{nodes}/{node}/mem_banks/0/properties", bank)
        drm = f"sys/class/drm/renderD{127 + node}/device"
        self.write(f"{drm}/mem_info_vram_total", f"{vram or total}\n")
        self.write(f"{drm}/mem_info_vram_used", f"{node * 1000 * MIB}\n")


# Each of these installs three cards, of which card N has (N + 1) * 1000 MiB in use.
USED = [(0, 1000), (1, 2000), (2, 3000)]


def nvidia(machine):
    machine.nodes("nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1", "nvidia2")
    machine.nvidia_smi(
        f"{n}, {UUIDS[n]}, NVIDIA L4, 23034, {23034 - used}, [N/A]" for n, used in USED
    )


def amd(machine):
    for node in (1, 2, 3):
        machine.kfd_gpu(node)


def metax(machine):
    machine.nodes("mxcd")
    for minor, vendor in enumerate(["0x1a03", "0x9999", "0x9999", "0x9999"], start=128):
        machine.nodes(f"dri/renderD{minor}")
        machine.write(f"sys/class/drm/renderD{minor}/device/vendor", f"{vendor}\n")
    version = "mx-smi  version: 2.2.9\n"
    listing = "".join(
        f"GPU#{n}    MXC500      0000:{n}a:00.0   Available (UUID: {UUIDS[n]})\n" for n, _ in USED
    )
    memory = "".join(
        f"GPU#{n}  MXC500  0000:{n}a:00.0\n"
        "    Memory\n"
        "        vis_vram total                            : 262144 KB\n"
        "        vis_vram used                             : 1024 KB\n"
        "        vram total                                : 67108864 KB\n"
        f"        vram used                                 : {used * 1024} KB\n"
        "        xtt total                                 : 500000000 KB\n\n"
        for n, used in USED
    )
    machine.tool("mx-smi", {"-L": version + listing, "--show-memory": version + memory})


def iluvatar(machine):
    machine.nodes("iluvatar0", "iluvatar1", "iluvatar2")
    rows = "".join(
        f"{n}, {UUIDS[n]}, Iluvatar BI-V150, 32768, {32768 - used}\n" for n, used in USED
    )
    machine.tool("ixsmi", {f"{QUERY} {AS_CSV}": rows})


def mthreads(machine):
    machine.nodes("mtgpu.0", "mtgpu.1", "mtgpu.2")
    rows = "".join(
        f"{n}    MTT S4000      |00000000:{n}a:00.0    |0%    {used}MiB(49152MiB)\n"
        "     Physical       |16x(16x)            |41C   YES\n"
        for n, used in USED
    )
    head = (
        "    mthreads-gmi:1.14.0          Driver Version:2.7.0\n"
        "ID   Name           |PCIe                |%GPU  Mem\n"
    )
    processes = "Processes:\nID   PID       Process name     GPU Memory\n0    812    python  9MiB\n"
    machine.tool("mthreads-gmi", {"": head + rows + processes})


NPU_PROCESSES = """\
| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |
| 4       0                 | 812           | python                   | 900                     |
"""


def ascend(machine):
    """A container that was given the host's cards 4 to 6."""
    machine.nodes("davinci_manager", "davinci4", "davinci5", "davinci6")
    head = (
        "| NPU   Name     | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|\n"
        "| Chip           | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |\n"
    )
    rows = "".join(
        f"| {n + 4}     910B3    | OK            | 95.0        41                0    / 0      |\n"
        f"| 0              | 0000:C{n}:00.0  | 0           0    / 0          {used} / 65536    |\n"
        "+================+===============+====================================================+\n"
        for n, used in USED
    )
    machine.tool("npu-smi", {"info": head + rows + NPU_PROCESSES})
