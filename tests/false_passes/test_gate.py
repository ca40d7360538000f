"""Nothing is released unjudged, and only what the checkout or the commit would build."""

import contextlib
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwheel.cli import gate as gate_command
from gpuwheel.core.files import sha256_of
from gpuwheel.distros.builds import building
from gpuwheel.distros.builds.systems import BaseImage
from gpuwheel.wheelhouse.build_systems import BuildSystem
from handmade import HandmadeRelease, library
from helpers import CPU, ROOT, append_to, commit_all, git, replace_in

RELEASED = ROOT / "tests/promises/released/twice"
MATRIX = Path("matrix/release.toml")
LOCK = Path("matrix/release.lock")
SOURCE = Path("code/twice.c")
SDIST = Path("wheelhouse/sdist/twice-1.0.tar.gz")
BUNDLE = '[bundle]\ncollect = "twice/libtwice_*"'
A, B = f"{CPU}-n1", f"{CPU}-n2"


@pytest.fixture(autouse=True)
def _repository(tmp_path, monkeypatch):
    """The current directory: a repository with a project, and beside that its matrix and lock."""
    (tmp_path / "repository/matrix").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repository")
    shutil.copytree(RELEASED / "smoke", "code/smoke")
    for name in ("pyproject.toml", "twice.c"):
        shutil.copyfile(RELEASED / name, Path("code", name))
    shutil.copyfile(RELEASED / "gpuwheel.lock", LOCK)
    project = '[project]\npath = "../code"\nsmoke = "smoke"\n'
    MATRIX.write_text(f"schema = 1\n{project}[[build]]\ncpu = true\n")
    commit()


@pytest.fixture
def gate(gpuwheel):
    return lambda *args: gpuwheel("gate", "--json", *args)


def commit():
    return commit_all(Path())


def build(version="1.0", *, sdist=True):
    """Build and smoke-test the working tree by hand."""
    release = HandmadeRelease(MATRIX, name="twice", version=version)
    for cell_id in release.cells:
        release.build(cell_id)
        if not release.matrix.bundle:
            release.add_evidence(cell_id)
    if sdist:
        release.build_sdist()
    return release


def override(setting):
    append_to(MATRIX, f"[[override]]\nmatch = {{ cpu = true }}\n{setting}")


def waive(code):
    append_to(MATRIX, f'[[waive]]\ncode = "{code}"\nreason = "It is known"')


def wheel(directory=CPU):
    return next(Path("wheelhouse", directory).glob("*.whl"))


def edit_record(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def staged(result):
    return {Path(path).name for path in result.json["staged"]}


def assert_refused(result, says, code="source-mismatch"):
    assert (result.status, code in result.codes("error")) == (1, True), result.text
    assert says in result.message(code)
    assert not Path("dist").exists()


def assert_clean(result):
    assert (result.status, result.findings()) == (0, []), result.text


def test_sound_release_is_staged_whole(gate):
    build()
    assert_clean(gate("--commit=HEAD"))
    assert_clean(result := gate("--stage=dist"))
    assert staged(result) == {wheel().name, SDIST.name}


def test_sdist_of_an_earlier_version(gate):
    build()
    replace_in(Path("code/pyproject.toml"), '"1.0"', '"1.1"')
    commit()
    build("1.1", sdist=False)
    result = gate("--stage=dist")
    assert_refused(result, "differ in pyproject.toml")
    assert "not of the wheels' version, 1.1" in result.message("source-mismatch")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_truncated_sdist_whatever_is_waived(gate, is_recorded):
    waive("artifact-missing")
    release = build()
    SDIST.write_bytes(SDIST.read_bytes()[:-6])
    if is_recorded:
        release.build_sdist(content=SDIST.read_bytes())
    says = "not a readable archive" if is_recorded else "has changed"
    assert_refused(gate("--stage=dist"), says, "artifact-missing")


def test_files_with_no_record_are_named_and_left_out(gate):
    build()
    tarfile.open(SDIST.with_name("other-2.tar.gz"), "w:gz").close()
    own_name = wheel().name
    shutil.copyfile(wheel(), wheel().with_name("twice-0.9-py3-none-any.whl"))
    result = gate("--stage=dist")
    assert staged(result) == {own_name, SDIST.name}
    assert [finding["code"] for finding in result.findings("warning")] == ["file-skipped"] * 2


def test_waiver_lets_a_cell_be_absent_and_admits_no_file(gate, gpuwheel):
    waive("artifact-missing")
    build(sdist=False)
    os.truncate(wheel(), 1000)
    assert_refused(gate("--stage=dist"), "has changed", "artifact-missing")
    index = gpuwheel("index", "--no-gate", "--json")
    assert (index.status, index.json["files"], index.codes("error")) == (
        1,
        [],
        {"artifact-missing"},
    )
    wheel().unlink()
    assert (gate("--stage=dist").status, list(Path().glob("dist/*"))) == (0, [])


@pytest.mark.parametrize("fields", [{"provenance": None}, {"toolchain": {}}])
def test_record_that_differs_from_its_stamp(gate, fields):
    waive("source-mismatch")
    build()
    edit_record(wheel().with_name("build.json"), **fields)
    assert_refused(gate("--stage=dist"), "differs from the stamp")


def test_record_rewritten_to_match_a_cut_wheel(gate):
    waive("artifact-missing")
    build()
    os.truncate(wheel(), 1000)
    edit_record(wheel().with_name("build.json"), sha256=sha256_of(wheel()))
    assert_refused(gate("--stage=dist"), "readable stamp", "artifact-missing")


@pytest.mark.parametrize(("old", "new"), [("1.0", "2.0"), ("manylinux_2_17_x86_64", "any")])
def test_wheel_renamed_along_with_its_record(gate, old, new):
    build(sdist=False)
    renamed = wheel().rename(wheel().with_name(wheel().name.replace(old, new)))
    edit_record(renamed.with_name("build.json"), file=renamed.name)
    assert_refused(gate("--stage=dist"), "not the name and content", "artifact-missing")


def test_wheels_of_two_versions_are_named(gate):
    append_to(MATRIX, '[[build]]\ncpu = true\narch = "aarch64"')
    commit()
    release = build(sdist=False)
    release.version = "1.1"
    release.build(CPU)
    release.add_evidence(CPU)
    assert "versions 1.0, 1.1" in gate().message("source-unverified").replace(" and", ",")


def test_refusal_warns_of_what_was_staged_earlier(gpuwheel):
    release = build()
    assert gpuwheel("gate", "--stage=dist").status == 0
    release.add_evidence(CPU, status="failed")
    assert "Do not publish what dist already holds" in gpuwheel("gate", "--stage=dist").text


@pytest.mark.parametrize("command", [["gate", "--stage=dist"], ["index", "--dest=dist"]])
def test_file_swapped_after_it_was_judged(gpuwheel, monkeypatch, command):
    build()
    judge = gate_command.judge

    def judge_and_swap(*args):
        verdict = judge(*args)
        os.truncate(wheel(), 1000)
        return verdict

    monkeypatch.setattr(gate_command, "judge", judge_and_swap)
    result = gpuwheel(*command)
    assert (result.status, "changed after it was judged" in result.err) == (1, True)
    assert not list(Path().glob("dist/**/twice-*"))


def test_uncommitted_setting_outside_the_project(gate):
    override('env = { ANSWER = "43" }')
    build()
    assert_refused(gate("--commit", git(Path(), "rev-parse", "HEAD")), "`env`")
    assert (gate().status, gate().codes()) == (0, {"source-unverified"})
    assert_clean(gate("--commit", commit()))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda: override('env = { A = "1" }'), "`env`"),
        (lambda: override('cmake = { A = "1" }'), "`cmake`"),
        (lambda: override('label = "other"'), "`label`"),
        (lambda: override('requires = ["numpy"]'), "`requires`"),
        (lambda: override('platform = "linux"'), "`platform`"),
        (lambda: append_to(MATRIX, 'compiler = "gcc 13"'), "`compiler`"),
        (lambda: replace_in(LOCK, "/make-", "/make2-"), "the locked toolchain"),
        (LOCK.unlink, "the locked toolchain"),
        (lambda: append_to(SOURCE, "int more;"), "twice.c"),
        (lambda: SOURCE.chmod(0o755), "twice.c"),
        (Path("code/new.h").touch, "new.h"),
        (lambda: append_to(Path("code/smoke/check_twice.py"), "x = 1"), "smoke/check_twice.py"),
    ],
)
def test_commit_after_smoke(gate, change, says):
    built = git(Path(), "rev-parse", "HEAD")
    build(sdist=False)
    change()
    commit()
    assert_refused(gate(), says)
    assert_clean(gate("--commit", built))


def test_matrix_that_was_never_committed(gate):
    git(Path(), "rm", "--cached", MATRIX)
    git(Path(), "commit", "-m", "Forget the matrix")
    build()
    assert (gate().status, gate().codes()) == (0, {"source-unverified"})
    assert "does not have this matrix" in gate("--commit=HEAD").message("input-invalid")


def test_commit_that_changes_how_the_tests_run(gate):
    build()
    override('smoke-args = ["-x"]')
    commit()
    assert gate().codes("error") == {"evidence-stale"}


def test_commit_that_no_build_can_see_spoils_nothing(gate):
    build()
    Path("README.md").write_text("News")
    waive("size-limit")
    git(Path(), "tag", "v1.0", commit())
    assert_clean(gate())
    assert_clean(gate("--commit=v1.0"))


def test_tag_changes_a_version_that_comes_from_git(gate):
    shutil.copytree("code", ".", dirs_exist_ok=True)
    replace_in(MATRIX, 'path = "../code"', "git = true")
    commit()
    build()
    assert_clean(gate("--commit=HEAD"))
    git(Path(), "tag", "-am", "Release", "v2.0")
    assert_refused(gate(), "the git tags")
    assert_refused(gate("--commit=HEAD"), "the git tags")


def hide_with_a_filter():
    Path(".git/info").mkdir(exist_ok=True)
    Path(".git/info/attributes").write_text("*.c filter=hide\n")
    git(Path(), "config", "filter.hide.clean", "sed /^int.more/d")


@pytest.mark.parametrize(
    "hide",
    [
        lambda: git(Path(), "update-index", "--assume-unchanged", SOURCE),
        lambda: git(Path(), "update-index", "--skip-worktree", SOURCE),
        hide_with_a_filter,
    ],
)
def test_edit_that_git_overlooks(gate, hide):
    hide()
    SOURCE.write_text(f"{SOURCE.read_text()}int more;\n")
    assert git(Path(), "diff", "HEAD") == ""
    build()
    assert_refused(gate(), "uncommitted changes to twice.c")
    assert_refused(gate("--commit=HEAD"), "twice.c")


def test_windows_checkout_is_no_change_but_an_added_executable_bit_is(gate):
    Path("code/run.sh").write_text("true\n")
    Path("code/run.sh").chmod(0o755)
    commit()
    build()
    git(Path(), "config", "core.autocrlf", "true")
    git(Path(), "config", "core.fileMode", "false")
    SOURCE.write_bytes(SOURCE.read_bytes().replace(b"\n", b"\r\n"))
    Path("code/run.sh").chmod(0o644)
    assert_clean(gate())
    SOURCE.chmod(0o755)
    assert_refused(gate(), "twice.c")


def test_commit_is_read_whole(gate, tmp_path):
    """It has what `git archive` would drop or rewrite, links, an ignored file and a submodule."""
    Path("code/.gitattributes").write_text("twice.c export-ignore\nid.h export-subst\n")
    Path("code/id.h").write_text("$Format:%H$\n")
    Path("code/.gitignore").write_text("id.h\n")
    git(Path(), "add", "-f", "code/id.h")
    Path("shared.h").write_text("int shared;\n")
    (tmp_path / "outside.h").touch()
    Path("code/shared.h").symlink_to("../shared.h")
    Path("code/outside.h").symlink_to("../../outside.h")
    Path("code/vendor").mkdir()
    Path("code/vendor/lib.h").touch()
    commit_all(Path("code/vendor"))
    commit()
    build()
    assert_clean(gate("--commit=HEAD"))
    append_to(Path("shared.h"), "int more;")
    append_to(Path("code/vendor/lib.h"), "int more;")
    build()
    assert_refused(gate("--commit=HEAD"), "shared.h, vendor/lib.h")


def test_shallow_clone_as_in_a_pipeline(gate, tmp_path, monkeypatch):
    earlier = commit()
    build()
    head = commit()
    git(tmp_path, "clone", "--depth=1", Path.cwd().as_uri(), "clone")
    shutil.copytree("wheelhouse", tmp_path / "clone/wheelhouse")
    monkeypatch.chdir(tmp_path / "clone")
    assert_refused(gate("--commit", earlier), "git has no such commit")
    assert_clean(gate("--commit", head, "--stage=dist"))


@pytest.mark.parametrize(
    ("variable", "value", "says"),
    [("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1", "dubious ownership"), ("PATH", "", "cannot run git")],
)
def test_git_that_cannot_answer(gate, monkeypatch, variable, value, says):
    build()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv(variable, value)
    assert_refused(gate("--stage=dist"), says, "failed")


def test_project_outside_git(gate):
    shutil.rmtree(".git")
    build()
    assert_clean(gate())
    assert_refused(gate("--commit=abcdef0"), "not in git")
    append_to(SOURCE, "int more;")
    assert_refused(gate(), "twice.c")


def test_matrix_outside_the_repository(gate):
    shutil.rmtree(".git")
    head = commit_all(Path("code"))
    build()
    result = gate("--commit", head)
    assert result.status == 0
    assert "the matrix, the lock of the working tree" in result.message("source-unverified")


def test_gpuwheels_own_outputs_in_the_project_are_no_change(gate, gpuwheel):
    build()
    assert_clean(gate("--stage=code/dist"))
    assert gpuwheel("index", "--dest=code/index", "--variants").status == 0
    assert gpuwheel("report", "--dest=code").status == 0
    Path("code/gpuwheel-findings.json").write_text("[]")
    assert_clean(gate())


@pytest.fixture
def bundled(gpuwheel, tmp_path):
    (tmp_path / "libextra.txt").write_text("first")
    prebuilt = '[[bundle.prebuilt]]\nfiles = "../../libextra.txt"\ninto = "twice"'
    append_to(MATRIX, f"axes = {{ n = [1, 2] }}\n{BUNDLE}\n{prebuilt}")
    waive("artifact-missing")
    commit()
    release = build()
    assert gpuwheel("bundle").status == 0
    release.add_evidence(A)
    return release


def test_bundle_is_staged_only_if_all_its_cells_pass(gate, bundled):
    assert_clean(gate("--only", A))
    assert_refused(gate("--only", A, "--stage=dist"), "has not passed", "evidence-missing")
    shutil.rmtree(bundled.out / B)
    assert_refused(gate("--stage=dist"), f"holds libraries of {B}", "artifact-missing")


def test_bundle_is_compared_with_its_table_and_prebuilt_files(gate, bundled, tmp_path):
    bundled.add_evidence(B)
    assert_clean(gate("--commit=HEAD"))
    (tmp_path / "libextra.txt").write_bytes(library())
    assert_refused(gate(), "twice/libextra.txt")
    replace_in(MATRIX, "libtwice_*", "lib*")
    assert_refused(gate(), "`bundle.collect`")


@pytest.fixture
def package(gpuwheel, monkeypatch):
    """Give a function that runs `recipe --build`, with a hand-made archive for the container's."""

    def build_by_hand(_build, *, work, **_options):
        with zipfile.ZipFile(work / "image.zip", "w") as archive:
            archive.writestr("usr/lib64/libtwice.so", library())
        return SimpleNamespace(files=[work / "image.zip"], facts={}, container=None)

    runner = SimpleNamespace(name="none")
    image = BaseImage(reference="none", system=BuildSystem.OWN, description="none")
    monkeypatch.setattr(building, "connect", lambda _engine: contextlib.nullcontext(runner))
    monkeypatch.setattr(building, "choose_base_image", lambda *_args: image)
    monkeypatch.setattr(building, "build_in_container", build_by_hand)
    monkeypatch.setattr(building, "try_packages", lambda *_args, **_options: (None, []))
    monkeypatch.setattr(building, "_smoke_test", lambda *_args: [])
    waive("evidence-missing")
    append_to(MATRIX, '[recipe]\nmaintainer = "A <a@example.org>"')
    commit()

    def run(*args):
        result = gpuwheel("recipe", "ebuild", "--build", "--dest=code/packaging/ebuild", *args)
        assert result.status == 0, result.text

    return run


def test_distro_package_is_compared_with_its_source_and_recipe(gate, package):
    package()
    assert gate("--packages=ebuild").codes() == {"evidence-missing"}
    assert gate("--packages=ebuild", "--commit=HEAD").status == 0
    append_to(MATRIX, 'cmake = { A = "1" }')
    append_to(SOURCE, "int more;")
    commit()
    assert_refused(gate("--packages=ebuild"), "`recipe.cmake`, twice.c")


def test_distro_package_of_a_release_archive(gate, package):
    package("--source", RELEASED / SDIST)
    result = gate("--packages=ebuild")
    assert (result.status, result.codes("warning")) == (0, {"source-unverified"})
    assert_refused(gate("--packages=ebuild", "--commit=HEAD"), "built from an archive")


def test_waived_clash_keeps_the_published_file(gpuwheel):
    build()
    assert gpuwheel("index").status == 0
    (published,) = Path("index").rglob("*.whl")
    first = sha256_of(published)
    commit()
    build()
    assert gpuwheel("index").status == 1
    waive("file-published")
    assert (gpuwheel("index").status, sha256_of(published)) == (0, first)


@pytest.mark.parametrize("in_git", [False, True])
def test_wheelhouse_of_0_1_0(gate, tmp_path, monkeypatch, in_git):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "twice"))
    if in_git:
        commit()
    result = gate("--stage", tmp_path / "dist")
    assert staged(result) == {wheel().name}
    assert "`env`" in result.message("source-unverified")
    assert SDIST.name in result.message("file-skipped")
    replace_in(Path("gpuwheel.lock"), "/make-", "/make2-")
    append_to(Path("twice.c"), "int more;")
    assert_refused(gate(), "the locked toolchain, the project's files")
