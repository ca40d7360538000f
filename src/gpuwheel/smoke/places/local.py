"""Test on this machine, outside any container."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import EngineError
from gpuwheel.core.findings import Finding
from gpuwheel.runners.base import CommandLine
from gpuwheel.smoke.machines import describe_this_machine
from gpuwheel.smoke.payload.job import UnfitError
from gpuwheel.smoke.places import container
from gpuwheel.smoke.places.base import (
    AGENT_LOADER,
    THIS_MACHINE,
    PlaceContext,
    PlaceSchedule,
    SmokeTask,
    require_device_here,
)
from gpuwheel.smoke.pythons import python_here
from gpuwheel.smoke.under_test import WheelUnderTest
from gpuwheel.toolchains.cells import install_for

logger = logging.getLogger(__name__)


def schedule(where: str, wheels: Sequence[WheelUnderTest], context: PlaceContext) -> PlaceSchedule:
    """Test the wheels here, one after another.

    One that was built with an image's own PyTorch goes into that image, unless this is that image.
    """
    here = [each for each in wheels if not _must_enter_its_image(each)]
    planned = PlaceSchedule.one_task_each(here, LocalPlace(context), THIS_MACHINE)
    for under_test in filter(_must_enter_its_image, wheels):
        try:
            require_device_here(under_test)
            planned.tasks += container.schedule("auto", [under_test], context).tasks
        except UnfitError:
            planned.tasks.append(SmokeTask(under_test, LocalPlace(context), THIS_MACHINE))
        except EngineError as error:
            message = (
                f"Not run: only its image has its PyTorch, and {error}. Start Docker or Podman, "
                "or run a kit in that image."
            )
            planned.findings.append(Finding("error", "smoke-not-run", message, under_test.cell.id))
    return planned


def _must_enter_its_image(under_test: WheelUnderTest) -> bool:
    installed = [distribution.version for distribution in metadata.distributions(name="torch")]
    return under_test.needs_own_image and under_test.built_with_torch not in installed


@dataclass(frozen=True)
class LocalPlace:
    """The Python that runs gpuwheel or, if that cannot install a wheel, the one that built it.

    Where `test-python` names a version, it is that one.
    """

    context: PlaceContext
    name = "local"

    @contextlib.contextmanager
    def open(self, under_test: WheelUnderTest) -> Iterator[CommandLine]:
        cell = under_test.cell
        python = Path(sys.executable)
        # -P keeps the current directory off sys.path, and leaves the user's packages to borrow.
        isolation = "-P"
        env = dict(os.environ)

        named = under_test.pair.python
        needs_other_python = not named and not under_test.suits_this_python()
        if needs_other_python and cell.nightly and cell.os == "linux":
            # Its toolchain holds a nightly, which may have left the index since.
            named = under_test.build_python
            needs_other_python = False
        if named and named != describe_this_machine([]).python_series:
            require_device_here(under_test)
            python = python_here(named, cell.arch, self.context.log)
            isolation = "-I"
        if needs_other_python or cell.settings.smoke_toolchain:
            require_device_here(under_test)
            toolchain = install_for(self.context.matrix, cell, self.context.log)
            if needs_other_python:
                python = toolchain.on_disk(toolchain.base_python)
                isolation = "-I"  # The user's PYTHONPATH is meant for another version.
            if cell.settings.smoke_toolchain:
                logger.debug("%s: the tests get the build's compilers", cell.id)
                env |= toolchain.variables()
                env["PATH"] += os.pathsep + os.environ.get("PATH", os.defpath)

        logger.debug("%s: testing with %s", cell.id, python)
        # In the cache, a later run clears away what a killed one has left.
        with scratch_directory() as scratch:
            env["TMPDIR"] = str(scratch)
            yield CommandLine([python, isolation, "-c", AGENT_LOADER], env)
