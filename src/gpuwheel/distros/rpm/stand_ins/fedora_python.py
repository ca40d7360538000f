"""Imitate the scripts behind Fedora's Python macros, and refuse what they refuse.

The file `macros` beside this one calls it within a build, on Debian's Python.
"""

import argparse
import compileall
import fnmatch
import importlib
import importlib.metadata
import keyword
import os
import re
import sys
import tempfile
import tomllib
import traceback
from pathlib import Path

from packaging.requirements import Requirement

_DEFAULT_BUILD_SYSTEM = {
    "requires": ["setuptools"],
    "build-backend": "setuptools.build_meta:__legacy__",
}


def buildrequires(args: argparse.Namespace) -> None:
    """Print the build's requirements, for which the back end runs the project's setup.py."""
    pyproject = Path("pyproject.toml")
    declared = tomllib.loads(pyproject.read_text("utf-8")) if pyproject.exists() else {}
    system = _DEFAULT_BUILD_SYSTEM | declared.get("build-system", {})
    if not _print_requirements(system["requires"]):
        return

    sys.path[:0] = system.get("backend-path", [])
    module, _, attribute = system["build-backend"].partition(":")
    settings = dict(setting.split("=", 1) for setting in args.settings) or None
    # rpm takes all that is printed for a requirement, also from the back end's child processes.
    output = os.dup(1)
    os.dup2(2, 1)
    backend = importlib.import_module(module)
    if attribute:
        backend = getattr(backend, attribute)
    requirements = []
    if hasattr(backend, "get_requires_for_build_wheel"):
        requirements += backend.get_requires_for_build_wheel(settings)
    if not args.no_runtime:
        with tempfile.TemporaryDirectory() as scratch:
            name = backend.prepare_metadata_for_build_wheel(scratch, settings)
            requirements += importlib.metadata.Distribution.at(Path(scratch, name)).requires or []
    sys.stdout.flush()
    os.dup2(output, 1)
    _print_requirements(requirements)


def _print_requirements(texts: list[str]) -> bool:
    """Print those that apply, and say whether all of them are installed."""
    are_installed = True
    for requirement in map(Requirement, texts):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        sys.stdout.write(f"python3dist({requirement.name.lower()})\n")
        if not list(importlib.metadata.distributions(name=requirement.name)):
            are_installed = False
    return are_installed


def save_files(args: argparse.Namespace) -> None:
    """List the wheel's files for %files, and its modules for the import check."""
    (record,) = args.buildroot.glob("usr/lib*/python3*/site-packages/*.dist-info/RECORD")
    site = record.parent.parent
    distribution = importlib.metadata.Distribution.at(record.parent)
    installed = [Path(os.path.normpath(site / file)) for file in distribution.files or []]
    for name in ("RECORD", "REQUESTED", "direct_url.json"):
        record.with_name(name).unlink(missing_ok=True)
    if args.wants_license and not distribution.metadata.get_all("License-File"):
        sys.exit("The wheel's metadata names no licence file.")

    patterns = [word for word in args.words if word != "+auto"]
    unmatched = set(patterns)
    listed = {record.parent}
    modules = set()
    for path in installed:
        if not path.is_relative_to(site):
            if "+auto" in args.words:
                listed.add(path)
            continue
        parts = path.relative_to(site).parts
        top = parts[0].partition(".")[0]
        matching = [pattern for pattern in patterns if fnmatch.fnmatchcase(top, pattern)]
        if matching and not parts[0].endswith(".dist-info"):
            unmatched -= set(matching)
            listed.add(site / parts[0])
            modules.update(_modules_of(parts))
    if unmatched or not patterns:
        sys.exit(f"No module matches {sorted(unmatched)}.")

    lines = []
    for path in sorted(listed):
        final = Path("/", path.relative_to(args.buildroot))
        lines.append(f"{final}*" if "/share/man/" in str(final) else str(final))
        if path.parent == site and path.suffix == ".py":
            lines.append(f"{final.parent}/__pycache__/{final.stem}.*.pyc")
    args.files.write_text("".join(f"{line}\n" for line in lines))
    args.modules.write_text("".join(f"{module}\n" for module in sorted(modules)))


def _modules_of(parts: tuple[str, ...]) -> list[str]:
    """Name a file's public module and its parents. As on Fedora, any .so is taken for a module."""
    *packages, file_name = parts
    if not file_name.endswith((".py", ".so")):
        return []
    stem = file_name.partition(".")[0]
    names = packages if stem == "__init__" else [*packages, stem]
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            return []
    return [".".join(names[:count]) for count in range(1, len(names) + 1)]


def check_import(args: argparse.Namespace) -> None:
    """Import the modules, and fail if any cannot be imported or if there is none."""
    modules = [*(args.file.read_text().split() if args.file else []), *args.modules]
    for pattern in args.excluded:
        modules = [name for name in modules if not fnmatch.fnmatchcase(name, pattern)]
    if args.top_level:
        modules = [name for name in modules if "." not in name]
    if not modules:
        sys.exit("There is no module to import.")
    failed = []
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"These modules cannot be imported: {', '.join(failed)}")


def shebangs(args: argparse.Namespace) -> None:
    """Point each script at its interpreter without `env`, and refuse one for plain `python`."""
    for path in args.buildroot.rglob("*"):
        if path.is_symlink() or not path.is_file() or not os.access(path, os.X_OK):
            continue
        with path.open("rb") as file:
            if file.read(2) != b"#!":
                continue
        content = re.sub(rb"\A#! *(/usr)?/bin/(env +)?", b"#!/usr/bin/", path.read_bytes())
        if re.match(rb"#!/usr/bin/python\s", content):
            sys.exit(f"{path} does not say which version of Python it needs.")
        path.write_bytes(content)


def bytecompile(args: argparse.Namespace) -> None:
    """Compile the installed Python files, and fail on a syntax error."""
    for directory in args.buildroot.glob("usr/lib*/python3.*"):
        if not compileall.compile_dir(directory, quiet=1, stripdir=args.buildroot, prependdir="/"):
            sys.exit(1)


def main() -> None:
    """Run the imitation that the first argument names."""
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("buildrequires")
    command.add_argument("-R", dest="no_runtime", action="store_true")
    command.add_argument("-C", dest="settings", action="append", default=[])
    command.set_defaults(run=buildrequires)

    command = commands.add_parser("save-files")
    for name in ("buildroot", "files", "modules"):
        command.add_argument(name, type=Path)
    command.add_argument("-l", dest="wants_license", action="store_true")
    command.add_argument("-L", dest="wants_license", action="store_false", default=False)
    command.add_argument("words", nargs="+")
    command.set_defaults(run=save_files)

    command = commands.add_parser("check-import")
    command.add_argument("-f", dest="file", type=Path)
    command.add_argument("-e", dest="excluded", action="append", default=[])
    command.add_argument("-t", dest="top_level", action="store_true")
    command.add_argument("modules", nargs="*")
    command.set_defaults(run=check_import)

    for function in (shebangs, bytecompile):
        command = commands.add_parser(function.__name__)
        command.add_argument("buildroot", type=Path)
        command.set_defaults(run=function)

    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
