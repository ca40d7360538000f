"""Small projects of the three shapes, and a bash that reads their ebuilds much as Portage does."""

import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import distros
from gpuwheel.core.findings import Finding
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.templating import render_recipe
from gpuwheel.distros.trees.model import BuiltTree
from gpuwheel.distros.updates.writing import write_files
from gpuwheel.matrix.load import load_matrix
from helpers import ROOT

STAND_INS = ROOT / "src/gpuwheel/distros/ebuild/stand_ins/gentoo"
MIT = "SPDX-License-Identifier: MIT\nCopyright 2024 Ada\n"
CPU_ONLY = "[[build]]\ncpu = true\n"


def rocm_and_cpu(targets="gfx90a;gfx1030;gfx1100", version="6.4"):
    rocm = f"rocm = '{version}'\ntoolchain = 'system'\ntargets = '{targets}'"
    return f"[[build]]\n{rocm}\n{CPU_ONLY}"


def pyproject(name, backend="scikit_build_core.build", requires=("scikit-build-core",), more=""):
    return f"""
        [build-system]
        requires = {list(requires)}
        build-backend = "{backend}"
        [project]
        name = "{name}"
        version = "1.0"
        description = "A small project"
        license = "MIT"
        urls.homepage = "https://github.com/example/{name}"
        {more}
    """


# A Python package with a library of its own. It installs the list of targets that CMake was given.
OWN_LIBRARY = {
    "pyproject.toml": pyproject("own", more="scripts.own = 'own:main'"),
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.22)
        project(own C)
        add_library(own MODULE own.c)
        file(WRITE ${CMAKE_BINARY_DIR}/targets.txt "${OWN_TARGETS}")
        install(TARGETS own DESTINATION own)
        install(FILES ${CMAKE_BINARY_DIR}/targets.txt DESTINATION own)
    """,
    "own.c": "int own(void) { return 1; }\n",
    "own/__init__.py": "def main():\n    pass\n",
    "LICENSE": MIT,
}
EXTENSION = {
    "setup.py": """
        from setuptools import find_packages, setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension

        setup(
            name="ext",
            version="1.0",
            description="A small extension",
            url="https://github.com/example/pytorch_ext",
            license="MIT",
            install_requires=["numpy>=1.20"],
            packages=find_packages(),
            ext_modules=[CUDAExtension("ext._C", ["ext.cu"])],
            cmdclass={"build_ext": BuildExtension},
        )
    """,
    "ext.cu": "__global__ void kernel() {}\n",
    "ext/__init__.py": "",
    "LICENSE": MIT,
}
ENGINE = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.22)
        project(engine VERSION 1.0 LANGUAGES C DESCRIPTION "A small engine"
                HOMEPAGE_URL https://github.com/example/engine)
        include(GNUInstallDirs)
        add_library(engine SHARED engine.c)
        set_target_properties(engine PROPERTIES VERSION 3.1.0 SOVERSION 3)
        add_executable(engine-cli cli.c)
        target_link_libraries(engine-cli engine)
        install(TARGETS engine engine-cli)
    """,
    "engine.c": "int engine(void) { return 0; }\n",
    "cli.c": "int engine(void);\nint main(void) { return engine(); }\n",
    "LICENSE": MIT,
}

# What Portage does to read an ebuild, and those of its functions that src_configure calls.
_PORTAGE = r"""
die() { echo "died: $*" >&2; kill -TERM $$; exit 1; }
has() { local wanted=$1 each; shift; for each; do [[ $each == "$wanted" ]] && return; done; false; }
use() { has "$1" $USE; }
addpredict() { :; }
hipconfig() { echo /llvm; }
EXPORT_FUNCTIONS() { local f; for f; do eval "$f() { ${ECLASS}_$f; }"; done; }
inherit() {
    local ECLASS
    for ECLASS; do
        unset IUSE; . "$ECLASSES/$ECLASS.eclass"; ECLASS_IUSE+=" ${IUSE//+}"
        unset IUSE RDEPEND BDEPEND REQUIRED_USE
    done
}
. "$EBUILD"
offered=
for target in $AMDGPU_TARGETS; do
    has amdgpu_targets_$target $ECLASS_IUSE && offered+=" $target"
done
AMDGPU_TARGETS=$offered
"""


@dataclass
class Ebuild:
    """An ebuild on disk, with what was reported of it."""

    path: Path
    sources: Path
    findings: list[Finding]

    @property
    def text(self):
        return self.path.read_text()

    def messages(self, code):
        return "\n".join(finding.message for finding in self.findings if finding.code == code)

    def try_bash(self, script, **variables):
        """Read the ebuild with the stand-ins, and run a script in the project's directory."""
        name = self.path.parent.name
        environment = {
            "PATH": os.environ["PATH"],
            "ECLASSES": str(STAND_INS / "eclass"),
            "EBUILD": str(self.path),
            "PN": name,
            "PV": self.path.stem.removeprefix(f"{name}-"),
            "P": self.path.stem,
            "WORKDIR": "/workdir",
            "EPYTHON": sys.executable,
        }
        command = ["bash", "-c", _PORTAGE + script]
        options = {"capture_output": True, "text": True, "cwd": self.sources}
        return subprocess.run(command, env=environment | variables, **options)

    def bash(self, script, **variables):
        done = self.try_bash(script, **variables)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def __getitem__(self, variable):
        """Return a variable's value, with single spaces between its words."""
        return " ".join(self.bash(f'printf %s "${{{variable}[*]}}"').split())

    def exported(self, **variables):
        """Run src_configure for a Python package, and return what the build back end will see."""
        script = "distutils-r1_src_configure() { :; }; src_configure; env -0"
        return dict(each.split("=", 1) for each in self.bash(script, **variables).split("\0")[:-1])

    def planted(self, old, new):
        """Return a copy of the ebuild in which one text is replaced."""
        assert old in self.text
        path = self.sources.parent / "planted" / self.path.parent.name / self.path.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text.replace(old, new))
        return replace(self, path=path)


def write_tarball(directory, top, files):
    """Write a project's files and their archive, and return the path of that."""
    for name, text in files.items():
        path = directory / top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
    return Path(shutil.make_archive(directory / top, "gztar", directory, top))


def write_matrix(directory, body, recipe=""):
    """Write a matrix under which no build reaches for a registry."""
    path = directory / "gpuwheel.toml"
    keys = f"maintainer = 'Ada <ada@gentoo.org>'\nebuild.image = ''\n{recipe}"
    path.write_text(f"schema = 1\n{body}\n[recipe]\n{keys}\n")
    return path


def render_ebuild(directory, top, files, matrix=CPU_ONLY, *, recipe="", trees=None, real=None):
    """Write the ebuild of a tarball into `directory`/overlay, as if builds had given `trees`."""
    tarball = write_tarball(directory, top, files)
    distro = distros.get("ebuild")
    overlay = directory / "overlay"
    with prepare_recipe(
        load_matrix(write_matrix(directory, matrix, recipe)),
        distro,
        overlay,
        release=tarball,
        wheelhouse=directory / "wheelhouse",
        distro_files=real,
    ) as prepared:
        version = str(prepared.package.version)
        built = {
            name: BuiltTree(tree=tree, origin="packages", version=version, inputs="")
            for name, tree in (trees or {}).items()
        }
        complete = replace(prepared, package=replace(prepared.package, built=built))
        rendered = render_recipe(complete)
        findings = distro.findings(complete)
    write_files(overlay, rendered)
    (name,) = (name for name in rendered if name.endswith(".ebuild"))
    return Ebuild(overlay / name, directory / top, findings)
