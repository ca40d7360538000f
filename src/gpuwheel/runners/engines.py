"""The container engines, and all that differs between them."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from gpuwheel.backends.base.devices import DeviceAccess
from gpuwheel.core.errors import EngineError, GpuwheelError
from gpuwheel.core.process import capture, running

_ANSWER_SECONDS = 20


class ContainerEngine(ABC):
    """A program that runs containers, and takes Docker's command line."""

    name: str
    """The name of its program, and its value for `--engine` and `--on`."""
    title: str
    """Its name in sentences."""
    debian_package: str
    fedora_package: str
    wake_command: str
    """What a user should run if it is installed and does not answer."""
    runs_gpu_hook: bool
    """Whether its option --gpus runs the vendor's hook. Podman 4 silently ignores that."""

    @property
    def is_installed(self) -> bool:
        return shutil.which(self.name) is not None

    def check_answers(self) -> None:
        """Raise `EngineError` unless the engine answers. This starts no container."""
        if not self.is_installed:
            raise EngineError(f"{self.name} does not answer: it is not installed")
        try:
            self._ping()
        except GpuwheelError as error:
            raise EngineError(f"{self.name} does not answer: {error}") from None

    def can_give(self, access: DeviceAccess) -> bool:
        """Tell whether the engine has this way of giving a container GPUs."""
        return self.runs_gpu_hook or not access.hook_devices

    def device_options(self, access: DeviceAccess) -> list[str]:
        """Return the options that give a container the GPUs."""
        options = []
        if access.hook_devices:
            # The option's value is a row of CSV, so a list within it needs quotes of its own.
            options.append(f'--gpus="device={",".join(access.hook_devices)}"')
        options += [f"--device={device}" for device in (*access.cdi_devices, *access.nodes)]
        options += [f"--env={name}={value}" for name, value in access.variables]
        if access.unconfined:
            options.append("--security-opt=seccomp=unconfined")
        if access.nodes:
            options += self._group_options(access)
        return options

    @abstractmethod
    def serve_api(self) -> AbstractContextManager[str]:
        """Give the URL of a socket that serves Docker's HTTP API while the block lasts."""

    @abstractmethod
    def _ping(self) -> None:
        """Ask the engine something, and raise `GpuwheelError` if it cannot be used."""

    @abstractmethod
    def _group_options(self, access: DeviceAccess) -> list[str]:
        """Return the options that let the container's user open the device nodes."""


class Docker(ContainerEngine):
    """Docker, with its daemon on this machine."""

    name = "docker"
    title = "Docker"
    debian_package = "docker.io"
    fedora_package = "moby-engine"
    wake_command = "sudo systemctl start docker"
    runs_gpu_hook = True

    def serve_api(self) -> AbstractContextManager[str]:
        return contextlib.nullcontext(self._daemon_url())

    def _ping(self) -> None:
        capture(["docker", "version"], timeout=_ANSWER_SECONDS)
        url = self._daemon_url()
        if not url.startswith("unix:"):
            raise GpuwheelError(f"its daemon is at {url}, where the toolchain cannot be mounted")

    def _daemon_url(self) -> str:
        (context,) = json.loads(capture(["docker", "context", "inspect"], timeout=_ANSWER_SECONDS))
        return str(context["Endpoints"]["docker"]["Host"])

    def _group_options(self, access: DeviceAccess) -> list[str]:
        return [f"--group-add={group}" for group in access.groups]


class Podman(ContainerEngine):
    """Podman, which has no daemon and needs no root."""

    name = "podman"
    title = "Podman"
    debian_package = "podman"
    fedora_package = "podman"
    wake_command = "podman info"
    runs_gpu_hook = False

    @contextlib.contextmanager
    def serve_api(self) -> Iterator[str]:
        # The service ends when its stdin closes, and so with this process even if that is killed.
        script = 'exec 3<&0; (read -r _ <&3; kill $$) & exec podman system service --time=0 "$0"'
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "podman.sock")
            url = f"unix://{path}"
            with running(["sh", "-c", script, url], stdin=subprocess.PIPE) as service:
                assert service.stdin
                with service.stdin:
                    deadline = time.monotonic() + _ANSWER_SECONDS
                    while service.poll() is None and time.monotonic() < deadline:
                        if _is_listening(path):
                            break
                        time.sleep(0.05)
                    yield url

    def _ping(self) -> None:
        capture(["podman", "info"], timeout=_ANSWER_SECONDS)

    def _group_options(self, access: DeviceAccess) -> list[str]:
        # Without root, the host's group numbers mean nothing in the container.
        return ["--group-add=keep-groups"]


def _is_listening(path: Path) -> bool:
    # The family is looked up by name because type checkers for Windows do not know it.
    with socket.socket(socket.AddressFamily["AF_UNIX"]) as client:
        return client.connect_ex(str(path)) == 0


ENGINES: dict[str, ContainerEngine] = {engine.name: engine for engine in (Docker(), Podman())}
"""Every engine by its name, in the order in which `auto` tries them."""

ENGINE_NAMES = tuple(ENGINES)

ANY_ENGINE = " or ".join(engine.title for engine in ENGINES.values())
"""The words for a message that asks for a container engine: "Docker or Podman"."""

RECOMMENDED_ENGINE = ENGINES["podman"]
"""The engine to suggest where none is installed, since it needs neither a daemon nor root."""
