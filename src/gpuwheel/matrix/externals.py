"""Expand the [[external]] blocks, which stand for the wheels that gpuwheel does not build.

An external is to such a block what a cell is to a [[build]] block: one value on every axis, one
directory of the wheelhouse, and one job of a pipeline. Unlike a cell, it may give several wheels.
"""

import itertools
import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuwheel.backends import pytorch
from gpuwheel.core import registry
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.versions import Version
from gpuwheel.matrix.document import Document
from gpuwheel.matrix.external_table import ExternalTable, HostOs
from gpuwheel.matrix.matchers import CELL_KEYS, GPU_KEY, Matcher
from gpuwheel.matrix.templates import Renderer, TemplateError
from gpuwheel.matrix.values import LOCAL_VERSION, parse_requirement

logger = logging.getLogger(__name__)

MAX_EXTERNALS = 1_000
BLOCK_KEY = "external"
"""The key of a matcher that selects by the id of an [[external]] block. No cell has it."""

_TEMPLATED_TEXTS = ("name", "label", "folder")
_REQUIREMENT_LISTS = ("build_requires", "test_requires")
_TEMPLATED_LISTS = ("files", "tags", "runner", *_REQUIREMENT_LISTS)
# The wheelhouse and the index have directories of these names for their own purposes.
_RESERVED_IDS = ("sdist", *registry.DISTROS)
_RESERVED_FOLDERS = ("variants",)


@dataclass(frozen=True, kw_only=True)
class External:
    """One job that gives wheels which were built by something other than gpuwheel."""

    id: str
    """The block's id and the value of each axis, as in macos-torch2.9-cp312."""
    where: Location
    python: str | None
    torch: Version | None
    axes: tuple[tuple[str, str], ...]
    keys: Mapping[str, str]
    """The values that matchers see. A key that does not apply is empty or absent."""
    settings: ExternalTable
    """The block, with every template rendered."""

    @property
    def os(self) -> HostOs | None:
        """The system on which its command must run, or None if any will do."""
        return self.settings.os

    @property
    def label(self) -> str:
        """The local version that its wheels have, normalised. It is empty if they have none."""
        return self.settings.label

    @property
    def folder(self) -> str:
        """The top directory of the index that lists its wheels."""
        return self.settings.folder or self.label or self.settings.id.replace("_", "-")

    def goes_to(self, destination: str) -> bool:
        """Say whether the matrix lets its wheels go to "pypi", "release" or "index"."""
        return self.settings.publish is None or destination in self.settings.publish

    def summary(self) -> dict[str, Any]:
        """Describe it as JSON output and build records see it."""
        return {
            "id": self.id,
            "external": self.settings.id,
            "label": self.label,
            "folder": self.folder,
            "os": self.os,
            "python": self.python,
            "torch": str(self.torch) if self.torch else None,
            "axes": dict(self.axes),
            "files": list(self.settings.files),
            "tags": list(self.settings.tags),
        }


def expand_externals(
    document: Document,
    tables: Sequence[ExternalTable],
    exclude: Sequence[Matcher],
    cell_ids: Collection[str],
) -> tuple[External, ...]:
    """Make every external that is not excluded. Their ids must differ from `cell_ids`."""
    externals: dict[str, External] = {}
    for external in every_external(document, tables):
        if any(matcher.matches(external.keys) for matcher in exclude):
            logger.debug("Excluding %s", external.id)
            continue
        if external.id in externals or external.id in cell_ids or external.id in _RESERVED_IDS:
            raise InputError(
                f"the id {external.id} is taken",
                tip="Give this [[external]] another `id`, and list each value of an axis once.",
                where=external.where,
            )
        externals[external.id] = external
    return tuple(externals.values())


def every_external(document: Document, tables: Sequence[ExternalTable]) -> Iterator[External]:
    """Yield the externals of all the blocks, before any exclusion."""
    for index, table in enumerate(tables):
        _check_block(document, index, table)
        pairs = list(itertools.product(table.torch or [None], table.python or [None]))
        # As in a [[build]] block, a Python that a PyTorch was never built for is left out.
        possible = [pair for pair in pairs if not _torch_conflict(*pair)]
        if not possible:
            message = f"[[external]] {table.id}: {_torch_conflict(*pairs[0])}"
            raise InputError(message, where=document.locate("external", index, "torch"))
        for torch, python in possible:
            for chosen in itertools.product(*table.axes.values()):
                axes = tuple(zip(table.axes, chosen, strict=True))
                try:
                    yield _make(table, document.locate("external", index), python, torch, axes)
                except TemplateError as error:
                    error.where = document.locate("external", index, *error.key)
                    raise


def _check_block(document: Document, index: int, table: ExternalTable) -> None:
    def error(key: str, problem: str, tip: str) -> InputError:
        where = document.locate("external", index, key)
        return InputError(f"[[external]] {table.id}: {problem}", tip=tip, where=where)

    built_in = sorted(table.axes.keys() & {*CELL_KEYS, GPU_KEY, BLOCK_KEY, "axes"})
    if built_in:
        raise error("axes", f"'{built_in[0]}' is a built-in key", "Give the axis another name.")
    axes = [table.python, table.torch, *table.axes.values()]
    size = math.prod(len(axis) or 1 for axis in axes)
    if size > MAX_EXTERNALS:
        problem = f"it spans {size:,} jobs, and the limit is {MAX_EXTERNALS:,}"
        raise error("id", problem, "Every axis multiplies them.")
    if table.build_requires and not table.command:
        raise error("build-requires", "`build-requires` has no `command`", "Add one, or remove it.")
    if table.test_requires and not table.test:
        raise error("test-requires", "`test-requires` has no `test`", "Add one, or remove it.")


def _torch_conflict(torch: Version | None, python: str | None) -> str | None:
    release = pytorch.release_of(torch)
    if release is None or python is None:
        return None
    if release.oldest_python <= Version(python.removesuffix("t")) <= release.newest_python:
        return None
    pythons = f"{release.oldest_python} to {release.newest_python}"
    return f"PyTorch {release.version} is built for Python {pythons}, not {python}"


def _make(
    table: ExternalTable,
    where: Location,
    python: str | None,
    torch: Version | None,
    axes: tuple[tuple[str, str], ...],
) -> External:
    parts = [table.id]
    if torch:
        parts.append(f"torch{torch}")
    parts += [value.lower() for _name, value in axes]
    if python:
        parts.append(f"cp{python.replace('.', '')}")
    keys = {
        "id": "-".join(parts),
        BLOCK_KEY: table.id,
        "os": table.os or "",
        "python": python or "",
        "torch": str(torch or ""),
        **dict(axes),
    }
    settings = _ExternalRenderer(keys, table.axes).table(table)
    return External(
        id=keys["id"],
        where=where,
        python=python,
        torch=torch,
        axes=axes,
        keys=keys | {"label": settings.label},
        settings=settings,
    )


class _ExternalRenderer(Renderer):
    """Render templates for one external, which has keys but no targets."""

    def __init__(self, keys: Mapping[str, str], axes: Collection[str]) -> None:
        self._context = {key.replace("-", "_"): value for key, value in keys.items()}
        self._context["axes"] = {axis.replace("-", "_"): keys[axis] for axis in axes}

    def table(self, written: ExternalTable) -> ExternalTable:
        """Return the block with its templates rendered. Shell commands are not templates."""
        texts = {key: self.text(getattr(written, key), key).strip() for key in _TEMPLATED_TEXTS}
        texts["label"] = _normalized_label(texts["label"])
        _check_folder(texts["folder"])
        # The other templates may use the label, which a command has to put into the version.
        self._context["label"] = texts["label"]

        lists = {key: self._items(getattr(written, key), key) for key in _TEMPLATED_LISTS}
        if not lists["files"]:
            tip = 'Write it like "dist/*.whl".'
            raise TemplateError("there is no pattern", key=("files",), tip=tip)
        lists["tags"] = _with_braces_expanded(lists["tags"])
        env = {name: self.text(source, "env", name) for name, source in written.env.items()}
        return written.model_copy(update={**texts, **lists, "env": env})

    def _items(self, sources: Sequence[str], key: str) -> tuple[str, ...]:
        """Render each item of a list, and drop those that come out empty."""
        rendered = [self.text(source, key).strip() for source in sources]
        items = tuple(item for item in rendered if item)
        if key in _REQUIREMENT_LISTS:
            for item in items:
                try:
                    parse_requirement(item)
                except InputError as error:
                    raise TemplateError(str(error), key=(key,), tip=error.tip) from None
        return items


def _with_braces_expanded(patterns: Sequence[str]) -> tuple[str, ...]:
    """Write out each alternative, as a shell would, since each must be matched by a wheel."""
    import bracex  # Most matrices have no pattern.

    try:
        expanded = [each for pattern in patterns for each in bracex.expand(pattern)]
    except bracex.ExpansionLimitException:
        raise TemplateError("the braces give too many patterns", key=("tags",)) from None
    return tuple(dict.fromkeys(expanded))


def _normalized_label(text: str) -> str:
    """Spell a local version as PEP 440 normalises it, which is how wheels are compared with it."""
    label = text.removeprefix("+").lower()
    if label and not LOCAL_VERSION.fullmatch(label):
        tip = "Use letters and digits, joined by dots."
        raise TemplateError(f"'{label}' is not a local version", key=("label",), tip=tip)
    parts = re.split(r"[._-]", label)
    return ".".join(str(int(part)) if part.isdecimal() else part for part in parts)


def _check_folder(folder: str) -> None:
    if folder in _RESERVED_FOLDERS or not re.fullmatch(r"([a-z0-9]+([.-][a-z0-9]+)*)?", folder):
        tip = (
            f"Use lower-case letters and digits, joined by . or -, but not {_RESERVED_FOLDERS[0]}."
        )
        raise TemplateError(f"'{folder}' cannot be a folder of the index", key=("folder",), tip=tip)
