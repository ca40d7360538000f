"""What a run spares itself when little or nothing has changed, and that this hides no change."""

import json
import random
import shutil
from pathlib import Path

import pytest

from gpuwheel.build import reusing
from gpuwheel.build.local import LocalEngine
from gpuwheel.core.errors import InputError
from gpuwheel.guards import report
from gpuwheel.guards.files import digest_of_snapshot, language_of, list_files
from gpuwheel.matrix.schema import Settings
from gpuwheel.project import file_index, snapshot
from gpuwheel.toolchains.setup_inputs import SnapshotSetupInputs, setup_inputs_digest
from gpuwheel.wheelhouse.records import BuildRecord
from helpers import CPU, TWO_CELLS, append_to, commit_all, member, wheelhouse_state

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def copies(monkeypatch):
    """The projects that have been copied."""
    projects = []
    copy_project = snapshot._copy_project

    def counting(copy):
        projects.append(copy.project)
        return copy_project(copy)

    monkeypatch.setattr(snapshot, "_copy_project", counting)
    return projects


def statuses(result):
    assert result.status == 0, result.text
    return [cell["status"] for cell in result.cells.values()]


@pytest.mark.usefixtures("fake_compiler")
def test_project_is_copied_only_to_be_built(build, write_matrix, tiny, copies, monkeypatch):
    write_matrix(TWO_CELLS, tiny)
    assert (statuses(build("--no-sdist")), copies) == (["built"] * 2, [tiny])
    assert (statuses(build()), copies) == (["cached"] * 2, [tiny] * 2)  # For the sdist.
    commit_all(tiny)  # That calls for new stamps, and no more.
    assert statuses(build()) == ["cached"] * 2

    with monkeypatch.context() as patch:
        patch.delattr(report, "list_files")
        patch.delattr("gpuwheel.build.steps.read_source")
        result = build()
    assert (statuses(result), copies) == (["cached"] * 2, [tiny] * 2)
    assert "guards-incomplete" not in result.codes()


@pytest.mark.usefixtures("fake_compiler")
def test_all_cells_get_an_edit_that_came_before_the_copy_and_none_a_later_one(
    build, write_matrix, tiny, monkeypatch
):
    matrix = write_matrix(TWO_CELLS, tiny)
    build("--no-sdist", "--only=*n1")
    in_need_of_a_copy = reusing._in_need_of_a_copy
    build_wheel = LocalEngine.build_wheel
    edits = ["// before the copy"]

    def editing_before(*args):
        if edits:
            append_to(tiny / "tiny.c", edits.pop())
        return in_need_of_a_copy(*args)

    def editing_during(*args):
        append_to(tiny / "tiny.c", "// during a build")
        build_wheel(*args)

    monkeypatch.setattr(reusing, "_in_need_of_a_copy", editing_before)
    monkeypatch.setattr(LocalEngine, "build_wheel", staticmethod(editing_during))
    result = build("--no-sdist", "--jobs=1", "-m", matrix)
    assert statuses(result) == ["built"] * 2
    for cell in result.cells.values():
        library = member(cell["wheel"], ".so")
        assert (b"before the copy" in library, b"during a build" in library) == (True, False)


@pytest.mark.usefixtures("fake_compiler")
def test_no_cache_and_the_gate_use_no_remembered_hash(
    build, gpuwheel, write_matrix, tiny, monkeypatch
):
    write_matrix("[[build]]\ncpu = true", tiny)
    monkeypatch.setattr(file_index, "_signature", lambda status: " always the same")
    monkeypatch.setattr(file_index.FileIndex, "_has_settled", lambda *_: True)
    build("--no-sdist")
    append_to(tiny / "tiny.c", "// unseen")
    assert statuses(build("--no-sdist")) == ["cached"]
    assert "tiny.c" in gpuwheel("gate").text
    assert b"unseen" in member(build("--no-sdist", "--no-cache").cells[CPU]["wheel"], ".so")


@pytest.mark.usefixtures("fake_compiler")
def test_damage_to_the_sdist_or_to_a_list_of_files_is_mended(build, write_matrix, tiny):
    write_matrix("[[build]]\ncpu = true", tiny)
    sdist = Path(build().json["sdists"][0])
    house = tiny / "wheelhouse"
    wanted = wheelhouse_state(house)

    def rename_a_source(record):
        record.write_text(record.read_text().replace('"tiny.c"', '"tinx.c"'))

    for damage in (
        lambda: sdist.write_bytes(sdist.read_bytes()[::-1]),
        lambda: shutil.copyfile(sdist, sdist.with_name("tiny-0.2.tar.gz")),
        lambda: rename_a_source(house / "sdist/tiny.build.json"),
        lambda: rename_a_source(house / CPU / "build.json"),
    ):
        damage()
        assert wheelhouse_state(house) != wanted
        assert (statuses(build()), wheelhouse_state(house)) == (["cached"], wanted)


@pytest.mark.usefixtures("fake_compiler")
def test_record_reads_the_same_in_any_layout(build, write_matrix, tiny, tmp_path):
    write_matrix("[[build]]\ncpu = true", tiny)
    (tiny / 'a\n  }"source_files": {').touch()
    build("--no-sdist")
    text = (tiny / "wheelhouse" / CPU / "build.json").read_text()
    data = json.loads(text)

    def read(text):
        (tmp_path / "build.json").write_text(text)
        return BuildRecord.read(tmp_path / "build.json", "build record").as_json()

    assert read(text) == read(json.dumps(data)) == read(text.replace("\n", "\r\n")) == data
    twice = text.rstrip("}\n") + ',\n  "source_files": {"": ""}}'
    assert read(twice)["source_files"] == {"": ""}
    with pytest.raises(InputError, match="source_files"):
        read(json.dumps(data | {"source_files": {"a": 1}}, indent=2))


def test_setup_names_the_same_files_in_a_snapshot(tiny, tmp_path):
    (tiny / "tools").mkdir()
    (tiny / "tools/run.sh").write_text("cat $HERE/tiny.c linked/ gpuwheel.toml")
    (tiny / "linked").symlink_to("smoke")
    (tiny / "gpuwheel.toml").touch()
    settings = Settings.model_validate({"setup": "sh tools/run.sh"})
    matrix = tiny / "gpuwheel.toml"
    taken = snapshot.hash_project(tiny, tmp_path / "copy", [])
    expected = setup_inputs_digest(settings, tiny, [matrix])
    assert expected
    assert SnapshotSetupInputs(taken, matrix).digest(settings) == expected


def test_guards_tell_sources_in_a_long_list_as_they_do_one_by_one(tmp_path):
    rng = random.Random(0)
    pieces = ["a", ".", ".h", ".C", ".cu", ".in", ".py", ".cmake", "Makefile"]
    project = tmp_path / "project"
    for directory in (project / "plain", project / "with.h"):
        directory.mkdir(parents=True)
        for _ in range(200):
            (directory / "".join(rng.choices(pieces, k=rng.randint(1, 3)))).touch()
    files = list_files(project, [])
    assert files.sources == tuple(path for path in files.everything if language_of(path))
    taken = snapshot.hash_project(project, tmp_path / "copy", [])
    assert digest_of_snapshot(taken) == files.digest()
