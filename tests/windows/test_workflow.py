"""The job of tests.yml that builds ltgemm with cl.exe, run step by step under Wine.

pip, cibuildwheel, CMake, Ninja, sccache, nvcc, ptxas and delvewheel are the real programs for
Windows. Visual Studio is a stand-in, whose cl.exe is clang.
"""

import json
import shlex

import pytest
import yaml
from visual_studio import add_compilers, dos

from helpers import ROOT, WINDOWS, append_to, git, member

pytestmark = [pytest.mark.system, pytest.mark.slow]

WITHOUT_COPYFILE2 = 'import _winapi; vars(_winapi).pop("CopyFile2", None)'


def check_out(directory):
    """Copy the repository as git for Windows would check it out, with CR LF in text files."""
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        content = (ROOT / name).read_bytes()
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        is_text = b"\0" not in content and b"\r" not in content
        (directory / name).write_bytes(content.replace(b"\n", b"\r\n") if is_text else content)


def test_job_builds_and_imports_ltgemm(windows_host, windows_packages, cross_toolchain, tmp_path):
    host = windows_host()
    studio = host.installer.install("2022")
    studio.add_windows_sdk()
    studio.add_toolset("14.29.30133")
    zig = windows_packages("ziglang==0.14.1") / "ziglang/zig.exe"
    programs = studio.add_toolset("14.44.35207")
    add_compilers(programs, python=host.python, zig=zig, cross_root=cross_toolchain.root)

    checkout = tmp_path / "checkout"
    check_out(checkout)
    host.fetch_conda_packages(checkout / "matrix/release.lock")
    # The locked Python would copy files by a function that Wine 8 lacks.
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(WITHOUT_COPYFILE2)
    hook = f"[project.env]\nPYTHONPATH = '{dos(tmp_path / 'hook')}'"
    append_to(checkout / "matrix/release.toml", hook)
    (tmp_path / "constraints.txt").write_text("numpy<2")  # Wine 8 lacks what NumPy 2 calls.
    del host.variables["PYTHONPATH"]
    host.variables |= {"CI": "true", "PIP_CONSTRAINT": dos(tmp_path / "constraints.txt")}
    assert host.run(tmp_path, host.python, "-m", "venv", "python").status == 0

    job = yaml.safe_load((ROOT / ".github/workflows/tests.yml").read_text())["jobs"]["windows"]
    for step in job["steps"]:
        if "run" in step and "if" not in step:
            program, *arguments = shlex.split(step["run"])
            result = host.run(checkout, tmp_path / f"python/Scripts/{program}.exe", *arguments)
            assert result.status == 0, f"{step['name']}: {result.text}"

    assert "int_mm is exact on the CPU" in result.out
    (wheel,) = checkout.glob(f"wheelhouse/{WINDOWS}/*.whl")
    recorded = json.loads(member(wheel, "gpuwheel.json"))["toolchain"]
    assert recorded["compiler"] == "msvc 14.44.35207"
    assert recorded["nvcc"].startswith("13.0.")
