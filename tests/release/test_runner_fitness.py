"""`plan` and `ci` warn of a cell that none of the named runners can build."""

from pathlib import Path

import pytest

import gpuwheel as api

WINDOWS_ROCM = '[[build]]\nos = "windows"\nrocm = "6.4"\ntargets = "gfx1100"\n'
ROCM = '[[build]]\nrocm = "6.4"\ntargets = "gfx90a"\n'
DEBIAN = ROCM + 'toolchain = "debian:sid"\n'
CUDA = '[[build]]\ncuda = "13.0"\ntargets = "9.0"\n'
SYSTEM = CUDA + 'toolchain = "system"\n'
WINDOWS_ON_ARM = '[[build]]\ncpu = true\nos = "windows"\narch = "aarch64"\n'
STEP = '[[ci.steps]]\nbefore = "build"\nrun = "./install"\n'


def runners(**labels):
    return "[ci.runners]\n" + "".join(f"{key} = {value!r}\n" for key, value in labels.items())


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')


def about_building(result):
    """Return the warnings about a build job's runner. Others have this code for the smoke jobs."""
    return [
        each["message"]
        for each in result.findings("warning")
        if each["code"] == "runner-missing" and "No job tests" not in each["message"]
    ]


@pytest.mark.parametrize(
    ("service", "block", "settings", "says"),
    [
        ("github", WINDOWS_ROCM, "", "ROCm 6.4 on the host"),
        ("github", WINDOWS_ROCM, STEP, None),
        ("github", WINDOWS_ROCM, STEP + 'service = "gitlab"', "ROCm 6.4 on the host"),
        ("github", WINDOWS_ROCM, runners(windows_x86_64=["self-hosted", "windows-2022"]), None),
        ("github", SYSTEM, "", "CUDA 13.0 on the host"),
        ("github", SYSTEM, '[[ci.override]]\nmatch = { cuda = 13 }\nrunner = "ours"', None),
        ("github", '[[build]]\ncpu = true\ntoolchain = "system"\n', "", None),
        ("github", CUDA + 'os = "windows"\ncompiler = "msvc 14.38"\n', "", "14.29 and 14.44"),
        ("github", CUDA, runners(linux_x86_64="ubuntu-24.04-arm"), "needs a linux-x86_64 host"),
        ("github", CUDA + 'arch = "aarch64"\n', runners(linux_aarch64="ubuntu-latest"), None),
        ("github", WINDOWS_ON_ARM + CUDA, "", "No runner builds for windows-aarch64"),
        ("github", DEBIAN, "", None),
        ("github", ROCM, "", None),
        ("github", ROCM, "free-disk = false", "Leave `free-disk` on"),
        ("gitlab", DEBIAN, "", "user namespaces"),
        ("gitlab", DEBIAN, 'image = ""', None),
        ("gitlab", DEBIAN, runners(linux_x86_64="ours"), None),
        ("gitlab", ROCM, runners(linux_x86_64="saas-linux-large-amd64"), "Docker or Podman"),
        ("gitlab", SYSTEM, 'image = "ours/cuda-with-python"', None),
        ("gitlab", CUDA + 'torch = "2.9"\n', "", None),
    ],
)
def test_ci_warns_and_still_writes(gpuwheel, write_matrix, service, block, settings, says):
    write_matrix(f'{block}[ci]\ninstall = "gpuwheel"\n{settings}')
    result = gpuwheel("ci", service, "--json")
    assert (result.status, Path(result.json["files"][0]).exists()) == (0, True)
    assert [says in message for message in about_building(result)] == ([True] if says else [])


def test_ci_reports_what_plan_foresees(gpuwheel, write_matrix):
    cells = '[[build]]\ncuda = ["11.8", "12.8", "13.0"]\ntargets = "8.0"\n'
    write_matrix(f'{cells}[wheel]\nlabel = ""\n[ci]\ninstall = "gpuwheel"')
    result = gpuwheel("ci", "github", "--json")
    assert result.status == 0
    assert {"not-buildable", "wheel-name-shared"} <= result.codes("warning")
    assert "lock-missing" in result.codes("note")


def test_plan_judges_runners_only_of_a_matrix_with_a_ci_table(plan):
    assert not about_building(plan(WINDOWS_ROCM))
    assert about_building(plan(WINDOWS_ROCM + "[ci]"))
    assert "runner-missing" in {finding.code for finding in api.plan().findings}
    assert not about_building(plan(WINDOWS_ROCM + CUDA + "[ci]", "--only", "linux*"))


def test_plan_goes_by_the_service_that_the_repository_uses(gpuwheel, plan):
    body = DEBIAN + '[ci]\ninstall = "gpuwheel"\n'
    assert about_building(plan(body + runners(linux_x86_64="saas-linux-medium-amd64")))
    assert not about_building(plan(body))
    assert gpuwheel("ci", "gitlab").status == 0
    assert about_building(plan(body))
