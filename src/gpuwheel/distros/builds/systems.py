"""Choose the system on which a recipe is built. An imitation is used only if it is asked for."""

import logging
from dataclasses import dataclass

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError, Log
from gpuwheel.distros.base import Distro, DistroRecipe
from gpuwheel.distros.builds import images
from gpuwheel.distros.deb.apt import debian_suite
from gpuwheel.matrix.cell import Cell
from gpuwheel.runners.container import ContainerRunner
from gpuwheel.toolchains import network
from gpuwheel.wheelhouse.build_systems import BuildSystem

logger = logging.getLogger(__name__)


class ImageUnavailableError(GpuwheelError):
    """The distro's image cannot be pulled, and the user has named nothing to take its place."""


@dataclass(frozen=True, kw_only=True)
class BaseImage:
    """The image on top of which a build's dependencies are installed."""

    reference: str
    system: BuildSystem
    description: str
    """What it is, for messages and for the build record."""
    pull_problem: str | None = None
    """Why the image that was asked for could not be had, if this one takes its place."""


def choose_base_image(
    recipe: DistroRecipe, cell: Cell, runner: ContainerRunner, log: Log
) -> BaseImage:
    """Get the distro's own image, unless the user has asked for a build on Debian."""
    distro = recipe.distro
    wanted = recipe.table.image
    if wanted is None:
        wanted = distro.default_image(cell)

    pull_problem = None
    if wanted and not recipe.distro_files:
        try:
            runner.images.fetch(wanted, network.environment())
        except CommandError as error:
            pull_problem = str(error).splitlines()[-1]
        else:
            logger.debug("%s: building in %s", cell.id, wanted)
            return BaseImage(reference=wanted, system=BuildSystem.OWN, description=wanted)
        if not distro.is_native_to_debian:
            message = f"the image {wanted} cannot be pulled: {pull_problem}"
            raise ImageUnavailableError(message, tip=_other_ways_to_build(distro))

    suite = debian_suite(cell)
    description = f"Debian {suite}"
    if distro.is_native_to_debian:
        system = BuildSystem.OWN
    elif recipe.distro_files:
        system = BuildSystem.REAL_FILES
        description += ", with the distro's own files"
    else:
        system = BuildSystem.IMITATION
        description += ", with stand-ins for the distro's own files"
    logger.debug("%s: building on %s", cell.id, description)
    return BaseImage(
        reference=images.bootstrap_debian(runner, suite, log),
        system=system,
        description=description,
        pull_problem=pull_problem,
    )


def _other_ways_to_build(distro: Distro) -> str:
    table = f"[recipe.{distro.name}]"
    return (
        f"Set `image` under {table} to a copy that you can pull. Or build on Debian with the "
        f"distro's real files, by `--distro-files DIR`. {distro.where_to_get_files} "
        f'Or set `image = ""` under {table} to build with imitations of them, whose result is only '
        "simulated."
    )
