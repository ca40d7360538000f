"""What the tests of the Windows cross build and of the Windows host share."""

import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin
from visual_studio import Installer, dos

from gpuwheel.matrix.load import load_matrix
from gpuwheel.smoke.places.wine import PYTHON, wine_python
from gpuwheel.toolchains import conda
from gpuwheel.toolchains.cells import read_toolchains
from gpuwheel.toolchains.lockfile import read_lock
from gpuwheel.toolchains.network import uv_environment
from helpers import ROOT, WINDOWS, Result, copy_ltgemm, run, run_gpuwheel

# Programs in Rust need this function, which Wine 8 lacks.
RANDOM = """
__declspec(dllimport) unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long long bytes) {
  return SystemFunction036(to, (unsigned long)bytes);
}
"""


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """ltgemm's Windows cell, really built, and locked anew: Debian drops superseded packages."""
    directory = tmp_path_factory.mktemp("windows")
    copy_ltgemm(directory)
    assert run_gpuwheel("lock", "--upgrade", "--only", WINDOWS, cwd=directory).status == 0
    result = run_gpuwheel("build", "--engine=local", "--only", WINDOWS, cwd=directory)
    assert result.status == 0, result.text
    return directory


@pytest.fixture(scope="session")
def windows_packages(tmp_path_factory):
    """Give a function that installs requirements for Wine's Python into a new directory."""

    def install(*requirements):
        site = tmp_path_factory.mktemp("site")
        platform = ["--python-platform=windows", f"--python-version={PYTHON}", f"--target={site}"]
        run(find_uv_bin(), "pip", "install", *platform, *requirements, env=uv_environment())
        return site

    return install


@pytest.fixture(scope="session")
def cross_toolchain(sound):
    matrix = load_matrix(sound / "matrix/release.toml")
    tools = read_toolchains(matrix, matrix.select([WINDOWS])).toolchains[WINDOWS]
    tools.install(None, print)
    return tools


@pytest.fixture(scope="session")
def dll(cross_toolchain):
    """Give a function that compiles C source into a DLL, with the cross toolchain."""
    (advapi,) = cross_toolchain.root.glob("debian/usr/lib/*/wine/x86_64-windows/libadvapi32.a")
    clang = ["clang-cl", "--no-default-config", "--target=x86_64-pc-windows-msvc", "/GS-", "/Zl"]

    def build(path, source, *libraries):
        path.with_suffix(".c").write_text(source)
        options = {"cwd": path.parent, "env": cross_toolchain.variables()}
        run(*clang, "/W4", "/WX", "/c", f"{path.stem}.c", **options)
        run("lld-link", "/dll", "/noentry", f"{path.stem}.obj", advapi, *libraries, **options)

    return build


class WindowsHost:
    """Wine as a Windows machine that has gpuwheel, and as yet no Visual Studio."""

    def __init__(self, home, site, python):
        self.home = home
        self.python = python
        self.installer = Installer(home, python)
        self.variables = {
            "PYTHONPATH": dos(site),
            "WINEPATH": dos(self.installer.directory),
            "GPUWHEEL_CACHE": dos(home / "cache"),
        }

    def run(self, directory, *command):
        with wine_python() as (_, env):
            # From 3.12 on, Python asks WMI about the platform if it can, which crashes Wine 8.
            env["WINEDLLOVERRIDES"] += ";_wmi.pyd=d"
            options = {"cwd": directory, "env": env | self.variables, "input": "", "text": True}
            done = subprocess.run(["wine", *command], capture_output=True, **options)
        return Result(done.returncode, done.stdout, done.stderr)

    def fetch_conda_packages(self, lock):
        """Fill the host's cache from here, since Wine fails the check for revoked certificates."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPUWHEEL_CACHE", str(self.home / "cache"))
            for locked in read_lock(lock):
                if locked.platform == "win-64":
                    conda.install(locked, self.home / "fetched", self.home / "fetched")

    def gpuwheel(self, directory, *args):
        self.fetch_conda_packages(directory / "gpuwheel.lock")
        return self.run(directory, self.python, "-m", "gpuwheel", *args, "--json")


@pytest.fixture(scope="session")
def windows_host(dll, windows_packages, tmp_path_factory):
    """Give a function that makes a new `WindowsHost`."""
    site = windows_packages(ROOT)
    with wine_python() as (command, env):
        run(*command, "-V", env=env, input="")
        library = Path(env["WINEPREFIX"], "drive_c/windows/system32/bcryptprimitives.dll")
    if not library.exists():
        built = tmp_path_factory.mktemp("random") / library.name
        dll(built, RANDOM)
        shutil.copy(built, library)
    return lambda: WindowsHost(tmp_path_factory.mktemp("host"), site, command[-1])
