import sys
from collections.abc import Callable
from typing import NamedTuple

import pytest

from stenofarm.hardware.detection import describe, visibility_variables
from stenofarm.hardware.devices import Device, Hardware
from stenofarm.hardware.probes import installed_cuda
from tests.support import machines
from tests.support.machines import GIB, MIB, UUIDS, FakeMachine

CPU = Hardware("cpu")


class Vendor(NamedTuple):
    install: Callable
    tool: str | None
    variable: str
    name: str
    total_mib: int

    @property
    def tag(self):
        return self.install.__name__


VENDORS = [
    Vendor(machines.nvidia, "nvidia-smi", "CUDA_VISIBLE_DEVICES", "NVIDIA L4", 23034),
    Vendor(machines.amd, None, "HIP_VISIBLE_DEVICES", "AMD gfx90a", 65536),
    Vendor(machines.metax, "mx-smi", "MACA_VISIBLE_DEVICES", "MetaX MXC500", 65536),
    Vendor(machines.iluvatar, "ixsmi", "CUDA_VISIBLE_DEVICES", "Iluvatar BI-V150", 32768),
    Vendor(machines.mthreads, "mthreads-gmi", "MUSA_VISIBLE_DEVICES", "MTT S4000", 49152),
    Vendor(machines.ascend, "npu-smi", "ASCEND_RT_VISIBLE_DEVICES", "Ascend 910B3", 65536),
]


def each(vendors):
    return pytest.mark.parametrize("vendor", vendors, ids=lambda vendor: vendor.tag)


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path)


@each(VENDORS)
def test_each_vendor_is_found_with_its_memory(machine, vendor):
    vendor.install(machine)
    devices = tuple(
        Device(str(n), vendor.name, vendor.total_mib * MIB, (vendor.total_mib - used) * MIB)
        for n, used in machines.USED
    )
    assert machine.detect() == Hardware(vendor.tag, devices)


@each(VENDORS)
def test_a_list_keeps_its_order_and_ends_at_an_id_that_does_not_exist(machine, vendor):
    vendor.install(machine)
    assert machine.ids(**{vendor.variable: "2, 0,2,7,1"}) == ["2", "0"]
    assert machine.ids(**{vendor.variable: "all"}) == ["0", "1", "2"]


@each(VENDORS)
@pytest.mark.parametrize("listing", ["", "-1", "none", "NoDevFiles", "3", "-1,0", "²"])
def test_hiding_every_device_gives_the_cpu(machine, vendor, listing):
    vendor.install(machine)
    assert machine.detect(**{vendor.variable: listing}) == CPU


@each(VENDORS)
def test_container_runtimes_variables_change_nothing(machine, vendor):
    vendor.install(machine)
    runtimes = ["NVIDIA", "AMD", "IX", "ILUVATAR_COREX", "MTHREADS", "ASCEND"]
    variables = {f"{runtime}_VISIBLE_DEVICES": "2,5,6" for runtime in runtimes}
    assert machine.ids(**variables) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("install", "prefix"),
    [
        (machines.amd, "CUDA"),
        (machines.metax, "CUDA"),
        (machines.metax, "METAX"),
        (machines.metax, "MX"),
        (machines.iluvatar, "ILUVATAR"),
        (machines.mthreads, "CUDA"),
    ],
)
def test_other_spellings_are_honoured_and_kept_in_step(machine, install, prefix):
    install(machine)
    variable = f"{prefix}_VISIBLE_DEVICES"
    hardware = machine.detect(**{variable: "1,2"})
    assert [device.id for device in hardware.devices] == ["1", "2"]
    assert visibility_variables(hardware, hardware.devices[1:])[variable] == "2"


@pytest.mark.parametrize("install", [machines.nvidia, machines.metax, machines.iluvatar])
def test_uuids_and_unambiguous_prefixes_become_indexes(machine, install):
    install(machine)
    assert machine.ids(CUDA_VISIBLE_DEVICES=f"{UUIDS[2]},GPU-aa2") == ["2", "1"]
    assert machine.ids(CUDA_VISIBLE_DEVICES="GPU-bb,GPU-aa") == ["2"]
    assert machine.detect(CUDA_VISIBLE_DEVICES="GPU-cc") == CPU


@each(VENDORS)
@pytest.mark.parametrize("listing", [None, "2,1"])
def test_a_child_sees_exactly_the_device_it_was_given(machine, vendor, listing):
    vendor.install(machine)
    parent = {vendor.variable: listing} if listing else {}
    hardware = machine.detect(**parent)
    children = [
        machine.detect(**parent | visibility_variables(hardware, [one])) for one in hardware.devices
    ]
    assert len(children) == (2 if listing else 3)
    assert children == [Hardware(vendor.tag, (device,)) for device in hardware.devices]
    assert machine.detect(**parent | visibility_variables(hardware, [])) == CPU


@each([vendor for vendor in VENDORS if vendor.tool])
@pytest.mark.parametrize(
    "body", [None, "exit 9", "echo 'Usage: 1, 2 | 3'", r"printf '\377\376'", "kill -9 $$"]
)
def test_device_nodes_stand_in_for_a_missing_or_broken_tool(machine, vendor, body):
    vendor.install(machine)
    (machine.root / "bin" / vendor.tool).unlink()
    if body:
        machine.script(vendor.tool, body)
    hardware = machine.detect()
    assert hardware.accelerator == vendor.tag
    found = [(device.id, device.total_bytes, device.free_bytes) for device in hardware.devices]
    assert found == [(n, None, None) for n in "012"]


def test_a_tool_that_cannot_be_started_is_passed_over(machine):
    machines.nvidia(machine)
    machine.write("bin/nvidia-smi", "not a program")
    assert describe(machine.detect()) == "3 x NVIDIA GPU, memory unknown"


def test_a_uuid_that_cannot_be_checked_is_passed_on(machine):
    machine.nodes("nvidiactl", "nvidia3", "nvidia5")
    assert machine.ids(CUDA_VISIBLE_DEVICES=UUIDS[1]) == [UUIDS[1]]


def test_memory_that_the_tool_does_not_know_is_unknown(machine):
    machine.nvidia_smi([f"0, {UUIDS[0]}, NVIDIA GB10, [N/A], [N/A], [N/A]"])
    assert machine.detect() == Hardware("nvidia", (Device("0", "NVIDIA GB10"),))


def test_a_card_that_vllm_has_no_kernels_for_is_skipped_with_the_reason(machine):
    names = "Quadro P400", "NVIDIA GeForce RTX 4090", "Tesla T4"
    rows = [f"{n}, {UUIDS[n]}, {name}, 16384, 16000, [N/A]" for n, name in enumerate(names)]
    machine.nvidia_smi(rows, capabilities=["6.1", "8.9", "7.5"])
    assert machine.ids() == machine.ids(override="nvidia") == ["1", "2"]
    assert describe(machine.detect()).endswith(
        "Quadro P400 (0) is skipped: its compute capability is 6.1, and vLLM needs 7.5"
    )
    assert machine.detect(CUDA_VISIBLE_DEVICES="0").accelerator == "cpu"
    assert not machine.detect(CUDA_VISIBLE_DEVICES="1").unsuitable


@pytest.mark.parametrize(
    ("driver", "capabilities", "cuda", "objection"),
    [
        ("580.65.06", ["12.0"], 13, None),
        ("[N/A]", ["[N/A]"], 13, None),
        (
            "575.57.08",
            ["8.9"],
            13,
            "needs 580. Update the driver, or install the build for CUDA 12.9",
        ),
        ("575.57.08", ["8.9"], 12, None),
        ("470.256.02", [], 13, "needs 580. Update the driver"),
        ("470.256.02", [], 12, "needs 525. Update the driver"),
    ],
)
def test_the_driver_must_suit_the_installed_build(machine, driver, capabilities, cuda, objection):
    row = f"0, {UUIDS[0]}, NVIDIA L4, 23034, 23000, [N/A]"
    machine.nvidia_smi([row], driver=driver, capabilities=capabilities)
    hardware = machine.detect(cuda=cuda)
    assert hardware.accelerator == ("cpu" if objection else "nvidia")
    assert describe(hardware).endswith(objection or "GiB")
    assert machine.ids(override="nvidia", cuda=cuda) == ["0"]


@pytest.mark.parametrize(("built_for", "major"), [("'12.9'", 12), ("None", 13)])
def test_the_build_is_read_from_torch_without_importing_it(machine, monkeypatch, built_for, major):
    machine.write("torch/__init__.py", "raise ImportError")
    machine.write("torch/version.py", f"debug = False\ncuda: Optional[str] = {built_for}\n")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.syspath_prepend(machine.root)
    assert installed_cuda() == major


def test_wsl_has_no_nodes_and_keeps_its_tool_off_the_path(machine):
    row = f"0, {UUIDS[0]}, NVIDIA GeForce RTX 4090, 24564, 0, [N/A]"
    machine.nvidia_smi([row], folder="usr/lib/wsl/lib")
    assert machine.detect().devices == (Device("0", "NVIDIA GeForce RTX 4090", 24564 * MIB, 0),)


def test_cuda_is_told_to_number_cards_as_the_tool_does(machine):
    machines.nvidia(machine)
    hardware = machine.detect(CUDA_VISIBLE_DEVICES=f"{UUIDS[2]},{UUIDS[0]}")
    expected = {"CUDA_VISIBLE_DEVICES": "2,0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert visibility_variables(hardware, hardware.devices) == expected


def test_mig_slices_take_the_place_of_their_card(machine):
    machine.nvidia_smi(
        [
            f"{n}, {UUIDS[n]}, NVIDIA A100, 81920, 81000, {mode}"
            for n, mode in enumerate(["Enabled", "Disabled", "Enabled"])
        ],
        f"GPU 0: NVIDIA A100 (UUID: {UUIDS[0]})\n"
        "  MIG 3g.40gb     Device  0: (UUID: MIG-c1-01)\n"
        "  MIG 1g.10gb+me  Device  1: (UUID: MIG-d2-02)\n"
        f"GPU 1: NVIDIA A100 (UUID: {UUIDS[1]})\n"
        f"GPU 2: NVIDIA A100 (UUID: {UUIDS[2]})\n",
    )
    hardware = machine.detect()
    assert [device.id for device in hardware.devices] == ["MIG-c1-01", "MIG-d2-02", UUIDS[1]]
    assert hardware.devices[0] == Device("MIG-c1-01", "NVIDIA A100 MIG 3g.40gb", 40 * 10**9)
    assert machine.ids(CUDA_VISIBLE_DEVICES="MIG-d2") == ["MIG-d2-02"]
    assert machine.ids(CUDA_VISIBLE_DEVICES="0") == ["MIG-c1-01"]
    for device in hardware.devices:
        assert machine.detect(**visibility_variables(hardware, [device])).devices == (device,)


def test_the_only_mig_slice_of_a_container_goes_by_index(machine):
    machine.nvidia_smi(
        [f"0, {UUIDS[0]}, NVIDIA A30, [Insufficient Permissions], [N/A], Enabled"],
        f"GPU 0: NVIDIA A30 (UUID: {UUIDS[0]})\n  MIG 2g.12gb     Device  0: (UUID: MIG-c1-01)\n",
    )
    assert machine.ids() == machine.ids(CUDA_VISIBLE_DEVICES="MIG-c1-01") == ["0"]


def test_a_partitioned_card_whose_slices_are_not_listed_has_unknown_memory(machine):
    machine.nvidia_smi([f"0, {UUIDS[0]}, NVIDIA A30, 24576, 24000, Enabled"])
    assert machine.detect().devices == (Device("0", "NVIDIA A30"),)


@each(VENDORS[1:])
def test_a_stand_in_for_nvidia_smi_does_not_make_a_machine_nvidia(machine, vendor):
    vendor.install(machine)
    machine.nvidia_smi([f"0, {UUIDS[0]}, NVIDIA A100, 65536, 65000, [N/A]"])
    assert machine.detect().accelerator == vendor.tag
    assert machine.detect(**{vendor.variable: "-1"}) == CPU


@pytest.mark.parametrize("name", ["Iluvatar BI-V150", "Unheard-of X1"])
def test_nvidia_smi_that_names_another_make_is_not_believed(machine, name):
    machine.nvidia_smi([f"0, {UUIDS[0]}, {name}, 32768, 32000, [N/A]"])
    assert machine.detect() == CPU


def test_hip_counts_within_what_rocr_leaves(machine):
    machines.amd(machine)
    parent = {"ROCR_VISIBLE_DEVICES": "GPU-0000000000abc003,0", "HIP_VISIBLE_DEVICES": "1,0"}
    hardware = machine.detect(**parent)
    used = [(device.total_bytes - device.free_bytes) // MIB for device in hardware.devices]
    assert used == [1000, 3000]
    for device in hardware.devices:
        child = parent | visibility_variables(hardware, [device])
        assert child["HIP_VISIBLE_DEVICES"] == child["CUDA_VISIBLE_DEVICES"]
        assert machine.detect(**child).devices == (device,)
    assert machine.detect(ROCR_VISIBLE_DEVICES="") == CPU
    assert machine.detect(ROCR_VISIBLE_DEVICES="2", HIP_VISIBLE_DEVICES="2") == CPU


def test_an_amd_container_counts_only_its_own_render_nodes(machine):
    machines.amd(machine)
    machine.write("sys/class/drm/renderD130/device/product_name", "AMD Instinct MI210\n")
    for minor in (128, 129):
        (machine.root / f"dev/dri/renderD{minor}").unlink()
    expected = Device("0", "AMD Instinct MI210", 64 * GIB, 64 * GIB - 3000 * MIB)
    assert machine.detect().devices == (expected,)


def test_hygon_is_not_amd(machine):
    machine.kfd_gpu(1, vendor=0x1D94)
    assert machine.detect() == CPU
    machine.kfd_gpu(1)
    machine.nodes("mkfd")
    assert machine.detect() == CPU


def test_small_integrated_graphics_are_used_only_when_asked_for_and_alone(machine):
    machine.kfd_gpu(1, units=12, total=16 * GIB, target=110003)
    reason = "it has only 12 compute units"
    assert describe(machine.detect()) == f"CPU. AMD gfx1103 (0) is skipped: {reason}"
    assert describe(machine.detect("amd")).endswith(f"GiB. AMD gfx1103 (0) may not work: {reason}")
    machine.kfd_gpu(2)
    assert machine.ids() == machine.ids(override="amd") == ["1"]


def test_large_integrated_graphics_count_but_yield_to_nvidia(machine):
    machine.kfd_gpu(1, units=40, total=96 * GIB, vram=GIB, target=110501)
    assert machine.detect().devices == (Device("0", "AMD gfx1151", 96 * GIB),)
    machines.nvidia(machine)
    assert machine.detect().accelerator == "nvidia"


def test_a_child_keeps_its_parents_vendor_on_a_mixed_machine(machine):
    machines.nvidia(machine)
    machines.amd(machine)
    hardware = machine.detect("amd")
    assert machine.detect(**visibility_variables(hardware, hardware.devices)) == hardware


def test_an_unavailable_metax_card_gets_no_worker(machine):
    listing = (
        f"GPU#0    MXC550      0000:0a:00.0   Unavailable (UUID: {UUIDS[0]})\n"
        f"GPU#1    MXC550      0000:1a:00.0   Available (UUID: {UUIDS[1]})\n"
    )
    machine.tool("mx-smi", {"-L": listing})
    assert machine.ids() == ["1"]
    assert describe(machine.detect()).endswith("(0) is skipped: mx-smi calls it unavailable")


def test_each_chip_of_an_ascend_310p_card_is_a_device(machine):
    table = """\
| NPU     Name        | Health          | Power(W)     Temp(C)           Hugepages-Usage(page) |
| Chip    Device      | Bus-Id          | AICore(%)    Memory-Usage(MB)                        |
+=====================+=================+======================================================+
| 896     310P3       | OK              | NA           50                7000  / 7000          |
| 0       0           | 0000:05:00.0    | 0            15000/ 44280                            |
+---------------------+-----------------+------------------------------------------------------+
| 896     310P3       | Warning         | NA           48                0     / 0             |
| 1       1           | 0000:05:00.0    | 0            1500 / 43693                            |
"""
    machine.tool("npu-smi", {"info": table + machines.NPU_PROCESSES})
    hardware = machine.detect()
    assert hardware.devices == (
        Device("0", "Ascend 310P3", 44280 * MIB, 29280 * MIB),
        Device("1", "Ascend 310P3", 43693 * MIB, 42193 * MIB),
    )
    assert visibility_variables(hardware, hardware.devices[::-1]) == {
        "ASCEND_RT_VISIBLE_DEVICES": "0,1"
    }


def test_pci_ids_and_control_nodes_alone_prove_nothing(machine):
    for slot, vendor in enumerate(["0x10de", "0x1002", "0x9999", "0x1e3e", "0x1ed5", "0x19e5"]):
        machine.write(f"sys/bus/pci/devices/0000:0{slot}:00.0/vendor", vendor)
    assert machine.detect() == CPU
    machine.nodes("nvidiactl", "kfd", "mxcd", "davinci_manager", "dri/renderD128")
    assert machine.detect() == CPU


def test_an_override_probes_no_other_vendor_and_is_trusted(machine):
    machine.script("nvidia-smi", f": > {machine.root}/ran")
    assert machine.detect("cpu") == CPU
    assert machine.detect("ascend") == Hardware("ascend")
    assert not (machine.root / "ran").exists()
    machine.detect()
    assert (machine.root / "ran").exists()


@pytest.mark.parametrize("hardware", [CPU, Hardware("nvidia")])
def test_without_known_devices_the_environment_is_left_alone(hardware):
    assert visibility_variables(hardware, hardware.devices) == {}


def test_descriptions():
    l4 = Device("0", "NVIDIA L4", 23034 * MIB)
    t4 = Device("2", "Tesla T4", 15 * GIB)
    assert describe(CPU) == "CPU"
    assert describe(Hardware("metax")) == "metax, no device found"
    mixed = Hardware("nvidia", (l4, t4, l4))
    assert describe(mixed) == "2 x NVIDIA L4, 22.5 GiB each; Tesla T4, 15.0 GiB"
