"""`toolchain = "image:<reference>"`: the compilers of a container image, pinned by its digest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints

from gpuwheel import backends
from gpuwheel.backends.base.toolkit import ToolkitSetup
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Arch
from gpuwheel.core.process import CommandError
from gpuwheel.matrix.cell import Cell
from gpuwheel.runners.images import ImageFacts, ImageStore
from gpuwheel.toolchains import image, network
from gpuwheel.toolchains.image_pins import pin_image
from gpuwheel.toolchains.model import (
    SectionRequest,
    ToolchainRequest,
    ToolchainTraits,
    ToolchainTree,
)
from gpuwheel.toolchains.providers.base import CompilerOrder, CompilerPackages, ToolchainProvider


@dataclass(frozen=True)
class ImageReference(SectionRequest):
    """A request to pin an image. The pin is "@" and a registry's digest, or a local image's id."""

    section = "image"
    reference: str

    def terms(self) -> list[str]:
        return [f"image: {self.reference}"]

    def resolve(self, arch: Arch) -> str:
        return pin_image(self.reference)

    def install(self, pins: str, root: Path) -> None:
        """Do nothing: the engine holds the image, and pulls it when a container first needs it."""

    def facts(self, pins: str, toolkit: ToolkitSetup) -> dict[str, str]:
        return {"image": pins.lstrip("@")}


class ImageProvider(ToolchainProvider):
    """The provider that builds in a vendor's image, with gpuwheel's Python mounted into it."""

    name = "image"
    traits = ToolchainTraits(has_own_system=True, needs_container=True, has_containerfile=False)
    pins_type = Annotated[str, StringConstraints(pattern=r"^(@?sha256:[0-9a-f]{64})?$")]

    def why_cannot_serve(self, cell: Cell) -> str | None:
        if cell.toolchain or not cell.toolkit:
            return None
        toolkit = backends.get(cell.backend).toolkit
        return toolkit.why_no_default_toolchain(cell.os, cell.arch, cell.toolkit)

    def why_building_would_fail(self, cell: Cell, request: ToolchainRequest) -> str | None:
        if not cell.toolkit:
            return None
        reference = (cell.toolchain or "").partition(":")[2]
        return backends.get(cell.backend).toolkit.why_not_from_image(cell.toolkit, reference)

    def packages(self, order: CompilerOrder) -> CompilerPackages:
        return CompilerPackages(sections=(ImageReference(order.argument),))

    def search_path(self, tree: ToolchainTree) -> list[str]:
        return list(tree.toolkit.image_search_path)

    def fetch_image(self, tree: ToolchainTree, images: ImageStore) -> ImageFacts:
        (wanted,) = tree.request.sections
        assert isinstance(wanted, ImageReference)
        pin = tree.locked.sections[self.name]
        try:
            return images.fetch_pinned(wanted.reference, pin, network.environment())
        except CommandError as error:
            raise GpuwheelError(
                f"cannot get the locked {wanted.reference}: {error}",
                tip="If it was rebuilt, run `gpuwheel lock --upgrade`.",
            ) from None

    def container_mounts(self, tree: ToolchainTree) -> dict[str, Path]:
        """Put the toolchain's Python where cibuildwheel looks, whether or not the image has one."""
        return dict.fromkeys(image.python_homes(tree), tree.root / "venv")


PROVIDER = ImageProvider()
