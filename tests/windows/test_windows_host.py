"""gpuwheel as a Windows program, under Wine, with the real cibuildwheel and delvewheel.

Visual Studio is a stand-in: its cl copies a DLL that clang-cl has built.
"""

import json
import re
import uuid
import zipfile

import pytest
from visual_studio import WINDOWS_SDK, dos, write_batch

from gpuwheel.smoke.places.wine import PYTHON
from helpers import member

pytestmark = pytest.mark.system

RUNTIME = '__declspec(dllexport) const char *runtime(void) {{ return "runtime {}"; }}'
ANSWER = """
__declspec(dllimport) const char *runtime(void);
__declspec(dllexport) const char *answer(void) { return runtime(); }
"""
SETUP = """
import os, shutil, subprocess, sys, setuptools
import docopt

class Binary(setuptools.Distribution):
    def has_ext_modules(self):
        return True

print("Seen:", *(os.environ.get(name) for name in ("VCTOOLSVERSION", "UPLOAD_TOKEN", "HIP_PATH")))
print("Paths:", os.getcwd(), sys.prefix, docopt.__file__, os.environ.get("VIRTUAL_ENV") or "-")
assert not os.environ.get("PYTHONPATH"), "gpuwheel's own PYTHONPATH has reached the build"
subprocess.run([shutil.which("cl"), "answer\\\\answer.dll"], check=True)
setuptools.setup(
    name="answer", version="1", packages=["answer"], package_data={"": ["*"]}, distclass=Binary
)
"""


@pytest.fixture(scope="module")
def on_windows(windows_host, dll):
    """Give a function that runs gpuwheel under Wine, beside stand-ins for MSVC and the HIP SDK."""
    host = windows_host()
    studio = host.installer.install("18")
    studio.add_windows_sdk()
    for version in ("14.29.30133", "14.44.35112", "14.51.36231"):
        runtime = studio.add_runtime(version) / "msvcp140.dll"
        dll(runtime, RUNTIME.format(version))
    answer = host.home / "answer.dll"
    dll(answer, ANSWER, runtime.with_suffix(".lib"))
    for version in ("14.29.30133", "14.44.35207", "14.50.35717", "14.51.36231"):
        write_batch(studio.add_toolset(version) / "cl.bat", f'copy /y "{dos(answer)}" %1')
    host.installer.install("Without SDK").add_toolset("14.38.33130")

    headers = host.home / "hip/include/hip"
    headers.mkdir(parents=True)
    (headers / "hip_version.h").write_text(
        "#define HIP_VERSION_MAJOR 6\n#define HIP_VERSION_MINOR 4\n#define HIP_VERSION_PATCH 1\n"
    )
    host.variables |= {"UPLOAD_TOKEN": "hunter2", "HIP_PATH": dos(host.home / "hip")}
    return host.gpuwheel


@pytest.fixture
def project(tmp_path, write_matrix):
    """Give a function that writes a matrix with these keys for a small Windows project."""
    (tmp_path / "answer").mkdir()
    (tmp_path / "answer/__init__.py").write_text(f"# {uuid.uuid4()}\n")
    (tmp_path / "setup.py").write_text(SETUP)
    # This release of docopt is only an sdist, as AMD's package `rocm` is.
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["setuptools", "docopt==0.6.2"]\n'
        'build-backend = "setuptools.build_meta"\n'
    )
    return lambda keys: (
        write_matrix(f'[[build]]\nos = "windows"\npython = "{PYTHON}"\n{keys}').parent
    )


def test_reads_matrices_sources_and_wheels(on_windows, sound):
    for command in (["plan"], ["guards"], ["audit", "wheelhouse", "-m", "matrix/release.toml"]):
        result = on_windows(sound, *command)
        assert result.status == 0, result.text


@pytest.mark.parametrize("engine", ["auto", "local"])
def test_builds_with_the_toolset_that_the_cell_names(gpuwheel, on_windows, project, engine):
    before = "[project]\nbefore-build = 'echo made> answer\\made.txt'"
    directory = project(f'cpu = true\ncompiler = "msvc 14.44"\n{before}')
    assert gpuwheel("lock", "-m", directory / "gpuwheel.toml").status == 0
    result = on_windows(directory, "build", "--locked", "--engine", engine)
    assert result.status == 0, result.text
    assert result.json["engine"] == {"auto": "cibuildwheel"}.get(engine, engine)
    (wheel,) = directory.glob("wheelhouse/*/answer-1+cpu-cp311-cp311-win_amd64.whl")
    recorded = json.loads(member(wheel, "gpuwheel.json"))["toolchain"]
    assert (recorded["compiler"], recorded["windows-sdk"]) == ("msvc 14.44.35207", WINDOWS_SDK)
    assert (member(wheel, "made.txt").strip(), member(wheel, "answer.dll")[:2]) == (b"made", b"MZ")
    # conda's Python brings a real msvcp140.dll, which comes first on PATH.
    with zipfile.ZipFile(wheel) as archive:
        (bundled,) = (name for name in archive.namelist() if name.startswith("answer.libs/msvcp"))
    assert b"runtime 14.44.35112" in member(wheel, bundled)
    assert recorded["msvc-runtime"] == "14.44.35112"
    log = (wheel.parent / "build.log").read_text()
    assert "Seen: 14.44.35207 None None" in log
    toolchain = r"\S+\\toolchains\\\w+\\venv"
    assert re.search(rf"Paths: \S+\\work\\\w{{4}}\\project ({toolchain}) \1\S+ -", log), log


def test_missing_toolset_is_named_with_those_that_are_there(on_windows, project):
    result = on_windows(project('cpu = true\ncompiler = "msvc 14.39"'), "build", "--only=*")
    assert "14.39; vswhere finds 14.29.30133, 14.38.33130" in result.message("not-buildable")


def test_visual_studio_without_a_windows_sdk_is_refused(gpuwheel, on_windows, project):
    directory = project('cpu = true\ncompiler = "msvc 14.38"')
    assert gpuwheel("lock", "-m", directory / "gpuwheel.toml").status == 0
    (cell,) = on_windows(directory, "build").cells.values()
    assert "finds no Windows SDK for msvc 14.38.33130" in cell["reason"]


def test_rocm_takes_the_installed_hip_sdk_if_it_is_the_cells(gpuwheel, on_windows, project):
    directory = project('rocm = ["6.2", "6.4"]\ntargets = "gfx1100"')
    assert gpuwheel("lock", "-m", directory / "gpuwheel.toml").status == 0
    result = on_windows(directory, "build", "--engine=local")
    old, right = result.cells.values()
    assert "has ROCm 6.4, not 6.2" in old["reason"]
    # The stand-in compiles no device code.
    assert "no-device-code" in right["reason"]
    (log,) = directory.glob("wheelhouse/*rocm6.4*/build.log")
    assert "Seen: 14.50.35717 None Z:" in log.read_text()
