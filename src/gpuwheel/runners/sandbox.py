"""Run a command in Linux namespaces, which give it a container's paths with no container.

The command sees the host's file system, with the request's mounts and links laid over it. The
sandbox is there for fixed paths, and is no defence against a build. `sandbox_main.py` makes it.
"""

import contextlib
import functools
import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.process import Command, CommandError
from gpuwheel.runners.base import PROJECT_PATH, CommandLine, Mount, RunRequest
from gpuwheel.runners.host import HostRunner, copy_contents

logger = logging.getLogger(__name__)

HOST_SYSTEM = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/sbin", "/usr")
"""What to hide from a command that brings a system of its own, so that it finds nothing there."""

_SCRIPT = Path(__file__).with_name("sandbox_main.py")


class SandboxRunner(HostRunner):
    """The runner that gives fixed paths without root or a container engine."""

    name = "sandbox"
    fixed_paths = True

    @contextlib.contextmanager
    def open(self, request: RunRequest) -> Iterator[CommandLine]:
        with _copies_as_mounts(request) as copies:
            command = _wrapped(request, [*request.mounts, *copies])
            yield CommandLine(command, _variables_for_script(request))


def local_runner(*, fixed_paths: bool) -> HostRunner:
    """Return the sandbox if fixed paths are wanted, and otherwise the plain host."""
    return SandboxRunner() if fixed_paths else HostRunner()


def works() -> bool:
    """Say whether this host can make the sandbox, and the user has not turned it off."""
    if sys.platform != "linux" or os.environ.get("GPUWHEEL_SANDBOX") == "off":
        return False
    return _can_make_namespaces()


@functools.cache
def _can_make_namespaces() -> bool:
    """Try the sandbox out. It takes user namespaces, which most containers and some distros ban."""
    trial = RunRequest(
        command=["/bin/sh", "-c", ":"],
        directory=PROJECT_PATH,
        mounts=(Mount(_SCRIPT.parent, PROJECT_PATH),),
    )
    try:
        SandboxRunner().capture(trial)
    except CommandError as error:
        logger.debug("the sandbox does not work on this host: %s", error)
        return False
    return True


def _wrapped(request: RunRequest, mounts: Sequence[Mount]) -> Command:
    """Return the command that makes the sandbox and runs the request's command in it."""
    layout = {
        "root": str(cache_dir("sandbox")),
        "mounts": [[str(mount.host_path), mount.inner_path, mount.writable] for mount in mounts],
        "hidden": request.hidden,
        "links": dict(request.links),
        "directory": str(request.directory or "/"),
    }
    return [sys.executable, "-I", "-S", _SCRIPT, json.dumps(layout), *request.command]


def _variables_for_script(request: RunRequest) -> dict[str, str]:
    """Return the request's variables, with the library path that gpuwheel's own Python has.

    The Python of GitHub's setup-python cannot start without that on a self-hosted runner. The
    script gives the command its own value back.
    """
    variables = {**request.variables, **request.secrets}
    if "LD_LIBRARY_PATH" in variables:
        variables["GPUWHEEL_COMMAND_LIBRARY_PATH"] = variables.pop("LD_LIBRARY_PATH")
    if "LD_LIBRARY_PATH" in os.environ:
        variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    return variables


@contextlib.contextmanager
def _copies_as_mounts(request: RunRequest) -> Iterator[list[Mount]]:
    """Serve the request's copies by scratch directories, which are mounted in their places."""
    copies = [*request.copy_in, *request.copy_out]
    if not copies:
        yield []
        return
    with scratch_directory() as scratch:

        def staged(inner_path: str) -> Path:
            return scratch / PurePosixPath(inner_path).relative_to("/")

        mounts: list[Mount] = []
        # Sorting puts a directory before those within it, which then need no mount of their own.
        for inner_path in sorted({copy.inner_path for copy in copies}):
            if not any(staged(inner_path).is_relative_to(mount.host_path) for mount in mounts):
                staged(inner_path).mkdir(parents=True)
                mounts.append(Mount(staged(inner_path), inner_path, writable=True))
        for copy in request.copy_in:
            copy_contents(copy.host_path, staged(copy.inner_path))
        yield mounts
        for copy in request.copy_out:
            copy_contents(staged(copy.inner_path), copy.host_path)
