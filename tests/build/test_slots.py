"""The slots that compiles take, how they are measured, and what follows when one is killed."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.build.budget import Budget
from gpuwheel.build.compilers.inside import measuring, memory, slots
from gpuwheel.build.compilers.inside.running import run_compiler
from gpuwheel.build.compilers.inside.slots import SlotClaim
from gpuwheel.build.scheduling import BuildTask, Retry, Scheduler
from gpuwheel.build.slots import make_slots
from helpers import CPU, TWO_CELLS, wait_for


@pytest.fixture
def settings_of(tmp_path):
    """Return the shim's settings for a cell of a run with four slots and 100 bytes of memory."""
    make_slots(directory := tmp_path / "slots", Budget(4, 100))
    (tmp_path / "peaks").write_text('{"large.c": 70, "small.c -> a.o": 10}')

    def settings(cell, **changes):
        (directory / f"queue-{cell}").touch()
        (tmp_path / f"attempts-{cell}").touch()
        pool = {"directory": str(directory), "count": 4, "memory": 100, "cell": cell}
        pool |= {"peaks": str(tmp_path / "peaks"), "attempts": str(tmp_path / f"attempts-{cell}")}
        return {"slots": pool | {"memory_per_job": 0, "typical": 0} | changes}

    return settings


def can_start(settings, memory=0, most_at_once=4):
    pool = settings["slots"]
    slot = slots._try_to_take(pool, SlotClaim(pool["cell"], memory, most_at_once))
    if slot:
        slot.release()
    return bool(slot)


def waiting_cells(settings):
    directory = settings["slots"]["directory"]
    with slots._locked(f"{directory}/{slots.DECIDING}"):
        return set(slots._entries_in_use(directory, slots.QUEUE_PREFIX))


def test_cells_share_the_cores_and_one_may_have_them_all(settings_of):
    a, b = settings_of("a"), settings_of("b")
    with contextlib.ExitStack() as held:
        for _ in range(4):
            assert can_start(b)
            held.enter_context(slots.taken(a))
        assert not can_start(b)
    assert can_start(b)


def test_memory_is_set_aside_and_follows_a_compile_that_grows(settings_of):
    a, b = settings_of("a"), settings_of("b")
    assert can_start(b, memory=5000)
    with slots.taken(a, "large.c -> any.o") as slot:
        assert (can_start(b, memory=30), can_start(b, memory=31)) == (True, False)
        slot.grow_to(90)
        assert (can_start(b, memory=10), can_start(b, memory=11)) == (True, False)
        assert not can_start(b, most_at_once=1)
    with slots.taken(a, most_at_once=1):
        assert not can_start(b)


def test_root_of_a_container_may_be_another_user(tmp_path):
    umask = os.umask(0o077)
    try:
        make_slots(tmp_path / "slots", Budget(2, 0))
    finally:
        os.umask(umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"slots": 0o755, "deciding": 0o666, "slot-0": 0o666, "slot-1": 0o666}


def test_killed_holder_frees_its_slot(settings_of):
    a = settings_of("a", count=1)
    script = (
        "from gpuwheel.build.compilers.inside import slots\n"
        f"with slots.taken({a}): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        holder.stdout.readline()
        assert not can_start(a)
        holder.kill()
    assert can_start(a)


def test_small_compiles_wait_behind_a_large_one_of_another_cell(settings_of):
    a, b = settings_of("a"), settings_of("b")
    order = []

    def compile_(settings, name):
        with slots.taken(settings, name, most_at_once=1 if name == "large.c" else 0):
            order.append(name)

    with ThreadPoolExecutor() as pool, slots.taken(a):
        large = pool.submit(compile_, b, "large.c")
        wait_for(lambda: waiting_cells(a) == {"b"})
        small = pool.submit(compile_, a, "small.c")
        wait_for(lambda: waiting_cells(a) == {"a", "b"} or order)
    assert (large.result(), small.result(), order) == (None, None, ["large.c", "small.c"])


def test_many_compiles_stay_within_the_budget(settings_of):
    cells = [settings_of(cell) for cell in "abc"]
    running, seen, lock = [], [], threading.Lock()

    def compile_(number):
        need = (5, 20, 45, 130)[number % 4]
        with slots.taken(cells[number % 3], at_least=need):
            with lock:
                running.append(need)
                seen.append(list(running))
            threading.Event().wait(0.005)
            with lock:
                running.remove(need)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(compile_, range(36)))
    assert len(seen) == 36
    assert all(len(needs) == 1 or (len(needs) <= 4 and sum(needs) <= 100) for needs in seen)


def test_free_slot_goes_to_the_cell_with_the_fewest_and_then_to_the_earliest():
    running = [SlotClaim("a", 0, 4), SlotClaim("a", 0, 4), SlotClaim("b", 0, 4)]
    assert slots.next_cell({"a": 1, "b": 2}, running) == "b"
    assert slots.next_cell({"a": 1, "c": 3, "d": 2}, running) == "d"


def test_new_compile_is_expected_to_be_like_the_others(settings_of):
    pool = settings_of("a", typical=7)["slots"]
    assert memory.expected_memory(pool, "small.c -> a.o") == 10
    assert memory.expected_memory(pool, "new.c") == 7
    memory.record_attempt(pool, "killed.c", 30, was_killed=True)
    assert memory.expected_memory(pool, "new.c") == 60
    for number in range(500):
        memory.record_attempt(pool, f"{number}.c", 9, was_killed=False)
    assert memory.expected_memory(pool, "new.c") == 9
    assert memory.expected_memory(pool | {"memory_per_job": 3}, "large.c") == 3


@pytest.mark.parametrize("lists_children", [True, False])
def test_peak_is_that_of_the_whole_tree(tmp_path, monkeypatch, lists_children):
    """Two grandchildren hold 40 MB each until that has been seen, or for 20 s."""
    if not lists_children:
        exists = os.path.exists
        monkeypatch.setattr(os.path, "exists", lambda p: "children" not in str(p) and exists(p))
    seen = tmp_path / "seen"
    script = (
        "import os, time; data = b'x' * 40_000_000\n"
        f"for _ in range(2000): os.path.exists('{seen}') or time.sleep(0.01)"
    )
    command = ["sh", "-c", '"$@" & "$@"; wait; echo out; echo err >&2; exit 3', "-"]
    command += [sys.executable, "-I", "-S", "-c", script]

    def on_growth(peak):
        if peak > 80_000_000:
            seen.touch()

    *ended, peak = measuring.run_measured(command, None, on_growth)
    assert (ended, seen.exists(), peak > 80_000_000) == ([3, b"out\n", b"err\n"], True, True)


def test_compiler_is_the_first_to_be_killed_and_the_shim_is_not():
    command = ["cat", "/proc/self/oom_score_adj"]
    before = subprocess.check_output(command)
    assert run_compiler({}, "a.c", command, None).stdout == b"1000\n"
    assert subprocess.check_output(command) == before


def compiler_that_fails(tmp_path, times, how):
    script = f"echo >> {tmp_path}/runs; [ $(wc -l < {tmp_path}/runs) -gt {times} ] || {{ {how}; }}"
    return ["sh", "-c", f"{script}; echo fine"]


@pytest.mark.parametrize(
    "how",
    [
        "echo first; kill -9 $$",
        "echo 'g++: fatal error: Killed signal terminated program cc1plus' >&2; exit 1",
        "echo \"nvcc error   : 'cicc' died due to signal 9 (Kill signal)\" >&2; exit 9",
        "echo 'sccache: Compiler killed by signal 9'; exit 254",
    ],
)
def test_killed_compile_is_tried_again_and_only_that_attempt_shows(settings_of, tmp_path, how):
    finished = run_compiler(settings_of("a"), "a.c", compiler_that_fails(tmp_path, 1, how), None)
    assert (finished.status, finished.stdout, finished.stderr) == (0, b"fine\n", b"")


def test_each_attempt_has_fewer_beside_it_and_the_last_has_none(settings_of, tmp_path, capsys):
    a = settings_of("a", memory=2**50)
    command = compiler_that_fails(tmp_path, 9, "kill -9 $$")
    said = []

    def has_said(text):
        said.extend(capsys.readouterr().err.splitlines())
        return any(text in line for line in said)

    with ThreadPoolExecutor() as pool, slots.taken(a):
        with slots.taken(a), slots.taken(a):
            finished = pool.submit(run_compiler, a, "a.c -> a.o", command, None)
            wait_for(lambda: has_said("with at most 2 at once") and waiting_cells(a))
            assert (tmp_path / "runs").read_text() == "\n"
        wait_for(lambda: has_said("again alone") and waiting_cells(a))
        assert (tmp_path / "runs").read_text() == "\n" * 2
    assert (finished.result().status, (tmp_path / "runs").read_text()) == (137, "\n" * 3)
    assert has_said(memory.GAVE_UP)


def test_ordinary_failure_is_not_tried_again(settings_of, tmp_path):
    command = compiler_that_fails(tmp_path, 1, "echo 'a.c:1: error: no' >&2; exit 1")
    finished = run_compiler(settings_of("a"), "a.c", command, None)
    assert (finished.status, finished.stderr) == (1, b"a.c:1: error: no\n")
    assert run_compiler(settings_of("a"), "a.c", ["/no/such/cc"], None).status == 127
    assert (tmp_path / "attempts-a").read_text() == ""


def test_probe_takes_no_slot_unless_it_is_killed(settings_of, tmp_path, capsys):
    a = settings_of("a")
    with slots.taken(a, most_at_once=1):
        assert run_compiler(a, "a.c", ["true"], None, probe=True).status == 0
    command = compiler_that_fails(tmp_path, 2, "kill -9 $$")
    assert run_compiler(a, "a.c", command, None, probe=True).status == 0
    assert capsys.readouterr().err == ""


def tasks_of(groups):
    return [
        BuildTask(name=f"{group}{number}", cache_group=group, may_borrow=True)
        for group, count in groups.items()
        for number in range(count)
    ]


def test_followers_overlap_and_the_last_does_not_run_alone():
    scheduler = Scheduler(tasks_of({"a": 6, "b": 6}), Budget(2, 0))
    waves = []
    while started := scheduler.start():
        assert set(started.values()) == {2}
        waves.append(len(started))
        for task in started:
            scheduler.finish(task)
    assert waves == [2, 3, 3, 4]


TASKS = st.builds(
    BuildTask,
    name=st.just("cell"),
    cache_group=st.integers(0, 3),
    weight=st.integers(1, 30),
    may_borrow=st.sampled_from([True] * 4 + [False]),
    retry=st.sampled_from([None] * 12 + [Retry(jobs=1)]),
)


@given(st.lists(TASKS, max_size=24), st.integers(1, 16), st.randoms())
def test_borrowing_is_bounded_and_keeps_the_order_of_groups(tasks, cores, random):
    scheduler = Scheduler(tasks, Budget(cores, 0))
    running = {}
    ended = []
    while running := running | scheduler.start():
        assert all(1 <= jobs <= cores for jobs in running.values())
        assert len(running) <= cores + 2 * min(cores // 2, 4)
        assert sum(jobs for task, jobs in running.items() if not task.may_borrow) <= cores
        assert list(running.values()) == [1] or not any(task.retry for task in running)
        warm_groups = {task.cache_group for task in ended}
        cold_groups = [task.cache_group for task in running if task.cache_group not in warm_groups]
        assert len(cold_groups) == len(set(cold_groups))

        ended.append(task := random.choice(list(running)))
        del running[task]
        scheduler.finish(task)
    assert sorted(map(id, ended)) == sorted(map(id, tasks))


# gcc runs this in front of cc1. The compiles of the second cell go on only once two have begun.
COUNTING_WRAPPER = """
if [ "${1##*/}" = cc1 ]; then
  touch "$MARKS/running/$GPUWHEEL_CELL-$$" "$MARKS/$GPUWHEEL_CELL-$$"
  until [ "$N" = 1 ] || [ "$(ls "$MARKS" | grep -c n2-)" -ge 2 ]; do sleep 0.05; done
  sleep 0.3
  echo "at once: $(ls "$MARKS/running" | wc -l)"
  rm "$MARKS/running/$GPUWHEEL_CELL-$$"
fi
exec "$@"
"""


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("local", marks=[pytest.mark.toolchain, pytest.mark.long]),
        pytest.param("docker", marks=pytest.mark.engine),
    ],
)
def test_cell_gets_the_core_that_another_frees_and_no_more(
    gpuwheel, write_matrix, tiny, tmp_path, engine
):
    (tiny / "count.sh").write_text(COUNTING_WRAPPER)
    (tiny / "empty.c").touch()
    compile_ = "$CC -wrapper sh,count.sh -c empty.c -o $i.o"
    script = (
        f"mkdir -p $MARKS/running; echo jobs: $MAX_JOBS; for i in 1 2 3; do {compile_} & done; wait"
    )
    write_matrix(
        f"{TWO_CELLS}[project]\ntimeout = 120\nbefore-build = '{script}'\n"
        f"env = {{ MARKS = '{tmp_path}/marks', N = '{{{{ n }}}}' }}",
        tiny,
    )
    options = (f"--engine={engine}", "--jobs=2", "--compile-cache=off", "--no-sdist", "--json")
    result = gpuwheel("build", *options)
    assert result.status == 0, result.text
    logs = [(tiny / result.cells[f"{CPU}-n{n}"]["log"]).read_text() for n in (1, 2)]
    counts = re.findall(r"^at once: (\d+)", "".join(logs), re.MULTILINE)
    assert (len(counts), max(counts), "\njobs: 2\n" in f"\n{logs[1]}") == (6, "2", True)
