"""Which AMD GPUs are found under each grant, in the kernel's list or by the HIP runtime."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuwheel import backends
from gpuwheel.backends.rocm import finder
from helpers import tool

# Each node's gfx_target_version and unique_id. The first is the CPU's.
NODES = {0: (0, 0), 2: (90010, 0xAB12 << 48), 3: (100301, 0), 10: (120001, 0xAB34 << 48)}
NAMES = {
    "ROCR": "ROCR_VISIBLE_DEVICES",
    "HIP": "HIP_VISIBLE_DEVICES",
    "CUDA": "CUDA_VISIBLE_DEVICES",
    "ORDINAL": "GPU_DEVICE_ORDINAL",
}


@pytest.fixture
def find(tmp_path, monkeypatch):
    """Give a function that finds the GPUs under some variables, with no others set."""

    def find_under(**variables):
        for name in NAMES.values():
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(NAMES.get(name, name), value)
        return finder.find_gpus(tmp_path / "nodes")

    return find_under


@pytest.fixture
def nodes(tmp_path):
    """A list of a CPU and three GPUs, as the kernel writes it."""
    for node, (version, unique_id) in NODES.items():
        (tmp_path / f"nodes/{node}").mkdir(parents=True)
        (tmp_path / f"nodes/{node}/properties").write_text(
            f"gfx_target_version {version}\ndrm_render_minor {128 + node}\nunique_id {unique_id}\n"
        )
    return tmp_path / "nodes"


@pytest.fixture
def kernel(nodes, tmp_path, monkeypatch):
    """Make that list pass for the kernel's own, and return the directory of its render nodes."""
    (tmp_path / "dri").mkdir()
    for node in NODES:
        (tmp_path / f"dri/renderD{128 + node}").touch()
    monkeypatch.setattr(finder, "_RENDER_NODES", tmp_path / "dri")
    monkeypatch.setattr(finder, "_is_in_sysfs", lambda descriptor: True)
    return tmp_path / "dri"


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    """Give a function that builds a stand-in HIP runtime, with no kernel driver behind it."""

    def build(path, major=7, *flags):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        source = Path(__file__).with_name("stand_in_hip.c")
        flags += ("-shared", "-fPIC", "-Wall", "-Werror", f"-DHIP_MAJOR={major}")
        tool("gcc", *flags, source, "-o", tmp_path / path)

    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    return build


def selectors(gpus):
    return [gpu["selector"] for gpu in gpus]


def test_gpus_are_read_from_the_kernels_list(kernel, find):
    assert [(gpu["arch"], gpu["selector"], gpu["simulated"]) for gpu in find()] == [
        ("gfx90a", "0", False),
        ("gfx1031", "1", False),
        ("gfx1201", "2", False),
    ]


def test_a_machine_with_no_gpu_says_so(find):
    with pytest.raises(RuntimeError, match="there is no AMD GPU with the amdgpu driver"):
        find()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ROCR": "2, 0"}, "20"),
        ({"ROCR": "GPU-ab34000000000000"}, "2"),
        ({"ROCR": "1,gpu-AB3"}, "12"),
        ({"ROCR": "1,GPU-ab,0"}, "1"),  # A start that two UUIDs share names neither.
        ({"ROCR": "1,1,0"}, "1"),
        ({"HIP": "1,1,0"}, "10"),
        ({"HIP": "2,7,0"}, "2"),
        ({"HIP": "GPU-ab34000000000000"}, "2"),
        ({"CUDA": "1"}, "1"),
        ({"ORDINAL": "2"}, "2"),
        ({"HIP": "2", "CUDA": "1", "ORDINAL": "0"}, "2"),
        ({"ROCR": "2,1", "HIP": "0"}, "2"),
        ({"ROCR": "1,2", "CUDA": "1"}, "2"),
        ({"ROCR": "1,2", "CUDA": "1,2", "ORDINAL": "1,2"}, "12"),  # As Slurm sets them.
    ],
)
def test_only_granted_gpus_are_found(kernel, find, variables, expected):
    assert selectors(find(**variables)) == list(expected)


@pytest.mark.parametrize(
    "variables",
    [{"ROCR": ""}, {"ROCR": "GPU-1234"}, {"HIP": ""}, {"CUDA": "-1"}, {"ROCR": "1", "HIP": "1"}],
)
def test_an_empty_grant_is_named(kernel, find, variables):
    with pytest.raises(RuntimeError, match="no AMD GPU is granted") as raised:
        find(**variables)
    assert all(f"{NAMES[name]}='{value}'" in str(raised.value) for name, value in variables.items())


entries = st.sampled_from(["0", "1", "2", "3", "-1", "", "x", "GPU-", "GPU-ab1", "GPU-ab3"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(list(NAMES)), st.lists(entries, max_size=4).map(",".join)))
def test_a_tests_variables_show_just_its_gpu_under_any_grant(kernel, find, grant):
    try:
        gpus = find(**grant)
    except RuntimeError:
        gpus = []
    assert len(set(selectors(gpus))) == len(gpus)
    for gpu in gpus:
        assert find(**grant, **finder.visibility_variables(gpu["selector"])) == [gpu]


def test_a_gpu_without_its_render_node_is_not_counted(kernel, find):
    (kernel / "renderD130").unlink()
    assert [(gpu["arch"], gpu["selector"]) for gpu in find(ROCR="1")] == [("gfx1201", "1")]


def test_a_container_gets_the_render_nodes_of_its_gpus_alone(kernel, nodes, monkeypatch):
    monkeypatch.setattr(finder.render_nodes, "__defaults__", (nodes,))
    devices = backends.get("rocm").devices
    (access,) = devices.container_access(["2"])
    assert access.nodes == ("/dev/kfd", str(kernel / "renderD138"))
    assert os.getgid() in access.groups
    assert devices.container_access(["HIP:0"]) == []


def test_a_list_that_is_not_the_kernels_is_simulated(nodes, find):
    assert {gpu["why_simulated"] for gpu in find()} == {"the list of GPUs is not the kernel's own"}
    with Path("/sys/devices/system/cpu/possible").open() as kernels_own:
        assert finder._is_in_sysfs(kernels_own.fileno())


@pytest.mark.parametrize("variable", ["HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_2"])
def test_a_gpu_that_passes_for_another_is_simulated(kernel, find, variable):
    (gpu,) = find(ROCR="1", **{variable: "10.3.0"})
    assert (gpu["arch"], gpu["simulated"]) == ("gfx1030", True)
    assert gpu["why_simulated"] == f"{variable} makes a gfx1031 pass for a gfx1030"
    (gpu,) = find(ROCR="1", **{variable: "10.3.1"})
    assert (gpu["arch"], gpu["simulated"]) == ("gfx1031", False)


def test_amds_model_is_simulated(kernel, find, tmp_path):
    assert all(gpu["simulated"] for gpu in find(HSA_MODEL_TOPOLOGY=str(tmp_path)))


def test_rocjitsu_is_simulated_even_beside_a_real_gpu(kernel, find, monkeypatch):
    monkeypatch.setattr(finder, "_mapped_files", lambda: ["/opt/rocm/lib/librocjitsu.so"])
    assert {gpu["why_simulated"] for gpu in find()} == {"AMD's emulator rocjitsu is loaded"}


@pytest.mark.toolchain
def test_without_kfd_the_runtime_is_asked(runtime, find):
    runtime("lib/libamdhip64.so.7")
    assert [(gpu["name"], gpu["arch"], gpu["driver"]) for gpu in find(HIP="2,1")] == [
        ("AMD Instinct MI210", "gfx90a", "HIP 7.2"),
        ("AMD Radeon RX 7900 XTX", "gfx1100", "HIP 7.2"),
    ]
    (gpu,) = find(CUDA="GPU-0000000300000000")
    assert gpu["selector"] == "HIP:1"
    assert gpu["why_simulated"] == "the HIP runtime answers without a kernel driver"


@pytest.mark.toolchain
def test_a_runtime_that_crashes_hides_no_other(runtime, find, tmp_path, monkeypatch):
    runtime("lib/libamdhip64.so.7", 7, "-DCRASHES")
    runtime("site/torch/lib/libamdhip64.so", 5)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert [gpu["arch"] for gpu in find()] == ["gfx1036", "gfx1100", "gfx90a"]
