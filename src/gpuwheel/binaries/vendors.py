"""Recognise the GPU vendors' files and sections, by asking each back end in turn.

The readers know file formats. Which names belong to a vendor is in `backends/<name>/libraries.py`.
"""

import functools
from collections.abc import Iterable

from gpuwheel import backends
from gpuwheel.backends.base.targets import Target, sort_targets


def is_vendor_library(file_name: str) -> bool:
    """Say whether a file name is that of any GPU vendor's own library."""
    return any(backend.libraries.is_vendor_library(file_name) for backend in backends.for_gpus())


def is_kernel_file(path: str) -> bool:
    """Say whether a path is one of the files in which a library such as rocBLAS keeps kernels."""
    return any(backend.libraries.kernel_file(path) for backend in backends.for_gpus())


def kernel_file_targets(paths: Iterable[str]) -> dict[str, tuple[Target, ...]]:
    """Return the targets of the kernel files among these paths, by the library that loads them."""
    vendors = [backend.libraries for backend in backends.for_gpus()]
    targets: dict[str, set[Target]] = {}
    catalogued: dict[str, set[Target]] = {}
    for path in paths:
        for vendor in vendors:
            kernel_file = vendor.kernel_file(path)
            if kernel_file:
                targets.setdefault(kernel_file.library, set()).update(kernel_file.targets)
            if kernel_file and kernel_file.is_catalogue:
                catalogued.setdefault(kernel_file.library, set()).update(kernel_file.targets)
    return {name: sort_targets(catalogued.get(name) or named) for name, named in targets.items()}


@functools.cache
def offload_bundle_sections() -> frozenset[str]:
    """Return the names of the ELF and PE sections that hold clang's offload bundles."""
    names: set[str] = set()
    for backend in backends.for_gpus():
        names.update(backend.libraries.offload_bundle_sections)
    return frozenset(names)


@functools.cache
def unreadable_sections() -> dict[str, str]:
    """Return the sections that stand for device code that cannot be read, with what they mean."""
    meanings: dict[str, str] = {}
    for backend in backends.for_gpus():
        meanings.update(backend.libraries.unreadable_sections)
    return meanings


@functools.cache
def vendor_texts() -> frozenset[bytes]:
    """Return what a library's data holds if it opens any vendor's compiler or runtime by name."""
    sources = [backend.targets.kernel_sources for backend in backends.for_gpus()]
    return frozenset(
        text.encode() for source in sources for text in source.compiler_texts + source.runtime_texts
    )


def target_of_bundle_entry(entry_id: str) -> Target | None:
    """Return the target that an offload bundle's entry is for, if any back end knows it."""
    for backend in backends.for_gpus():
        target = backend.libraries.target_of_bundle_entry(entry_id)
        if target:
            return target
    return None
