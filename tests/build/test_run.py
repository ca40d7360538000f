"""The decisions of a run: which engine, when to try again, and what a waiver excuses."""

import contextlib

import pytest

from gpuwheel.build.container import ContainerBuildEngine
from gpuwheel.core.errors import EngineError
from gpuwheel.runners import container
from helpers import CPU, TWO_CELLS, append_to

ONE_CELL = "[[build]]\ncpu = true\n"
KILLED = "g++: fatal error: Killed signal terminated program cc1plus"


class FakeContainerRunner:
    """An engine that answers, and that can start a container only while it `works`."""

    name = "docker"

    def __init__(self):
        self.works = True
        self.trials = 0

    def check_can_start(self):
        self.trials += 1
        if not self.works:
            raise EngineError("docker cannot start a container: no permission")


@pytest.fixture
def docker(monkeypatch, fake_compiler):
    runner = FakeContainerRunner()

    def build_wheel(engine, workspace, repair_command):
        if not runner.works:
            raise EngineError("docker cannot start a container: no permission")
        fake_compiler.build_wheel(workspace, repair_command)

    monkeypatch.setattr(container, "connect", lambda name: contextlib.nullcontext(runner))
    monkeypatch.setattr(ContainerBuildEngine, "build_wheel", build_wheel)
    monkeypatch.setattr(ContainerBuildEngine, "build_sdist", fake_compiler.build_sdist)
    return runner


def statuses(result):
    return [cell["status"] for cell in result.cells.values()]


def test_auto_tries_its_engine_once_and_only_if_a_cell_compiles(
    gpuwheel, write_matrix, tiny, docker
):
    write_matrix(TWO_CELLS, tiny)
    result = gpuwheel("build", "--json")
    assert (statuses(result), result.json["engine"], docker.trials) == (["built"] * 2, "docker", 1)
    assert statuses(gpuwheel("build", "--json")) == ["cached"] * 2
    assert statuses(gpuwheel("build", "--json", "--out=../other")) == ["cached"] * 2
    assert docker.trials == 1


def test_auto_is_local_from_the_start_if_no_container_starts(gpuwheel, write_matrix, tiny, docker):
    write_matrix(TWO_CELLS, tiny)
    docker.works = False
    for status in ("built", "cached"):
        result = gpuwheel("build", "--json")
        assert (result.status, result.json["engine"]) == (0, "local")
        assert statuses(result) == [status] * 2
        assert [finding["message"] for finding in result.findings("warning")] == [
            "Built with the local engine, since docker cannot start a container: no permission"
        ]
    assert statuses(gpuwheel("build", "--json", "--engine=docker")) == ["failed"] * 2


def test_engine_that_dies_after_the_start_fails_the_cell(
    gpuwheel, write_matrix, tiny, docker, fake_compiler, monkeypatch
):
    write_matrix(ONE_CELL, tiny)
    docker.works = False
    monkeypatch.setattr(docker, "check_can_start", lambda: None)
    result = gpuwheel("build", "--json")
    assert (result.status, result.json["engine"], fake_compiler.builds) == (1, "docker", [])
    assert result.cells[CPU]["reason"].startswith("docker cannot start a container")
    assert "engine-unusable" not in result.codes()


@pytest.mark.parametrize(
    ("jobs", "kills", "attempts", "status"),
    [(8, 2, [8, 4, 2], "built"), (4, 9, [4, 2, 1], "failed"), (1, 9, [1, 1], "failed")],
)
def test_jobs_are_halved_while_compilers_run_out_of_memory(
    build, write_matrix, tiny, fake_compiler, jobs, kills, attempts, status
):
    write_matrix(ONE_CELL, tiny)
    fake_compiler.errors = [KILLED] * kills
    result = build(f"--jobs={jobs}")
    assert fake_compiler.builds == [(CPU, number) for number in attempts]
    assert statuses(result) == [status]
    assert [finding["code"] for finding in result.findings("warning")] == ["out-of-memory"]
    assert ("even on its own" in result.message("build-failed")) == (status == "failed")


def test_waiver_excuses_a_finding_and_a_failed_build(build, write_matrix, tiny, fake_compiler):
    matrix = write_matrix(f"{TWO_CELLS}[wheel]\nlabel = 'same'", tiny)
    assert build().codes("warning") == {"wheel-name-shared"}

    for code in ("wheel-name-shared", "build-failed"):
        append_to(matrix, f"[[waive]]\ncode = '{code}'\nreason = 'Known'")
    assert [(f["code"], f.get("waived")) for f in build().findings()] == [
        ("wheel-name-shared", "Known")
    ]

    fake_compiler.errors = ["error: planted"]
    result = build("--no-cache")
    assert (result.status, result.codes("note")) == (0, {"build-failed"})


def test_debug_says_why_a_cell_is_compiled_or_not(build, write_matrix, tiny, fake_compiler):
    write_matrix(ONE_CELL, tiny)
    assert f"{CPU}: compiling (first build)" in build("--debug").err
    assert f"{CPU}: the wheelhouse is up to date" in build("--debug").err
    assert f"{CPU}: the cache has its wheel" in build("--debug", "--out=../other").err
