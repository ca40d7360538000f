import pytest

from gpuwheel.project.history import empty_submodules
from gpuwheel.project.listing import list_project
from gpuwheel.project.snapshot import take_snapshot
from helpers import commit_all, git

FILES = {
    "setup.py": "",
    ".gitignore": "*.o\nbuild/\n",
    "src/é x.c": "",
    "src/.gitignore": "!kept.o\n",
    "src/kept.o": "",
    "src/x.o": "",
    "build/junk": "",
    "env/pyvenv.cfg": "",
    "out/old.whl": "",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "repo/p" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo/p" / name).write_text(text)
    return tmp_path / "repo/p"


@pytest.fixture
def snapshot(project, tmp_path_factory):
    return lambda: take_snapshot(project, tmp_path_factory.mktemp("copy"), [project / "out"])


def names(copy):
    return {p.relative_to(copy.folder).as_posix() for p in copy.folder.rglob("*") if not p.is_dir()}


@pytest.mark.parametrize("repository", ["none", "empty", "committed", "ignores it"])
def test_same_files_with_or_without_git(project, snapshot, repository):
    if repository != "none":
        git(project.parent, "init", "-q")
    if repository == "ignores it":
        (project.parent / ".gitignore").write_text("p/\n")
    commit = commit_all(project.parent) if repository in ("committed", "ignores it") else None
    copy = snapshot()
    assert names(copy) == {"setup.py", ".gitignore", "src/é x.c", "src/.gitignore", "src/kept.o"}
    assert (copy.commit, copy.dirty) == (commit if repository == "committed" else None, False)


@pytest.mark.parametrize(
    "change",
    [
        lambda project: (project / "new").touch(),
        lambda project: (project / "setup.py").write_text("#"),
        lambda project: (project / "setup.py").chmod(0o755),
        lambda project: (project / "src/kept.o").unlink(),
    ],
)
def test_any_change_shows(project, snapshot, change):
    commit_all(project.parent)
    before = snapshot()
    (project.parent / "elsewhere").touch()
    assert (snapshot().digest, snapshot().dirty) == (before.digest, False)
    change(project)
    assert (snapshot().digest != before.digest, snapshot().dirty) == (True, True)


def test_links_and_nested_repositories(project, snapshot):
    git(project.parent, "init", "-q")
    (project.parent / "LICENSE").write_text("terms")
    (project / "LICENSE").symlink_to("../LICENSE")
    (project / "alias.py").symlink_to(project / "setup.py")
    (project / "vendor").mkdir()
    (project / "vendor/lib.h").touch()
    commit_all(project / "vendor")
    copy = snapshot()
    assert (copy.folder / "LICENSE").read_text() == "terms"
    assert str((copy.folder / "alias.py").readlink()) == "setup.py"
    assert {name for name in names(copy) if "vendor" in name} == {"vendor/lib.h"}


def test_history_gives_the_copy_its_tags_and_nothing_private(project, tmp_path):
    (project / "gpuwheel.lock").touch()
    commit = commit_all(project)
    git(project, "tag", "v1.5")
    git(project, "remote", "add", "origin", "https://user:secret@example.invalid/p.git")

    copy = take_snapshot(project, tmp_path / "copy", [project / "gpuwheel.lock"], history=True)
    assert copy.history == f"v1.5-0-g{commit}"  # The missing lock does not make it dirty.
    assert git(copy.folder, "remote") == ""
    assert not any(name.startswith(".git/") for name in copy.contents)


def test_submodule_with_nothing_checked_out(project, tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "inner.h").touch()
    commit_all(inner)
    commit_all(project)
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner), "inner")
    commit_all(project)
    assert empty_submodules(project) == []
    git(project, "submodule", "deinit", "-q", "inner")
    assert empty_submodules(project) == ["inner"]


def test_linked_directories_that_link_to_each_other_and_back(project, snapshot):
    for name, other in (("one", "two"), ("two", "one")):
        (project.parent / name).mkdir()
        (project.parent / name / "other").symlink_to(f"../{other}")
        (project.parent / name / "back").symlink_to(project / "setup.py")
    (project / "linked").symlink_to("../one")
    contents = snapshot().contents
    assert contents["linked/other/other"] == ".."
    assert contents["linked/other/back"] == "../../setup.py"


def test_tracked_directory_that_was_replaced_by_a_link(project, snapshot):
    commit_all(project.parent)
    (project / "src").rename(project / "moved")
    (project / "src").symlink_to("moved")
    copy = snapshot()
    assert copy.contents["src"] == "moved"
    assert (copy.folder / "src/kept.o").is_file()


def test_unpacked_sdist_keeps_the_files_that_its_gitignore_names(tmp_path):
    names = ["PKG-INFO", "vendor/build/template.hpp", "build/old.o", "wheelhouse/a.whl"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text("temp*\nbuild\n")
    (tmp_path / "wheelhouse/.gitignore").write_text("# Made by a tool.\n*\n")
    listed = [path.as_posix() for path in list_project(tmp_path).files]
    assert listed == [".gitignore", "PKG-INFO", "vendor/build/template.hpp"]
