"""index.json, which lists every file that an index has published.

Later releases of gpuwheel read this file, so its fields keep their names.
"""

import functools
from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from gpuwheel import backends
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.compatibility import choose_image, known_chips
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell
from gpuwheel.wheelhouse.records import FileName, RecordModel, Sha256, StoredFile

DirectoryName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9.-]*$")]
VariantProperties = dict[str, Any]
"""What a PEP 825 variant needs of a machine: lists of values, by namespace and then by feature."""


class SupportedGpu(RecordModel):
    """How a wheel runs on one GPU architecture."""

    how: str
    """Either "native" or "jit"."""
    driver: str | None
    """The minimum driver version, if the back end has one."""


class WheelCompatibility(RecordModel):
    """The machines on which one cell's code runs."""

    label: str
    os: str
    arch: str
    backend: str
    toolkit: str | None
    gpus: dict[str, SupportedGpu]
    """Every known architecture that can run the code, whether the matrix promises it or not."""


class TorchBuild(RecordModel):
    """One PyTorch with which a wheel works, and where users get it."""

    release: str
    """The minor release, as in "2.9", or "nightly" or "image"."""
    version: str | None
    """The whole version as its index spells it, as in "2.9.1+cu130", if that is known."""
    build: str
    """The name of the build, as in "cu130", "rocm6.4" or "cpu"."""
    source: Literal["pypi", "pytorch", "elsewhere"]
    """Who has the build: PyPI, PyTorch's own index, or else the `indexes` or the `image`."""
    indexes: list[str] = []
    image: str = ""
    relation: Literal["built", "tested", "admitted"] = "built"
    """Whether the wheel was built against it, only tested on it, or merely does not refuse it."""
    and_later: bool = False
    """Whether the wheel also admits the releases that were unknown when it was published."""


class PublishedFile(RecordModel):
    """A wheel in the index, at <folder>/<project>/<name>."""

    folder: DirectoryName
    """The top directory, which is a PEP 503 index of its own: a label, "bundle" or "variants"."""
    project: DirectoryName
    version: str
    name: FileName
    sha256: Sha256
    metadata_sha256: Sha256
    requires_python: str | None
    base_url: str = ""
    """The URL under which the file is served, if it does not lie beside its page."""
    offers: list[WheelCompatibility] = []
    """One for each cell whose code the wheel holds. A variant or external wheel has none."""
    variant: dict[str, VariantProperties] = {}
    """For a variant wheel, its properties, under its variant label."""
    # gpuwheel 0.1.0 wrote none of the fields below.
    upload_time: str | None = None
    """When the index first listed the file, as in 2026-01-31T12:00:00Z."""
    size: int | None = None
    family: DirectoryName | None = None
    """The project's own name, where `[wheel] name` has given the wheel another."""
    position: int = 0
    """The place of its cell in the matrix, which decides between wheels that fit equally."""
    torch: list[TorchBuild] | None = None
    """The PyTorches that it works with. The list is empty if it needs none."""


class Catalogue(StoredFile):
    """The whole of index.json."""

    files: list[PublishedFile] = []


def compatibility_of(cell: Cell) -> WheelCompatibility:
    """Work out where a cell's wheel runs, from the targets that the audit has found in it."""
    return WheelCompatibility(
        label=cell.label,
        os=cell.os,
        arch=cell.arch,
        backend=cell.backend,
        toolkit=str(cell.version) if cell.version else None,
        gpus=_supported_gpus(cell.targets, cell.version, cell.os),
    )


# Most cells of a large matrix share all three arguments.
@functools.cache
def _supported_gpus(
    targets: tuple[Target, ...], toolkit: Version | None, os: Os
) -> dict[str, SupportedGpu]:
    supported = {}
    for chip in known_chips():
        choice = choose_image(chip, targets)
        if choice.image is None:
            continue
        driver = None
        if toolkit:
            model = backends.get(chip.backend).targets
            driver = model.minimum_driver(toolkit, os, jit=choice.image.needs_jit)
        supported[chip.chip_name] = SupportedGpu(
            how=choice.how, driver=str(driver) if driver else None
        )
    return supported
