"""A cell: one build of the matrix, with everything that is promised of it."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from gpuwheel import backends
from gpuwheel.backends.base.rules import LtMode
from gpuwheel.backends.base.targets import Gpu, Target
from gpuwheel.backends.cuda.tables import toolkit_parts
from gpuwheel.backends.ranges import CodeRequirement
from gpuwheel.core.compilers import Compiler
from gpuwheel.core.errors import Location
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.versions import Version
from gpuwheel.matrix.schema import Settings
from gpuwheel.matrix.torch_axis import (
    ImageTorch,
    IndexedTorch,
    Nightly,
    TorchChoice,
    nightly_of,
    why_no_wheel,
)
from gpuwheel.matrix.values import ALL_LIBRARIES

UNTESTABLE_PYTHON = "3.9"
"""The one Python that wheels can be built for, and that is too old to run a smoke kit."""

_LT_LABELS: dict[LtMode, str] = {"off": "nolt", "link": "ltlink"}
_NOT_ALLOWED_IN_LABEL = re.compile(r"[^a-z0-9.]")


@dataclass(frozen=True, kw_only=True)
class Point:
    """One value on every axis of a [[build]] block.

    A point has a name and can be matched. It becomes a `Cell` unless the matrix excludes it. An
    axis that the block does not set is None.
    """

    os: Os
    arch: Arch
    backend: str
    """The name of the back end. `gpuwheel.backends.get` gives the back end itself."""
    toolkit: Version | None
    """The toolkit's version as the matrix has it, which may include a patch version."""
    lt: LtMode
    python: str | None
    torch_choice: TorchChoice | None
    """The value on the `torch` axis. `torch`, `nightly` and `uses_images_torch` tell its kind."""
    compiler: Compiler | None
    driver: Version | None
    toolchain: str | None
    axes: tuple[tuple[str, str], ...]
    """The name and value of each axis that the project defines for itself."""
    varying: frozenset[str]
    """The built-in axes along which the point's block has several values."""

    @property
    def version(self) -> Version | None:
        """The toolkit's major and minor version."""
        return self.toolkit.release if self.toolkit else None

    @property
    def torch(self) -> Version | None:
        """The release of PyTorch that the cell is built against, if the matrix names one."""
        return self.torch_choice if isinstance(self.torch_choice, Version) else None

    @property
    def nightly(self) -> Nightly | None:
        """The nightly of PyTorch that the cell is built against, if the matrix asks for one."""
        return self.torch_choice if isinstance(self.torch_choice, Nightly) else None

    @property
    def uses_images_torch(self) -> bool:
        """Whether the cell is built with the Python and the PyTorch of its toolchain's image."""
        return isinstance(self.torch_choice, ImageTorch)

    @property
    def python_tag(self) -> str | None:
        """The Python version as a wheel's name has it, as in cp312."""
        return f"cp{self.python.replace('.', '')}" if self.python else None

    @functools.cached_property
    def id(self) -> str:
        """The cell's name, as in linux-x86_64-cu128-nolt-cp312."""
        return self._id_with(*self._label_parts)

    @functools.cached_property
    def label(self) -> str:
        """The axes that a wheel's tags do not hold, as a local version such as cu128.nolt."""
        return ".".join(self._label_parts)

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """The values that matchers and templates see. A key that does not apply is empty."""
        toolkit = str(self.toolkit or "")
        keys = {
            "id": self.id,
            "label": self.label,
            "os": self.os,
            "arch": self.arch,
            "backend": self.backend,
            "version": toolkit,
        }
        # These keys mirror those of a [[build]] block, as in `cuda = "12.8"` and `cpu = true`.
        every_backend = backends.every()
        for backend in every_backend:
            is_used = backend.name == self.backend
            if backend.has_gpu:
                keys[backend.name] = toolkit if is_used else ""
            else:
                keys[backend.name] = "on" if is_used else "off"
        keys["lt"] = self.lt
        for backend in every_backend:
            if backend.lt_key:
                keys[backend.lt_key] = self.lt if backend.name == self.backend else ""

        keys["python"] = self.python or ""
        keys["torch"] = str(self.torch_choice or "")
        keys["compiler"] = str(self.compiler or "")
        keys["driver"] = str(self.driver or "")
        keys["toolchain"] = self.toolchain or self._default_toolchain_kind()
        keys.update(self.axes)
        return keys

    @property
    def bundle_keys(self) -> dict[str, str]:
        """The values that matchers see of the bundle that would carry this cell's libraries."""
        return {
            "id": self._id_with("bundle"),
            "label": "bundle",
            "os": self.os,
            "arch": self.arch,
            "python": self.python or "",
        }

    @property
    def torch_conflict(self) -> str | None:
        """The reason why PyTorch has no wheel for this point, if it is known to have none."""
        if self.uses_images_torch and not (self.toolchain or "").startswith("image:"):
            return 'PyTorch is taken from an image only with `toolchain = "image:<reference>"`'
        return self.why_no_torch_wheel(self.torch_choice, self.python)

    def why_no_torch_wheel(self, torch: TorchChoice | None, python: str | None) -> str | None:
        """Explain why a PyTorch has no wheel for a Python, on this platform and toolkit."""
        backend = backends.get(self.backend)
        return why_no_wheel(torch, self.os, self.arch, backend, self.version, python)

    def _id_with(self, *middle: str) -> str:
        parts = [self.os, self.arch, *middle, self.python_tag]
        return "-".join(part for part in parts if part)

    @functools.cached_property
    def _label_parts(self) -> list[str]:
        """The words that tell this cell from others of the same platform and Python."""
        backend = backends.get(self.backend)
        parts = [backend.label(self.toolkit)]
        if backend.lt_key and self.lt in _LT_LABELS:
            parts.append(_LT_LABELS[self.lt])
        match self.torch_choice:
            case Version():
                parts.append(f"torch{self.torch_choice}")
            case Nightly():
                parts.append(self.torch_choice.label)
            case ImageTorch():
                parts.append(f"torchimage.{self.torch_choice.image_name}")
        parts += [name + value for name, value in self.axes]

        # Users do not choose a wheel by these axes, so they are named only where they must be.
        if "compiler" in self.varying:
            parts.append(str(self.compiler))
        if "driver" in self.varying:
            parts.append(f"driver{self.driver}")
        if "toolchain" in self.varying and not self.uses_images_torch:
            parts.append(str(self.toolchain))
        return [_NOT_ALLOWED_IN_LABEL.sub("", part.lower()).strip(".") for part in parts]

    def _default_toolchain_kind(self) -> str:
        toolchain = backends.get(self.backend).toolkit.default_toolchain(self.os, self.toolkit)
        return toolchain.partition(":")[0]


@dataclass(frozen=True, kw_only=True)
class Operation:
    """An operation that one cell promises. `schema.OperationTable` describes the fields."""

    name: str
    symbol: str | None
    stub: str | None
    requires: tuple[CodeRequirement, ...]
    """The minimum targets or the ranges that the operation needs, of the cell's back end only."""
    gpus: tuple[Gpu, ...]
    """The cell's GPUs on which the operation is promised."""


@dataclass(frozen=True)
class VersionCombination:
    """A Python and a PyTorch with which a wheel is smoke-tested. None leaves the choice open."""

    python: str | None = None
    torch: IndexedTorch | None = None

    def __str__(self) -> str:
        names = [f"Python {self.python}"] if self.python else []
        if self.torch:
            names.append(f"PyTorch {self.torch}")
        return " and ".join(names)


@dataclass(frozen=True, kw_only=True)
class Cell(Point):
    """One build: a point, with its targets, its promises and its settings."""

    where: Location
    """The line of its [[build]] block."""
    targets: tuple[Target, ...]
    gpus: tuple[Gpu, ...]
    """The GPUs that users are promised."""
    test_on: str | tuple[Gpu, ...]
    """The GPUs whose smoke tests a release needs: "any" promised one, "all", or these."""
    test_python: tuple[str, ...] = ()
    """The further Pythons on which the wheel is smoke-tested, as the matrix lists them."""
    test_torch: tuple[IndexedTorch, ...] = ()
    """The same for PyTorch. A wheel that has any must keep to PyTorch's stable ABI."""
    ops: tuple[Operation, ...]
    settings: Settings
    """The settings, with every template rendered."""
    written: Settings
    """The same settings with their templates as written, for recipes to render in their own way."""
    unspellable: str | None = None
    """The reason why a template's dialect cannot spell these targets, for `plan` to report."""
    states_lt: bool = False
    """Whether the matrix sets `lt` for this cell, and does not leave it at its default."""

    @property
    def tested_pythons(self) -> tuple[str, ...]:
        """The Pythons on which a release needs a pass: `test-python`, with the cell's own."""
        if not self.test_python:
            return ()
        pythons = dict.fromkeys(filter(None, [self.python, *self.test_python]))
        return tuple(python for python in pythons if python != UNTESTABLE_PYTHON)

    @property
    def tested_torches(self) -> tuple[IndexedTorch, ...]:
        """The PyTorches on which a release needs a pass: `test-torch`, with the cell's own."""
        if not self.test_torch:
            return ()
        return tuple(dict.fromkeys(filter(None, [self.torch, self.nightly, *self.test_torch])))

    @property
    def tested_pairs(self) -> tuple[VersionCombination, ...]:
        """Each combination of those that exists. There is none unless the matrix has such lists."""
        if not (self.tested_pythons or self.tested_torches):
            return ()
        pairs = []
        for torch in self.tested_torches or (None,):
            for python in self.tested_pythons or (None,):
                if not self.why_no_torch_wheel(torch or self.torch, python or self.python):
                    pairs.append(VersionCombination(python, torch))
        return tuple(pairs)

    @property
    def oldest_tested_torch(self) -> Version | None:
        """The oldest minor release of PyTorch on which a stable-ABI wheel is tested."""
        releases = [torch.release for torch in self.tested_torches if isinstance(torch, Version)]
        return min(releases, default=None)

    def wheel_label(self, built_with_torch: str | None) -> str:
        """Return the artifact's local version, in which an undated nightly gets its day."""
        used = nightly_of(built_with_torch or "")
        if not (self.nightly and used) or self.nightly.date:
            return self.settings.label
        return self.settings.label.replace("torchnightly", used.label)

    @property
    def torch_setting(self) -> str:
        """What the matrix says of PyTorch that reaches the wheel's bytes."""
        if not self.test_torch:
            return str(self.torch_choice)
        return f"{self.torch_choice}, stable from {self.oldest_tested_torch}"

    @property
    def project_key(self) -> tuple[str | None, ...]:
        """A value that is equal for the cells of a matrix that build the same files."""
        return (self.settings.path, self.settings.source_root, self.settings.artifact)

    @property
    def listed_libraries(self) -> tuple[str, ...]:
        """The `libraries` that the matrix names. The default and "all" are only for compiling."""
        if "libraries" not in self.settings.model_fields_set:
            return ()
        return tuple(name for name in self.settings.libraries if name != ALL_LIBRARIES)

    @property
    def build_libraries(self) -> tuple[str, ...]:
        """The libraries that the build is given, with "all" written out."""
        names = set(self.settings.libraries)
        if ALL_LIBRARIES in names:
            cuda_version = self.version if self.keys["cuda"] else None
            names.remove(ALL_LIBRARIES)
            names.update(toolkit_parts(cuda_version, self.os))
        return tuple(sorted(names))

    def summary(self) -> dict[str, Any]:
        """Describe the cell as JSON output, build records and smoke tests see it."""
        return {
            "id": self.id,
            "label": self.label,
            "os": self.os,
            "arch": self.arch,
            "backend": self.backend,
            "version": str(self.version) if self.version else None,
            "lt": self.lt,
            "targets": [str(target) for target in self.targets],
            "python": self.python,
            "axes": dict(self.axes),
            "ops": [op.name for op in self.ops],
        }
