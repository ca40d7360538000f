"""Which host builds an Arm cell, and with which entry of the lock. Nothing is resolved for real."""

import platform
from dataclasses import replace
from pathlib import Path

import pytest

from generated_pipelines import github_jobs
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.project.metadata import WITHOUT_PYTHON
from gpuwheel.toolchains import locking
from gpuwheel.toolchains.host import why_not_buildable
from gpuwheel.toolchains.lockfile import read_lock, write_lock
from gpuwheel.toolchains.model import LoadPins, LockedToolchain
from gpuwheel.toolchains.request import request_for
from gpuwheel.toolchains.toolchain import Toolchain
from helpers import append_to, commit_all

ARM = '[[build]]\narch = "aarch64"\n'
CUDA = f'{ARM}cuda = "13.0"\ntargets = "9.0"\n'
LOCK = Path("gpuwheel.lock")
SHA256 = "0" * 64
# What gpuwheel 0.1.0 asked of conda-forge for that cell, ahead of the build tools.
RELEASED_SPECS = (
    *("cuda-version 13.0.*", "cuda-nvcc 13.0.*", "cuda-cuobjdump", "cuda-driver-dev"),
    *("libcublas-dev", "cuda-cudart-dev", "binutils", "gxx_linux-aarch64 <16", "gcc <16"),
    *("gxx <16", "sysroot_linux-aarch64 2.28.*", "python 3.12.*", "python_abi * *_cp312"),
)


@pytest.fixture
def on_host(monkeypatch):
    """Let this machine claim a processor. It starts as an x86_64 one."""

    def claim(machine):
        monkeypatch.setattr(platform, "machine", lambda: machine)

    claim("x86_64")
    return claim


@pytest.fixture
def mirror(tiny, write_matrix, on_host, monkeypatch):
    """The platforms for which a toolchain resolves. The project has one CUDA cell for Arm."""
    platforms = {"linux-64", "linux-aarch64"}

    def resolve(request, cells):
        if request.platform not in platforms:
            raise GpuwheelError(f"the mirror has no nvcc for {request.platform}")
        packages = ("python-3.12.1-0", "gxx_linux-aarch64-15.2.0-0")
        sections = {}
        if request.cross_arch:
            files = ("linux-64/qemu-execve-aarch64-10.2.2-0", "linux-aarch64/python-3.12.2-0")
            sections["cross"] = {f"conda-forge/{file}.conda": SHA256 for file in files}
        return LockedToolchain(
            name=request.name,
            platform=request.platform,
            cells=tuple(cells),
            request=tuple(request.terms()),
            conda={f"conda-forge/{request.platform}/{name}.conda": SHA256 for name in packages},
            pypi={},
            sections=sections,
            load=LoadPins(request=tuple(request.load.terms())),
        )

    monkeypatch.setattr(locking, "resolve", resolve)
    write_matrix(CUDA, tiny)
    return platforms


@pytest.fixture
def installed(monkeypatch):
    """The platform of each toolchain that a build goes on to install, where the build then ends."""
    platforms = []

    def stop(toolchain, *_):
        platforms.append(toolchain.request.platform)
        raise GpuwheelError("far enough")

    monkeypatch.setattr(Toolchain, "_install_unless_done", stop)
    return platforms


def locked_platforms():
    return [entry.platform for entry in read_lock(LOCK)]


def test_arm_host_asks_for_the_native_toolchain_of_the_release(cells, on_host):
    (cell,) = cells(CUDA).values()
    on_host("aarch64")
    request = request_for(cell, WITHOUT_PYTHON)
    assert why_not_buildable(cell) is None
    assert (request.platform, request.cross_arch, request.sections) == ("linux-aarch64", None, ())
    assert request.specs[: len(RELEASED_SPECS)] == RELEASED_SPECS


def test_cross_toolchain_takes_the_targets_libraries_from_wheels(cells, on_host):
    libraries = '[project]\nlibraries = ["solver", "nccl", "nvml"]\n'
    (cell,) = cells(libraries + CUDA.replace('"13.0"', '"13.0.1"')).values()
    request = request_for(cell, WITHOUT_PYTHON)
    assert (request.platform, request.pypi_platform) == ("linux-64", "aarch64-manylinux_2_28")
    extras = ("cublas", "nvjitlink", "cudart", "cusolver", "cusparse")
    expected = {f"cuda-toolkit[{extra}]==13.0.1.*" for extra in extras} | {"nvidia-nccl-cu13"}
    assert set(request.sections[0].toolkit_wheels) == expected
    assert "cuda-nvml-dev" in request.specs
    assert not {"libcusolver-dev", "nccl", "gcc"} & set(request.specs)


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (CUDA.replace("13.0", "12.8"), "CUDA 12.9 or later"),
        (f'{CUDA}toolchain = "image:example.org/cuda"', "`image` cannot cross-build"),
        (f'{CUDA}toolchain = "system"', "`system` cannot cross-build"),
        (f'[project]\nlibraries = ["opencl"]\n{CUDA}', "none has opencl"),
        (f'[project]\nconda = ["libcublas-static"]\n{CUDA}', "none has libcublas-static"),
        (f'[project]\nconda = ["rust >=1.80"]\n{ARM}cpu = true', "`conda` names rust"),
    ],
)
def test_what_cannot_be_cross_built_is_left_to_an_arm_host(
    gpuwheel, tiny, write_matrix, cells, on_host, installed, matrix, words
):
    write_matrix(matrix, tiny)
    result = gpuwheel("build", "--engine=local", "--json", "--only=linux-aarch64-*")
    assert (result.status, installed) == (1, [])
    assert "needs a Linux aarch64 host" in result.message("not-buildable")
    assert words in result.message("not-buildable")
    (cell,) = cells(matrix).values()
    assert request_for(cell, WITHOUT_PYTHON).platform == "linux-aarch64"
    on_host("aarch64")
    assert why_not_buildable(cell) is None


@pytest.mark.parametrize("first", ["x86_64", "aarch64"])
def test_either_host_locks_for_both(gpuwheel, mirror, on_host, installed, first):
    on_host(first)
    assert gpuwheel("lock", "--json").findings() == []
    assert locked_platforms() == ["linux-64", "linux-aarch64"]
    text = LOCK.read_text()
    for machine in ("x86_64", "aarch64"):
        on_host(machine)
        assert gpuwheel("lock", "--check", "--json").findings() == []
        gpuwheel("lock")
        gpuwheel("build", "--engine=local", "--locked")
        assert LOCK.read_text() == text
    assert installed == ["linux-64", "linux-aarch64"]


def test_released_lock_stays_current_and_unchanged(gpuwheel, mirror, installed):
    gpuwheel("lock")
    write_lock(LOCK, [replace(read_lock(LOCK)[1], load=None)])
    text = LOCK.read_text()

    checked = gpuwheel("lock", "--check", "--json")
    assert (checked.status, checked.codes()) == (0, {"lock-incomplete"})
    built = gpuwheel("build", "--engine=local", "--locked", "--json")
    assert (built.status, installed) == (0, [])
    assert "only for a Linux aarch64 host" in built.message("not-buildable")
    assert gpuwheel("lock").status == 0
    assert LOCK.read_text() == text

    gpuwheel("build", "--engine=local")
    assert installed == ["linux-64"]
    assert locked_platforms() == ["linux-64", "linux-aarch64"]


def test_arm_host_adds_what_the_mirror_of_another_lacked(gpuwheel, mirror, on_host, installed):
    mirror.remove("linux-aarch64")
    locked = gpuwheel("lock", "--json")
    assert (locked.status, locked_platforms()) == (0, ["linux-64"])
    assert "no nvcc for linux-aarch64" in locked.message("lock-incomplete")

    mirror.add("linux-aarch64")
    on_host("aarch64")
    assert gpuwheel("lock", "--check").status == 0
    gpuwheel("build", "--engine=local")
    assert installed == ["linux-aarch64"]
    assert locked_platforms() == ["linux-64", "linux-aarch64"]


@pytest.mark.parametrize("kept", [0, 1])
def test_change_of_the_matrix_makes_either_entry_stale(gpuwheel, mirror, tiny, write_matrix, kept):
    gpuwheel("lock")
    write_lock(LOCK, [read_lock(LOCK)[kept]])
    write_matrix(f'[project]\nlibraries = ["fft"]\n{CUDA}', tiny)
    assert gpuwheel("lock", "--check", "--json").codes("error") == {"lock-stale"}


@pytest.mark.parametrize(
    ("entries", "runner"),
    [([0], "ubuntu-24.04"), ([1], "ubuntu-24.04-arm"), ([0, 1], "ubuntu-24.04-arm")],
)
def test_pipeline_builds_on_a_host_that_the_lock_serves(gpuwheel, mirror, tiny, entries, runner):
    append_to(tiny / "gpuwheel.toml", '[ci]\ninstall = "gpuwheel==1.0"')
    gpuwheel("lock")
    write_lock(LOCK, [read_lock(LOCK)[index] for index in entries])
    commit_all(tiny)
    assert gpuwheel("ci", "github").status == 0
    (job,) = github_jobs(gpuwheel).values()
    assert job["runner"] == [runner]
