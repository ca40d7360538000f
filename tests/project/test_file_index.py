"""Remembered hashes give what reading every file gives."""

import json
import os
import pickle
import random
import shutil
import time
from types import SimpleNamespace

import pytest

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.project import file_index, snapshot
from gpuwheel.project.listing import sorted_as_paths
from gpuwheel.project.snapshot import hash_project, take_snapshot
from helpers import commit_all, git

REAL_STAT = os.stat  # `SlowClock` replaces it.
SECOND = 10**9
NAMES = ["a.c", "a-b", "a/b.h", "a/c/d.py", "a.b/é x", "e.o", "out/f", "g"]
IGNORED = ["", "*.o\n", "*.o\n!e.o\n", "c/\n", "/g\n*.h\n"]
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path / "cache"))
    for name in NAMES:
        write(tmp_path / "project" / name, "one")
    return tmp_path / "project"


@pytest.fixture
def hashed(project, tmp_path_factory):
    def run(**options):
        copy = tmp_path_factory.mktemp("copy")
        return hash_project(project, copy, [project / "out"], use_index=True, **options)

    return run


@pytest.fixture
def copied(project, tmp_path_factory):
    def run(**options):
        return take_snapshot(project, tmp_path_factory.mktemp("copy"), [project / "out"], **options)

    return run


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that have been read to be hashed, other than while being copied."""
    names = []
    hash_file = snapshot.hash_file

    def counting(path):
        names.append(path.rpartition("/")[2])
        return hash_file(path)

    monkeypatch.setattr(snapshot, "hash_file", counting)
    return names


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def next_tick(project):
    """Wait until the file system's clock has moved on from every change so far."""
    clock = project.parent / "clock"
    clock.touch()
    start = REAL_STAT(clock).st_ctime_ns
    while REAL_STAT(clock).st_ctime_ns <= start + 10**5:
        time.sleep(0.001)
        clock.touch()


def edit_unseen(path, text):
    """Change a file's bytes, and keep its size, its inode and its modification time."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def state(taken):
    return (list(taken.contents.items()), taken.commit, taken.dirty, taken.history, taken.git_state)


def random_change(project, rng):
    path = project / rng.choice(NAMES)
    other = project / rng.choice(NAMES)
    text = str(rng.randrange(100, 1000))
    is_file = path.is_file() and not path.is_symlink()
    match rng.choice(["unseen", "unseen", "new", "mode", "remove", "move", "link", "ignore"]):
        case "unseen" if is_file:
            edit_unseen(path, text)
        case "mode" if is_file:
            path.chmod(path.stat().st_mode ^ 0o100)
        case "move" if is_file:
            path.replace(other)
        case "remove":
            path.unlink(missing_ok=True)
        case "link":
            write(project.parent / "outside/file", text)
            path.unlink(missing_ok=True)
            outside = project.parent / "outside"
            path.symlink_to(rng.choice([other, outside, outside / "file"]))
        case "ignore":
            (path.parent / ".gitignore").write_text(rng.choice(IGNORED))
        case _:
            path.unlink(missing_ok=True)
            write(path, text)


class SlowClock:
    """Makes the file system seem one whose clock ticks only when it is told to."""

    def __init__(self, project, monkeypatch, tick):
        self.project = project
        self.tick = tick
        self.ticks = []
        for name in ("stat", "lstat", "fstat"):
            monkeypatch.setattr(os, name, self._rounding(getattr(os, name)))

    def advance(self):
        next_tick(self.project)
        self.ticks.append(REAL_STAT(self.project.parent / "clock").st_ctime_ns)

    def _rounding(self, real):
        def rounded(*args, **options):
            status = real(*args, **options)
            ticks = sum(status.st_ctime_ns >= each for each in self.ticks)
            now = SECOND**2 + self.tick * (1 + ticks)
            return os.stat_result(tuple(status), {"st_mtime_ns": now, "st_ctime_ns": now})

        return rounded


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_are_all_seen(project, hashed, copied, reads, seed):
    rng = random.Random(seed)
    if seed == 0:
        commit_all(project)
    file_count = 0
    for _ in range(8 if seed == 0 else 30):
        for _ in range(rng.randrange(3)):
            random_change(project, rng)
        if rng.random() < 0.5:
            next_tick(project)
        taken = hashed()
        assert state(taken) == state(copied())
        file_count += sum(isinstance(each, tuple) for each in taken.contents.values())
    assert len(reads) < 0.7 * file_count


@pytest.mark.parametrize("tick", [4_000_001, SECOND, 2 * SECOND])
@pytest.mark.parametrize("cache", ["beside it", "on another file system"])
def test_edits_within_one_tick_are_seen(project, hashed, copied, reads, monkeypatch, tick, cache):
    clock = SlowClock(project, monkeypatch, tick)
    if cache != "beside it":
        monkeypatch.setattr(file_index, "_time_in_the_cache", dict)
    rng = random.Random(tick)
    rounds = 30
    for number in range(rounds):
        (project / rng.choice(NAMES[:3])).write_text(f"{number:03}")
        if rng.random() < 0.4:
            clock.advance()
        assert hashed().contents == copied().contents
    assert 0 < reads.count("g") < rounds / 2


def test_that_test_fails_without_the_care_for_a_tick(project, hashed, copied, monkeypatch):
    SlowClock(project, monkeypatch, SECOND)
    monkeypatch.setattr(file_index.FileIndex, "_has_settled", lambda *_: True)
    hashed()
    (project / "g").write_text("two")
    assert hashed().contents != copied().contents


def test_only_what_has_changed_is_read_and_nothing_is_copied(project, hashed, reads):
    next_tick(project)
    hashed()
    reads.clear()
    assert (list(hashed().copy.destination.iterdir()), reads) == ([], [])
    edit_unseen(project / "a/b.h", "two")
    hashed()
    assert reads == ["b.h"]


def test_windows_reads_every_file(project, hashed, reads, monkeypatch):
    monkeypatch.setattr(file_index, "sys", SimpleNamespace(platform="win32"))
    next_tick(project)
    hashed()
    hashed()
    assert reads.count("g") == 2


@pytest.mark.parametrize("seed", range(3))
def test_damage_costs_only_time(project, hashed, copied, tmp_path, seed):
    (project / ".gitignore").write_text("*.o\n")
    next_tick(project)
    expected = copied().contents
    rng = random.Random(seed)
    shapes = [[], {}, 1, "abc", ["", 1, 2], ["", [1], [None]]]
    for _ in range(15):
        assert hashed().contents == expected
        for table in (tmp_path / "cache/notes").iterdir():
            data = table.read_bytes()
            place = rng.randrange(len(data))
            changed = data[:place] + rng.choice([b"0", b"a", b"\xff"]) + data[place + 1 :]
            other = json.dumps(rng.choice(shapes)).encode()
            table.write_bytes(rng.choice([changed, changed, changed, data[:place], other]))


def test_cache_that_cannot_be_written(hashed, copied, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert hashed().contents == copied().contents


def test_copy_never_rests_on_a_remembered_hash(project, hashed, copied, monkeypatch):
    monkeypatch.setattr(file_index, "_signature", lambda status: " always the same")
    next_tick(project)
    hashed()
    (project / "g").write_text("two")
    next_tick(project)
    stale = hashed()
    assert stale.contents != copied().contents
    assert stale.copied().contents == copied().contents == hashed().contents


def test_edit_between_hashing_and_copying(project, hashed, copied, tmp_path):
    taken = hashed().hiding("a.c")
    assert taken.read("g") == b"one"
    (project / "g").write_text("two")
    for use in (lambda: taken.read("g"), lambda: taken.copy_to(tmp_path / "wrong")):
        with pytest.raises(GpuwheelError, match="changed while"):
            use()

    found = pickle.loads(pickle.dumps(taken.copied()))
    assert found.digest == copied().digest
    shutil.rmtree(project)
    built = found.copy_to(tmp_path / "built")
    assert ((built / "g").read_text(), (built / "a.c").exists()) == ("two", False)


def test_lfs_pointer_is_refused_each_time(project, hashed):
    (project / "g").write_text(POINTER)
    next_tick(project)
    for _ in range(2):
        with pytest.raises(InputError, match="LFS pointer"):
            hashed()


def test_history_is_cloned_only_after_a_change(project, hashed, copied):
    commit_all(project)
    changes = [
        lambda: git(project, "tag", "v1"),
        lambda: git(project, "switch", "-qc", "other"),
        lambda: (project / "out/f").unlink(),
        lambda: git(project, "config", "core.filemode", "false"),
        lambda: commit_all(project),
        lambda: (project / "g").write_text("two"),
    ]
    hashed(history=True)
    for change in changes:
        assert not hashed(history=True).copy.is_made
        change()
        assert hashed(history=True).copy.is_made
    taken = hashed(history=True)
    assert state(taken) == state(copied(history=True))
    assert git(taken.copy_to(project.parent / "built"), "tag") == "v1"


def test_names_are_sorted_as_paths_are(tmp_path):
    """Released digests depend on this order."""
    rng = random.Random(0)
    names = {
        "/".join(rng.choices(["a", "a-", "a.b", "B", "é", " "], k=n % 4 + 1)) for n in range(99)
    }
    assert sorted_as_paths(names) == sorted(names, key=tmp_path.joinpath)
