"""Stand-ins for Visual Studio: its directories, vswhere and vcvarsall.bat."""

import json
import shutil
import sys
from pathlib import Path

STAND_INS = Path(__file__).parent / "windows/stand_ins"
WINDOWS_SDK = "10.0.26100.0"


def dos(path):
    """Return a path of this machine as Wine's programs see it."""
    return "Z:" + str(path).replace("/", "\\")


def write_batch(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"@echo off\n{text}\n", newline="\r\n")


class Installer:
    """The Visual Studio Installer, whose directory holds vswhere and what vswhere knows.

    With `wine_python`, vswhere is for Wine. Otherwise it runs on this machine itself.
    """

    def __init__(self, home, wine_python=None):
        self.home = home
        self.directory = home / "Installer"
        self._spell = dos if wine_python else str
        self._instances = []
        self.directory.mkdir(parents=True)
        (self.directory / "instances.json").write_text("[]")
        script = Path(shutil.copy(STAND_INS / "vswhere.py", self.directory))
        if wine_python:
            command = f'"{dos(wine_python)}" -I "{dos(script)}" %*'
            write_batch(self.directory / "vswhere.bat", command)
        else:
            program = self.directory / "vswhere"
            program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "{script}" "$@"\n')
            program.chmod(0o755)

    def install(self, name, *, product="Enterprise", prerelease=False, complete=True):
        studio = VisualStudio(self.home / "Microsoft Visual Studio" / name / product)
        self._instances.append(
            {
                "installationPath": self._spell(studio.path),
                "productId": f"Microsoft.VisualStudio.Product.{product}",
                "isPrerelease": prerelease,
                "isComplete": complete,
            }
        )
        (self.directory / "instances.json").write_text(json.dumps(self._instances))
        return studio


class VisualStudio:
    """One installation."""

    def __init__(self, path):
        self.path = path
        self.scripts = path / "VC/Auxiliary/Build"
        write_batch(self.scripts / "vcvarsall.bat", (STAND_INS / "vcvarsall.bat").read_text())
        write_batch(self.scripts / "vcvars64.bat", 'call "%~dp0vcvarsall.bat" x64 %*')

    def add_toolset(self, version, *, preview=False):
        """Return the directory of the new toolset's programs, where cl does nothing yet."""
        programs = self.path / f"VC/Tools/MSVC/{version}/bin/Hostx64/x64"
        write_batch(programs / "cl.bat", "exit /b 2")
        # cibuildwheel calls `where`, and Wine's prints nothing.
        write_batch(
            programs / "where.bat",
            'for /f "delims=;" %%d in ("%PATH%") do echo %%d\\Scripts\\%1.exe',
        )
        kind = "Preview" if preview else "default"
        (self.scripts / f"Microsoft.VCToolsVersion.{kind}.txt").write_bytes(
            f"{version}\r\n".encode()
        )
        return programs

    def add_runtime(self, version):
        """Return the directory of a new redistributable runtime, whose DLLs are still empty."""
        directory = self.path / f"VC/Redist/MSVC/{version}/x64/Microsoft.VC143.CRT"
        directory.mkdir(parents=True)
        for name in ("msvcp140.dll", "vcruntime140.dll"):
            (directory / name).touch()
        return directory

    def add_windows_sdk(self):
        sdk = self.path / f"Windows Kits/10/Include/{WINDOWS_SDK}"
        sdk.mkdir(parents=True)
        return sdk
