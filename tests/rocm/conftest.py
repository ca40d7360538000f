import functools
import os
import shutil
import zipfile

import pytest
from rocm.stand_ins.installation import Compiler, Installation

from gpuwheel.core.files import file_lock
from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains.cells import read_toolchains
from helpers import ROCM, copy_ltgemm, run_gpuwheel

CELL_FOR_MAJOR_VERSION = {"5": "linux-x86_64-rocm5.7-nolt", "6": ROCM, "7": "linux-x86_64-rocm7.2"}


class RocmCells:
    """A copy of ltgemm whose ROCm cells are really built, each when it is first needed."""

    def __init__(self, directory):
        self.directory = directory

    def wheel(self, cell):
        output = self.directory / "wheelhouse" / cell
        with file_lock(self.directory.with_suffix(".lock")):
            if not (self.directory / "site" / cell).exists():
                options = ["--engine=local", "--no-sdist", f"--only={cell}"]
                result = run_gpuwheel("build", *options, cwd=self.directory)
                assert result.status == 0, result.text
                (wheel,) = output.glob("*.whl")
                zipfile.main(["-e", str(wheel), str(self.directory / "site" / cell)])
        (wheel,) = output.glob("*.whl")
        return wheel

    def site(self, cell):
        """Return a directory that holds the cell's wheel, unpacked."""
        self.wheel(cell)
        return self.directory / "site" / cell

    def usr(self, cell):
        """Return the /usr of the Debian packages that built the cell."""
        self.wheel(cell)
        matrix = load_matrix(self.directory / "matrix/release.toml")
        return read_toolchains(matrix, matrix.select([cell])).toolchains[cell].root / "debian/usr"


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    """ltgemm's ROCm cells, locked anew: Debian drops superseded packages from its mirrors."""
    # Parallel workers share the run's directory, so that each cell is built once.
    own = tmp_path_factory.getbasetemp()
    directory = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "rocm-cells"
    with file_lock(directory.with_suffix(".lock")):
        if not (directory / "locked").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            copy_ltgemm(directory)
            result = run_gpuwheel("lock", "--upgrade", "--only=*rocm*", cwd=directory)
            assert result.status == 0, result.text
            (directory / "locked").touch()
    return RocmCells(directory)


@pytest.fixture(scope="session")
def compiler_for(rocm, tmp_path_factory):
    @functools.cache
    def compile_stand_ins(cell):
        return Compiler(rocm.usr(cell) / "include", tmp_path_factory.mktemp("stand-ins"))

    return compile_stand_ins


@pytest.fixture
def install(rocm, compiler_for, tmp_path):
    """Install the stand-ins for a release of ROCm, with the wheel for its major version."""

    def install_release(release, directory="rocm/lib", **options):
        cell = CELL_FOR_MAJOR_VERSION[release.split(".")[0]]
        installation = Installation(
            compiler_for(cell), rocm.site(cell), tmp_path / directory, release
        )
        return installation.link(**options)

    return install_release
