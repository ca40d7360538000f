"""A packager's work survives every later run of `gpuwheel recipe`.

Most tests hand `write_recipe` a small rendering of their own, so that they are quick and hold
whatever the templates say. Those at the end go through the command line and the real templates.
"""

import contextlib
import errno
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwheel import distros
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import sha256_of
from gpuwheel.core.findings import has_errors
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.updates.writing import check_recipe, files_to_build, write_recipe
from gpuwheel.matrix.load import load_matrix
from helpers import append_to, replace_in, run

KINDS = ("rpm", "ebuild", "deb")
MAINTAINER = "A <a@example.org>"
BODY = """\
Name: {name}
Version: {version}
Release: %autorelease
Summary: The {name} project

Requires: {requires}
{patches}
%build
make {name}

%install
make install

%changelog
%autochangelog
"""
PATCH_DIRECTORIES = {"rpm": "", "ebuild": "sci-libs/small/files/", "deb": "debian/patches/"}


class Packager:
    """One distro's packaging repository, and the runs of gpuwheel on it."""

    def __init__(self, recipe):
        self.recipe = recipe
        self.kind = recipe.distro.name
        self.directory = recipe.destination

    def main(self, version="1.0", name="small"):
        """Return the path of the spec, the ebuild or debian/rules."""
        names = {
            "rpm": f"{name}.spec",
            "ebuild": f"sci-libs/{name}/{name}-{version}.ebuild",
            "deb": "debian/rules",
        }
        return self.directory / names[self.kind]

    def patch(self, name):
        return self.directory / f"{PATCH_DIRECTORIES[self.kind]}{name}"

    def render(self, version="1.0", *, name="small", requires="one", patches=None, more=None):
        table = self.recipe.package.table.model_copy(update={"name": name, "version": version})
        recipe = replace(self.recipe, package=replace(self.recipe.package, table=table))
        patches = patches or {}
        named = "".join(f"Patch: {patch}\n" for patch in patches)
        body = BODY.format(name=name, version=recipe.version, requires=requires, patches=named)
        paths = {self.main(recipe.version, name): body}
        paths |= {self.patch(patch): text for patch, text in patches.items()}
        files = {path.relative_to(self.directory).as_posix(): text for path, text in paths.items()}
        if self.kind == "deb":
            files["debian/changelog"] = changelog_entry(f"{version}-1", "Initial packaging.")
        if self.kind == "ebuild":
            files[f"sci-libs/{name}/Manifest"] = f"DIST {recipe.archive_name} 1 SHA512 0\n"
            files[f"sci-libs/{name}/metadata.xml"] = "<pkgmetadata/>\n"
        return recipe, {name: text.encode() for name, text in (files | (more or {})).items()}

    def write(self, *arguments, on_conflict="stop", **project):
        return write_recipe(*self.render(*arguments, **project), on_conflict=on_conflict)

    def update(self, *arguments, **project):
        """Write a recipe that must go through and then be current. Return the findings' codes."""
        written = self.write(*arguments, **project)
        assert not has_errors(written.findings), written.findings
        project.pop("on_conflict", None)
        assert self.outdated(*arguments, **project) == []
        return [finding.code for finding in written.findings]

    def refused(self, *arguments, **project):
        """Write a recipe that must stop at a conflict and change nothing. Return the finding."""
        before = self.contents()
        (finding,) = self.write(*arguments, **project).findings
        assert (finding.severity, finding.code) == ("error", "recipe-conflict")
        assert self.contents() == before
        return finding

    def outdated(self, *arguments, **project):
        before = self.contents()
        findings = check_recipe(*self.render(*arguments, **project)).findings
        assert self.contents() == before
        assert {finding.code for finding in findings} <= {"file-outdated"}
        return [finding.where.path.name for finding in findings]

    def built(self, *arguments, **project):
        recipe, files = self.render(*arguments, **project)
        return files_to_build(recipe, write_recipe(recipe, files))

    def contents(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*") if path.is_file()}


def changelog_entry(version, news, date="Mon, 01 Jan 2024 00:00:00 +0000"):
    return f"small ({version}) unstable; urgency=medium\n\n  * {news}\n\n -- {MAINTAINER}  {date}\n"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    """Give each distro's recipe of a project that says nothing of itself."""
    project = tmp_path_factory.mktemp("small")
    (project / "setup.py").touch()
    (project / "gpuwheel.toml").write_text(
        "schema = 1\n[[build]]\ncpu = true\n[recipe]\nname = 'small'\nversion = '1.0'\n"
        f"summary = 'Small'\nlicense = 'MIT'\ncategory = 'sci-libs'\nmaintainer = '{MAINTAINER}'\n"
    )
    matrix = load_matrix(project / "gpuwheel.toml")
    with contextlib.ExitStack() as stack:
        yield {
            kind: stack.enter_context(
                prepare_recipe(
                    matrix,
                    distros.get(kind),
                    project / kind,
                    release=None,
                    wheelhouse=project / "w",
                )
            )
            for kind in KINDS
        }


@pytest.fixture(params=KINDS)
def packager(request, recipes, tmp_path):
    return Packager(replace(recipes[request.param], destination=tmp_path / "repository"))


def only(*kinds):
    return pytest.mark.parametrize("packager", kinds, indirect=True)


# Edits.


def test_bump_keeps_an_edit_on_the_line_next_to_the_version(packager):
    packager.update()
    replace_in(packager.main(), "Name: small\n", "Name: small\n# Mine\n")
    replace_in(packager.main(), "%autorelease", "%autorelease -p")
    assert packager.outdated() == []
    assert packager.main("1.1").name in packager.outdated("1.1")

    assert packager.update("1.1", requires="two") == []

    text = packager.main("1.1").read_text()
    assert "# Mine\nVersion: 1.1\nRelease: %autorelease -p\n" in text
    assert "Requires: two\n" in text


def test_conflict_is_shown_and_either_side_can_be_taken(packager):
    packager.update()
    replace_in(packager.main(), "Requires: one", "Requires: mine")
    replace_in(packager.main(), "make install", "make install-strip")

    finding = packager.refused("1.1", requires="two")
    assert (finding.where.path, finding.where.line) == (packager.main(), 6)
    assert all(
        word in finding.message for word in ("mine", "one", "two", "--keep-edits", "--force")
    )
    assert packager.main().name in packager.outdated("1.1", requires="two")

    assert packager.update("1.1", requires="two", on_conflict="keep") == ["recipe-kept"]
    assert "Version: 1.1\n" in packager.main("1.1").read_text()
    assert packager.update("1.2", requires="two") == []
    assert "Requires: mine\n" in packager.main("1.2").read_text()

    edited = packager.main("1.2").read_bytes()
    assert "recipe-replaced" in packager.update("1.2", requires="three", on_conflict="replace")
    text = packager.main("1.2").read_text()
    assert ("Requires: three\n" in text, "install-strip" in text) == (True, True)
    assert edited in packager.contents().values()


def test_conflict_ends_when_the_packager_takes_in_the_new_line(packager):
    packager.update()
    replace_in(packager.main(), "Requires: one", "Requires: mine")
    packager.refused(requires="two")
    replace_in(packager.main(), "Requires: mine", "Requires: two\nRequires: mine")
    packager.update(requires="two")
    assert "Requires: two\nRequires: mine\n" in packager.main().read_text()


def test_windows_line_ends_and_a_lost_final_newline_are_no_conflict(packager):
    packager.update()
    for path, content in packager.contents().items():
        if ".tar." not in path.name and ".gpuwheel" not in path.parts:
            path.write_bytes(content.replace(b"\n", b"\r\n").removesuffix(b"\r\n"))
    assert packager.outdated() == []
    packager.update("1.1")
    assert b"\r\nVersion: 1.1\r\n" in packager.main("1.1").read_bytes()


def test_modes_and_links_are_kept(packager, tmp_path):
    packager.update()
    real = packager.main().rename(tmp_path / "elsewhere")
    real.chmod(0o640)
    packager.main().symlink_to(real)
    packager.update(requires="two")
    assert packager.main().is_symlink()
    assert (real.stat().st_mode & 0o777, "Requires: two" in real.read_text()) == (0o640, True)


def test_downgrade_keeps_the_edits_and_warns(packager):
    packager.update("2.0")
    append_to(packager.main("2.0"), "# Mine")
    assert packager.update("1.0") == ["recipe-downgraded"]
    text = packager.main("1.0").read_text()
    assert ("Version: 1.0\n" in text, "# Mine" in text) == (True, True)


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_text("<<<<<<< HEAD\n"),
        lambda path: path.write_text("[]"),
        lambda path: replace_in(path, "make install", "make install-strip"),
        lambda path: replace_in(path, '"files": {', '"files": {"../other": {"sha256": ""},'),
    ],
)
def test_without_a_sound_base_only_a_current_recipe_goes_through(packager, damage):
    packager.update()
    (base,) = packager.directory.rglob("base-*.json")
    damage(base)
    assert packager.outdated() == []
    packager.update()

    replace_in(packager.main(), "make install", "make install-strip")
    damage(base)
    assert "install-strip" in packager.refused("1.1").message


# Files.


def test_hand_written_recipe_is_in_the_way_until_a_side_is_chosen(packager):
    put(packager.main(), "All my own\n")
    assert "-All my own" in packager.refused().message
    packager.update(on_conflict="replace")
    assert "Version: 1.0" in packager.main().read_text()
    assert b"All my own\n" in packager.contents().values()


def test_hand_written_patch_of_the_same_name_is_in_the_way(packager):
    put(packager.patch("fix.patch"), "mine\n")
    packager.refused(patches={"fix.patch": "ours\n"})
    packager.update(patches={"fix.patch": "ours\n"}, on_conflict="keep")
    packager.update("1.1", patches={"fix.patch": "ours\n"})
    assert packager.patch("fix.patch").read_text() == "mine\n"


def test_patch_that_was_there_first_is_never_removed(packager):
    put(packager.patch("fix.patch"), "mine\n")
    packager.update(patches={"fix.patch": "mine\n"})
    packager.update(patches={"fix.patch": "mine\n"}, requires="two")
    packager.update()
    assert packager.patch("fix.patch").read_text() == "mine\n"


def test_existing_repository_gets_only_this_packages_files(packager):
    for name in ("README", "profiles/repo_name", "other.spec", "sci-libs/other/other-1.ebuild"):
        put(packager.directory / name, "theirs\n")
    before = packager.contents()
    packager.update()
    packager.update("1.1", on_conflict="replace")
    after = packager.contents()
    assert {path: after[path] for path in before} == before
    added = [str(path.relative_to(packager.directory)) for path in after.keys() - before.keys()]
    assert [name for name in added if "small" not in name and "debian/" not in name] == []


@only("rpm", "ebuild")
def test_packages_share_a_destination(packager):
    packager.update()
    packager.update(name="small-extra")
    for name in ("small", "small-extra"):
        append_to(packager.main(name=name), f"# Of {name}.")
    packager.update("1.1")
    packager.update("2.0", name="small-extra")
    assert "# Of small." in packager.main("1.1").read_text()
    assert "# Of small-extra." in packager.main("2.0", "small-extra").read_text()
    assert not [name for name in packager.built("1.1") if name.endswith("extra.spec")]


@only("rpm")
def test_patch_that_two_packages_share_is_neither_changed_nor_removed(packager):
    for name in ("small", "other"):
        packager.update(name=name, patches={"fix.patch": "ours\n"})
    assert "other" in packager.refused(patches={"fix.patch": "newer\n"}).message
    packager.update()
    assert packager.patch("fix.patch").read_text() == "ours\n"


def test_dropped_patch_goes_only_if_it_is_unedited_and_unused(packager):
    packager.update(patches={"a.patch": "a\n", "b.patch": "b\n", "c.patch": "c\n"})
    append_to(packager.patch("b.patch"), "mine")
    replace_in(packager.main(), "make install", "patch < c.patch\nmake install")
    assert "a.patch" in packager.outdated()
    assert packager.update() == ["recipe-kept"]
    assert [packager.patch(f"{name}.patch").exists() for name in "abc"] == [False, True, True]


def test_deleted_patch_comes_back_only_while_the_recipe_names_it(packager):
    patches = {"fix.patch": "ours\n"}
    packager.update(patches=patches)
    packager.patch("fix.patch").unlink()
    assert packager.outdated(patches=patches) == ["fix.patch"]
    replace_in(packager.main(), "Patch: fix.patch", "# Patch: fix.patch")
    packager.update("1.1", patches=patches)
    assert not packager.patch("fix.patch").exists()


@only("rpm")
def test_runner_that_git_ignores_is_always_renewed(packager):
    put(packager.directory / ".gitignore", "!\nbad\\\ngpuwheel_smoke*.py\n")
    put(packager.directory / "gpuwheel_smoke.py", "older\n")
    assert packager.update(more={"gpuwheel_smoke.py": "newer\n"}) == []
    assert {b"older\n", b"newer\n"} <= set(packager.contents().values())


def test_deleted_recipe_is_written_afresh(packager):
    packager.update()
    original = packager.main().read_text()
    packager.main().unlink()
    assert packager.outdated() == [packager.main().name]
    packager.update()
    assert packager.main().read_text() == original


def test_build_gets_the_merged_files_and_the_packagers_own(packager):
    packager.update()
    append_to(packager.main(), "# Mine")
    put(packager.patch("mine.patch"), "mine\n")
    put(packager.directory / "debian/tmp/usr/bin/small", "left by a build")
    files = packager.built("1.1")
    assert files[f"{PATCH_DIRECTORIES[packager.kind]}mine.patch"] == b"mine\n"
    (main,) = [name for name in files if name.endswith((".spec", ".ebuild", "rules"))]
    assert (b"Version: 1.1" in files[main], b"# Mine" in files[main]) == (True, True)
    assert not [name for name in files if ".tar." in name or ".gpuwheel" in name or "tmp/" in name]


def test_another_archive_of_the_same_name_is_kept(packager):
    recipe, _ = packager.render()
    put(packager.directory / recipe.distro.archive_directory / recipe.archive_name, "repacked")
    assert packager.update() == ["recipe-replaced"]
    assert b"repacked" in packager.contents().values()


def test_directory_in_the_place_of_a_file_is_an_error(packager):
    packager.main().mkdir(parents=True)
    with pytest.raises(InputError, match="cannot be read"):
        packager.write()
    assert packager.contents() == {}


@pytest.mark.parametrize("operation", ["write_bytes", "replace", "unlink"])
def test_write_that_is_interrupted_at_any_step_is_finished_by_the_next(
    packager, monkeypatch, tmp_path, operation
):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1800000000")
    packager.update(patches={"old.patch": "old\n"})
    replace_in(packager.main(), "%autochangelog", "# Mine")
    start = shutil.copytree(packager.directory, tmp_path / "start")
    new = {"version": "1.1", "requires": "two", "patches": {"new.patch": "new\n"}}
    packager.update(**new)
    expected = packager.contents()

    real = getattr(Path, operation)
    for steps in range(20):
        shutil.rmtree(packager.directory)
        shutil.copytree(start, packager.directory)
        allowed = iter(range(steps, -99, -1))

        def failing(*arguments, allowed=allowed, **options):
            if next(allowed) == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **options)

        with monkeypatch.context() as patched, contextlib.suppress(GpuwheelError):
            patched.setattr(Path, operation, failing)
            packager.write(**new)
            break
        packager.write(**new)
        differing = packager.contents().items() ^ expected.items()
        # The base may take the new patch for the packager's, which only keeps it longer.
        assert {path.suffix for path, _ in differing} <= {".json"}
        assert packager.outdated(**new) == []
    assert 1 < steps < 19


# RPM.


@only("rpm")
@pytest.mark.parametrize(
    ("release", "reset"),
    [
        ("Release: 3%{?dist}", "Release: 1%{?dist}"),
        ("Release: 0.4.beta%{?dist}", "Release: 0.1.beta%{?dist}"),
        ("Release: %autorelease -b 5", "Release: %autorelease"),
        ("%global baserelease 7\nRelease: %{baserelease}", "%global baserelease 1"),
    ],
)
def test_release_and_changelog_that_are_kept_by_hand(packager, monkeypatch, release, reset):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1800000000")
    earlier = "* Mon Jan 01 2024 B <b@example.org> - 1.0-3\n- Release: 3 was a rebuild\n"
    packager.update()
    replace_in(packager.main(), "Release: %autorelease", release)
    replace_in(packager.main(), "%autochangelog\n", earlier)
    packager.update(requires="two")
    assert f"\n{release}\n" in packager.main().read_text()

    packager.update("1.1")
    text = packager.main().read_text()
    number = "0.1.beta" if "beta" in release else "1"
    entry = f"* Fri Jan 15 2027 {MAINTAINER} - 1.1-{number}\n- Update to 1.1\n"
    assert f"\n{reset}\n" in text
    assert text.endswith(f"%changelog\n{entry}\n{earlier}")


@only("rpm")
def test_renamed_spec_is_followed_and_another_packages_is_not(packager):
    packager.update()
    _, others = packager.render(name="other")
    (packager.directory / "other.spec").write_bytes(others["other.spec"])
    renamed = packager.main().rename(packager.directory / "python-small.spec")
    append_to(renamed, "# Mine")
    packager.update("1.1")
    packager.update("1.2")
    assert list(packager.built("1.2")) == ["python-small.spec"]
    assert "Version: 1.2" in renamed.read_text()
    assert (packager.directory / "other.spec").read_bytes() == others["other.spec"]


@only("rpm")
def test_edits_follow_a_spec_that_gpuwheel_renames(packager):
    recipe, files = packager.render()
    write_recipe(recipe, {"python-small.spec": files["small.spec"]})
    append_to(packager.directory / "python-small.spec", "# Mine")
    packager.update("1.1")
    assert list(packager.directory.glob("*.spec")) == [packager.main()]
    assert "# Mine" in packager.main().read_text()


@only("rpm")
def test_spec_that_is_held_at_another_version_is_outdated(packager):
    packager.update()
    replace_in(packager.main(), "Version: 1.0", "Version: 1.0.5")
    packager.refused("1.1")
    findings = packager.write("1.1", on_conflict="keep").findings
    assert "Change it to 1.1" in findings[-1].message
    assert packager.outdated("1.1") == ["small.spec"]


@only("rpm")
def test_hand_written_spec_of_another_name_stays(packager):
    put(packager.directory / "python-small.spec", "Version: 0.9\nAll my own\n")
    packager.update(on_conflict="replace")
    assert "All my own" in (packager.directory / "python-small.spec").read_text()


# Gentoo.


@only("ebuild")
def test_other_versions_ebuild_is_not_changed_through_a_link(packager):
    packager.update()
    packager.main("1.1").symlink_to(packager.main().name)
    with pytest.raises(InputError, match="it is a link to small-1"):
        packager.write("1.1")


@only("ebuild")
def test_edits_come_from_the_newest_earlier_revision_which_stays(packager):
    packager.update("1.9")
    packager.update("1.10rc1", patches={"old.patch": "old\n"})
    shutil.copy(packager.main("1.10_rc1"), packager.main("1.10_rc1-r2"))
    append_to(packager.main("1.10_rc1-r2"), "# Mine")
    put(packager.main("9999"), "A live ebuild\n")
    before = {path: data for path, data in packager.contents().items() if path.suffix == ".ebuild"}

    packager.update("1.10")

    assert "# Mine" in packager.main("1.10").read_text()
    assert {path: path.read_bytes() for path in before} == before
    assert packager.patch("old.patch").exists()
    assert packager.main().with_name("Manifest").read_text().count("DIST") == 3
    for path in before:
        path.unlink()
    packager.update("1.10")
    assert not packager.patch("old.patch").exists()


@only("ebuild")
@pytest.mark.parametrize(("renamed", "version"), [("1.0-r1", "1.0"), ("1.1", "1.1")])
def test_ebuild_that_the_packager_renamed_is_updated_in_place(packager, renamed, version):
    packager.update()
    append_to(packager.main().rename(packager.main(renamed)), "# Mine")
    packager.update(version, requires="two")
    (ebuild,) = packager.directory.rglob("*.ebuild")
    assert ebuild == packager.main(renamed)
    assert ("# Mine" in ebuild.read_text(), "two" in ebuild.read_text()) == (True, True)


@only("ebuild")
def test_thick_manifest_has_the_merged_files(packager):
    put(packager.directory / "metadata/layout.conf", "manifest-hashes = SHA256\n")
    packager.update()
    append_to(packager.main(), "# Mine")
    put(packager.patch("mine.patch"), "mine\n")
    assert packager.outdated() == ["Manifest"]
    packager.update("1.1")
    lines = packager.main().with_name("Manifest").read_text().splitlines()
    size = packager.main("1.1").stat().st_size
    assert f"EBUILD small-1.1.ebuild {size} SHA256 {sha256_of(packager.main('1.1'))}" in lines
    assert " ".join(line.split()[0] for line in lines) == "AUX DIST DIST EBUILD EBUILD MISC"
    assert not (packager.directory / "profiles").exists()


@only("ebuild")
def test_build_gets_an_archive_that_the_packager_added(packager):
    packager.update()
    append_to(packager.main().with_name("Manifest"), "DIST data.tar.gz 1 SHA512 0")
    for name in ("data.tar.gz", "another-packages.tar.gz"):
        put(packager.directory / "distfiles" / name, "1")
    assert [name for name in packager.built("1.1") if ".tar." in name] == ["distfiles/data.tar.gz"]


@only("ebuild")
def test_another_checksum_of_a_release_is_not_replaced_in_silence(packager):
    theirs = "DIST small-1.0.tar.xz 2 SHA512 f\n"
    put(packager.main().with_name("Manifest"), theirs)
    release = replace(packager.recipe.archive, files=None)
    packager.recipe = replace(packager.recipe, archive=release)
    assert "recipe-replaced" in packager.update()
    assert theirs.encode() in packager.contents().values()


@only("ebuild")
def test_namesake_in_another_category_is_pointed_out(packager):
    put(packager.directory / "app-misc/small/small-0.9.ebuild", "All my own\n")
    table = packager.recipe.package.table.model_copy(update={"category": ""})
    recipe = replace(packager.recipe, package=replace(packager.recipe.package, table=table))
    (finding,) = write_recipe(recipe, {}).findings
    assert 'category = "app-misc"' in finding.message


@only("ebuild")
def test_new_version_goes_beside_hand_written_ones(packager):
    metadata = packager.main().with_name("metadata.xml")
    put(packager.main("0.9"), "All my own\n")
    put(metadata, "<mine/>\n")
    assert packager.update() == ["recipe-kept", "recipe-kept"]
    packager.update("1.1", on_conflict="replace")
    assert (packager.main("0.9").read_text(), metadata.read_text()) == ("All my own\n", "<mine/>\n")


@only("ebuild")
def test_package_that_was_moved_to_another_category_is_not_written_twice(packager):
    packager.update()
    (packager.directory / "sci-libs").rename(packager.directory / "sci-ml")
    with pytest.raises(InputError, match="moved to the category sci-ml"):
        packager.write("1.1")


@only("ebuild")
@pytest.mark.parametrize(
    ("edit", "result"), [("1999-2030 Gentoo", "1999-2031 Gentoo"), ("2030 My", "2030 My")]
)
def test_new_year_changes_only_a_new_ebuilds_own_header(packager, edit, result):
    def project(version, year):
        name = f"sci-libs/small/small-{version}.ebuild"
        return {
            "version": version,
            "more": {name: f"# Copyright 1999-{year} Gentoo Authors\n{BODY}"},
        }

    packager.update(**project("1.0", 2030))
    replace_in(packager.main(), "1999-2030 Gentoo", edit)
    assert packager.outdated(**project("1.0", 2031)) == []
    packager.update(**project("1.1", 2031))
    assert packager.main("1.1").read_text().startswith(f"# Copyright {result} Authors\n")


# Debian.


@only("deb")
@pytest.mark.parametrize(
    ("newest", "heading"),
    [("1.0-3", "1.1-1"), ("2:1.0+dfsg-1", "2:1.1-1"), ("1.1-2", None), ("1:1.1+ds-1", None)],
)
def test_changelog_gains_an_entry_and_keeps_its_bytes(packager, newest, heading):
    packager.update()
    changelog = packager.directory / "debian/changelog"
    entry = changelog_entry(newest, "Caf\xe9", "Thu, 01 Jan 2099 00:00:00 +0000")
    earlier = entry.encode("latin-1") + b"\n" + changelog.read_bytes()
    changelog.write_bytes(earlier)
    packager.update("1.1")
    added = changelog.read_bytes().removesuffix(earlier).decode()
    expected = changelog_entry(heading, "New upstream release.", "Thu, 01 Jan 2099 00:00:01 +0000")
    assert added == (expected.replace("unstable", "UNRELEASED") + "\n" if heading else "")


@only("deb")
def test_soname_bump_removes_only_an_unedited_list(packager):
    packager.update(more={"debian/liba1.install": "a.so.1\n", "debian/libb1.install": "b.so.1\n"})
    append_to(packager.directory / "debian/libb1.install", "mine")
    lists = {"debian/liba2.install": "a.so.2\n", "debian/libb2.install": "b.so.2\n"}
    assert packager.update("2.0", more=lists) == ["recipe-kept"]
    left = sorted(path.stem for path in packager.directory.glob("debian/*.install"))
    assert left == ["liba2", "libb1", "libb2"]


@only("deb")
def test_deleted_file_stays_deleted_unless_forced(packager):
    watch = packager.directory / "debian/watch"
    packager.update(more={"debian/watch": "one\n"})
    watch.unlink()
    packager.update("1.1", more={"debian/watch": "two\n"})
    assert not watch.exists()
    packager.update("1.1", more={"debian/watch": "two\n"}, on_conflict="replace")
    assert watch.read_text() == "two\n"


@only("deb")
def test_series_holds_both_sides_patches(packager):
    packager.update()
    put(packager.patch("series"), "mine.patch\n")
    packager.update(more={"debian/patches/series": "ours.patch\n"})
    assert packager.patch("series").read_text() == "ours.patch\nmine.patch\n"
    packager.update()
    assert packager.patch("series").read_text() == "mine.patch\n"


# Histories.


@pytest.mark.parametrize("seed", range(2))
def test_no_history_loses_a_line_of_the_packagers(packager, seed):
    choose = random.Random(seed)
    project = {"version": "1.0", "requires": "one", "patches": {}}
    packager.update(**project)
    written = {}  # Each line of the packager's, with whether it must be in the present recipe.
    for step in range(25):
        mark = f"mine-{step}-"
        main = packager.main(project["version"])
        action = choose.choice(["insert", "reword", "add", "patch", "run", "run", "run", "forget"])
        if action in ("insert", "reword"):
            lines = main.read_text().splitlines()
            ours = [index for index, line in enumerate(lines) if not line.startswith("Version")]
            index = choose.choice(ours)
            lines[index] = f"{mark}\n{lines[index]}" if action == "insert" else lines[index] + mark
            main.write_text("\n".join(lines), newline=choose.choice(["\n", "\r\n"]))
            written[mark] = True
        elif action in ("add", "patch"):
            name = "ours.patch" if action == "patch" else f"{step}.patch"
            existing = packager.patch(name).read_text() if packager.patch(name).exists() else ""
            put(packager.patch(name), existing + mark)
            written[mark] = True
        elif action == "forget" and choose.random() < 0.3:
            for base in packager.directory.rglob("base-*.json"):
                base.unlink()
        elif action == "run":
            new = {
                "version": choose.choice([project["version"], f"1.{step + 1}"]),
                "requires": choose.choice([project["requires"], f"other{step}"]),
                "patches": choose.choice([project["patches"], {}, {"ours.patch": f"{step}\n"}]),
            }
            before = packager.contents()
            findings = packager.write(**new).findings
            if has_errors(findings):
                assert packager.contents() == before
                on_conflict = choose.choice(["keep", "replace"])
                findings = packager.write(**new, on_conflict=on_conflict).findings
                assert not has_errors(findings)
            if any(f.code == "recipe-replaced" or "nothing over" in f.message for f in findings):
                written = dict.fromkeys(written, False)
            project = new
            again = packager.contents()
            packager.write(**project)
            assert packager.contents() == again

        files = {path: data for path, data in packager.contents().items() if path.suffix != ".json"}
        present = [packager.main(project["version"]), *(p for p in files if p.suffix == ".patch")]
        for mark, is_present in written.items():
            assert any(mark.encode() in files[path] for path in (present if is_present else files))


# The command line, with the real templates.


@pytest.mark.parametrize("kind", KINDS)
def test_command_merges_stops_and_goes_on(gpuwheel, write_recipe_matrix, kind):
    Path("setup.py").touch()
    keys = {"name": '"small"', "version": '"1.0"', "summary": '"First words"'}
    matrix = write_recipe_matrix("[[build]]\ncpu = true", **keys)
    pattern = {"rpm": "*.spec", "ebuild": "*.ebuild", "deb": "debian/control"}[kind]
    assert gpuwheel("recipe", kind).status == 0
    (main,) = Path("recipes").rglob(pattern)
    replace_in(main, "First words", "My words")
    assert gpuwheel("recipe", kind, "--check").status == 0

    replace_in(matrix, '"1.0"', '"1.1"')
    replace_in(matrix, "First words", "Other words")
    result = gpuwheel("recipe", kind, "--json")
    assert (result.status, result.codes("error")) == (1, {"recipe-conflict"})
    assert not list(Path("recipes").rglob("*1.1*"))

    assert gpuwheel("recipe", kind, "--keep-edits").status == 0
    assert "My words" in max(Path("recipes").rglob(pattern)).read_text()
    assert gpuwheel("recipe", kind, "--check").status == 0


@pytest.mark.system
def test_distros_tools_read_the_changelogs(gpuwheel, write_recipe_matrix):
    Path("setup.py").touch()
    matrix = write_recipe_matrix("[[build]]\ncpu = true", name='"small"', version='"1.0"')
    assert [gpuwheel("recipe", kind).status for kind in ("rpm", "deb")] == [0, 0]
    (spec,) = Path("recipes").rglob("*.spec")
    replace_in(spec, "%autorelease", "4%{?dist}")
    replace_in(spec, "%autochangelog", "* Mon Jan 01 2024 B <b@example.org> - 1.0-4\n- Mine")
    replace_in(matrix, '"1.0"', '"1.1rc1"')
    assert [gpuwheel("recipe", kind).status for kind in ("rpm", "deb")] == [0, 0]

    macros = Path(distros.__file__).with_name("rpm") / "stand_ins/macros"
    query = "--qf=%{release}[, %{changelogname}]"
    answer = run("rpmspec", f"--load={macros}", "--undefine=dist", "-q", "--srpm", query, spec)
    assert answer == f"1, {MAINTAINER} - 1.1~rc1-1, B <b@example.org> - 1.0-4"
    versions = run(
        "dpkg-parsechangelog", "--all", "--format=rfc822", "-SVersion", cwd="recipes/deb"
    )
    assert versions.split() == ["1.1~rc1-1", "1.0-1"]
