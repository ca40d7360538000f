"""Gather what the back ends say about test machines, and describe this machine.

The payload imports nothing of gpuwheel, so whatever it must know of a back end is passed to it from
here as plain values.
"""

from collections.abc import Iterable

from gpuwheel import backends
from gpuwheel.smoke.payload.devices import Finders
from gpuwheel.smoke.payload.machine import Machine

# These take hundreds of megabytes, as the vendors' packages do, and GPU machines often have them.
_LARGE_FRAMEWORKS = ("torch", "triton", "cupy*", "jax*")


def describe_this_machine(backend_names: Iterable[str]) -> Machine:
    """Describe this machine, with the GPUs of these back ends.

    Each GPU names its `backend`, and `why_no_gpu` explains for each back end that has none.
    """
    gpu_backends = [name for name in backend_names if backends.get(name).has_gpu]
    return Machine.here(gpu_backends, registered_finders())


def registered_finders() -> Finders:
    """Return the finder file of each back end that has one."""
    finders = {}
    for backend in backends.every():
        if backend.devices.finder:
            finders[backend.name] = backend.devices.finder
    return finders


def large_packages() -> list[str]:
    """Return globs for the packages that are not sent to a machine that may have them already.

    Every vendor's count for every cell, since even a CPU cell's tests can require a GPU framework.
    """
    globs = list(_LARGE_FRAMEWORKS)
    for backend in backends.every():
        globs += backend.devices.large_packages
    return globs


def optional_packages() -> list[str]:
    """Return globs for the requirements that tests may start without, of every vendor."""
    globs: list[str] = []
    for backend in backends.every():
        globs += backend.devices.optional_packages
    return globs


def machine_specific_packages() -> list[str]:
    """Return globs for the packages that are made for one machine, of every vendor."""
    globs: list[str] = []
    for backend in backends.every():
        globs += backend.devices.machine_specific_packages
    return globs
