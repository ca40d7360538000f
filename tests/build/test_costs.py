"""What a build records of its compiles, and what the next build makes of that."""

import json
from pathlib import Path

import pytest

from gpuwheel.build import costs
from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.compilers.inside import memory
from gpuwheel.build.costs import CompileCost
from gpuwheel.build.local import LocalEngine
from gpuwheel.core.errors import InputError
from gpuwheel.matrix.load import load_matrix
from helpers import CPU, TWO_CELLS, append_to

ONE_CELL = "[[build]]\ncpu = true\n"
GB = 10**9


@pytest.fixture
def compiles(fake_compiler, monkeypatch):
    """The peaks in GB that each build records, as the shim would. A negative one is of a kill."""
    peaks = {}

    def build_wheel(engine, workspace, repair_command):
        attempts = {"attempts": workspace.memory_directory / "attempts.jsonl"}
        with workspace.compile_record.open("a") as record:
            for name, peak in peaks.items():
                memory.record_attempt(attempts, name, int(abs(peak) * GB), was_killed=peak < 0)
                line = {"name": name, "source": name, "outcome": "compiled", "probe": False}
                if peak > 0:
                    line |= {"seconds": peak, "peak_bytes": int(peak * GB)}
                    print(json.dumps(line), file=record)
        fake_compiler.build_wheel(workspace, repair_command)

    monkeypatch.setattr(LocalEngine, "build_wheel", build_wheel)
    return peaks


@pytest.fixture
def rebuild(build, fake_compiler, cache):
    """Build on 8 cores and 12 GB, and return the result and the last attempt's number of jobs."""

    def run(*options):
        result = build("--no-cache", "--no-sdist", "--jobs=8", "--memory=12GB", *options)
        return result, fake_compiler.builds[-1][1]

    return run


@pytest.mark.parametrize("store", ["../objects", "off"])
def test_recorded_peaks_set_the_next_builds_jobs(rebuild, write_matrix, tiny, compiles, store):
    matrix = write_matrix(ONE_CELL, tiny)
    compiles |= {"a.c": 4, "b.c": 5, "c.c": 0.1}
    result, jobs = rebuild(f"--compile-cache={store}")
    assert (jobs, result.cells[CPU]["peak_bytes"]) == (8, 5 * GB)

    result, jobs = rebuild(f"--compile-cache={store}")
    reason = "3 jobs, since its compiles have taken about 4.0 GB each"
    assert (jobs, reason in result.err) == (3, True)
    assert reason in Path(result.cells[CPU]["log"]).read_text()

    append_to(matrix, "[project]\nmemory-per-job = '2 GB'")
    assert rebuild(f"--compile-cache={store}")[1] == 6


def test_one_large_compile_lowers_nothing(rebuild, write_matrix, tiny, compiles):
    write_matrix(ONE_CELL, tiny)
    compiles |= {"a.c": 11, "b.c": 0.1, "c.c": 0.1}
    assert [rebuild()[1], rebuild()[1]] == [8, 8]


def test_only_a_cell_that_differs_in_python_lends_its_peaks(rebuild, write_matrix, tiny, compiles):
    write_matrix(f"{TWO_CELLS}python = ['3.12', '3.13']", tiny)
    compiles["a.c"] = 6
    names = ("n1-cp312", "n1-cp313", "n2-cp313")
    assert [rebuild(f"--only=*{name}")[1] for name in names] == [8, 2, 8]


def test_failed_build_teaches_memory_but_no_times(
    rebuild, write_matrix, tiny, compiles, fake_compiler, cache
):
    matrix = load_matrix(write_matrix(ONE_CELL, tiny))

    def times():
        recorded = costs.costs_in_store(matrix, matrix.cells[0], ObjectStore(cache / "objects"))
        return {name: cost.seconds for name, cost in recorded.items()}

    compiles["a.c"] = 1
    rebuild()
    compiles["a.c"] = -3
    fake_compiler.errors = [f"gpuwheel: /project/a.c (3000 MB so far) {memory.GAVE_UP}"]
    result, _ = rebuild()
    assert "even on its own: a.c (3000 MB so far)" in result.cells[CPU]["reason"]
    assert result.codes("warning") == {"out-of-memory"}
    assert (len(fake_compiler.builds), times()) == (2, {"a.c": 1})

    compiles["a.c"] = 1.5
    assert [rebuild()[1], rebuild()[1], times()] == [2, 8, {"a.c": 1.5}]


def test_damaged_record_is_ignored(rebuild, write_matrix, tiny, compiles, cache):
    write_matrix(ONE_CELL, tiny)
    compiles["a.c"] = 6
    rebuild()
    store = ObjectStore(cache / "objects")
    for path in store.directory.glob("??/*"):
        store.save(path.name, b'{"name": "a.c", "source": "a.c", "seconds": 1, "peak_bytes": "?"}')
    result, jobs = rebuild()
    assert (result.status, jobs) == (0, 8)


def test_wheelhouse_shows_the_costs_without_secrets(
    build, write_matrix, tiny, compiles, cache, monkeypatch
):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    write_matrix(f"{ONE_CELL}[project]\npass-env = ['TOKEN']", tiny)
    compiles |= {"hunter2hunter2.c": 1, "b.c": 2}
    for out, status in (("../first", "built"), ("../second", "cached")):
        assert build("--no-sdist", f"--out={out}").cells[CPU]["status"] == status
        assert list(costs.read_costs(tiny / out / CPU / costs.COSTS_FILE).items()) == [
            ("b.c", CompileCost(source="b.c", seconds=2, peak_bytes=2 * GB)),
            ("***.c", CompileCost(source="***.c", seconds=1, peak_bytes=GB)),
        ]


@pytest.mark.parametrize(
    "line", ["{", "[]", '{"name": "a", "source": "a", "seconds": NaN, "peak_bytes": 1}']
)
def test_damaged_file_of_costs_is_refused_by_its_line(tmp_path, line):
    path = tmp_path / "costs"
    costs.write_costs(path, {"a": CompileCost(source="a", seconds=1, peak_bytes=1)})
    append_to(path, line)
    with pytest.raises(InputError) as caught:
        costs.read_costs(path)
    assert caught.value.where.line == len(path.read_text().splitlines())


def test_jobs_are_a_ceiling_unless_declared_memory_is_the_limit(
    rebuild, write_matrix, tiny, fake_compiler
):
    matrix = write_matrix(TWO_CELLS, tiny)
    rebuild()
    append_to(matrix, "[project]\nmemory-per-job = '2 GB'")
    rebuild()
    assert [jobs for _, jobs in fake_compiler.builds] == [8, 8, 3, 3]
