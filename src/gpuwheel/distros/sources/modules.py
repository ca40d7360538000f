"""Guess a Python package's top-level modules from its source tree, for want of a build."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.project.pyproject import Pyproject, read_pyproject

_USUAL_ROOTS = (".", "src", "python", "lib", "python/src", "src/python", "bindings/python")
_NOT_INSTALLED = re.compile(
    r"(unit_?)?test(s|ing)?|(example|sample|demo|doc|tutorial|script|tool)s?|bench\w*|build\w*"
    r"|ci|third_?party|extern(al)?|vendor|setup\w*"
)
# The keys of pyproject.toml that list packages, by their directories or by their dotted names.
_PACKAGE_LISTS = (
    (("tool", "scikit-build", "wheel"), "packages"),
    (("tool", "hatch", "build", "targets", "wheel"), "packages"),
    (("tool", "setuptools"), "packages"),
    (("tool", "setuptools"), "py-modules"),
)


def guess_modules(directory: Path, project_name: str) -> list[str]:
    """Name the top-level modules, by the best evidence that the project's files offer."""
    by_name = re.sub(r"[-.]", "_", project_name)
    declared = _importable(_declared_modules(read_pyproject(directory)))
    if declared:
        return declared

    roots = [directory / root for root in _USUAL_ROOTS]
    found = [name for root in roots for name in _packages_in(root)]
    scripts = [path.stem for root in roots for path in sorted(root.glob("*.py"))]
    namesakes = [name for name in [*found, *scripts] if name.lower() == by_name.lower()]
    if namesakes:
        return namesakes[:1]
    # An sdist of setuptools carries the list. It may name a directory of C sources too.
    listed = [
        name
        for root in roots
        for path in sorted(root.glob("*.egg-info/top_level.txt"))
        for name in path.read_text("utf-8", errors="replace").split()
    ]
    installed = [name for name in found if not _NOT_INSTALLED.fullmatch(name)]
    in_both = [name for name in listed if name in installed]
    return _importable(iter(in_both or installed or listed)) or [by_name]


def _declared_modules(pyproject: Pyproject) -> Iterator[str]:
    names = pyproject.table("project").get("import-names")
    for name in names if isinstance(names, list) else ():
        yield re.split(r"[.; ]", str(name))[0]
    for table, key in _PACKAGE_LISTS:
        value = pyproject.table(*table).get(key)
        # scikit-build-core also takes a table of names, and setuptools one of ways to search.
        if isinstance(value, dict) and "find" not in value:
            yield from (name.partition("/")[0] for name in value)
        elif isinstance(value, list):
            yield from (Path(str(name)).name.partition(".")[0] for name in value)
    yield str(pyproject.table("tool", "flit", "module").get("name", "")).partition(".")[0]
    yield str(pyproject.table("tool", "maturin").get("module-name", "")).partition(".")[0]


def _packages_in(root: Path) -> list[str]:
    packages = [path.parent for path in sorted(root.glob("*/__init__.py"))]
    return [path.name for path in packages]


def _importable(names: Iterator[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name.isascii() and name.isidentifier()]
