"""Look up the place that a value of `--on` names."""

import logging
from collections.abc import Callable, Sequence

from gpuwheel.core.errors import InputError, did_you_mean
from gpuwheel.runners.engines import ENGINE_NAMES
from gpuwheel.smoke.places import container, local, slurm, ssh, wine
from gpuwheel.smoke.places.base import PlaceContext, PlaceSchedule
from gpuwheel.smoke.under_test import WheelUnderTest

logger = logging.getLogger(__name__)

PlaceScheduler = Callable[[str, Sequence[WheelUnderTest], PlaceContext], PlaceSchedule]
"""Makes the tasks for some wheels, given the value of --on as the user typed it."""

PLACES: dict[str, PlaceScheduler] = {
    "local": local.schedule,
    **dict.fromkeys(ENGINE_NAMES, container.schedule),
    "wine": wine.schedule,
    "slurm": slurm.schedule,
    "slurm:PARTITION": slurm.schedule,
    "ssh://host": ssh.schedule,
}
"""Each place, as help texts spell it. A key with "://host" stands for every URL of that scheme."""


def schedule_at(
    where: str, wheels: Sequence[WheelUnderTest], context: PlaceContext
) -> PlaceSchedule:
    """Return the tasks that test these wheels at a place. Raise InputError if it is unknown."""
    scheme, separator, _rest = where.partition("://")
    key = f"{scheme}://host" if separator else where
    if where.startswith("slurm:") and not separator:
        key = "slurm:PARTITION"
    if key not in PLACES:
        raise InputError(f"'{where}' is not a place to test", tip=did_you_mean(where, PLACES))
    schedule = PLACES[key](where, wheels, context)
    for task in schedule.tasks:
        logger.debug("scheduled %s in the queue '%s'", task.name, task.queue.name)
    return schedule
