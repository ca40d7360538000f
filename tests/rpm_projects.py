"""Small projects of each shape, and the means to render their specs and to ask rpm about them."""

import tarfile
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import distros
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.templating import render_recipe
from gpuwheel.distros.trees.model import BuiltTree, InstalledPath, InstallTree
from gpuwheel.matrix.load import load_matrix
from helpers import ROOT, run

STAND_INS = ROOT / "src/gpuwheel/distros/rpm/stand_ins/macros"
ROCM_AND_CPU = """
[[build]]
rocm = "6.4"
toolchain = "debian:sid"
targets = "gfx90a;gfx1100"
[[build]]
cpu = true
"""

# A Python package that opens its library only when it is called.
LAZY = {
    "LICENSE": "SPDX-License-Identifier: MIT",
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "lazy"
        version = "1.2"
        urls.homepage = "https://github.com/someone/lazy"
        """,
    "setup.py": """
        import os
        from setuptools import Extension, setup
        print("setup.py sees", os.environ["FLAVOUR"], os.environ.get("GPU_TARGETS"))
        library = Extension("lazy.libkernels", ["kernels.c"], extra_link_args=["-s"])
        setup(packages=["lazy"], ext_modules=[] if "NO_LIBRARY" in os.environ else [library])
        """,
    "kernels.c": "int twice(int n) { return 2 * n; }",
    "lazy/__init__.py": """
        import ctypes, pathlib
        def twice(n):
            return ctypes.CDLL(next(pathlib.Path(__path__[0]).glob("lib*.so"))).twice(n)
        """,
}
LAZY_MATRIX = f"[project]\nenv.FLAVOUR = '{{{{ backend }}}}'\n{ROCM_AND_CPU}"
LAZY_TREE = InstallTree(
    paths=(InstalledPath("python", "lazy", "module", is_directory=True),),
    modules=("lazy",),
    python_libraries=("lazy/libkernels*.so",),
    private_sonames=("libkernels*.so",),
)

# A PyTorch extension that declares nothing.
EXTENSION = {
    "setup.py": """
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        setup(name="gather", version="1.2", license="MIT", packages=["gather"],
              ext_modules=[CUDAExtension("gather._ops", ["ops.cu"])],
              cmdclass={"build_ext": BuildExtension})
        """,
    "ops.cu": "__global__ void gather() {}",
    "gather/__init__.py": "import torch",
}

# A CMake project with a library, a plug-in, a program and bundled code.
ENGINE = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.22)
        project(engine VERSION 1.2 LANGUAGES C HOMEPAGE_URL https://github.com/someone/engine)
        include(GNUInstallDirs)
        add_library(engine SHARED engine.c)
        set_target_properties(engine PROPERTIES VERSION 1.2 SOVERSION 1)
        add_library(engine-cpu MODULE engine.c)
        add_executable(engine-cli main.c)
        target_link_libraries(engine-cli engine)
        set(lib ${CMAKE_INSTALL_FULL_LIBDIR})
        set_target_properties(engine-cli PROPERTIES INSTALL_RPATH "${lib};${lib}/engine")
        install(FILES LICENSE TYPE DOC)
        install(TARGETS engine engine-cli)
        install(TARGETS engine-cpu DESTINATION ${CMAKE_INSTALL_LIBDIR}/engine)
        install(FILES engine.h TYPE INCLUDE)
        install(FILES engine-cli.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
        """,
    "engine.h": "int start(void);",
    "engine.c": "int start(void) { return 0; }",
    "main.c": '#include "engine.h"\nint main(void) { return start(); }',
    "engine-cli.1": ".TH ENGINE 1",
    "LICENSE": "SPDX-License-Identifier: MIT",
    "third_party/ring-2.1/ring.h": "// SPDX-License-Identifier: BSD-3-Clause",
    "third_party/ring-2.1/LICENSE": "SPDX-License-Identifier: BSD-3-Clause",
}


@dataclass(frozen=True)
class RenderedSpec:
    """A spec on disk, beside its source archive."""

    recipe: DistroRecipe
    files: RecipeFiles
    path: Path

    @property
    def text(self):
        return self.path.read_text()

    def rpmspec(self, *args):
        environment = {"PATH": "/usr/bin", "LANG": "C.UTF-8"}
        return run("rpmspec", f"--load={STAND_INS}", *args, self.path, env=environment)

    def query(self, what, *args):
        """Return the lines of a query such as `requires`, over all the subpackages."""
        return self.rpmspec(*args, "-q", f"--{what}").splitlines()

    def section(self, heading, *args):
        """Return the lines of a %files section, once rpm has expanded them."""
        lines = [line.strip() for line in self.rpmspec(*args, "--parse").splitlines()]
        headings = ("%files", "%changelog")
        rest = lines[lines.index(heading) + 1 :]
        end = next(index for index, line in enumerate(rest) if line.startswith(headings))
        return [line for line in rest[:end] if line and not line.startswith("#")]


def render_spec(directory, name, files, matrix, *, trees=None, recipe=""):
    """Render the spec for a project's tarball. `trees` are what its builds have installed."""
    top = directory / f"{name}-1.2"
    for file_name, text in files.items():
        (top / file_name).parent.mkdir(parents=True, exist_ok=True)
        (top / file_name).write_text(textwrap.dedent(text).lstrip("\n") + "\n")
    tarball = directory / f"{name}-1.2.tar.gz"
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(top, top.name)
    table = f'[recipe]\nsummary = "A small one"\n{recipe}\n'
    (directory / "gpuwheel.toml").write_text(f"schema = 1\n{matrix}\n{table}")

    built = {
        backend: BuiltTree(tree=tree, origin="packages", version="1.2", inputs="")
        for backend, tree in (trees or {}).items()
    }
    destination = directory / "recipe"
    with prepare_recipe(
        load_matrix(directory / "gpuwheel.toml"),
        distros.get("rpm"),
        destination,
        release=tarball,
        wheelhouse=directory / "wheelhouse",
    ) as prepared:
        # The recipe's own copy of the project ends with this block.
        package = replace(prepared.package, built=built, directory=top)
        prepared = replace(prepared, package=package)
    rendered = render_recipe(prepared)
    destination.mkdir(exist_ok=True)
    (destination / prepared.archive_name).write_bytes(tarball.read_bytes())
    (spec_name,) = rendered
    (destination / spec_name).write_bytes(rendered[spec_name])
    return RenderedSpec(prepared, rendered, destination / spec_name)
