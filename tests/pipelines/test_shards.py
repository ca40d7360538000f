"""A cell in shards, really built by the generated pipelines, against the same cell built whole."""

import contextlib
import os
import re
import threading

import psutil
import pytest

from helpers import (
    CPU,
    SHARED_CACHE_PARTS,
    append_to,
    commit_all,
    own_cache,
    replace_in,
    run_gpuwheel,
)

pytestmark = [pytest.mark.system, pytest.mark.slow]

IN_THREE_SHARDS = "[[override]]\nmatch = { backend = 'cpu' }\nshards = 3\n"
SOURCES = 6
# Each file keeps the compiler busy for some tenths of a second, so that it can be caught at work.
PART = """
#define TEN(x) x x x x x x x x x x
unsigned part{number}(volatile unsigned *p) {{
    TEN(TEN(TEN(p[1] = p[0] * {number}u + p[2]; p[2] ^= p[1];)))
    return p[1];
}}
"""
BUILD_PRINTS_JSON = """
gpuwheel() {
  [ "$1" != build ] || set -- "$@" --json
  command gpuwheel "$@"
}
export -f gpuwheel
"""


@pytest.fixture
def shards(project):
    """The names of the three shards' jobs."""
    separator = {"github": "/", "gitlab": " "}[project.service]
    return [f"shard {CPU} {number}{separator}3" for number in (1, 2, 3)]


@pytest.fixture(autouse=True)
def _several_sources(project):
    append_to(project.runners.directory / "before-each-step", BUILD_PRINTS_JSON)
    names = [f"part{number}.c" for number in range(1, SOURCES)]
    for number, name in enumerate(names, start=1):
        (project.clone / name).write_text(PART.format(number=number))
    replace_in(project.clone / "setup.py", '["tiny.c"]', repr(["tiny.c", *names]))


def built_whole(project, directory):
    """Return the name and bytes of the wheel that one machine builds with no cache."""
    cache = own_cache(directory / "cache", *SHARED_CACHE_PARTS)
    env = os.environ | project.runners.indexes | {"GPUWHEEL_CACHE": str(cache)}
    options = ["--engine=local", "--no-cache", "--no-sdist", f"--out={directory / 'whole'}"]
    result = run_gpuwheel("build", *options, cwd=project.clone, env=env)
    assert result.status == 0, result.text
    (wheel,) = (directory / "whole" / CPU).glob("*.whl")
    return wheel.name, wheel.read_bytes()


def compiled_by(pipeline, job):
    """Return how many sources a job has compiled, as its JSON says."""
    found = re.search(r'"compiled": (\d+)', pipeline.logs[job])
    assert found, pipeline.logs[job]
    return int(found[1])


@contextlib.contextmanager
def killing_in_mid_compile(shard):
    """Kill a shard's command, its shell and all its processes, once it runs a compiler."""
    stop = threading.Event()

    def is_compiling(process):
        return process.name() == "cc1" and "-E" not in process.cmdline()

    def watch():
        command = None
        while not stop.wait(0.02 if command else 0.3):
            with contextlib.suppress(psutil.Error):
                if not command:
                    started_here = psutil.Process().children(recursive=True)
                    wanted = ("build", "--shard", shard)
                    found = (each for each in started_here if set(wanted) <= set(each.cmdline()))
                    command = next(found, None)
                elif any(is_compiling(each) for each in command.children(recursive=True)):
                    for process in [command.parent(), command, *command.children(recursive=True)]:
                        with contextlib.suppress(psutil.NoSuchProcess):
                            process.kill()
                    return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()


def test_the_build_job_finds_every_object_of_its_shards(project, configure, shards, tmp_path):
    configure(IN_THREE_SHARDS, 'publish = "release"')
    pipeline = project.push_tag("v0.3")
    pipeline.assert_green()
    assert [compiled_by(pipeline, shard) for shard in shards] == [2, 2, 2]
    assert "from 3 of 3 shards" in pipeline.logs[f"build {CPU}"]
    assert compiled_by(pipeline, f"build {CPU}") == 0
    name, content = built_whole(project, tmp_path)
    assert project.released_files("v0.3")[name] == content


def test_a_shard_that_is_killed_or_never_starts_costs_only_time(
    project, configure, shards, tmp_path
):
    never_starts = """[[ci.steps]]\nbefore = "build"\nrun = 'test "${SHARD:-}" != 3/3'"""
    configure(IN_THREE_SHARDS, f'publish = "release"\n{never_starts}')
    with killing_in_mid_compile("2/3"):
        pipeline = project.push_tag("v0.3")
    assert pipeline.failed == set(shards[1:]), pipeline
    assert "shard-lost" in pipeline.logs[f"build {CPU}"]
    assert compiled_by(pipeline, f"build {CPU}") in (3, 4)
    name, content = built_whole(project, tmp_path)
    assert project.released_files("v0.3")[name] == content


def test_shards_go_on_from_the_times_and_objects_of_the_last_pipeline(project, configure, shards):
    # Otherwise its times go by its directory's name, which gitlab-ci-local changes for each job.
    (project.clone / "pyproject.toml").write_text('[project]\nname = "tiny"\nversion = "0.3"\n')
    configure(IN_THREE_SHARDS)
    first = project.push_branch()
    first.assert_green()
    assert "the times of 0 compiles" in first.logs[f"times {CPU}"]

    append_to(project.clone / "part4.c", "int edited;\n")
    commit_all(project.clone)
    second = project.push_branch()
    second.assert_green()
    assert f"the times of {SOURCES} compiles" in second.logs[f"times {CPU}"]
    logs = [second.logs[shard] for shard in shards]
    assert not any("No times have arrived" in log for log in logs)
    assert sorted(compiled_by(second, shard) for shard in shards) == [0, 0, 1]
    assert sum("hands on 0 files" in log for log in logs) == 2
    assert compiled_by(second, f"build {CPU}") == 0


def test_objects_go_through_a_shared_store_or_past_it_for_a_fork(project, configure):
    bucket = project.runners.directory / "bucket"
    configure(IN_THREE_SHARDS, 'secrets = ["GPUWHEEL_COMPILE_CACHE"]')
    from_fork = project.open_pull_request(from_fork=True)
    from_fork.assert_green()
    assert compiled_by(from_fork, f"build {CPU}") == 0

    project.secrets["GPUWHEEL_COMPILE_CACHE"] = f"fs://{bucket}"
    pushed = project.push_branch()
    pushed.assert_green()
    assert "Took 0 files from 3 of 3 shards" in pushed.logs[f"build {CPU}"]
    assert compiled_by(pushed, f"build {CPU}") == 0
