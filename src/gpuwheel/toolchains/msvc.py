"""Visual Studio's compilers: which toolsets this Windows host has, and the variables of each."""

import functools
import json
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.compilers import toolset_of
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError, capture
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

# The variables that Windows programs cannot do without. None holds a secret.
_ESSENTIAL_VARIABLES = re.compile(
    r"ALLUSERSPROFILE|(LOCAL)?APPDATA|COMSPEC|NUMBER_OF_PROCESSORS|OS|PATHEXT|PROCESSOR_\w+"
    r"|(COMMON)?PROGRAM(DATA|FILES|W6432).*|SYSTEM(DRIVE|ROOT)|TE?MP|USERPROFILE|WINDIR"
)
# The paths come by variables, which cmd.exe takes as they are, in any code page.
_PRINT_VARIABLES_SCRIPT = """@echo off
call "%GPUWHEEL_VCVARS%" x64 -vcvars_ver={version} 1>&2
if errorlevel 1 exit /b 1
"%GPUWHEEL_PYTHON%" -I -c "import json, os; print(json.dumps(dict(os.environ)))"
"""
_DIRECTORY_NAME = re.compile(r"14\.[0-9]+\.[0-9]+")
# Visual Studio 17.11 has the toolset 14.41, which uses the runtime of 14.40.
_OLDEST_RUNTIME_MINOR = {41: 40}


@dataclass(frozen=True, order=True)
class Toolset:
    """One version of MSVC, within one installation of Visual Studio."""

    version: Version
    visual_studio: Path
    is_preview: bool = False
    """Whether it, or the Visual Studio that holds it, has not been released yet."""

    def __str__(self) -> str:
        return f"msvc {self.version}"

    @property
    def msc_ver(self) -> int:
        """Its value of the macro _MSC_VER: toolset 14.44 has 1944."""
        return 1900 + self.version.minor

    def runtime(self) -> Path | None:
        """Return the directory of the redistributable runtime that belongs to this toolset.

        Failing that it is the oldest newer one. Code may crash on a runtime that is older than its
        compiler, as std::mutex does. VCToolsRedistDir will not do: it ignores -vcvars_ver.
        """
        oldest_minor = _OLDEST_RUNTIME_MINOR.get(self.version.minor, self.version.minor)
        usable = {
            version: directory
            for version, directory in _versions_in(self.visual_studio / "VC/Redist/MSVC").items()
            if version.minor >= oldest_minor and any(directory.glob("x64/*.CRT/msvcp140.dll"))
        }
        if not usable:
            return None
        nearest_minor = min(version.minor for version in usable)
        return usable[max(version for version in usable if version.minor == nearest_minor)]


def find(accepted: range) -> Toolset | None:
    """Return the newest released toolset whose _MSC_VER is accepted.

    A preview is taken only if no other version would do, which is when the matrix names it.
    """
    usable = [toolset for toolset in _installed_toolsets() if toolset.msc_ver in accepted]
    released = [toolset for toolset in usable if not toolset.is_preview]
    if released or len(accepted) > 1:
        return max(released, default=None)
    return max(usable, default=None)


def require(accepted: range) -> Toolset:
    """Return what `find` does, or raise an error that says which toolsets there are."""
    toolset = find(accepted)
    if not toolset:
        raise GpuwheelError(f"it needs {lacks(accepted)}")
    return toolset


def lacks(accepted: range) -> str | None:
    """If no toolset is accepted, name what is missing, in words that complete "It needs ..."."""
    if find(accepted):
        return None
    installed = comma_list(
        f"{toolset.version} (a preview)" if toolset.is_preview else toolset.version
        for toolset in _installed_toolsets()
    )
    found = f"vswhere finds {installed or 'none'}"
    if len(accepted) == 1:
        return f"the MSVC toolset {toolset_of(accepted[0])}; {found}"
    wanted = f"a released MSVC toolset from {toolset_of(accepted[0])} to {toolset_of(accepted[-1])}"
    remedy = ". Add one in the Visual Studio Installer, or name another with `compiler`"
    return f"{wanted}; {found}{remedy if installed else ''}"


def windows_sdk(toolset: Toolset) -> str:
    """Return the version of the Windows SDK that the toolset's developer prompt has chosen."""
    return variables(toolset)["WINDOWSSDKVERSION"].rstrip("\\")


@functools.cache
def variables(toolset: Toolset) -> dict[str, str]:
    """Return the whole environment of the toolset's developer prompt, with none of the user's."""
    script_inputs = {
        "GPUWHEEL_VCVARS": str(toolset.visual_studio / "VC/Auxiliary/Build/vcvarsall.bat"),
        "GPUWHEEL_PYTHON": sys.executable,
        "VSCMD_SKIP_SENDTELEMETRY": "1",
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "ask.cmd").write_text(_PRINT_VARIABLES_SCRIPT.format(version=toolset.version))
        command = [os.environ["COMSPEC"], "/d", "/c", ".\\ask.cmd"]
        try:
            printed = capture(command, cwd=Path(scratch), env=_bare_environment() | script_inputs)
        except CommandError as error:
            raise GpuwheelError(f"vcvarsall.bat cannot set up {toolset}: {error.output}") from None
    environment: dict[str, str] = json.loads(printed.splitlines()[-1])
    actual = environment.get("VCTOOLSVERSION")
    if actual != str(toolset.version):
        raise GpuwheelError(f"vcvarsall.bat set up the toolset {actual}, not {toolset.version}")
    # Where there is no SDK, vcvarsall.bat succeeds, and leaves only the backslash of this value.
    if not environment.get("WINDOWSSDKVERSION", "").rstrip("\\"):
        tip = "Add one in the Visual Studio Installer."
        raise GpuwheelError(f"vcvarsall.bat finds no Windows SDK for {toolset}", tip=tip)
    return {name: value for name, value in environment.items() if name not in script_inputs}


def _bare_environment() -> dict[str, str]:
    """Return the least environment in which Windows programs work."""
    environment = {
        name: value for name, value in os.environ.items() if _ESSENTIAL_VARIABLES.fullmatch(name)
    }
    windows = Path(os.environ["SYSTEMROOT"])
    path = [windows / "System32", windows, windows / "System32/WindowsPowerShell/v1.0"]
    environment["PATH"] = os.pathsep.join(str(directory) for directory in path)
    return environment


@functools.cache
def _installed_toolsets() -> list[Toolset]:
    """List the toolsets of every Visual Studio that vswhere knows, oldest first."""
    installer = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer")
    vswhere = shutil.which("vswhere") or shutil.which(installer / "vswhere.exe")
    if not vswhere:
        return []
    listing = capture([vswhere, "-products", "*", "-prerelease", "-format", "json", "-utf8"])
    toolsets = []
    for installation in json.loads(listing):
        visual_studio = Path(installation["installationPath"])
        # A released Visual Studio 2026 can hold a preview toolset too, which this file then names.
        marker = visual_studio / "VC/Auxiliary/Build/Microsoft.VCToolsVersion.Preview.txt"
        preview = marker.read_text("utf-8-sig").strip() if marker.is_file() else None
        for version, directory in _versions_in(visual_studio / "VC/Tools/MSVC").items():
            # An uninstalled toolset leaves its directory behind, without the compiler.
            if any(directory.glob("bin/Hostx64/x64/cl.*")):
                is_preview = installation.get("isPrerelease", False) or directory.name == preview
                toolsets.append(Toolset(version, visual_studio, is_preview))
    return sorted(toolsets)


def _versions_in(parent: Path) -> dict[Version, Path]:
    """Return the subdirectories that are named after a version, as 14.44.35207 is."""
    paths = [path for path in parent.glob("14.*") if _DIRECTORY_NAME.fullmatch(path.name)]
    return {Version(path.name): path for path in paths}
