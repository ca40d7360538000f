"""Recipes that 0.1.0 wrote have no base. An unedited one is renewed, and an edited one never."""

import shutil
import tarfile
from pathlib import Path

import pytest

KINDS = ("rpm", "ebuild", "deb")
MAIN_FILES = {"rpm": "*.spec", "ebuild": "*.ebuild", "deb": "rules"}
OLD_RELEASE = "scale_ops-2.0rc1.tar.gz"


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Give a function that goes into a copy of one of the stored projects."""

    def enter(project):
        stored = Path(__file__).parent / "released/recipes" / project
        monkeypatch.chdir(shutil.copytree(stored, tmp_path / project))

    return enter


def contents(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def replace_in(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def assert_is_the_new_recipe(gpuwheel, kind, *arguments):
    """Run the command over the old recipe, and compare with what it writes where there is none."""
    outcome = gpuwheel("recipe", kind, *arguments, "--json")
    assert outcome.status == 0, outcome.stderr
    assert not {("warning", "recipe-kept"), ("warning", "recipe-replaced")} & outcome.findings
    renewed = contents(f"recipes/{kind}")

    shutil.rmtree(f"recipes/{kind}")
    assert gpuwheel("recipe", kind, *arguments).status == 0
    for name, content in contents(f"recipes/{kind}").items():
        is_history = name.endswith(("/changelog", "/Manifest")) or ".gpuwheel/" in name
        is_the_overlays = name.startswith((".gitignore", "metadata/", "profiles/"))
        assert is_history or is_the_overlays or renewed[name] == content, name


@pytest.mark.parametrize("kind", KINDS)
def test_unedited_recipe_is_renewed(gpuwheel, enter, kind):
    enter("halve")
    assert_is_the_new_recipe(gpuwheel, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_unedited_recipe_is_renewed_for_a_version_that_needs_more(gpuwheel, enter, kind):
    enter("halve")
    replace_in("pyproject.toml", '"1.0"', '"1.1"')
    replace_in("pyproject.toml", '"PyYAML"', '"PyYAML", "scipy"')
    assert_is_the_new_recipe(gpuwheel, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_unedited_recipe_is_renewed_from_a_release_on_a_clean_checkout(gpuwheel, enter, kind):
    enter("scale-ops")
    for archive in Path("recipes").rglob("*.tar.gz"):
        archive.unlink()
    with tarfile.open(OLD_RELEASE) as old:
        old.extractall("unpacked", filter="data")
    replace_in("unpacked/scale_ops-2.0rc1/PKG-INFO", "2.0rc1", "2.0")
    with tarfile.open("scale_ops-2.0.tar.gz", "w:gz") as new:
        new.add("unpacked/scale_ops-2.0rc1", "scale_ops-2.0")
    assert_is_the_new_recipe(gpuwheel, kind, "--source", "scale_ops-2.0.tar.gz")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("kind", KINDS)
def test_edited_recipe_is_never_overwritten_unasked(gpuwheel, enter, kind, version):
    enter("halve")
    replace_in("pyproject.toml", '"1.0"', f'"{version}"')
    (main,) = Path("recipes", kind).rglob(MAIN_FILES[kind])
    # One value that the template fills in, and no line more or less.
    replace_in(main, "HALVE_LT=on", "HALVE_LT=link")
    before = contents("recipes")

    outcome = gpuwheel("recipe", kind, "--json")

    assert (outcome.status, ("error", "recipe-conflict") in outcome.findings) == (1, True)
    assert "HALVE_LT=link" in outcome.stdout
    assert contents("recipes") == before

    assert gpuwheel("recipe", kind, "--force").status == 0
    assert before[main.relative_to("recipes").as_posix()] in contents("recipes").values()
