"""Every Python finds its packages' headers at one path, so Pythons share objects."""

import re
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.build.shim.inside.package_headers import SETTING, with_fixed_header_paths
from gpuwheel.core.files import sha256_of
from helpers import PROJECTS, copy_project, member
from objects import stored

SITE = "/opt/python/cp312-cp312/lib/python3.12/site-packages"
RESOLVED_SITE = "/opt/toolchain/venv/lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mount") / "site-packages"
    (directory / "torch/include").mkdir(parents=True)
    (directory / "torch/include/all.h").touch()
    (directory / "torch/outside").symlink_to("../../elsewhere")
    return directory


def rewrite(arguments, fixed):
    setting = {"spellings": [SITE, RESOLVED_SITE], "fixed_path": str(fixed)}
    return with_fixed_header_paths(arguments, {SETTING: setting})


@pytest.mark.parametrize(
    "words",
    [
        ["-I{}/torch/include"],
        ["-I", "{}/torch/include"],
        ["-I{}"],
        ["-I{}/torch/include/../include"],
        ["-isystem", "{}/torch/include"],
        ["-isystem{}/torch/include"],
        ["-isystem={}/torch/include"],
        ["-iquote", "{}/torch"],
        ["-idirafter{}/torch"],
        ["-include", "{}/torch/include/all.h"],
        ["--pre-include={}/torch/include/all.h"],
        ["--include-path", "/project,{}/torch,{}/torch/include"],
        ["--system-include={}/torch/include"],
        ["-Xcompiler", "-O2,-isystem,{}/torch/include"],
        ["-Xcompiler=-Wall -I{}/torch/include"],
        ["--compiler-options", "-I{}/torch/include"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("site", [SITE, RESOLVED_SITE])
def test_option_for_headers_gets_the_fixed_path(words, site, fixed):
    given_words = [word.replace("{}", site) for word in words]
    expected = [word.replace("{}", str(fixed)) for word in words]
    assert rewrite(["-c", *given_words, "a.cu"], fixed) == ["-c", *expected, "a.cu"]


@pytest.mark.parametrize(
    "words",
    [
        [f'-DHEADERS="{SITE}/torch/include"'],
        ["-D", f"FLAGS=-I{SITE}/torch/include"],
        [f"-L{SITE}/torch", f"-Wl,-rpath,{SITE}/torch"],
        ["-Xcompiler", f"-Wl,-rpath,{SITE}/torch"],
        [f"{SITE}/torch/include/all.h"],
        [f"-I{SITE}-old/torch"],
        [f"-I/project{SITE}/torch"],
        ["-I/usr/lib/python3.12/site-packages/torch/include"],
        [f"-I{SITE}/torch/../.."],
        [f"-I{SITE}/torch/outside"],
        [f"-I{SITE}/absent"],
        ["-I/opt/toolchain/conda/include/python3.12"],
    ],
    ids=" ".join,
)
def test_other_paths_stay(words, fixed):
    assert rewrite(words, fixed) == words


@pytest.mark.parametrize("option", [["@{}"], ["--options-file", "{}"]])
def test_response_file_is_written_out_only_if_it_must_change(option, fixed, tmp_path):
    response_file = tmp_path / "includes.rsp"
    naming = [word.format(response_file) for word in option]
    arguments = [f"-I{SITE}", *naming, "a.cu"]

    response_file.write_text('-I"/project/my headers"')
    assert rewrite(arguments, fixed) == [f"-I{fixed}", *naming, "a.cu"]

    response_file.write_text(f'-I"/project/my headers" -isystem "{SITE}/torch"')
    written_out = ["-I/project/my headers", "-isystem", f"{fixed}/torch"]
    assert rewrite(arguments, fixed) == [f"-I{fixed}", *written_out, "a.cu"]


def test_build_without_the_mount_keeps_its_paths():
    assert with_fixed_header_paths([f"-I{SITE}"], {}) == [f"-I{SITE}"]


PIECES = ["-I", "-isystem", "-Xcompiler", "-D", "=", ",", " ", "/torch", "/..", "a.c", SITE]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=5))
def test_nothing_changes_but_that_directory(fixed, words):
    rewritten = rewrite(words, fixed)
    assert [word.replace(str(fixed), SITE) for word in rewritten] == words
    assert rewrite(rewritten, fixed) == rewritten


def count_objects(store):
    """Count the whole compiles in a compile cache, by the function that each defines."""
    counts = Counter()
    for path in stored(store):
        with zipfile.ZipFile(path) as entry:
            content = zstandard.decompress(entry.read("obj"), max_output_size=2**30)
        function = re.search(rb"launch_by_[a-z]+|[a-z]+_element(?=N3c10)|PyInit_shared", content)
        if function and content.startswith(b"{"):
            counts[function[0]] += 1
    return counts


@pytest.mark.slow
@pytest.mark.toolchain
def test_pythons_share_the_objects_of_a_pytorch_extension(
    build, write_matrix, tmp_path, monkeypatch
):
    project = copy_project(PROJECTS / "three_pythons", tmp_path / "shared")
    monkeypatch.chdir(project)
    block = "[[build]]\ncuda = '13.0'\ntorch = '2.11'\ntargets = '9.0'\n"
    write_matrix(f"{block}python = ['3.11', '3.12', '3.13']", project)

    def built_cells(*options):
        result = build("--no-sdist", *options)
        assert result.status == 0, result.text
        return list(result.cells.values())

    store = tmp_path / "objects"
    _, *others = built_cells(f"--compile-cache={store}")
    assert count_objects(store) == {
        b"launch_by_setuptools": 1,
        b"launch_by_cmake": 1,
        b"cmake_element": 1,
        b"host_element": 2,  # Python 3.11 has other CFLAGS than the later ones.
        b"PyInit_shared": 3,
    }
    assert all(cell["reused"] >= 3 for cell in others)

    newest = others[-1]
    library = member(newest["wheel"], ".so")
    assert b"/opt/gpuwheel/site-packages/torch/include/c10/util/ArrayRef.h" in library
    assert b"python3.13/site-packages" not in library

    digest = sha256_of(Path(newest["wheel"]))
    (uncached,) = built_cells("--only=*-cp313", "--no-cache", "--compile-cache=off")
    assert (uncached["status"], sha256_of(Path(uncached["wheel"]))) == ("built", digest)
