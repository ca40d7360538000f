"""Read and write the lock: every file of every toolchain, by name and SHA-256.

The lock holds no URL, so it works behind any mirror. Its names end up in URLs and paths, so each is
checked against a pattern on reading.
"""

import functools
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
)

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import read_text, write_text
from gpuwheel.toolchains import lock_sections
from gpuwheel.toolchains.model import CondaFile, LoadPins, LockedToolchain, PypiFile, Sha256

SCHEMA = 1
_HEADER = "# Written by `gpuwheel lock`. Commit it, and do not edit it.\n"


class _StoredLoad(BaseModel):
    request: tuple[str, ...] = ()
    conda: dict[CondaFile, Sha256] = {}
    pypi: dict[PypiFile, Sha256] = {}


class _StoredEntry(BaseModel):
    """The keys that every [[toolchain]] table has. Providers' sections are its extra keys."""

    model_config = ConfigDict(extra="allow")

    name: str
    platform: str
    cells: tuple[str, ...]
    request: tuple[str, ...]
    conda: dict[CondaFile, Sha256]
    pypi: dict[PypiFile, Sha256]
    load: _StoredLoad | None = None
    megabytes: dict[str, int | FiniteFloat] = {}


class _StoredLock(BaseModel):
    schema_version: int = Field(alias="schema")
    toolchain: list[_StoredEntry] = []


def read_lock(path: Path) -> list[LockedToolchain]:
    """Return the entries of a lock. One that does not exist has none."""
    if not path.exists():
        return []
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise _damaged(path, f"it is not valid TOML: {error}") from None
    if not document:
        raise _damaged(path, "it is empty")
    schema = document.get("schema")
    if isinstance(schema, int) and schema > SCHEMA:
        raise InputError(
            f"the lock has schema {schema}, and this gpuwheel reads schema {SCHEMA}",
            tip="Upgrade gpuwheel.",
            where=Location(path),
        )
    try:
        stored = _StoredLock.model_validate(document)
    except ValidationError as error:
        raise _damaged(path, _first_problem(error)) from None
    return [
        LockedToolchain(
            name=entry.name,
            platform=entry.platform,
            cells=entry.cells,
            request=entry.request,
            conda=entry.conda,
            pypi=entry.pypi,
            sections=_read_sections(path, number, entry.model_extra or {}),
            load=LoadPins(**dict(entry.load)) if entry.load else None,
            megabytes=entry.megabytes,
        )
        for number, entry in enumerate(stored.toolchain)
    ]


def write_lock(path: Path, toolchains: Iterable[LockedToolchain]) -> None:
    """Write the entries in a fixed order. A file that would not change is not touched."""
    ordered = sorted(toolchains, key=lambda locked: (locked.platform, locked.name, locked.cells))
    tables = [_table_of(locked) for locked in ordered]
    text = _HEADER + tomli_w.dumps({"schema": SCHEMA, "toolchain": tables})
    if not path.exists() or read_text(path) != text:
        write_text(path, text)


def _table_of(locked: LockedToolchain) -> dict[str, object]:
    table = {
        "name": locked.name,
        "platform": locked.platform,
        "cells": locked.cells,
        "request": locked.request,
        "conda": locked.conda,
        "pypi": locked.pypi,
        **locked.sections,
    }
    # Even an empty table is written, since it tells this entry from one of 0.1.0.
    if locked.load:
        table["load"] = {key: value for key, value in asdict(locked.load).items() if value}
    if locked.megabytes:
        table["megabytes"] = locked.megabytes
    return table


def _read_sections(path: Path, number: int, extra_keys: Mapping[str, Any]) -> dict[str, Any]:
    """Check the providers' sections of one entry, each against its provider's own type."""
    sections = {}
    for kind in lock_sections.names():
        if kind not in extra_keys:
            continue
        try:
            pins = _section_reader(kind).validate_python(extra_keys[kind])
        except ValidationError as error:
            raise _damaged(path, _first_problem(error, "toolchain", number, kind)) from None
        if pins:
            sections[kind] = pins
    return sections


@functools.cache
def _section_reader(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(lock_sections.pins_type(kind))


def _first_problem(error: ValidationError, *outer_keys: str | int) -> str:
    """Put the first of pydantic's complaints into plain words."""
    problem = error.errors()[0]
    keys = [*outer_keys, *problem["loc"]]
    place = ""
    if len(keys) > 2 and isinstance(keys[1], int):
        place = f" in toolchain number {keys[1] + 1}"
        keys = keys[2:]
    if problem["type"] == "missing":
        return f"`{keys[0]}` is missing{place}"
    if len(keys) > 1 and isinstance(keys[1], str):
        return f"the line for '{keys[1]}' under `{keys[0]}` is not valid{place}"
    return f"`{keys[0]}` is not valid{place}"


def _damaged(path: Path, problem: str) -> InputError:
    return InputError(
        f"the lock is damaged: {problem}",
        tip="Restore it, or delete it and run `gpuwheel lock`.",
        where=Location(path),
    )
