"""How smoke tests find a back end's GPUs, and how a container is given them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class DeviceAccess:
    """One way to give a container some GPUs, in terms that suit any engine."""

    hook_devices: tuple[str, ...] = ()
    """The GPUs' UUIDs, for the vendor's hook that Docker runs for its option --gpus."""
    cdi_devices: tuple[str, ...] = ()
    """The GPUs' names in the Container Device Interface (CDI), as in "nvidia.com/gpu=0"."""
    nodes: tuple[str, ...] = ()
    """Device nodes to pass through."""
    groups: tuple[int, ...] = ()
    """The numeric groups that own those nodes, since an image's names for them differ."""
    variables: tuple[tuple[str, str], ...] = ()
    """Environment variables that tell the vendor's container runtime what to provide."""
    unconfined: bool = False
    """Whether the vendor's runtime makes system calls that the default seccomp filter refuses."""


class Devices:
    """What smoke tests need to know of a back end. The defaults suit one that has no GPUs."""

    finder: Path | None = None
    """The Python file that lists a machine's GPUs, by convention `finder.py` in the back end.

    Kits and distro recipes carry a copy to machines without gpuwheel, so the file must run on
    Python 3.10 and import only the standard library. `Finder` in `gpuwheel.smoke.payload.devices`
    describes the functions that it defines.
    """

    smoke_modes: tuple[str, ...] = ()
    """The optional ways of testing that work on these GPUs: "jit", "sanitizer", or both."""

    large_packages: tuple[str, ...] = ()
    """Globs for the vendor's Python packages that a kit leaves out because of their size."""

    optional_packages: tuple[str, ...] = ()
    """Globs for the packages that tests may start without, as a system toolkit can replace them."""

    machine_specific_packages: tuple[str, ...] = ()
    """Globs for the packages of which a test machine's own copy comes before a kit's."""

    grant_variables: tuple[str, ...] = ()
    """The variables by which a user or a scheduler limits a process to some of the GPUs."""

    variables_to_withhold: tuple[tuple[str, str], ...] = ()
    """The settings that keep these GPUs out of a container whose image asks for them."""

    mounts_driver: bool = False
    """Whether a container is given the driver's programs and libraries along with the GPUs."""

    container_tip: str = ""
    """What to do if no container can be given the GPUs, in whole sentences."""

    def container_access(self, selectors: Sequence[str]) -> list[DeviceAccess]:
        """List the ways to give a container on this machine just these GPUs, best first.

        `selectors` are the finder's. Which way works depends on how the machine is set up.
        """
        return []
