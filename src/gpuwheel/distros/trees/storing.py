"""Keep a recipe's install trees in a file beside it, so that no checkout needs the builds.

The file is meant to be committed. It holds no date, path, target or toolkit version, so two
machines that build the same recipe write the same bytes.
"""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field, StringConstraints

from gpuwheel.core.errors import InputError
from gpuwheel.distros.trees.model import (
    BuiltTree,
    InstalledPath,
    InstallTree,
    Place,
    Role,
    TreeOrigin,
)
from gpuwheel.wheelhouse.records import RecordModel, StoredFile

FILE_NAME = "install-trees.json"

# All of these end up unquoted in recipes, and anyone may have edited the file.
_GLOB = r"(?:[A-Za-z0-9_./+*-]|\[0-9\])+"
_Glob = Annotated[str, StringConstraints(pattern=rf"^{_GLOB}$")]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.+-]+$")]
_Path = Annotated[str, StringConstraints(pattern=rf"^\{{({'|'.join(get_args(Place))})\}}/{_GLOB}$")]
_Clause = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9 ,.'!+\[\]-]*$")]
_Requirement = Annotated[str, AfterValidator(lambda text: str(Requirement(text)))]

_NAME_LISTS = [field.name for field in fields(InstallTree) if field.name != "paths"]


class _StoredTree(RecordModel):
    """One build. A path is written as in {lib}/libfoo.so.1, and a directory ends in a slash."""

    origin: TreeOrigin
    version: _Clause
    inputs: str
    doubt: _Clause = ""
    libraries: dict[_Name, list[_Path]] = Field(default_factory=dict)
    paths: dict[Role, list[_Path]] = Field(default_factory=dict)
    modules: tuple[_Name, ...] = ()
    extension_modules: tuple[_Name, ...] = ()
    python_libraries: tuple[_Glob, ...] = ()
    private_sonames: tuple[_Glob, ...] = ()
    linked: tuple[_Glob, ...] = ()
    opened: tuple[_Name, ...] = ()
    requirements: tuple[_Requirement, ...] = ()


class _StoredTrees(StoredFile):
    builds: dict[_Name, _StoredTree]


def trees_as_text(built: Mapping[str, BuiltTree]) -> str:
    """Return the contents of the file."""
    builds = {name: _as_json(built[name]) for name in sorted(built)}
    return json.dumps({"schema": 1, "builds": builds}, indent=2) + "\n"


def read_trees(path: Path) -> dict[str, BuiltTree]:
    """Read the file if it exists. Raise InputError if it is damaged."""
    if not path.exists():
        return {}
    try:
        stored = _StoredTrees.read(path, "list of installed files")
    except InputError as error:
        tip = error.tip or "Restore it, or delete it and build again."
        raise InputError(str(error), tip=tip, where=error.where) from None
    return {name: _from_stored(tree) for name, tree in stored.builds.items()}


def _as_json(built: BuiltTree) -> dict[str, Any]:
    tree = built.tree
    by_role = {role: tree.of(role) for role in get_args(Role) if role != "library"}
    values = {
        "origin": built.origin,
        "version": built.version,
        "inputs": built.inputs,
        "doubt": built.doubt,
        "libraries": {name: list(map(_spell, paths)) for name, paths in tree.libraries.items()},
        "paths": {role: list(map(_spell, paths)) for role, paths in by_role.items() if paths},
    }
    values |= {name: getattr(tree, name) for name in _NAME_LISTS}
    return {key: value for key, value in values.items() if value or key in ("version", "inputs")}


def _spell(path: InstalledPath) -> str:
    return f"{{{path.place}}}/{path.name}{'/' if path.is_directory else ''}"


def _from_stored(stored: _StoredTree) -> BuiltTree:
    paths = [_parse(text, role) for role, texts in stored.paths.items() for text in texts]
    for soname, texts in stored.libraries.items():
        paths += [_parse(text, "library", soname) for text in texts]
    lists = {name: tuple(sorted(getattr(stored, name))) for name in _NAME_LISTS}
    return BuiltTree(
        tree=InstallTree(paths=tuple(sorted(paths)), **lists),
        origin=stored.origin,
        version=stored.version,
        inputs=stored.inputs,
        doubt=stored.doubt,
    )


def _parse(text: str, role: Role, soname: str = "") -> InstalledPath:
    place, _, name = text.removeprefix("{").partition("}/")
    return InstalledPath(cast(Place, place), name.rstrip("/"), role, name.endswith("/"), soname)
