"""Test in a container on this machine, with no network and only the GPUs that it tests on."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends.base.devices import DeviceAccess
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.runners.base import CommandLine, Mount, RunRequest
from gpuwheel.runners.container import ContainerRunner, connect
from gpuwheel.smoke.payload.devices import Device
from gpuwheel.smoke.payload.job import UnfitError
from gpuwheel.smoke.places.base import (
    AGENT_LOADER,
    THIS_MACHINE,
    PlaceContext,
    PlaceSchedule,
    require_device_here,
)
from gpuwheel.smoke.pythons import conda_python
from gpuwheel.smoke.under_test import WheelUnderTest
from gpuwheel.toolchains import providers
from gpuwheel.toolchains.cells import install_for, read_toolchains
from gpuwheel.toolchains.driver_image import DriverReadyImage
from gpuwheel.toolchains.runtime import bare_python
from gpuwheel.toolchains.toolchain import Toolchain

logger = logging.getLogger(__name__)


def schedule(where: str, wheels: Sequence[WheelUnderTest], context: PlaceContext) -> PlaceSchedule:
    """Test the wheels in containers of the engine that `where` names, one after another."""
    runner = context.cleanup.enter_context(connect(where))
    return PlaceSchedule.one_task_each(wheels, ContainerPlace(runner, context), THIS_MACHINE)


@dataclass(frozen=True)
class ContainerPlace:
    """A container with as little in it as the wheel may count on."""

    runner: ContainerRunner
    context: PlaceContext

    @property
    def name(self) -> str:
        return self.runner.name

    @contextlib.contextmanager
    def open(self, under_test: WheelUnderTest) -> Iterator[CommandLine]:
        gpus = [device for device in require_device_here(under_test) if device.is_gpu]
        cell = under_test.cell
        image = self._named_image(under_test)
        if image:
            request = RunRequest(command=_agent("python3"), image=image, skip_entrypoint=True)
        else:
            request = self._toolchain_request(under_test)
            self.runner.check_can_start(request)
        logger.debug("%s: testing in the image %s", cell.id, request.image)
        request = replace(request, variables={**request.variables, **_withheld_gpus(cell)})
        if gpus:
            request = replace(request, devices=self._find_access(request, gpus))
        with self.runner.open(request) as command_line:
            try:
                yield command_line
            except UnfitError as error:
                if not gpus:
                    raise
                # The same question had a better answer outside, so the container is at fault.
                raise GpuwheelError(
                    f"this machine has {gpus[0].name}, but in {self.name}'s container {error}",
                    tip=backends.get(cell.backend).devices.container_tip,
                ) from None

    def _find_access(self, request: RunRequest, gpus: Sequence[Device]) -> DeviceAccess:
        """Return the first way to these GPUs with which the request's container starts."""
        devices = backends.get(gpus[0].backend).devices
        ways = devices.container_access([gpu.selector for gpu in gpus])
        trial = replace(request, command=[request.command[0], "-c", ""])
        refusals = []
        for access in filter(self.runner.engine.can_give, ways):
            try:
                self.runner.capture(replace(trial, devices=access))
            except CommandError as error:
                logger.debug("%s does not take %s: %s", self.name, access, error)
                refusals.append(_complaint(error))
            else:
                return access
        try:
            self.runner.capture(trial)
        except CommandError as error:
            message = f"{self.name} cannot start Python in {request.image}: {_complaint(error)}"
            raise GpuwheelError(message) from None
        message = f"{self.name} cannot give a container {comma_list(gpu.name for gpu in gpus)}"
        raise GpuwheelError(": ".join([message, *refusals[:1]]), tip=devices.container_tip)

    def _named_image(self, under_test: WheelUnderTest) -> str | None:
        """Return the image of --image or the one that built the wheel, if it needs that."""
        if self.context.image:
            return self.context.image
        if under_test.artifact.is_distro_package:
            return under_test.artifact.record.toolchain["image"]
        if under_test.needs_own_image:
            cell = under_test.cell
            toolchain = read_toolchains(self.context.matrix, (cell,)).toolchains[cell.id]
            image = toolchain.provider.fetch_image(toolchain, self.runner.images)
            return image.id if image else None
        return None

    def _toolchain_request(self, under_test: WheelUnderTest) -> RunRequest:
        """Prepare the image that the wheel's kind of toolchain calls for, and return a request."""
        cell = under_test.cell
        log = self.context.log
        built_by = under_test.artifact.record.toolchain
        python = under_test.pair.python or under_test.build_python
        traits = providers.get(built_by["kind"]).traits
        if traits.needs_this_host:
            raise GpuwheelError(
                "the wheel was built with the host's own toolchain, so it has no image",
                tip="Name one to test in with --image.",
            )
        if traits.has_bare_runtime and not cell.settings.smoke_toolchain:
            # With no toolkit in the image, the wheel has only what it declares that it requires.
            logger.debug("%s: testing with only Python and glibc %s", cell.id, built_by["glibc"])
            toolchain = bare_python(python, built_by["glibc"], cell.arch)
            toolchain.install(None, log)
            variables = {"PATH": str(toolchain.prefix / "bin")}
        else:
            logger.debug("%s: testing with the toolchain that built it", cell.id)
            toolchain = install_for(self.context.matrix, cell, log)
            variables = toolchain.variables()
        request = toolchain.run_request(self.runner, log, variables)
        if backends.get(cell.backend).devices.mounts_driver:
            request = self._with_room_for_driver(request, toolchain)
        if under_test.pair.python not in (None, toolchain.request.python):
            toolchain = conda_python(python, cell.arch, log)
            mount = Mount(toolchain.root, str(toolchain.home))
            request = replace(request, mounts=(*request.mounts, mount))
        return replace(request, command=_agent(toolchain.base_python))

    def _with_room_for_driver(self, request: RunRequest, toolchain: Toolchain) -> RunRequest:
        """Exchange an image of gpuwheel's making for one that the driver can be mounted into."""
        if toolchain.provider.fetch_image(toolchain, self.runner.images):
            return request  # Somebody else's image is a whole system.
        plain = toolchain.image()
        image = DriverReadyImage(plain.tree, plain.skeleton, plain.labels)
        self.runner.images.build(image.tag(), image.build_context, self.context.log)
        variables = {**request.variables, "PATH": f"{request.variables['PATH']}:/usr/bin"}
        return replace(request, image=image.tag(), variables=variables)


def _withheld_gpus(cell: Cell) -> dict[str, str]:
    """Return the variables that keep every other back end's GPUs out of a cell's container."""
    variables: dict[str, str] = {}
    for backend in backends.every():
        if backend.name != cell.backend:
            variables.update(backend.devices.variables_to_withhold)
    return variables


def _complaint(error: CommandError) -> str:
    """Return the engine's own complaint. Docker follows it with a pointer to its help."""
    lines = (error.output or str(error)).strip().splitlines()
    complaints = [line for line in lines if "error" in line.lower()]
    return (complaints or lines)[-1]


def _agent(python: str | Path) -> list[str]:
    """Return the command by which this Python starts the agent."""
    return [str(python), "-c", AGENT_LOADER]
