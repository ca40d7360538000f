"""`[wheel] name`: a renamed wheel is whole, and the gate still knows its project."""

import functools
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpuwheel.binaries.distribution import read_distribution
from gpuwheel.checks.diff.requirements import requirement_changes
from gpuwheel.checks.old_name import check_old_name
from gpuwheel.wheelhouse import packing
from handmade import HandmadeRelease
from helpers import replace_in, run

METADATA = """\
Metadata-Version: 2.1
Name: My.Lib
Version: 1.0
Provides-Extra: fast
Provides-Extra: all
Requires-Dist: my-lib-data; extra == "fast"
Requires-Dist: my_lib[fast]; extra == "all"

Name: My.Lib stays as it is in the description.
"""
CELLS = '[[build]]\ncuda = ["12.8", "13.0"]\ntargets = "9.0"\n'
RENAMED = CELLS + '[wheel]\nname = "demo-cu{{ cuda[:2] }}"\n'
CU128 = "linux-x86_64-cu128"
CU130 = "linux-x86_64-cu130"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_renamed_wheel_installs_under_its_new_name(tmp_path, line_end):
    tree = tmp_path / "tree"
    files = {
        "my_lib/__init__.py": "",
        "My.Lib-1.0.data/data/notes.txt": "",
        "My.Lib-1.0.dist-info/METADATA": METADATA.replace("\n", line_end),
        "My.Lib-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "My.Lib-1.0.dist-info/RECORD": "",
    }
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(text.encode())

    file_name = packing.rename(tree, "My.Lib-1.0-py3-none-any.whl", "My.Lib-cu12")
    file_name = packing.relabel(tree, file_name, "cu128", [])
    assert file_name == "my_lib_cu12-1.0+cu128-py3-none-any.whl"
    (tmp_path / "body").mkdir()
    packing.pack_body(tree, tmp_path / "body" / file_name)
    packing.seal(tmp_path / "body" / file_name, "{}", tmp_path / file_name)

    site = tmp_path / "site"
    options = ["--no-cache", "--no-index", "--python", sys.executable, "--target", site]
    run(find_uv_bin(), "pip", "install", *options, tmp_path / file_name)
    (installed,) = metadata.distributions(name="my-lib-cu12", path=[str(site)])
    assert installed.requires == [
        'my-lib-data; extra == "fast"',
        'My.Lib-cu12[fast]; extra == "all"',
    ]
    assert "Name: My.Lib stays" in installed.read_text("METADATA")
    assert (site / "notes.txt").exists()
    assert all(file.locate().exists() for file in installed.files)


def test_diff_takes_a_renamed_self_requirement_for_the_same():
    old = read_distribution(METADATA.encode())
    renamed = METADATA.replace("My.Lib", "my-lib-cu12").replace("my_lib[", "my-lib-cu12[")
    assert not list(requirement_changes(old, read_distribution(renamed.encode())))


def test_name_is_a_template_that_must_give_a_name(cells, plan):
    named = cells(CELLS + "[wheel]\nname = \"{% if cuda == '13.0' %}demo-cu13{% endif %}\"")
    assert [cell.settings.name for cell in named.values()] == ["", "demo-cu13"]
    refused = plan(CELLS + '[wheel]\nname = "demo-{{ rocm }}"')
    assert (refused.status, refused.findings()[0]["line"]) == (2, 6)
    assert "'demo-' cannot name a distribution" in refused.message("input-invalid")


@pytest.mark.parametrize(
    ("source", "declared_name", "is_reported"),
    [
        ('v = importlib.metadata.version("My_Lib")', "my-lib", True),
        ("v = importlib.metadata.version(\n    __name__\n)", "my-lib", True),
        ('v = pkg_resources.get_distribution("my-lib").version', "", True),
        ('v = importlib.metadata.version("numpy")', "my-lib", False),
        ('# v = importlib.metadata.version("my-lib")', "my-lib", False),
        ('v = importlib.metadata.version(__name__)\nif not v: ask("my-lib-cu12")', "my-lib", False),
        ('v = version("my-lib")', "my-lib", False),
    ],
)
def test_look_up_under_the_old_name_is_found(tmp_path, source, declared_name, is_reported):
    wheel = tmp_path / "my_lib_cu12-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("my_lib/__init__.py", f"import os\n{source}\n")
    messages = [finding.message for finding in check_old_name(wheel, CU128, declared_name)]
    assert ["my_lib/__init__.py:2" in text for text in messages] == [True] * is_reported


@pytest.fixture
def release_of(write_matrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text('[project]\nname = "demo"\ndynamic = ["version"]\n')
    return functools.partial(HandmadeRelease, write_matrix(RENAMED))


def test_gate_compares_the_versions_of_a_projects_renamed_wheels(gpuwheel, release_of):
    release_of(name="demo_cu12", version="1.1").build(CU128)
    release_of(name="demo_cu13", version="1.2").build(CU130)
    release_of(name="demo", version="1.0").build_sdist()
    result = gpuwheel("gate", "--json")
    assert "the versions 1.1, 1.2" in result.message("source-unverified")
    assert "demo-1.0.tar.gz is not of the wheels' version" in result.message("source-mismatch")


@pytest.mark.parametrize(("built", "judged"), [(CELLS, RENAMED), (RENAMED, CELLS)])
def test_gate_refuses_a_wheel_from_before_a_name_was_set_or_removed(
    gpuwheel, release_of, write_matrix, built, judged
):
    write_matrix(built)
    release_of().build(CU128)
    assert "source-mismatch" not in gpuwheel("gate", "--json").codes()
    write_matrix(judged)
    assert "`name`" in gpuwheel("gate", "--json").message("source-mismatch")


@pytest.mark.toolchain
@pytest.mark.slow
def test_build_renames_the_wheel_and_warns_of_the_old_name(gpuwheel, tiny, write_matrix):
    look_up = 'from importlib import metadata\ndef version(): return metadata.version("tiny")\n'
    Path("tiny_version.py").write_text(look_up)
    replace_in(Path("setup.py"), 'name="tiny",', 'name="tiny", py_modules=["tiny_version"],')
    write_matrix('[wheel]\nname = "tiny-plain"\n[[build]]\ncpu = true\n', tiny)
    result = gpuwheel("build", "--engine=local", "--json")
    assert result.status == 0, result.text
    assert Path(result.cells["linux-x86_64-cpu"]["wheel"]).name.startswith("tiny_plain-")
    assert "tiny_version.py:2" in result.message("old-name-used")
