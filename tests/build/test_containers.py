"""How a project gets into a container and its wheel out, and what that takes."""

import json
import os
import re

import pytest

from helpers import CPU, containers, replace_in, run_gpuwheel

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("engine", ["docker", pytest.param("podman", marks=pytest.mark.slow)])
def test_build_gets_a_copy_of_its_own(write_matrix, tiny, engine):
    (tiny / "build.py").write_text("raise SystemExit('this is not the front end')")
    (tiny / "tool").write_text("")
    (tiny / "tool").chmod(0o700)
    (tiny / "link").symlink_to("tiny.c")
    checks = [
        'test "$PWD $CIBUILDWHEEL" = "/project 1"',
        'test "$(stat -c %a:%u tool tiny.c)" = "$(printf "755:0\\n644:0")"',
        'test "$(readlink link)" = tiny.c -a ! tiny.c -nt tool -a ! tool -nt tiny.c',
        "echo edited >> tool",
        "if touch /opt/gpuwheel/source/x; then exit 1; fi",
    ]
    write_matrix(f"[[build]]\ncpu = true\n[project]\nbefore-build = {json.dumps(checks)}", tiny)
    result = run_gpuwheel("build", f"--engine={engine}", "--json", "--debug", umask=0o077)
    assert (result.status, result.cells[CPU]["status"]) == (0, "built"), result.text
    assert (tiny / "tool").read_text() == ""
    made = [*tiny.glob("wheelhouse/*/*.whl"), *tiny.glob("wheelhouse/*/*.tar.gz")]
    assert [path.stat().st_uid for path in made] == [os.getuid()] * 2

    # The wheel, its load and the sdist take a container each, as a toolchain's first use may.
    calls = re.findall(rf"running {engine} (create|start|cp|exec|kill|rm)\b", result.err)
    assert calls in (["create", "start", "rm"] * count for count in (3, 4))
    assert containers(engine) == []


def test_pure_wheel_is_refused(gpuwheel, write_matrix, tiny):
    replace_in(tiny / "setup.py", "ext_modules=[extension]", "py_modules=[]")
    write_matrix("[[build]]\ncpu = true", tiny)
    result = gpuwheel("build", "--engine=docker", "--json")
    assert "pure Python wheel" in result.message("build-failed")
    assert not list(tiny.glob("wheelhouse/**/*.whl"))
