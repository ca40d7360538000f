"""Which MSVC toolset and runtime a build takes, and what it is told. None of this needs Wine."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from visual_studio import Installer, VisualStudio

from gpuwheel.build.compilers.inside.commands import CompilerCommand
from gpuwheel.build.repair import repair_command
from gpuwheel.core.versions import Version
from gpuwheel.project.metadata import read_metadata
from gpuwheel.toolchains import msvc
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.request import accepted_msvc, request_for
from gpuwheel.toolchains.toolchain import Toolchain

CUDA = 'targets = "8.0"\ncuda = '
ROCM = 'targets = "gfx1100"\nrocm = '


@pytest.fixture
def installer(tmp_path, monkeypatch):
    installer = Installer(tmp_path / "Programme für alle")
    monkeypatch.setenv("PATH", str(installer.directory), prepend=os.pathsep)
    msvc._installed_toolsets.cache_clear()
    yield installer
    msvc._installed_toolsets.cache_clear()


@pytest.fixture
def cell(cells):
    def only_cell(keys):
        (found,) = cells(f'[[build]]\nos = "windows"\n{keys}').values()
        return found

    return only_cell


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("cpu = true", "14.51.36231"),
        (CUDA + '"13.2"', "14.51.36231"),
        (CUDA + '"13.0"', "14.44.35207"),
        (CUDA + '"12.1"', "14.29.30133"),
        (ROCM + '"7.1"', "14.50.35717"),
        (ROCM + '"5.7"', "14.29.30133"),
        (ROCM + '"7.1"\ncompiler = "msvc 14.51"', "14.51.36231"),
        ('cpu = true\ncompiler = "msvc 14.52"', "14.52.36815"),
    ],
)
def test_takes_the_newest_released_toolset_that_suits(installer, cell, keys, expected):
    old = installer.install("2022", product="BuildTools")
    old.add_toolset("14.29.30133")
    old.add_toolset("14.44.35207")
    (old.add_toolset("14.45.1") / "cl.bat").unlink()
    old.add_toolset("14.46.1.bak")
    current = installer.install("18")
    current.add_toolset("14.50.35717")
    current.add_toolset("14.51.36231")
    current.add_toolset("14.52.36815", preview=True)
    installer.install("Insiders", prerelease=True).add_toolset("14.51.99999")
    installer.install("Broken", complete=False).add_toolset("14.53.1")

    assert str(msvc.require(accepted_msvc(cell(keys))).version) == expected


def test_refusal_names_the_toolsets_that_were_passed_over(installer, cell):
    installer.install("18").add_toolset("14.51.36231")
    installer.install("Preview", prerelease=True).add_toolset("14.44.35207")
    lacking = msvc.lacks(accepted_msvc(cell(ROCM + '"7.1"')))
    assert "14.20 to 14.50; vswhere finds 14.44.35207 (a preview), 14.51.36231" in lacking
    assert "`compiler`" in lacking


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(38, 45), st.sets(st.tuples(st.integers(38, 45), st.integers(1, 12)), max_size=4))
def test_runtime_is_the_nearest_that_is_not_too_old(tmp_path, minor, runtimes):
    shutil.rmtree(tmp_path / "VC", ignore_errors=True)
    studio = VisualStudio(tmp_path)
    for runtime_minor, build in runtimes:
        studio.add_runtime(f"14.{runtime_minor}.{build}")
    (tmp_path / f"VC/Redist/MSVC/14.{minor}.99").mkdir(parents=True)  # An update left it empty.

    found = msvc.Toolset(Version(f"14.{minor}.5"), tmp_path).runtime()

    usable = [each for each in runtimes if each[0] >= (40 if minor == 41 else minor)]
    best = min(usable, key=lambda each: (each[0], -each[1]), default=None)
    assert (found and found.name) == (best and f"14.{best[0]}.{best[1]}")


@pytest.fixture
def toolchain(installer, tmp_path, monkeypatch):
    """Give a function that returns a cell's toolchain on a Windows host, which is not installed."""
    installer.install("2022").add_toolset("14.44.35207")
    monkeypatch.setattr(msvc, "variables", lambda _: {"PATH": "msvc", "INCLUDE": "msvc"})
    monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "setup.py").touch()

    def toolchain_of(cell, *requirements):
        request = request_for(cell, read_metadata(tmp_path))
        request = replace(request, requirements=requirements)
        empty = LockedToolchain(name="", platform="", cells=(), request=(), conda={}, pypi={})
        return Toolchain(request, empty)

    return toolchain_of


def test_cccl_is_on_the_include_path_in_either_layout(toolchain, cell):
    tools = toolchain(cell(CUDA + '"13.0"'))
    searched = tools.variables()["INCLUDE"].split(os.pathsep)
    for directory in ("include/cccl", "include/targets/x64/cccl"):
        assert str(tools.prefix / "Library" / directory) in searched
    assert "msvc" in searched


@pytest.mark.parametrize("directory", ["bin", "lib/llvm/bin"])
def test_pytorch_with_hip_gets_clang_cl(toolchain, cell, tmp_path, monkeypatch, directory):
    programs = tmp_path / "HIP SDK" / directory
    programs.mkdir(parents=True)
    monkeypatch.setenv("HIP_PATH", str(tmp_path / "HIP SDK"))
    rocm = cell(ROCM + '"7.1"')
    assert toolchain(rocm).variables()["CXX"] == str(programs / "clang++.exe")
    with_torch = toolchain(rocm, "torch").variables()
    assert {with_torch[name] for name in ("CC", "CXX", "HIPCXX")} == {"clang-cl"}
    path = with_torch["PATH"].split(os.pathsep)
    assert path.index(str(programs)) < path.index("msvc")
    assert toolchain(cell(CUDA + '"13.0"'), "torch").variables()["CXX"] == "cl"


def test_only_the_toolsets_own_runtime_is_ever_bundled(toolchain, cell):
    cpu = cell("cpu = true")

    def options(*requirements):
        command = repair_command(cpu, toolchain(cpu, *requirements))
        added = Path(command[-1]) if "--add-path" in command else None
        return added, set(command[command.index("--exclude") + 1].split(";"))

    studio = VisualStudio(msvc.require(accepted_msvc(cpu)).visual_studio)
    studio.add_runtime("14.29.30133")
    added, excluded = options()
    assert (added, "msvcp140.dll" in excluded) == (None, True)

    own = studio.add_runtime("14.44.35112")
    added, excluded = options()
    assert (added, "msvcp140.dll" in excluded) == (own, False)
    assert {"ucrtbase.dll", "vcomp140.dll", "vcruntime140.dll"} <= excluded

    torch_libraries = toolchain(cpu, "torch").root / "venv/Lib/site-packages/torch/lib"
    torch_libraries.mkdir(parents=True)
    (torch_libraries / "libiomp5md.dll").touch()
    added, excluded = options("torch")
    assert (added, {"msvcp140.dll", "libiomp5md.dll"} <= excluded) == (None, True)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("/Zi", True),
        ("-ZI", True),
        ('-Xcompiler="-O2 -Zi"', True),
        ("/Z7", False),
        ("-Ia/Zi", False),
    ],
)
def test_compile_that_shares_a_pdb_is_told_apart(option, expected):
    assert CompilerCommand([option, "/Fdall.pdb", "-c", "a.c"]).writes_shared_pdb == expected
