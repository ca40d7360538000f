"""Which NVIDIA GPUs are found under each grant, and which a container is given."""

import pytest
from nvidia_toolkit import uuid_of

from gpuwheel import backends
from gpuwheel.backends.cuda import devices as cuda_devices
from gpuwheel.backends.cuda import finder
from gpuwheel.smoke.machines import describe_this_machine

pytestmark = pytest.mark.toolchain


@pytest.fixture
def granted(driver, monkeypatch):
    """Give a function that lists the GPUs found under some variables, of sm_80, 90 and 75."""
    driver(sm="80,90,75")

    def find(**variables):
        for prefix, value in variables.items():
            monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
        return [int(gpu["arch"].removeprefix("sm_")) for gpu in finder.find_gpus()]

    return find


def test_gpus_are_read_from_the_driver(driver):
    driver(sm="80,103")
    machine = describe_this_machine(["cuda", "cpu"])
    assert machine.why_no_gpu == {"cuda": ""}
    assert [(gpu.name, gpu.sm, gpu.selector) for gpu in machine.gpus] == [
        ("Stand-in 103", 103, "GPU-01010101-0101-0101-0101-010101010101"),
        ("Stand-in 80", 80, "GPU-00000000-0000-0000-0000-000000000000"),
    ]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CUDA": "1"}, [80]),
        ({"CUDA": f"{uuid_of(2)},GPU-01"}, [75, 90]),
        # The toolkit counts along the PCI bus, and the driver from the fastest GPU.
        ({"NVIDIA": "1"}, [90]),
        ({"NVIDIA": f"nvidia.com/gpu=0,{uuid_of(2)}"}, [80, 75]),
        ({"NVIDIA": "0,2", "CUDA": "0,1"}, [80]),
        # These are what a container is left with once it has its GPUs.
        ({"NVIDIA": "void"}, [90, 80, 75]),
        ({"NVIDIA": "4,5,7"}, [90, 80, 75]),
        ({"NVIDIA": "/var/run/nvidia-container-devices"}, [90, 80, 75]),
    ],
)
def test_only_granted_gpus_are_found(granted, variables, expected):
    assert granted(**variables) == expected


def test_an_index_follows_the_device_order(granted, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert granted(CUDA="1") == [90]


@pytest.mark.parametrize(
    "variables",
    [{"CUDA": ""}, {"CUDA": "NoDevFiles"}, {"NVIDIA": "none"}, {"NVIDIA": "2", "CUDA": "0"}],
)
def test_an_empty_grant_is_named(granted, variables):
    prefix, value = next(iter(variables.items()))
    with pytest.raises(RuntimeError, match=f"{prefix}_VISIBLE_DEVICES='{value}'"):
        granted(**variables)


def cdi_names(*selectors):
    ways = backends.get("cuda").devices.container_access(selectors)
    assert ways[0].hook_devices == selectors
    assert all(("CUDA_VISIBLE_DEVICES", ",".join(selectors)) in way.variables for way in ways)
    return [",".join(way.cdi_devices).replace("nvidia.com/gpu=", "") for way in ways[1:]]


def test_a_container_is_offered_all_only_if_all_are_meant(driver, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_devices, "_KERNELS_GPUS", tmp_path / "gpus")
    driver(sm="80,90")
    assert cdi_names(uuid_of(1)) == [uuid_of(1), "1", "gpu1"]
    assert cdi_names(uuid_of(1), uuid_of(0))[1:] == ["1,0", "gpu1,gpu0", "all"]


def test_no_index_is_trusted_where_a_cgroup_hides_gpus(driver, monkeypatch, tmp_path):
    for bus in ("0000:17:00.0", "0000:65:00.0"):
        (tmp_path / "gpus" / bus).mkdir(parents=True)
    monkeypatch.setattr(cuda_devices, "_KERNELS_GPUS", tmp_path / "gpus")
    driver()
    assert cdi_names(uuid_of(0)) == [uuid_of(0)]


def test_a_mig_instance_goes_by_its_own_uuid(driver, monkeypatch):
    driver(sm="90,90", defines=['NAME_SUFFIX=" MIG 1g.10gb"'])
    instance = uuid_of(1).replace("GPU", "MIG")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", instance)
    assert [gpu["selector"] for gpu in finder.find_gpus()] == [instance]
    assert cdi_names(instance) == [instance]
