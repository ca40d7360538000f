"""The steps by which a pipeline carries times and objects from a cell's shards to its build job."""

import random
import shutil
import zipfile

import pytest

from gpuwheel.build.compile_cache.stores import open_object_store
from gpuwheel.build.costs import CompileCost, read_costs, write_costs
from gpuwheel.build.shards import handing_on
from gpuwheel.core.errors import InputError

OLD, REWRITTEN, NEW = (digit * 64 for digit in "abc")


@pytest.fixture
def step(gpuwheel, tiny, write_matrix, monkeypatch):
    """Run a step for a cell of two shards. All jobs have one directory for what they hand on."""
    write_matrix("[project]\nshards = 2\n[[build]]\ncpu = true\n", tiny)
    monkeypatch.delenv("GPUWHEEL_COMPILE_CACHE", raising=False)

    def run(name, *args, service="github"):
        return gpuwheel("ci", service, "--dest=carried", f"--shard-step={name}", *args)

    return run


def packed(tiny, number=1):
    with zipfile.ZipFile(tiny / f"carried/objects-{number}-of-2.zip") as archive:
        return {name.partition("/")[2] for name in archive.namelist()}


def test_a_shard_hands_on_only_what_it_has_written(step, tiny, tmp_path):
    store = open_object_store(str(tmp_path / "shard"))
    store.put(OLD, b"old")
    store.put(REWRITTEN, b"one")
    own = f"--compile-cache={store.directory}"
    assert step("start", own).status == 0
    store.get(OLD)
    store.put(REWRITTEN, b"two")
    store.put(NEW, b"new")
    (store.directory / "cc/.left-by-a-kill.partial").write_text("half")
    assert step("pack", own, "--shard=1/2").status == 0
    assert packed(tiny) == {REWRITTEN, NEW}

    merged = step("merge", f"--compile-cache={tmp_path / 'build'}")
    assert merged.status == 0
    assert "Took 2 files from 1 of 2 shards" in merged.text
    assert "did not arrive: 2/2" in merged.text
    final = open_object_store(str(tmp_path / "build"))
    assert [final.get(key) for key in (OLD, REWRITTEN, NEW)] == [None, b"two", b"new"]


def test_only_what_a_shared_store_did_not_take_is_handed_on(step, tiny, tmp_path, monkeypatch):
    url = f"fs://{tmp_path}/bucket"
    monkeypatch.setenv("GPUWHEEL_COMPILE_CACHE", url)
    step("start")
    store = open_object_store(url)
    store.put(OLD, b"stored")
    store.shared.problems["write"] = "This job may only read."
    store.put(NEW, b"refused")
    step("pack", "--shard=1/2")
    assert packed(tiny) == {NEW}
    shutil.rmtree(store.directory)
    step("merge")
    assert (store.get(NEW), store.shared.get(f"cc/{NEW}")) == (b"refused", None)

    monkeypatch.setenv("GPUWHEEL_COMPILE_CACHE", str(tmp_path / "nfs"))
    step("start")
    open_object_store(str(tmp_path / "nfs")).put(NEW, b"every runner sees this")
    step("pack", "--shard=2/2")
    assert packed(tiny, 2) == set()


def test_a_shard_keeps_the_times_that_it_was_given(step, tiny, tmp_path):
    own = f"--compile-cache={tmp_path / 'shard'}"
    times = tiny / "carried/times.log"
    given = {"a.c": CompileCost(source="a.c", seconds=2.5, peak_bytes=1)}
    write_costs(times, given)
    assert "No times" not in step("start", own).text
    assert read_costs(times) == given

    times.write_text("{ cut sho")
    assert "No times have arrived" in step("start", own).text
    assert read_costs(times) == {}


def test_gitlab_is_not_left_to_drop_a_large_shard_in_silence(step, tiny, tmp_path):
    with (tiny / "gpuwheel.toml").open("a") as matrix:
        matrix.write('[publishing]\nmax-job-artifacts = "1 KiB"\n')
    own = f"--compile-cache={tmp_path / 'shard'}"
    step("start", own)
    open_object_store(str(tmp_path / "shard")).put(NEW, bytes(2000))
    assert "size-limit" in step("pack", own, "--shard=1/2", service="gitlab").text
    assert "size-limit" not in step("pack", own, "--shard=1/2").text


def test_a_file_that_is_no_shards_only_loses_that_shard(step, tiny, tmp_path):
    (tiny / "carried").mkdir()
    with zipfile.ZipFile(tiny / "carried/objects-1-of-2.zip", "w") as archive:
        archive.writestr("../outside", "text")
    (tiny / "carried/objects-2-of-2.zip").write_text("An error page")
    merged = step("merge", f"--compile-cache={tmp_path / 'build'}")
    assert (merged.status, "from 0 of 2 shards" in merged.text) == (0, True)
    assert not (tmp_path / "outside").exists()


def test_no_damage_to_the_file_changes_an_object(tmp_path):
    generator = random.Random(1)
    source = open_object_store(str(tmp_path / "shard"))
    objects = {key: generator.randbytes(40) for key in (OLD, NEW)}
    for key, content in objects.items():
        source.put(key, content)
    archive = tmp_path / "objects.zip"
    handing_on.pack(source, handing_on.added_since(source, {}), archive)
    whole = archive.read_bytes()

    refused = 0
    for attempt in range(150):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.randrange(256)
        archive.write_bytes(damaged if attempt % 5 else damaged[: generator.randrange(len(whole))])
        store = open_object_store(str(tmp_path / str(attempt)))
        try:
            handing_on.unpack(archive, store)
        except InputError:
            refused += 1
        assert all(path.read_bytes() == objects[path.name] for path in store.directory.glob("??/*"))
    assert refused > 50
