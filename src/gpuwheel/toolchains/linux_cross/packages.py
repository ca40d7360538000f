"""The lock's section "cross": what a cross build needs besides the host's own packages."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from gpuwheel.backends.base.toolkit import ToolkitSetup
from gpuwheel.core.platforms import Arch
from gpuwheel.toolchains import conda, pypi
from gpuwheel.toolchains.model import (
    CROSS_HOST_GLIBC,
    LINUX_PLATFORMS,
    CondaFile,
    PypiFile,
    SectionRequest,
    Sha256,
    manylinux_platform,
    split_conda_file,
)

logger = logging.getLogger(__name__)

TOOLKIT_WHEELS_DIRECTORY = "cross/wheels"
"""Where the vendor's wheels are unpacked, until `toolkit` has taken what it needs from them."""

CrossPins = dict[CondaFile | PypiFile, Sha256]
"""The SHA-256 of each file of the emulator, of the target's prefix, and of the vendor's wheels."""


def emulator_files(pins: CrossPins) -> dict[str, str]:
    """Pick the emulator's packages, which alone are built for the host."""
    host = f"/{LINUX_PLATFORMS['x86_64']}/"
    return {file: sha256 for file, sha256 in pins.items() if host in file}


def target_files(pins: CrossPins) -> dict[str, str]:
    """Pick the packages of the target's prefix."""
    others = emulator_files(pins) | wheel_files(pins)
    return {file: sha256 for file, sha256 in pins.items() if file not in others}


def wheel_files(pins: CrossPins) -> dict[str, str]:
    return {file: sha256 for file, sha256 in pins.items() if file.endswith(".whl")}


@dataclass(frozen=True, kw_only=True)
class CrossPackages(SectionRequest):
    """A request for the emulator, and for the target's Python, libraries and toolkit."""

    section: ClassVar[str] = "cross"
    target: Arch
    glibc: str
    python: str
    project_specs: tuple[str, ...]
    """The project's own conda packages. The host gets them too, since some are tools."""
    toolkit_wheels: tuple[str, ...]
    """The vendor's wheels that have the toolkit's libraries for the target."""

    @property
    def _emulator_package(self) -> str:
        return f"qemu-execve-{self.target}"

    @property
    def _runtime_specs(self) -> list[str]:
        return [*conda.python_specs(self.python), "libstdcxx"]

    @property
    def _pypi_platform(self) -> str:
        return manylinux_platform(self.target, self.glibc)

    def terms(self) -> list[str]:
        terms = [f"emulator: {self._emulator_package}"]
        for spec in (*self._runtime_specs, *self.project_specs):
            terms.append(f"{self.target} conda: {spec}")
        terms += [f"{self.target} pypi: {requirement}" for requirement in self.toolkit_wheels]
        return terms

    def resolve(self, arch: Arch) -> CrossPins:
        emulator = conda.solve([self._emulator_package], LINUX_PLATFORMS[arch], CROSS_HOST_GLIBC)
        platform = LINUX_PLATFORMS[self.target]
        specs = self._runtime_specs
        for spec in self.project_specs:
            if conda.newest_files([spec], platform):
                specs.append(spec)
            else:
                logger.debug("%s has no %s, so only the host gets it", platform, spec)
        wheels = []
        if self.toolkit_wheels:
            wheels = pypi.resolve(
                self.toolkit_wheels,
                python=self.python,
                platform=self._pypi_platform,
                indexes=pypi.Indexes(),
                wheels_only=True,
            )
        # qemu also brings a sysroot, which is left out. The cell's own serves, and may be older.
        pins = emulator_files(emulator) | conda.solve(specs, platform, self.glibc)
        return pins | {file.name: file.sha256 for file in wheels}

    def install(self, pins: CrossPins, root: Path) -> None:
        """Unpack the vendor's wheels. `layout` has installed the rest by now."""
        if wheels := wheel_files(pins):
            directory = root / TOOLKIT_WHEELS_DIRECTORY
            pypi.unpack(directory, wheels, self.python, self._pypi_platform, pypi.Indexes())

    def sizes(self, pins: CrossPins) -> dict[str, int]:
        return {
            **conda.sizes(emulator_files(pins), LINUX_PLATFORMS["x86_64"]),
            **conda.sizes(target_files(pins), LINUX_PLATFORMS[self.target]),
            **pypi.sizes(wheel_files(pins), self.python, self._pypi_platform, pypi.Indexes()),
        }

    def files_not_in_cache(self, pins: CrossPins) -> list[str]:
        packages = conda.not_in_cache(emulator_files(pins) | target_files(pins))
        return packages + pypi.one_file_of_each(wheel_files(pins))

    def facts(self, pins: CrossPins, toolkit: ToolkitSetup) -> dict[str, str]:
        versions = {}
        for file in emulator_files(pins) | target_files(pins):
            name, version, _ = split_conda_file(file)
            versions[name] = version
        # The target's Python is the one that the wheel is built against.
        return {"python": versions["python"], "qemu": versions[self._emulator_package]}
