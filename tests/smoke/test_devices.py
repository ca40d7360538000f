"""What holds for every back end's finder, and choosing one of the GPUs that it finds."""

import pytest

from gpuwheel import backends
from gpuwheel.smoke.machines import registered_finders
from gpuwheel.smoke.payload.devices import (
    Device,
    one_of_each_kind,
    search_for_gpus,
    visibility_variables,
    why_tests_were_simulated,
)

THIRD_VENDOR_FINDER = """
def find_gpus():
    return [{"name": "Toy 1", "arch": "toy1", "selector": "7"}]

def visibility_variables(selector):
    return {"TOY_DEVICES": selector or "none"}
"""


@pytest.mark.parametrize(
    ("device", "variables"),
    [
        (Device("H100", "sm_90", selector="GPU-1", backend="cuda"), {"CUDA": "GPU-1"}),
        (
            Device("MI300X", "gfx942", selector="3", backend="rocm"),
            {"ROCR": "3", "HIP": "0", "CUDA": "0"},
        ),
        (Device("RX", "gfx1100", selector="HIP:1", backend="rocm"), {"HIP": "1", "CUDA": "1"}),
        (Device("CPU", "x86_64"), {"ROCR": "", "HIP": "", "CUDA": ""}),
    ],
    ids=["nvidia", "amd", "amd without kfd", "cpu"],
)
def test_a_test_sees_no_gpu_but_its_own(device, variables):
    finders = {name: registered_finders()[name] for name in ("cuda", "rocm")}
    expected = {f"{prefix}_VISIBLE_DEVICES": value for prefix, value in variables.items()}
    assert visibility_variables(device, finders) == expected


def test_a_third_vendor_needs_only_its_finder(tmp_path):
    (tmp_path / "finder.py").write_text(THIRD_VENDOR_FINDER)
    finders = {"third": tmp_path / "finder.py"}
    (gpu,) = search_for_gpus("third", finders).gpus
    assert (gpu.arch, gpu.is_gpu, gpu.sm) == ("toy1", True, 0)
    assert visibility_variables(gpu, finders) == {"TOY_DEVICES": "7"}
    assert why_tests_were_simulated(gpu, finders) == ""
    assert visibility_variables(Device("CPU", "x86_64"), finders) == {"TOY_DEVICES": "none"}


def test_a_back_end_without_a_finder_says_so():
    assert "no way to find GPUs" in search_for_gpus("third", {}).why_none


def test_gpus_of_one_name_are_told_apart_by_their_architecture():
    gpus = [Device("AMD Radeon Graphics", arch) for arch in ("gfx1036", "gfx1151", "gfx1036")]
    assert one_of_each_kind(gpus) == gpus[:2]


def test_no_driver_has_to_be_mounted_into_debians_read_only_usr():
    needing_room = [backend for backend in backends.every() if backend.devices.mounts_driver]
    assert needing_room
    assert all(backend.toolkit.why_not_from_debian() for backend in needing_room)
