"""Whole pipelines for projects with CUDA code, in which each job really installs gpuwheel.

No GPU takes part, so each test's matrix waives the evidence of its CUDA cells.
"""

import os
import shutil

import pytest
from pipelines.hosting import SERVICES, hosted, pip_install
from pipelines.packages import PackageIndex, rehearse, runner_pythons

from helpers import (
    CPU,
    CU128,
    CU130,
    PROJECTS,
    ROOT,
    append_to,
    commit_all,
    copy_project,
    git,
    replace_in,
    run,
    run_gpuwheel,
)

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.parametrize("service", SERVICES)]

NO_GPU = """
[[waive]]
code = "evidence-missing"
match = { backend = "cuda" }
reason = "No runner of this test has a GPU"
"""
ONLY_CPU_AND_CUDA = """
[[exclude]]
os = "windows"
[[exclude]]
arch = "aarch64"
[[exclude]]
backend = "rocm"
"""
# GitHub's runners have Docker. A job in an image on GitLab has no engine.
ENGINES = {"github": "docker", "gitlab": "local"}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packages")
    index = PackageIndex(directory / "simple")
    index.add_gpuwheel(directory / "wheels")
    index.add_from_pypi(directory / "wheels", "hatchling", "numpy")
    return index


def lock_and_commit(service, clone, **options):
    for command in (["lock"], ["ci", service]):
        result = run_gpuwheel(*command, cwd=clone, **options)
        assert result.status == 0, result.text
    commit_all(clone)


def equip(project):
    """Give the runners the engine that the service's own have."""
    if ENGINES[project.service] == "docker":
        project.runners.variables["DOCKER_HOST"] = os.environ["DOCKER_HOST"]
        # Ubuntu 24.04 lets no ordinary user make the namespaces that the sandbox needs.
        project.runners.variables["GPUWHEEL_SANDBOX"] = "off"
        # The daemon knows nothing of the user namespace in which the jobs would be another user.
        project.as_root = True


def assert_same_wheels(released, wheelhouse):
    """The jobs must have built, byte for byte, what the maintainer's own machine builds."""
    wheels = {wheel.name: wheel.read_bytes() for wheel in wheelhouse.glob("*/*.whl")}
    assert {name for name in released if name.endswith(".whl")} == set(wheels)
    assert [name for name in wheels if released[name] != wheels[name]] == []


def test_ltgemm_is_released_from_a_copy_of_this_repository(service, index, tmp_path):
    clone = tmp_path / "repository"
    for name in git(ROOT, "ls-files").splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    matrix = clone / "matrix/release.toml"
    replace_in(matrix, '[hardware.H100]\nrunner = ["self-hosted", "h100"]\n', "")
    append_to(matrix, ONLY_CPU_AND_CUDA + NO_GPU)
    lock_and_commit(service, clone)
    at_home = rehearse(clone, tmp_path / "rehearsal", index, smoke=CPU, engine=ENGINES[service])

    with hosted(service, clone, tmp_path, index) as project:
        equip(project)
        pipeline = project.push_tag("v0.1.0")
        pipeline.assert_green()
        assert pipeline.ran("build") == {CPU, CU128, CU130, f"{CU130}-nolt"}
        assert pipeline.ran("smoke") == {f"{CPU}-cpu"}
        assert not any("not-loaded" in log for log in pipeline.logs.values())
        assert "No runner of this test has a GPU" in pipeline.logs["gate"]
        assert_same_wheels(project.released_files("v0.1.0"), at_home)

        ours = f"--extra-index-url={project.server.pages_url}/whl/cpu/"
        python = pip_install(project, tmp_path / "user", ours, "ltgemm", "numpy")
        product = "import ltgemm, numpy\nones = numpy.ones((32, 32), 'int8')\n"
        assert run(python, "-c", f"{product}print(ltgemm.int_mm(ones, ones)[0, 0])") == "32\n"


def test_a_pytorch_extension_is_released_with_what_init_and_ci_write(service, index, tmp_path):
    # The maintainer has gpuwheel from an index, so the pipeline needs no `install`.
    run(runner_pythons() / "python", "-m", "venv", tmp_path / "maintainer")
    python = tmp_path / "maintainer/bin/python"
    only_ours = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url}
    run(python, "-m", "pip", "install", "--no-compile", "gpuwheel", env=only_ours)

    clone = copy_project(PROJECTS / "scale", tmp_path / "scale")
    assert run_gpuwheel("init", cwd=clone, python=python).status == 0
    matrix = clone / "gpuwheel.toml"
    replace_in(matrix, "7.5;8.0;8.6;8.9;9.0;10.0;12.0", "9.0")
    append_to(matrix, f'{NO_GPU}[ci]\npublish = ["release", "index"]')
    lock_and_commit(service, clone, python=python)
    at_home = rehearse(clone, tmp_path / "rehearsal", index, engine=ENGINES[service])

    with hosted(service, clone, tmp_path, index) as project:
        equip(project)
        pipeline = project.push_tag("v0.4")
        pipeline.assert_green()
        assert not any("not-loaded" in log for log in pipeline.logs.values())
        assert_same_wheels(project.released_files("v0.4"), at_home)

        (wheel,) = at_home.glob("*/*.whl")
        label = wheel.name.split("-")[1].partition("+")[2]
        ours = f"--index-url={project.server.pages_url}/whl/{label}/"
        user = pip_install(project, tmp_path / "user", ours, "--no-deps", "scale")
        requires = "import importlib.metadata as m; print(*m.requires('scale'))"
        assert f"torch=={label.partition('.torch')[2]}.*" in run(user, "-c", requires)
