"""Find the kernel files of the rocBLAS and the hipBLASLt that an environment has.

AMD's wheels put a library into one package, and its files for each GPU into another.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from gpuwheel.backends.base.libraries import KernelFileLibrary
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.rocm import kernel_supply
from gpuwheel.backends.rocm.kernel_supply import HIPBLASLT, ROCBLAS
from gpuwheel.binaries import vendors
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.checks.audit.environment.installed_model import InstalledModel
from gpuwheel.checks.kernel_files import KernelSurroundings
from gpuwheel.core.library_names import LibraryName


def with_others_kernel_files(model: InstalledModel, contents: ArtifactContents) -> ArtifactContents:
    """Give a package that holds one of the libraries the files that others put beside it."""
    kernel_files = dict(contents.kernel_files)
    for known in (HIPBLASLT, ROCBLAS):
        for library in _copies_of(known, contents.host_libraries):
            targets = _targets_beside(model, known, library)
            if targets:
                kernel_files[known.stem] = targets
    return replace(contents, kernel_files=kernel_files)


def surroundings_of(model: InstalledModel) -> KernelSurroundings:
    """Describe the libraries that a package gets from those which it links or requires."""
    installed = {}
    for known in (HIPBLASLT, ROCBLAS):
        if not any(_copies_of(known, model.installation.libraries)):
            continue
        for library in _copies_of(known, _libraries_in_reach(model)):
            owner = model.installation.owner_of(library)
            if owner and owner is not model.package:
                targets = [str(target) for target in _targets_beside(model, known, library)]
                title = f"the {known.title} of {owner}"
                installed[known.stem] = kernel_supply.from_files(title, targets)
                break
    return KernelSurroundings(installed=installed)


def _libraries_in_reach(model: InstalledModel) -> list[Library]:
    """List what a package's libraries load, and then the libraries of the packages it needs."""
    libraries = []
    for link in model.links:
        if link.found:
            libraries += model.group_of(link.found).libraries
    for name in sorted(model.lending_names):
        package = model.installation.get(name)
        libraries += package.contents.host_libraries if package else []
    return libraries


def _copies_of(known: KernelFileLibrary, libraries: list[Library]) -> Iterator[Library]:
    for library in libraries:
        if LibraryName.of(library.soname or library.name).stem == known.stem:
            yield library


def _targets_beside(
    model: InstalledModel, known: KernelFileLibrary, library: Library
) -> tuple[Target, ...]:
    """Return the targets of its own package's kernel files, and of others' in its directory."""
    owner = model.installation.owner_of(library)
    directory = f"{posixpath.dirname(library.path)}/"
    paths = [
        path
        for package in model.installation.packages
        if known.stem in package.contents.kernel_files
        for path in package.contents.file_names
        if package is owner or path.startswith(directory)
    ]
    return vendors.kernel_file_targets(paths).get(known.stem, ())
