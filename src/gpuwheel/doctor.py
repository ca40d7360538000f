"""Find out what this host can build and test, and how to get the rest.

Whatever is lacking is an answer here, and never an error.
"""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel import backends
from gpuwheel.backends.compatibility import choose_image
from gpuwheel.backends.parsing import parse_targets
from gpuwheel.core import registry
from gpuwheel.core.cache import cache_dir, cache_root
from gpuwheel.core.errors import EngineError, GpuwheelError
from gpuwheel.core.text import comma_list, human_size
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.runners import sandbox
from gpuwheel.runners.engines import ENGINES, RECOMMENDED_ENGINE, ContainerEngine
from gpuwheel.smoke.machines import describe_this_machine
from gpuwheel.smoke.payload.devices import Device
from gpuwheel.smoke.payload.machine import Machine
from gpuwheel.toolchains.cells import requests_for
from gpuwheel.toolchains.host import why_not_buildable
from gpuwheel.toolchains.isolation import lacks_without_engine
from gpuwheel.toolchains.locking import Lock
from gpuwheel.toolchains.request import toolchain_of, why_no_toolchain

_BYTES_FOR_A_TOOLCHAIN = 5 * 10**9


@dataclass(frozen=True)
class _OptionalProgram:
    """A program that only some of gpuwheel's work needs."""

    name: str
    purpose: str
    debian_package: str
    fedora_package: str


_OPTIONAL_PROGRAMS = (
    _OptionalProgram("git", "ties a wheel to its commit", "git", "git"),
    _OptionalProgram("wine", "smoke --on wine", "wine", "wine"),
    _OptionalProgram("ssh", "smoke --on ssh://host", "openssh-client", "openssh-clients"),
    _OptionalProgram("srun", "--on slurm", "slurm-client", "slurm"),
)


@dataclass(frozen=True)
class HostCheck:
    """The answer to one question about this host. The fields are those of `doctor --json`."""

    name: str
    ok: bool
    detail: str
    cure: str = ""
    """A command that would provide what is lacking, if there is one."""


@dataclass(frozen=True)
class CellChecks:
    """Whether this host can build one cell, and whether it can test it."""

    cell_id: str
    build: HostCheck
    test: HostCheck


@dataclass(frozen=True)
class HostReport:
    """All that `doctor` found."""

    host: list[HostCheck]
    cells: list[CellChecks]


def examine_host(matrix: Matrix | None, cells: Sequence[Cell]) -> HostReport:
    """Check the host itself and, if there is a matrix, its lock and each of these cells."""
    machine = describe_this_machine(registry.BACKENDS)
    is_linux = sys.platform == "linux"
    engines = [_check_engine(engine) for engine in ENGINES.values()] if is_linux else []
    has_engine = any(engine.ok for engine in engines)

    host = [*engines, *_check_gpus(machine)]
    host += [_check_program(program) for program in _OPTIONAL_PROGRAMS]
    if is_linux:
        host.append(_check_sandbox())
    host.append(_check_cache())
    if matrix is None:
        host.append(HostCheck("matrix", False, "there is none here", "gpuwheel init"))
    else:
        host.append(_check_lock(matrix, cells))

    cell_checks = [
        CellChecks(cell.id, _check_build(cell, has_engine=has_engine), _check_test(cell, machine))
        for cell in cells
    ]
    return HostReport(host, cell_checks)


def _check_engine(engine: ContainerEngine) -> HostCheck:
    if not engine.is_installed:
        cure = _install_command(engine.debian_package, engine.fedora_package)
        return HostCheck(engine.name, False, "not installed", cure)
    try:
        engine.check_answers()
    except EngineError:
        return HostCheck(engine.name, False, "installed, but does not answer", engine.wake_command)
    return HostCheck(engine.name, True, "answers")


def _check_gpus(machine: Machine) -> list[HostCheck]:
    checks = []
    for backend in backends.for_gpus():
        why_none = machine.why_no_gpu[backend.name]
        gpus = [_describe_gpu(gpu) for gpu in machine.gpus if gpu.backend == backend.name]
        detail = why_none or comma_list(gpus)
        checks.append(HostCheck(f"{backend.vendor} GPU", not why_none, detail))
    return checks


def _describe_gpu(gpu: Device) -> str:
    if gpu.simulated:
        return f"{gpu.name} ({gpu.arch}, simulated: {gpu.why_simulated})"
    return f"{gpu.name} ({gpu.arch})"


def _check_program(program: _OptionalProgram) -> HostCheck:
    if shutil.which(program.name):
        return HostCheck(program.name, True, program.purpose)
    cure = _install_command(program.debian_package, program.fedora_package)
    return HostCheck(program.name, False, program.purpose, cure)


def _check_sandbox() -> HostCheck:
    purpose = "gives local builds the same paths as a container; it needs user namespaces"
    try:
        return HostCheck("sandbox", sandbox.works(), purpose)
    except OSError:
        return HostCheck("sandbox", False, "it cannot be tried until the cache is writable")


def _check_cache() -> HostCheck:
    try:
        directory = cache_dir()
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        detail = f"cannot write to {cache_root()}: {error.strerror}"
        return HostCheck("cache", False, detail, "export GPUWHEEL_CACHE=<a writable directory>")

    free = shutil.disk_usage(directory).free
    detail = f"{human_size(free)} free in {directory}"
    if free < _BYTES_FOR_A_TOOLCHAIN:
        cure = "export GPUWHEEL_CACHE=<a directory on a larger disk>"
        return HostCheck("cache", False, detail, cure)
    return HostCheck("cache", True, detail)


def _check_lock(matrix: Matrix, cells: Sequence[Cell]) -> HostCheck:
    try:
        Lock(matrix).check(requests_for(matrix, cells), complete=True)
    except GpuwheelError as error:
        cure = "gpuwheel lock" if error.code == "lock-stale" else ""
        return HostCheck("lock", False, str(error), cure)
    except OSError as error:
        return HostCheck("lock", False, f"cannot check it: {error}")
    return HostCheck("lock", True, "current")


def _check_build(cell: Cell, *, has_engine: bool) -> HostCheck:
    reason = why_not_buildable(cell)
    if reason:
        # A CI service has other hosts, but that is no help for a cell that no host can build.
        cure = "" if why_no_toolchain(cell) else "gpuwheel ci github"
        return HostCheck("build", False, reason, cure)

    toolchain = toolchain_of(cell)
    lacking = None if has_engine else lacks_without_engine(toolchain.provider.traits)
    if lacking:
        engine = RECOMMENDED_ENGINE
        cure = _install_command(engine.debian_package, engine.fedora_package)
        return HostCheck("build", False, f"It needs {lacking}.", cure)
    return HostCheck("build", True, f"with the toolchain {toolchain.kind}")


def _check_test(cell: Cell, machine: Machine) -> HostCheck:
    if not (cell.settings.smoke or cell.settings.smoke_checks):
        return HostCheck("test", False, "The matrix names no `smoke` files under [project].")

    over_ssh = f"gpuwheel smoke --only {cell.id} --on ssh://HOST"
    if (machine.os, machine.arch) != (cell.os, cell.arch):
        return HostCheck("test", False, f"It needs a {cell.os} {cell.arch} machine.", over_ssh)
    if not backends.get(cell.backend).has_gpu:
        return HostCheck("test", True, "on the CPU")

    usable_gpus = []
    for gpu in machine.gpus:
        chip = parse_targets(gpu.arch)[0]
        name = f"a simulated {gpu.name}" if gpu.simulated else gpu.name
        if choose_image(chip, cell.targets).image and name not in usable_gpus:
            usable_gpus.append(name)
    if usable_gpus:
        return HostCheck("test", True, f"on {comma_list(usable_gpus)}")
    return HostCheck("test", False, "It needs a GPU that it has code for.", over_ssh)


def _install_command(debian_package: str, fedora_package: str) -> str:
    """Return the command that installs a package here, or "" on a system with neither tool."""
    if shutil.which("dnf"):
        return f"sudo dnf install {fedora_package}"
    if shutil.which("apt-get"):
        return f"sudo apt-get install {debian_package}"
    return ""
