"""Stand-ins for Visual Studio: its directories, vswhere and vcvarsall.bat."""

import io
import json
import shutil
import sys
import zipfile
from importlib import resources
from pathlib import Path

STAND_INS = Path(__file__).parent / "windows/stand_ins"
WINDOWS_SDK = "10.0.26100.0"
# What CUDA's own headers need of the C++ library.
_CXX_HEADERS = {
    "cmath": """#include <math.h>
namespace std {
template <bool, class T> using enable_if_t = T;
template <class> constexpr bool is_arithmetic_v = true;
template <class, class> using _Common_float_type_t = double;
}""",
    "cstdarg": "#include <stdarg.h>",
    "cstdlib": "#include <stdlib.h>",
    "new": "",
    "utility": "",
}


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


def add_compilers(programs, *, python, zig, cross_root):
    """Give a toolset programs that really compile C, and that preprocess for nvcc.

    Its headers and import libraries are Wine's, from the cross toolchain at `cross_root`.
    """
    (programs / "cl.bat").unlink()
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.write(STAND_INS / "msvc_tools.py", "__main__.py")
    launcher = resources.files("distlib").joinpath("t64.exe").read_bytes()
    for name in ("cl", "link", "rc", "mt"):
        shebang = f'#!"{dos(python)}" -I -S\n'.encode()
        (programs / f"{name}.exe").write_bytes(launcher + shebang + script.getvalue())

    libraries = [cross_root / "startup.obj"]
    for name in ("kernel32", "ucrtbase", "ntdll"):
        libraries += cross_root.glob(f"debian/usr/lib/*/wine/x86_64-windows/lib{name}.a")
    settings = {"zig": dos(zig), "libraries": [dos(path) for path in libraries]}
    (programs / "settings.json").write_text(json.dumps(settings))

    include = programs.parents[2] / "include"
    (c_headers,) = cross_root.glob("debian/usr/include/**/msvcrt")
    for headers in (c_headers.with_name("windows"), c_headers):
        shutil.copytree(headers, include, copy_function=_link_over, dirs_exist_ok=True)
    for name, text in _CXX_HEADERS.items():
        (include / name).write_text(f"#pragma once\n{text}\n")


def _link_over(source, target):
    Path(target).unlink(missing_ok=True)
    Path(target).symlink_to(source)
