"""Every Python finds its packages' headers at one path, so Pythons share objects."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.build.shim.inside.package_headers import SETTING, with_fixed_header_paths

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
