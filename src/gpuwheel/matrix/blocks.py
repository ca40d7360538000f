"""Apply [defaults] to a [[build]] block, and list the points that the block spans."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

from gpuwheel import backends
from gpuwheel.backends.base.backend import Backend
from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Point
from gpuwheel.matrix.document import Document, describe_key, normalize_key
from gpuwheel.matrix.matchers import CELL_KEYS, GPU_KEY
from gpuwheel.matrix.schema import BuildTable
from gpuwheel.matrix.torch_axis import ImageTorch, short_image_name

# Matchers and templates see the project's own axes beside these names, so no axis may have one.
_RESERVED_AXIS_NAMES = CELL_KEYS | {GPU_KEY, "gpus", "targets", "axes", "match"}


@dataclass(frozen=True)
class BuildBlock:
    """A valid [[build]] block, with the defaults that apply to it filled in."""

    name: str
    """Its name in messages, as in "[[build]] 2"."""
    where: Location
    backend: Backend
    table: BuildTable

    @property
    def size(self) -> int:
        """The number of points, worked out without making them."""
        axes = [*self._built_in_axes().values(), *self.table.axes.values()]
        return math.prod(len(values) for values in axes)

    @functools.cached_property
    def all_points(self) -> list[Point]:
        """Every combination of the values of the block's axes."""
        built_in_axes = self._built_in_axes()
        custom_axes = self.table.axes
        varying = frozenset(name for name, values in built_in_axes.items() if len(values) > 1)

        points = []
        for built_in_values in itertools.product(*built_in_axes.values()):
            fields = dict(zip(built_in_axes, built_in_values, strict=True))
            if isinstance(fields["torch_choice"], ImageTorch):
                fields["torch_choice"] = self._torch_of_image(fields["toolchain"])
            for custom_values in itertools.product(*custom_axes.values()):
                axes = tuple(zip(custom_axes, custom_values, strict=True))
                point = Point(backend=self.backend.name, axes=axes, varying=varying, **fields)
                points.append(point)
        return points

    def points_to_build(self) -> list[Point]:
        """Return the points, leaving out those for which PyTorch has no wheel.

        If that would leave none, all of them stay, so that `plan` reports each one as an error.
        """
        supported = [point for point in self.all_points if not point.torch_conflict]
        return supported or self.all_points

    def _torch_of_image(self, toolchain: str | None) -> ImageTorch:
        references = [each.removeprefix("image:") for each in self.table.toolchain]
        return ImageTorch(short_image_name((toolchain or "").removeprefix("image:"), references))

    def _built_in_axes(self) -> dict[str, tuple[Any, ...]]:
        """Return the values for each field of a point. Their order is the order of the cells."""
        table = self.table
        axes = {
            "os": table.os,
            "arch": table.arch,
            "toolkit": table.toolkit_versions(self.backend),
            "lt": table.lt_modes(self.backend),
            "torch_choice": table.torch,
            "compiler": table.compiler,
            "driver": table.driver,
            "toolchain": table.toolchain,
            "python": table.python,
        }
        return {name: values or (None,) for name, values in axes.items()}


def make_block(
    document: Document, index: int, table: BuildTable, defaults: BuildTable
) -> BuildBlock:
    """Merge one [[build]] block with [defaults], and raise InputError if it makes no sense."""
    name = describe_key(("build", index))

    def mistake(message: str, tip: str, *key: str) -> InputError:
        where = document.locate("build", index, *key)
        return InputError(f"{name}: {message}", tip=tip, where=where)

    named = _named_backends(table) or _named_backends(defaults)
    if not named:
        raise mistake("no toolkit is named", f"Add {_example_toolkit_keys()}.")
    if len(named) > 1:
        names = " and ".join(backend.name for backend in named)
        raise mistake(f"{names} exclude each other", "Give each its own [[build]].")
    backend = named[0]

    stated = table.stated()
    for key in _foreign_keys(backend):
        if stated.get(key):
            message = f"'{normalize_key(key)}' does not apply to a {backend.name} build"
            raise mistake(message, "Remove it.", key)

    fields = _applicable_defaults(defaults, backend) | stated
    fields["axes"] = defaults.axes | table.axes
    merged = table.model_copy(update=fields)

    if backend.has_gpu and not merged.targets:
        tip = f"Add, for example, targets = {backend.targets.example_targets}."
        raise mistake("no targets are named", tip, "targets")
    reserved = _RESERVED_AXIS_NAMES.intersection(merged.axes)
    if reserved:
        message = f"the axis '{min(reserved)}' has the name of a built-in key"
        raise mistake(message, "Rename it.", "axes")
    if ImageTorch() in merged.torch and (merged.test_torch or merged.test_python):
        message = "a wheel for an image's own PyTorch is tested in that image, and on no other"
        raise mistake(message, "Set `test-torch` and `test-python` to [] in this block.", "torch")
    return BuildBlock(name, document.locate("build", index), backend, merged)


def _named_backends(table: BuildTable) -> list[Backend]:
    return [backend for backend in backends.every() if table.names_backend(backend)]


def _example_toolkit_keys() -> str:
    """Show how to name each back end, as in 'cuda = "12.8" or cpu = true'."""
    examples = []
    for backend in backends.every():
        value = f'"{backend.example_version}"' if backend.has_gpu else "true"
        examples.append(f"{backend.name} = {value}")
    return f"{comma_list(examples[:-1])} or {examples[-1]}"


def _foreign_keys(backend: Backend) -> list[str]:
    """Return the keys of a [[build]] block that mean nothing to this back end."""
    others = [other for other in backends.every() if other is not backend]
    keys = [other.name for other in others]
    keys += [other.lt_key for other in others if other.lt_key]
    if not backend.has_driver_axis:
        keys.append("driver")
    if not backend.has_gpu:
        keys += ["targets", "gpus"]
    return keys


def _applicable_defaults(defaults: BuildTable, backend: Backend) -> dict[str, Any]:
    """Return the part of [defaults] that applies to one back end.

    [defaults] serves the blocks of every back end, so it may mix their keys, and one of its lists
    may mix their targets or GPUs.
    """
    foreign_keys = _foreign_keys(backend)
    applicable = {}
    for key, value in defaults.stated().items():
        if key in ("targets", "gpus", "test_on") and isinstance(value, tuple):
            value = tuple(item for item in value if item.backend == backend.name)
        if key not in foreign_keys and value != ():
            applicable[key] = value
    return applicable
