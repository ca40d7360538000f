import textwrap

import pytest

from compiling import written

THREE_CELLS = """
[[build]]
os = ["linux", "windows"]
cuda = "13.0"
targets = "7.5;9.0a"
[[build]]
rocm = "6.4"
targets = "gfx90a;gfx1100"
"""


@pytest.fixture
def run_guards(gpuwheel, write_matrix, tmp_path):
    """Write some files and a matrix, and run `guards --json` on them."""

    def run(files, more="", *arguments, cells=THREE_CELLS):
        for name, text in files.items():
            written(tmp_path / name, textwrap.dedent(text))
        matrix = write_matrix(cells + more)
        return gpuwheel(
            "guards", "--json", "-m", matrix, "--out", tmp_path / "wheelhouse", *arguments
        )

    return run
