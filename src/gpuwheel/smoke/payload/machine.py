"""Describe the test machine, and choose which of its devices a job runs on."""

import ctypes
import platform
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import metadata
from typing import Any

from .devices import Device, Finders, one_of_each_kind, search_for_gpus, why_cpu_is_emulated
from .job import SmokeJob, UnfitError

_ARCH_BY_WINDOWS_NAME = {"AMD64": "x86_64", "ARM64": "aarch64"}
_PYTHON_MINORS = range(10, 30)


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What a test machine says of itself, before it is sent any wheel."""

    host: str
    os: str
    arch: str
    python: str
    """The Python version, as X.Y.Z."""
    free_threaded: bool
    wine: bool
    """Whether this is a Windows Python that runs under Wine."""
    why_emulated: str = ""
    """What emulates the CPU for this Python, or "" if it runs natively."""
    gpus: list[Device]
    why_no_gpu: dict[str, str]
    """For each back end that was asked, why it found no GPU, or "" if it found one."""
    large_packages: dict[str, str]
    """The version of each large package that is installed, and so need not be sent."""
    pythons_on_path: dict[str, str] = field(default_factory=dict)
    """Each program on PATH that has a name like python3.13, by that version."""

    @property
    def python_series(self) -> str:
        """The Python version as a matrix names it, as in "3.13" or "3.14t"."""
        series = ".".join(self.python.split(".")[:2])
        return f"{series}t" if self.free_threaded else series

    @classmethod
    def here(
        cls, backends: Iterable[str], finders: Finders, large_packages: Sequence[str] = ()
    ) -> "Machine":
        """Describe this machine, with these back ends' GPUs and the packages that match a glob."""
        searches = {name: search_for_gpus(name, finders) for name in sorted(set(backends))}
        return cls(
            host=platform.node(),
            os=platform.system().lower(),
            arch=_ARCH_BY_WINDOWS_NAME.get(platform.machine(), platform.machine()),
            python=platform.python_version(),
            free_threaded=bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
            wine=sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version"),
            why_emulated=why_cpu_is_emulated(),
            gpus=[gpu for search in searches.values() for gpu in search.gpus],
            why_no_gpu={name: search.why_none for name, search in searches.items()},
            large_packages=_installed_versions(large_packages) if large_packages else {},
            pythons_on_path=_pythons_on_path(),
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Machine":
        """Rebuild a description from the JSON object that the agent sent."""
        gpus = [Device(**gpu) for gpu in fields["gpus"]]
        return cls(**{**fields, "gpus": gpus})

    def devices_for(self, job: SmokeJob) -> list[Device]:
        """Return one device of each kind that can run the job, or raise UnfitError if none can."""
        cell = job.cell
        if (self.os, self.arch) != (cell.os, cell.arch):
            raise UnfitError(
                f"it is built for {cell.os} {cell.arch}, and this machine is {self.os} "
                f"{self.arch}; test it on a machine of its own kind, by a kit or over ssh"
            )
        usable_modes = [] if self.wine else job.supported_modes
        if not set(job.modes).issubset(usable_modes):
            raise UnfitError("forced JIT and compute-sanitizer are for NVIDIA GPUs")
        served = [gpu for gpu in self.gpus if gpu.arch in job.operations_by_arch]
        if self.wine and not served:
            # With no GPU in reach, the library can still be loaded and its CPU code be run.
            return [Device("CPU under Wine", self.arch, simulated=True)]
        if not job.needs_gpu:
            return [Device("CPU", self.arch).simulated_because(self.why_emulated)]
        if not served:
            raise UnfitError(self._why_none_is_served(job))
        return one_of_each_kind(served)

    def other_python_for(self, job: SmokeJob) -> str | None:
        """Return the program that must run a job, or None if this Python will do.

        This raises UnfitError if the job names a version that is not on PATH.
        """
        if job.python is None or job.python == self.python_series:
            return None
        if job.python not in self.pythons_on_path:
            raise UnfitError(f"this is Python {self.python}, and PATH has no python{job.python}")
        return self.pythons_on_path[job.python]

    def _why_none_is_served(self, job: SmokeJob) -> str:
        """Explain why no GPU of this machine can run the job."""
        if self.why_no_gpu[job.cell.backend]:
            return self.why_no_gpu[job.cell.backend]
        present = ", ".join(sorted({f"{gpu.name} ({gpu.arch})" for gpu in self.gpus}))
        if job.only_arch:
            return f"the job is for {job.only_arch}, not {present}"
        return f"the cell has no code for {present}"


def package_matches(name: str, globs: Iterable[str]) -> bool:
    """Tell whether a package's name, however it is spelt, matches one of the globs."""
    return any(fnmatchcase(_normalize(name), glob) for glob in globs)


def _pythons_on_path() -> dict[str, str]:
    versions = [f"3.{minor}{suffix}" for minor in _PYTHON_MINORS for suffix in ("", "t")]
    programs = {version: shutil.which(f"python{version}") for version in versions}
    return {version: program for version, program in programs.items() if program}


def _installed_versions(globs: Sequence[str]) -> dict[str, str]:
    """Return the version of each installed package that matches a glob, by its normalised name."""
    versions: dict[str, str] = {}
    for distribution in metadata.distributions():
        name = distribution.metadata["Name"] or ""
        if package_matches(name, globs):
            # Of two copies, the one that comes first on sys.path counts.
            versions.setdefault(_normalize(name), distribution.version)
    return versions


def _normalize(name: str) -> str:
    """Normalise a package's name. This module runs before `packaging` has reached the machine."""
    return re.sub(r"[-_.]+", "-", name).lower()
