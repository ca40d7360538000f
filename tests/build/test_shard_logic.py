"""How a cell's compiles are divided, and what `build --shard` refuses. Nothing here compiles."""

import itertools
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwheel.build.shards import run
from gpuwheel.build.shards.job import ShardReport
from gpuwheel.build.shards.refusals import why_run_cannot_shard
from gpuwheel.build.shim.inside.shards.partition import divide, expected_seconds, guess_seconds
from gpuwheel.build.shim.inside.shards.placeholders import write_object
from gpuwheel.build.shim.leftovers import refuse_placeholders
from gpuwheel.core.errors import GpuwheelError
from handmade import library
from helpers import CPU, wheelhouse_state

MATRIX = "[[build]]\ncpu = true\n"
SECONDS = st.floats(0.01, 5000)
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def slowest(seconds, shares):
    return max(sum(seconds[index] for index in share) for share in shares)


@quick
@given(st.lists(SECONDS, max_size=40), st.integers(1, 50))
def test_each_compile_is_in_one_share_with_the_longest_first(seconds, count):
    shares = divide(seconds, count)
    assert len(shares) == count
    assert sorted(itertools.chain(*shares)) == list(range(len(seconds)))
    assert sum(map(bool, shares)) == min(count, len(seconds))
    for share in shares:
        times = [seconds[index] for index in share]
        assert times == sorted(times, reverse=True)


@quick
@given(st.lists(SECONDS, max_size=6), st.integers(1, 3))
def test_slowest_share_is_close_to_that_of_the_best_division(seconds, count):
    best = min(
        max(sum(s for s, at in zip(seconds, places, strict=True) if at == n) for n in range(count))
        for places in itertools.product(range(count), repeat=len(seconds))
    )
    assert slowest(seconds, divide(seconds, count)) <= best * 4 / 3


@quick
@given(st.lists(st.integers(50, 900), min_size=32, max_size=32), st.integers(1, 8))
def test_like_files_are_dealt_out_evenly(sizes, targets):
    seconds = [guess_seconds("kernel.cu", size, targets) for size in sizes]
    assert [len(share) for share in divide(seconds, 4)] == [8, 8, 8, 8]


def test_new_compile_is_guessed_in_the_scale_of_the_recorded_ones():
    assert expected_seconds([600, 200, 400, None], [10, 10, 10, 5]) == [600, 200, 400, 200]
    assert expected_seconds([None, None], [10, 5]) == [10, 5]


@pytest.mark.parametrize("text", ["0/4", "5/4", "1/0", "2", "a/b", "1/2/3", "", "1.0/2"])
def test_shard_that_does_not_exist_is_refused(build, text):
    result = build(f"--shard={text}")
    assert result.status == 2
    assert "is not a shard" in result.text or "They are numbered from 1/4 to 4/4" in result.text


def test_shard_needs_a_cache_that_a_later_build_can_use(build, write_matrix, tiny):
    write_matrix(MATRIX, tiny)
    result = build("--shard=1/2", "--compile-cache=off")
    assert (result.status, "compile cache, which is off" in result.text) == (2, True)
    assert "keeps no trees" in build("--shard=1/2", "--keep").text
    assert "Add --shard" in build("--shard-times=compile-costs.log").text

    write_matrix(f"{MATRIX}toolchain = 'system'", tiny)
    result = build("--shard=1/2", f"--only={CPU}")
    assert (result.status, result.cells[CPU]["status"]) == (1, "not-buildable")
    assert "Nothing pins its toolchain" in result.message("not-buildable")


def test_windows_host_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "Linux host" in why_run_cannot_shard(None)


@pytest.fixture
def driver_reports(monkeypatch, fake_compiler):
    """The fields of the report that a stand-in for the driver gives."""
    fields = {"names": ["a", "b"], "share": ["a"], "expected_seconds": 1.0, "left_out": []}
    fields |= {"first_pass_failed": False, "never_reused": [], "failure": None}
    monkeypatch.setattr(run, "run_job", lambda *args: ShardReport(**fields))
    return fields


def test_shard_leaves_the_wheelhouse_as_it_is(build, write_matrix, tiny, driver_reports):
    write_matrix(MATRIX, tiny)
    assert build().cells[CPU]["status"] == "built"

    def state():
        files = wheelhouse_state(tiny / "wheelhouse")
        log = (tiny / "wheelhouse" / CPU / "build.log").read_bytes()
        return {name: files[name] for name in files if "/shards/" not in name}, log

    def shard(*options):
        result = build("--shard=1/2", *options)
        assert (result.cells[CPU]["wheel"], result.json["sdists"], state()) == (None, [], before)
        return result.status, result.cells[CPU]["status"]

    before = state()
    assert shard() == (0, "not-needed")
    assert shard(f"--compile-cache={tiny.parent / 'for-elsewhere'}") == (0, "sharded")
    (tiny / "new.c").touch()
    driver_reports["failure"] = "new.c:1:1: error: expected something"
    assert shard() == (1, "failed")
    write_matrix(f"{MATRIX}[project]\nsource-root = 'wheelhouse/none'\npath = '.'", tiny)
    assert (build("--shard=1/2").status > 0, state()) == (True, before)


def test_failed_first_pass_is_told_unless_it_reached_every_known_compile(
    build, gpuwheel, write_matrix, tiny, tmp_path, driver_reports
):
    write_matrix(MATRIX, tiny)
    driver_reports["first_pass_failed"] = True
    result = build("--shard=1/2")
    assert "failed after reaching 2 compiles" in result.message("shard-incomplete")
    assert (result.status, result.cells[CPU]["shard"]["complete"]) == (0, False)

    times = tmp_path / "times.log"
    times.write_text('{"name": "a", "source": "a.c", "seconds": 3, "peak_bytes": 0}\n')
    result = gpuwheel("build", "--engine=local", "--shard=1/2", f"--shard-times={times}")
    assert "shard-incomplete" not in result.text
    assert "shard 1/2: 1 of 2 compiles; no wheel is made" in result.out
    assert "recorded times of 1" in result.out


def test_artifact_with_a_placeholder_is_refused(tmp_path):
    (tmp_path / "real.so").write_bytes(library(text="real"))
    (tmp_path / "empty").touch()
    refuse_placeholders(tmp_path)
    write_object(str(tmp_path / "left.o"), "0" * 32, "x86_64")
    with pytest.raises(GpuwheelError, match=r"left\.o was made from a placeholder"):
        refuse_placeholders(tmp_path)
