"""Download beforehand what the jobs need, since they have no network."""

import json
import os
import shutil
import sys
from pathlib import Path

from local_index import write_wheel
from packaging.utils import parse_wheel_filename

import gpuwheel
from gpuwheel.core.files import sha256_of
from helpers import ROOT, SHARED_CACHE_PARTS, conda_tools, own_cache, run, run_gpuwheel

# The jobs' gpuwheel in the quick tests. It spares each job the install of all the dependencies.
_LENDER = """
import os, sys
def main():
    os.execv({python!r}, [{python!r}, "-P", "-m", "gpuwheel", *sys.argv[1:]])
"""


def runner_pythons():
    """Return the directory of the Python that the runners have."""
    return conda_tools("python 3.12.*", "pip")


class PackageIndex:
    """A directory that takes the place of PyPI for pip and uv."""

    def __init__(self, directory):
        self.directory = directory
        self.url = directory.as_uri()
        self.answers = []
        """Notes from gpuwheel's cache, which say what PyPI gave the load of a wheel. Its packages
        are kept only unpacked, so they cannot be offered here."""

    def add(self, wheel, sha256=None):
        project = self.directory / parse_wheel_filename(wheel.name)[0]
        project.mkdir(parents=True, exist_ok=True)
        if (project / wheel.name).exists():
            return
        shutil.copy(wheel, project)
        with (project / "index.html").open("a") as page:
            link = f"{wheel.name}#sha256={sha256 or sha256_of(wheel)}"
            page.write(f'<a href="{link}">{wheel.name}</a>\n')

    def add_lender(self, directory):
        """Offer a gpuwheel that only starts the one under test, in the tests' own environment."""
        version = gpuwheel.__version__
        scripts = "[console_scripts]\ngpuwheel = gpuwheel:main\n"
        files = {
            "gpuwheel/__init__.py": _LENDER.format(python=sys.executable),
            "gpuwheel/__main__.py": "import gpuwheel\ngpuwheel.main()\n",
            f"gpuwheel-{version}.dist-info/entry_points.txt": scripts,
        }
        self.add(write_wheel(directory, "gpuwheel", version, files))

    def add_gpuwheel(self, directory):
        """Offer a real wheel of this checkout, and all that it requires."""
        run(sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT)
        self.add_from_pypi(directory, *directory.glob("*.whl"))

    def add_from_pypi(self, directory, *requirements):
        pip = [runner_pythons() / "python", "-m", "pip"]
        run(*pip, "download", "--only-binary=:all:", "--dest", directory, *requirements)
        for wheel in directory.glob("*.whl"):
            self.add(wheel)


def rehearse(project, directory, index, *, smoke=None, engine="local"):
    """Build a copy of a project, and test the cells `smoke`, while there is a network.

    That leaves the toolchains in the tests' cache, and the other requirements with the index. The
    compiled objects and the wheels stay where no job looks. Returns the wheelhouse.
    """
    copy = Path(shutil.copytree(project, directory / "project"))
    cache = own_cache(directory / "cache", *SHARED_CACHE_PARTS)
    env = os.environ | {"GPUWHEEL_CACHE": str(cache)}
    commands = [["build", f"--engine={engine}", "--locked", "--no-sdist"]]
    if smoke:
        commands.append(["smoke", f"--only={smoke}"])
    for args in commands:
        result = run_gpuwheel(*args, cwd=copy, env=env)
        assert result.status == 0, result.text

    for note in (cache / "notes").iterdir():
        remembered = json.loads(note.read_text())
        if isinstance(remembered, dict) and all(key.endswith(".whl") for key in remembered):
            index.answers.append(note)
            continue
        for name, sha256 in _wheels_named_in(remembered):
            wheel = (cache / "pypi" / sha256 / name).resolve()
            if wheel.exists():
                index.add(wheel, sha256)
    return copy / "wheelhouse"


def _wheels_named_in(note):
    """Yield the name and hash of each wheel in what `smoke` remembers of a resolution."""
    if isinstance(note, dict):
        for key, value in note.items():
            if key.endswith(".whl") and isinstance(value, str):
                yield key, value
            yield from _wheels_named_in(value)
