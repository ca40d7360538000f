"""Building on a Windows host, with Visual Studio: where the build finds its tools.

`windows_cross` is the other way to a Windows wheel, from a Linux host.
"""

import contextlib
import os
import shutil
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import Command
from gpuwheel.toolchains import msvc, pypi
from gpuwheel.toolchains.model import ToolchainTree
from gpuwheel.toolchains.providers.base import ToolchainProvider

_CIBUILDWHEEL_TOOLS = ("build[virtualenv]", "delvewheel")
BUILD_TOOLS = ("cmake", "ninja", *_CIBUILDWHEEL_TOOLS)
"""The Python packages that stand in for conda's build tools."""


def facts(tree: ToolchainTree) -> dict[str, str]:
    """Name what the build takes from Visual Studio, which no lock can pin, for the build record."""
    toolset = msvc.require(tree.request.msvc)
    named = {"compiler": tree.toolkit.windows_compiler(str(toolset))}
    # A run asks this of all its cells at once. `variables` raises the same error, for one cell.
    with contextlib.suppress(GpuwheelError):
        named["windows-sdk"] = msvc.windows_sdk(toolset)
    runtime = toolset.runtime()
    if runtime:
        named["msvc-runtime"] = runtime.name
    return named


def collect_cibuildwheel_tools(tree: ToolchainTree, indexes: pypi.Indexes) -> None:
    """Keep the locked files of what cibuildwheel insists on installing, so that it can, offline."""
    request = tree.request
    locked = tree.locked.pypi
    files = pypi.resolve(
        _CIBUILDWHEEL_TOOLS,
        python=request.python,
        platform=request.pypi_platform,
        indexes=indexes,
        constraints=sorted({pypi.pin_of(name) for name in locked}),
    )
    tools = {file.name: locked[file.name] for file in files if file.name in locked}
    pypi.collect(tree.wheels, tools, request.python, request.pypi_platform, indexes)


def variables(tree: ToolchainTree, provider: ToolchainProvider) -> dict[str, str]:
    """Return a build's whole environment: the developer prompt's, and the toolchain's."""
    environment = msvc.variables(msvc.require(tree.request.msvc)) | {
        "GPUWHEEL_TOOLCHAIN": str(tree.prefix),
        "CC": "cl",
        "CXX": "cl",
        # Otherwise setuptools and CMake would each choose a toolset for themselves.
        "DISTUTILS_USE_SDK": "1",
        "CMAKE_GENERATOR": "Ninja",
    }
    path: list[Path | str] = [tree.python.parent, tree.prefix, tree.prefix / "Library/bin"]
    toolkit_home = provider.windows_toolkit_home(tree) if tree.request.toolkit_version else None
    if toolkit_home:
        path.append(toolkit_home / "bin")
        environment |= tree.toolkit.windows_variables(toolkit_home, environment)
        if tree.request.has_torch:
            environment |= tree.toolkit.windows_torch_variables(toolkit_home, environment)
    path.append(environment["PATH"])
    git = shutil.which("git")
    if git:
        path.append(Path(git).parent)
    if provider.traits.needs_this_host:
        path.append(os.environ.get("PATH", ""))
    environment["PATH"] = os.pathsep.join(str(directory) for directory in path)
    return environment


def batch_command(script: str, scratch: Path) -> Command:
    """Write a user's script into the scratch directory, and return the command that runs it.

    It must come from a file, since cmd.exe does not unquote arguments as other programs do.
    """
    switch_to_utf8 = "" if script.isascii() else "@chcp 65001 >nul\n"
    file = scratch / "script.cmd"
    file.write_text(f"{switch_to_utf8}{script}\n", "utf-8")
    return [os.environ["COMSPEC"], "/d", "/c", "call", file]
