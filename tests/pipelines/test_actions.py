"""The stand-ins for the actions must lose and refuse what the real ones do."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml
from pipelines.actions.catalogue import ACTIONS, check_step
from pipelines.actions.toolkit import ActionFailed

from helpers import ROOT, commit_all, git

UPLOAD, DOWNLOAD = "actions/upload-artifact", "actions/download-artifact"
SAVE, RESTORE = "actions/cache/save", "actions/cache/restore"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    directory = tmp_path / "workspace"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("GITHUB_BASE_REF", raising=False)
    variables = {
        "GITHUB_WORKSPACE": directory,
        "GITHUB_OUTPUT": tmp_path / "output",
        "GITHUB_RUN_ID": "1",
        "GITHUB_REF": "refs/heads/main",
        "GITHUB_SERVER_URL": "http://127.0.0.1:1",
        "GITHUB_REPOSITORY": "acme/demo",
        "STAND_IN_STORAGE": tmp_path / "storage",
        "STAND_IN_PERMISSIONS": "contents",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return directory


def use(action, **inputs):
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    ACTIONS[action].run({**ACTIONS[action].inputs, **given})


def write(*names, text="text"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def files_in(directory):
    found = Path(directory).rglob("*")
    return {str(path.relative_to(directory)) for path in found if path.is_file()}


@pytest.mark.parametrize(
    ("path", "members"),
    [
        ("house", {"a/x.whl", "a/evidence/run.json", "b/y.whl"}),
        ("house/*/evidence/", {"a/evidence/run.json"}),
        ("house/*/*/", {"a/evidence/run.json"}),
        ("house/a/evidence/", {"run.json"}),
        ("house/a/x.whl", {"x.whl"}),
        ("house/a/x.whl\nhouse/absent/", {"a/x.whl"}),
        ("house/*\n!house/a*", {"b/y.whl"}),
        ("**/*.whl", {"house/a/x.whl", "house/b/y.whl"}),
    ],
)
def test_an_artifact_starts_at_the_common_ancestor_and_has_no_hidden_files(path, members):
    write("house/a/x.whl", "house/a/evidence/run.json", "house/b/y.whl")
    write("house/.lock", "house/a/.hidden/z.whl")
    use(UPLOAD, path=path)
    use(DOWNLOAD, name="artifact", path="got")
    assert files_in("got") == members


def test_an_artifact_loses_modes_and_links():
    write("made/program")
    Path("made/program").chmod(0o755)
    Path("made/link").symlink_to("program")
    use(UPLOAD, path="made")
    use(DOWNLOAD, path="got")
    assert not os.access("got/program", os.X_OK)
    assert (Path("got/link").is_symlink(), Path("got/link").read_text()) == (False, "text")


def test_what_an_upload_refuses(tmp_path):
    write("made/file", "odd/12:30.log")
    use(UPLOAD, path="made")
    for inputs, words in [
        ({"path": "made"}, "Conflict"),
        ({"path": "made", "name": "a/b"}, "name 'a/b' is not valid"),
        ({"path": "odd", "name": "odd"}, "12:30.log is not valid"),
        ({"path": "absent", "if_no_files_found": "error"}, "No files"),
        ({"path": "made", "overwrite": "yes"}, "not a boolean"),
    ]:
        with pytest.raises(ActionFailed, match=words):
            use(UPLOAD, **inputs)

    # Finding no files leaves the earlier artifact, even with `overwrite`.
    use(UPLOAD, path="absent", overwrite="true")
    with zipfile.ZipFile(tmp_path / "storage/artifacts/1/artifact.zip") as archive:
        assert archive.namelist() == ["file"]


def test_where_downloads_go(monkeypatch):
    write("one/first", "two/second")
    use(UPLOAD, name="part-1", path="one")
    use(UPLOAD, name="part-2", path="two")
    use(DOWNLOAD, pattern="part-{1,2}", path="apart")
    assert files_in("apart") == {"part-1/first", "part-2/second"}
    use(DOWNLOAD, pattern="part-*", path="merged", merge_multiple="true")
    assert files_in("merged") == {"first", "second"}
    use(DOWNLOAD, pattern="*-1", path="alone")
    assert files_in("alone") == {"first"}
    use(DOWNLOAD, pattern="other-*", path="nothing")
    assert not Path("nothing").exists()

    write("one/first", text="other text")
    use(UPLOAD, name="part-3", path="one")
    with pytest.raises(ActionFailed, match="either could win"):
        use(DOWNLOAD, pattern="part-*", path="merged", merge_multiple="true")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    with pytest.raises(ActionFailed, match="not found"):
        use(DOWNLOAD, name="part-1")


def test_a_cache_is_written_once_and_read_only_within_its_scope(monkeypatch):
    def save(ref, key, text):
        monkeypatch.setenv("GITHUB_REF", ref)
        write("objects/file", text=text)
        use(SAVE, path="objects", key=key)
        shutil.rmtree("objects")

    def restored(ref, key, prefixes=""):
        monkeypatch.setenv("GITHUB_REF", ref)
        shutil.rmtree("objects", ignore_errors=True)
        use(RESTORE, path="objects", key=key, restore_keys=prefixes)
        return Path("objects/file").read_text() if Path("objects").exists() else None

    save("refs/heads/main", "cell/1", "of main")
    save("refs/heads/main", "cell/1", "too late")
    save("refs/tags/v1", "cell/2", "of the tag")
    assert restored("refs/tags/v1", "cell/3", "cell/") == "of the tag"
    assert restored("refs/tags/v2", "cell/3", "cell/") == "of main"
    assert restored("refs/heads/main", "cell/2") is None
    with pytest.raises(ActionFailed, match="not valid"):
        use(RESTORE, path="objects", key="a,b")


def test_a_checkout_has_one_commit_unless_it_asks_for_more(workspace, tmp_path, monkeypatch):
    origin = tmp_path / "origin"
    origin.mkdir()
    for tag in ("v1", "v2"):
        monkeypatch.setenv("GITHUB_SHA", commit_all(origin))
        git(origin, "tag", tag)
    monkeypatch.setenv("STAND_IN_REPOSITORY", str(origin))
    monkeypatch.setenv("GITHUB_REF", "refs/tags/v2")

    write("downloaded/before")
    use("actions/checkout", persist_credentials="false")
    assert (git(workspace, "tag"), git(workspace, "rev-list", "--count", "HEAD")) == ("v2", "1")
    assert "extraheader" not in Path(".git/config").read_text()
    assert not Path("downloaded").exists()

    use("actions/checkout", path="deep", fetch_depth="0")
    assert git(workspace / "deep", "tag").split() == ["v1", "v2"]
    assert "extraheader" in Path("deep/.git/config").read_text()

    monkeypatch.setenv("STAND_IN_PERMISSIONS", "id-token")
    with pytest.raises(ActionFailed, match="may not read"):
        use("actions/checkout")


def test_each_action_of_our_own_workflow_has_a_stand_in_for_its_pin_and_inputs():
    workflow = yaml.safe_load((ROOT / ".github/workflows/gpuwheel.yml").read_text())
    steps = [step for job in workflow["jobs"].values() for step in job["steps"] if "uses" in step]
    for step in steps:
        check_step(step)
    with pytest.raises(ActionFailed, match="has no input fetch_depth"):
        check_step(steps[0] | {"with": {"fetch_depth": 0}})
    with pytest.raises(ActionFailed, match="no stand-in"):
        check_step({"uses": "actions/checkout@v1"})
