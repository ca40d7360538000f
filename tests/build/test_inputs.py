"""A stale hit is the worst fault of a cache, so each input is changed in turn."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwheel.build import inputs
from gpuwheel.build.compile_cache.sccache import compilers_digest
from gpuwheel.matrix.load import load_matrix
from gpuwheel.matrix.schema import Settings
from gpuwheel.project.settings import SETTINGS_THAT_CHANGE_NO_BYTE
from gpuwheel.project.snapshot import take_snapshot
from gpuwheel.toolchains.cells import requests_for, toolchain_for
from gpuwheel.toolchains.lockfile import read_lock
from helpers import CPU, PROJECTS, ROOT, append_to, commit_all, copy_project, member, replace_in

toolchain = pytest.mark.toolchain
CUDA = 'cuda = "13.0"\ntargets = "8.0"'
LOCKED = next(e for e in read_lock(ROOT / "matrix/release.lock") if e.name == "cuda13.0")
SETTINGS = {
    "libraries": "[project]\nlibraries = 'fft'",
    "build_requires": "[project]\nbuild-requires = 'cython'",
    "index": "[project]\nindex = 'https://example.invalid/simple'",
    "setup": "[project]\nsetup = ':'",
    "before_build": "[project]\nbefore-build = ':'",
    "cross": "[project]\ncross = true",
    "cmake": "[project]\ncmake = { A = 1 }",
    "env": "[project]\nenv = { A = 1 }",
    "pass_env": "[project]\npass-env = 'A'",
    "conda": "[project]\nconda = 'rust'",
    "config_settings": "[project]\nconfig-settings = { a = 1 }",
    "force_targets": "[project]\nforce-targets = true",
    "downloads": f"[project.downloads.a]\nurl = 'http://127.0.0.1/a'\nsha256 = '{'0' * 64}'",
    "source_root": "[project]\nsource-root = '.'",
    "artifact": "[project]\nartifact = 'wheel'",
    "name": "[wheel]\nname = 'other'",
    "label": "[wheel]\nlabel = 'other'",
    "requires": "[wheel]\nrequires = []",
    "exclude": "[wheel]\nexclude = 'libmpi.so'",
    "platform": "[wheel]\nplatform = 'manylinux_2_28'",
    "tag": "[wheel]\ntag = 'py3-none'",
}
OTHER_PINS = [
    {"conda": {"c/noarch/a-1-0.conda": "0" * 64}},
    {"pypi": {"a-1.tar.gz": "0" * 64}},
    {"sections": {"debian": {"sid/pool/main/a/a/a_1_all.deb": "0" * 64}}},
]
CELLS = [
    'cuda = "13.1"\ntargets = "8.0"',
    'cuda = "13.0.1"\ntargets = "8.0"',
    'cuda = "13.0"\ntargets = "8.0+PTX"',
    *(f"{CUDA}\n{more}" for more in ("cublaslt = 'off'", "python = '3.13'", "torch = '2.9'")),
    *(f"{CUDA}\n{more}" for more in ("compiler = 'gcc 13'", "axes = { a = [1] }")),
    f"{CUDA}\ntoolchain = 'image:other'",
]


@pytest.fixture
def key(write_matrix, tiny, tmp_path_factory):
    def of(text=CUDA, locked=LOCKED, engine="docker", sccache=True, history="", **changes):
        matrix = load_matrix(write_matrix(f"[[build]]\n{text}", tiny))
        (cell,) = matrix.cells
        tools = toolchain_for(matrix, cell, requests_for(matrix, [cell])[cell.id], locked)
        source = take_snapshot(tiny, tmp_path_factory.mktemp("copy"), [matrix.path])
        source, tools = replace(source, history=history), replace(tools, **changes)
        return inputs.wheel_inputs(cell, tools, source, engine, sccache=sccache).key

    return of


def test_every_setting_is_tried_or_known_to_change_no_byte():
    assert set(Settings.model_fields) == {*SETTINGS, *SETTINGS_THAT_CHANGE_NO_BYTE}


def test_each_input_changes_the_key(key, tiny, monkeypatch):
    keys = [key(), *(key(f"{CUDA}\n{text}") for text in SETTINGS.values()), *map(key, CELLS)]
    keys.append(key(f"{CUDA}\n[project]\nlibraries = 'blas'"))
    keys += [key(engine="local"), key(sccache=False), key(fixed_paths=True), key(history="v1")]
    keys += [key(locked=replace(LOCKED, **pins)) for pins in OTHER_PINS]
    changes = [
        lambda: append_to(tiny / "tiny.c", ""),
        lambda: (tiny / "new").touch(),
        lambda: (tiny / "new").chmod(0o755),
        lambda: (tiny / "new").rename(tiny / "renamed"),
        lambda: (tiny / "link").symlink_to("renamed"),
        lambda: monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000"),
        lambda: monkeypatch.setattr(inputs, "gpuwheel_digest", lambda: "another gpuwheel"),
    ]
    for change in changes:
        change()
        keys.append(key())
    for value in "12":
        monkeypatch.setenv("A", value)
        keys.append(key(f"{CUDA}\n{SETTINGS['pass_env']}"))
    assert len(set(keys)) == len(keys)


def test_what_changes_no_byte_keeps_the_key(key, tiny, monkeypatch):
    before = key()
    os.utime(tiny / "tiny.c", (1, 1))
    (tiny / "tiny.c").chmod(0o600)
    monkeypatch.setenv("CFLAGS", "-O0")
    assert key(f"{CUDA}\ngpus = 'A100'\n[project]\ntimeout = 5\nsmoke = 'smoke'") == before


def test_objects_are_shared_only_by_the_same_compilers(write_matrix, tiny):
    matrix = load_matrix(write_matrix(f"[[build]]\n{CUDA}", tiny))
    (request,) = requests_for(matrix, matrix.cells).values()

    def scope(package):
        (file,) = (name for name in LOCKED.conda if name.split("/")[2].rsplit("-", 2)[0] == package)
        locked = replace(LOCKED, conda=LOCKED.conda | {file: "0" * 64})
        return compilers_digest(toolchain_for(matrix, matrix.cells[0], request, locked))

    compilers = [
        "gxx_impl_linux-64",
        "binutils_impl_linux-64",
        "cuda-nvvm-tools",
        "cuda-nvcc-tools",
    ]
    assert scope("python") == scope("cmake")
    assert len(set(map(scope, ["python", *compilers]))) == len(compilers) + 1


@pytest.mark.usefixtures("fake_compiler")
def test_rebuild_says_why_and_has_the_change(build, write_matrix, tiny, monkeypatch, cache):
    def built(name):
        cell = build("--no-sdist").cells[CPU]
        assert name in member(cell["wheel"], ".so")
        return cell["why"]

    matrix = write_matrix("[[build]]\ncpu = true\n[project]\npass-env = 'CFLAGS'", tiny)
    replace_in(tiny / "tiny.c", '"twice"', "NAME")
    monkeypatch.setenv("CFLAGS", "-DNAME='\"first\"'")
    assert built(b"first") == "first build"

    append_to(matrix, "timeout = '1h'")
    assert built(b"first") is None

    monkeypatch.setenv("CFLAGS", "-DNAME='\"second\"'")
    assert built(b"second") == "a passed variable changed"

    replace_in(tiny / "tiny.c", "NAME", '"third"')
    append_to(matrix, "env = { A = 1 }")
    assert built(b"third") == "`env`, tiny.c changed"


@pytest.mark.long
@toolchain
def test_setup_runs_again_when_a_file_that_it_names_changes(build, write_matrix, tiny, tmp_path):
    replace_in(tiny / "tiny.c", '"twice"', "NAME")
    write_matrix(
        """
        [[build]]
        cpu = true
        [project]
        setup = "cp name.txt $GPUWHEEL_TOOLCHAIN/name.h"
        before-build = "cp $GPUWHEEL_TOOLCHAIN/name.h ."
        env = { CFLAGS = "-include name.h" }
        """,
        tiny,
    )
    for name in ("first", "second"):
        (tiny / "name.txt").write_text(f'#define NAME "{name}"\n')
        cell = build("--no-sdist").cells[CPU]
        assert name.encode() in member(cell["wheel"], ".so")
    assert cell["why"] == "the toolchain, name.txt changed"


@toolchain
def test_file_that_the_assembler_includes_is_never_stale(
    build, write_matrix, tmp_path, monkeypatch
):
    monkeypatch.chdir(project := copy_project(PROJECTS / "duo", tmp_path / "duo"))
    write_matrix("[[build]]\ncpu = true\n[project.env]\nSKBUILD_BUILD_DIR = 'b'", project)
    append_to(project / "duo.c", r'__asm__(".section .rodata\n.incbin \"../blob\"\n.text");')
    for text in (b"first image", b"second image"):
        (project / "blob").write_bytes(text)
        assert text in member(build("--no-sdist").cells[CPU]["wheel"], ".so")


@pytest.mark.usefixtures("fake_compiler")
def test_damage_is_noticed_and_a_new_promise_is_audited(build, write_matrix, tiny, cache):
    matrix = write_matrix("[[build]]\ncpu = true", tiny)
    commit_all(tiny)
    wheel = Path(build("--no-sdist").cells[CPU]["wheel"])
    original, placed = wheel.read_bytes(), wheel.stat().st_mtime_ns
    assert build("--no-sdist").cells[CPU]["status"] == "cached"
    assert wheel.stat().st_mtime_ns == placed

    wheel.write_bytes(original[:-1])
    assert (build("--no-sdist").cells[CPU]["status"], wheel.read_bytes()) == ("cached", original)

    (body,) = cache.glob("builds/*/*.whl")
    body.write_bytes(body.read_bytes()[::-1])
    (wheel.parent / "build.json").write_text("{")
    cell = build("--no-sdist").cells[CPU]
    assert (cell["why"], wheel.read_bytes()) == ("its wheel is gone from the cache", original)

    append_to(matrix, "[wheel]\nmax-size = '100 B'")
    result = build("--no-sdist")
    assert (result.codes("error"), result.cells[CPU]["why"]) == ({"size-limit"}, None)
    assert json.loads((wheel.parent / "rejected/build.json").read_text())["source"]["dirty"]
