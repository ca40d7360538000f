"""A toolchain's Python does not compile its standard library anew in every build."""

import re
from types import SimpleNamespace

import pytest

from gpuwheel.toolchains import bytecode
from helpers import CPU


@pytest.mark.toolchain
@pytest.mark.long
def test_front_end_and_auditwheel_find_their_bytecode(gpuwheel, write_matrix, tiny):
    commands = "pyproject-build --version; auditwheel --version"
    script = f"export PYTHONVERBOSE=1; {commands}; exit 1"
    write_matrix(f"[[build]]\ncpu = true\n[project]\nbefore-build = '{script}'", tiny)
    assert gpuwheel("build", "--engine=local").status == 1
    log = (tiny / "wheelhouse" / CPU / "build.log").read_text()
    assert re.search(r"code object from .*/email/__pycache__/", log)
    # A new release of either tool may need a module or two more. Without the refresh it is 40.
    assert len(re.findall(r"code object from /.*\.py$", log, re.MULTILINE)) < 10


def test_installed_toolchain_is_refreshed_once_and_a_failure_is_tried_again(tmp_path):
    python = tmp_path / "python"
    tree = SimpleNamespace(
        root=tmp_path,
        base_python=python,
        on_disk=lambda path: path,
        request=SimpleNamespace(on_windows_host=False),
    )
    for status in (1, 0, 0):
        python.write_text(f'#!/bin/sh\necho {status} >> "$0.runs"; exit {status}')
        python.chmod(0o755)
        bytecode.refresh_standard_library(tree)
    assert (tmp_path / "python.runs").read_text().split() == ["1", "0"]
