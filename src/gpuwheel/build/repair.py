"""The command that repairs a wheel: auditwheel on Linux, and delvewheel on a Windows host.

Both copy the libraries that a wheel needs into it. They must leave out the GPU vendors' libraries,
which the user gets from the driver, the system or the vendor's wheels, and also PyTorch's and
those that the matrix excludes.
"""

from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.backends.base.build import DLL_NAME_FORMS, dll_patterns
from gpuwheel.checks.loading.platforms import redistributable_dlls
from gpuwheel.core.library_names import exclusion_patterns
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains import msvc
from gpuwheel.toolchains.request import manylinux_of
from gpuwheel.toolchains.toolchain import Toolchain

REPAIR_VARIABLES = {"AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0"}
"""What only the repair tool gets. Its wheel is unpacked at once, so it need not be compressed."""

# It is part of Windows, though conda's Python has a copy too, which delvewheel would find.
_UNIVERSAL_CRT = "ucrtbase.dll"
# Python has loaded its own copies of these before it imports any wheel.
_DLLS_OF_PYTHON = ("vcruntime140.dll", "vcruntime140_1.dll")


def repair_command(cell: Cell, toolchain: Toolchain) -> list[str]:
    """Return the command without the wheel and the output directory, which the engine adds.

    It is empty for a cross build for Windows, whose wheel neither tool can repair.
    """
    if toolchain.request.windows_cross:
        return []
    if toolchain.request.on_windows_host:
        return _delvewheel_command(cell, toolchain)
    return [
        str(toolchain.prefix / "bin/auditwheel"),
        "repair",
        f"--plat={_platform_tag(cell, toolchain)}",
        "--only-plat",
        *(f"--exclude=lib{stem}.so*" for stem in _stems_never_bundled(toolchain)),
        *(f"--exclude={pattern}" for pattern in exclusion_patterns(cell.settings.exclude)),
    ]


def _delvewheel_command(cell: Cell, toolchain: Toolchain) -> list[str]:
    """Return a command that bundles Microsoft's runtime from the toolset, or else not at all.

    By itself, delvewheel takes the first DLL of the right name on PATH, however old that is.
    """
    runtime = _runtime_dlls_to_bundle(toolchain)
    excluded = [_UNIVERSAL_CRT, *_dlls_never_bundled(toolchain), *cell.settings.exclude]
    excluded += [name for name in redistributable_dlls() if name not in runtime]
    command = [str(toolchain.program("delvewheel")), "repair"]
    command += ["--ignore-existing", "--analyze-existing", "--exclude", ";".join(excluded)]
    if runtime:
        directories = sorted({str(path.parent) for path in runtime.values()})
        command += ["--add-path", ";".join(directories)]
    return command


def _runtime_dlls_to_bundle(toolchain: Toolchain) -> dict[str, Path]:
    """Find the toolset's own copy of each DLL of Microsoft's runtime that a wheel may carry.

    A PyTorch extension carries none. It shares C++ objects with PyTorch, which loads the system's.
    """
    if toolchain.request.has_torch:
        return {}
    directory = msvc.require(toolchain.request.msvc).runtime()
    if not directory:
        return {}
    dlls = {path.name.lower(): path for path in directory.glob("x64/*/*.dll")}
    return {name: path for name, path in dlls.items() if name not in _DLLS_OF_PYTHON}


def _stems_never_bundled(toolchain: Toolchain) -> list[str]:
    """List every back end's libraries, since even a CPU cell's wheel must not bundle them."""
    stems = []
    for backend in backends.every():
        stems += backend.build.never_bundled()
    if toolchain.request.has_torch:
        stems += pytorch.LIBRARY_STEMS
    return stems


def _dlls_never_bundled(toolchain: Toolchain) -> list[str]:
    patterns = []
    for backend in backends.every():
        patterns += backend.build.never_bundled_dlls()
    if toolchain.request.has_torch:
        patterns += dll_patterns(pytorch.LIBRARY_STEMS, DLL_NAME_FORMS)
        # PyTorch has loaded these by the time that an extension needs one, as its OpenMP runtime.
        libraries = toolchain.root / "venv/Lib/site-packages" / pytorch.LIBRARY_DIRECTORY
        patterns += sorted(path.name for path in libraries.glob("*.dll"))
    return patterns


def _platform_tag(cell: Cell, toolchain: Toolchain) -> str:
    """Return the platform tag that auditwheel must give the wheel, or "auto" to let it choose.

    gpuwheel insists on a tag if the matrix names one, or if gpuwheel itself chose the C and C++
    runtime libraries. Where an image, a distro or PyTorch chose them, the wheel gets the best tag
    that they allow.
    """
    settings = cell.settings
    is_named = "platform" in settings.model_fields_set and settings.platform != "linux"
    runtime_is_ours = not toolchain.traits.earns_platform_tag and not toolchain.request.has_torch
    if is_named or runtime_is_ours:
        return f"{manylinux_of(cell)}_{cell.arch}"
    return "auto"
