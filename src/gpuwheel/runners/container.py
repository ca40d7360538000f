"""Run a command in a container, and see to it that no container is left behind.

Every container carries three labels: its job, the run of gpuwheel that started it, and the cache
that this run uses. The first removes it when its job ends. If gpuwheel is killed before that, the
other two let the next run find it.
"""

import contextlib
import logging
import os
import socket
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuwheel.core import process
from gpuwheel.core.cache import cache_dir, live_runs, no_new_runs, scratch_directory
from gpuwheel.core.errors import EngineError
from gpuwheel.core.files import digest_of
from gpuwheel.core.process import CommandError, Log, TimedOutError
from gpuwheel.runners.base import CommandLine, DirectoryCopy, RunRequest
from gpuwheel.runners.engines import ENGINES, ContainerEngine
from gpuwheel.runners.images import ImageStore
from gpuwheel.runners.trial_image import trial_request

logger = logging.getLogger(__name__)

_JOB_LABEL = "gpuwheel.job"
_RUN_LABEL = "gpuwheel.run"
_CACHE_LABEL = "gpuwheel.cache"
_ANSWER_SECONDS = 120
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


@contextlib.contextmanager
def connect(name: str) -> Iterator["ContainerRunner"]:
    """Give a runner for the named engine or, for "auto", for the first engine that answers.

    This starts no container, and raises `EngineError` if no engine answers. An engine can answer
    and still start nothing, which `ContainerRunner.check_can_start` finds out.
    """
    engine = _first_that_answers(list(ENGINES.values()) if name == "auto" else [ENGINES[name]])
    # Holding a scratch directory is what marks this run as live for other runs.
    with scratch_directory() as scratch, contextlib.closing(ImageStore(engine)) as images:
        runner = ContainerRunner(engine, images, run_name=scratch.parent.name)
        runner.remove_leftovers()
        yield runner


def _first_that_answers(engines: list[ContainerEngine]) -> ContainerEngine:
    problems = []
    for engine in engines:
        try:
            engine.check_answers()
        except EngineError as error:
            logger.debug("%s", error)
            problems.append(str(error))
        else:
            logger.debug("using the container engine %s", engine.name)
            return engine
    raise EngineError("; ".join(problems))


@dataclass(frozen=True)
class ContainerRunner:
    """The runner that starts a container for each command. `connect` makes one."""

    engine: ContainerEngine
    images: ImageStore
    run_name: str
    """This run's name among the cache's live runs."""

    is_container = True
    fixed_paths = True

    @property
    def name(self) -> str:
        return self.engine.name

    def stream(self, request: RunRequest, log: Log) -> None:
        with self._container(request) as container:
            self._start(container, request, log)

    def capture(self, request: RunRequest) -> str:
        with self._container(request) as container:
            start = [self.name, "start", "--attach", container]
            return process.capture(start, timeout=request.timeout)

    @contextlib.contextmanager
    def open(self, request: RunRequest) -> Iterator[CommandLine]:
        env = _client_environment(request)
        if request.copy_in or request.copy_out:
            with self._container(request, interactive=True) as container:
                yield CommandLine([self.name, "start", "--attach", "--interactive", container], env)
            return
        # With `run`, a container that cannot be made is reported through the command's own output.
        with self.create_arguments(request) as options:
            run = [self.name, "run", "--rm", "-i", *options, _image_of(request)]
            yield CommandLine([*run, *request.command], env)

    def commit(self, request: RunRequest, tag: str, log: Log) -> None:
        """Run a command as `stream` does, and save what it leaves as a new image.

        The request's variables and secrets stay in that image. Its mounts do not.
        """
        with self._container(request) as container:
            self._start(container, request, log)
            log(f"saving the image {tag}")
            process.capture([self.name, "commit", container, tag])

    @contextlib.contextmanager
    def create_arguments(self, request: RunRequest) -> Iterator[list[str]]:
        """Give the options of `create` or `run`, whose containers are removed when the block ends.

        The options leave out the image and the command, and only name the secrets, so the engine's
        environment must hold `request.secrets`. They also serve a tool that makes its own
        containers, as cibuildwheel does.
        """
        job_label = _new_job_label()
        try:
            yield self._options(request, job_label)
        finally:
            self._remove_job(job_label)

    def check_can_start(self, request: RunRequest | None = None) -> None:
        """Start a container that does nothing, and raise `EngineError` if that fails.

        An engine can die, or answer and still start nothing, as inside another container. The trial
        has the image and mounts of the request. With no request it has a tiny image of its own, and
        needs neither a toolchain nor a registry.
        """
        try:
            with contextlib.ExitStack() as cleanup:
                trial = request or cleanup.enter_context(trial_request(self.images))
                trial = replace(trial, directory=None, secrets={}, devices=None, terminal=False)
                options = cleanup.enter_context(self.create_arguments(trial))
                self._ask("run", "--rm", *options, _image_of(trial), "/bin/true")
        except CommandError as error:
            reason = (error.output or str(error)).rpartition("\n")[2]
            raise EngineError(f"{self.name} cannot start a container: {reason}") from None
        logger.debug("%s can start a container", self.name)

    def remove_leftovers(self) -> None:
        """Remove the containers of runs that used this cache and were killed."""
        with contextlib.suppress(CommandError):
            leftovers = self._containers_labelled(_cache_label())
            if not leftovers:
                return
            with no_new_runs():
                live = live_runs()
            for run_name in live:
                leftovers -= self._containers_labelled(f"{_RUN_LABEL}={run_name}")
            logger.debug("removing %d containers that killed runs left", len(leftovers))
            self._remove(leftovers)

    @contextlib.contextmanager
    def _container(self, request: RunRequest, *, interactive: bool = False) -> Iterator[str]:
        """Create the request's container for the block to run, make its copies, and remove it.

        If the engine is at fault for a `CommandError`, `EngineError` takes its place.
        """
        job_label = _new_job_label()
        create = [self.name, "create", *self._options(request, job_label)]
        if interactive:
            create.append("--interactive")
        create += [_image_of(request), *map(str, request.command)]

        container = None
        has_ended = False
        try:
            try:
                container = process.capture(create, env=_client_environment(request)).strip()
                for copy in request.copy_in:
                    self._copy(f"{copy.host_path}/.", f"{container}:{copy.inner_path}")
                yield container
            except (CommandError, TimedOutError) as error:
                if container:
                    self._salvage(container, request)
                if isinstance(error, CommandError):
                    self.check_can_start(request)
                raise
            has_ended = not interactive
            for copy in request.copy_out:
                self._fetch(container, copy)
        finally:
            if container and has_ended:
                with contextlib.suppress(CommandError):
                    self._ask("rm", "--force", container)
            else:
                self._remove_job(job_label)

    def _start(self, container: str, request: RunRequest, log: Log) -> None:
        start = [self.name, "start", "--attach", container]
        # The engine would pass an interrupt on to the container's first process, which ignores it.
        process.stream(start, log, timeout=request.timeout, interrupt_first=False)

    def _salvage(self, container: str, request: RunRequest) -> None:
        for copy in request.salvage:
            with contextlib.suppress(CommandError):
                self._fetch(container, copy)

    def _fetch(self, container: str, copy: DirectoryCopy) -> None:
        self._copy(f"{container}:{copy.inner_path}/.", str(copy.host_path))

    def _copy(self, source: str, target: str) -> None:
        process.capture([self.name, "cp", source, target])

    def _options(self, request: RunRequest, job_label: str) -> list[str]:
        labels = [job_label, f"{_RUN_LABEL}={self.run_name}", _cache_label()]
        return [*(f"--label={label}" for label in labels), *container_options(request, self.engine)]

    def _remove_job(self, job_label: str) -> None:
        """Remove a job's containers, whether they still run or were only just being created."""
        with contextlib.suppress(CommandError):
            self._remove(self._containers_labelled(job_label))

    def _containers_labelled(self, label: str) -> set[str]:
        return set(self._ask("ps", "--all", "--quiet", f"--filter=label={label}").split())

    def _remove(self, containers: set[str]) -> None:
        if not containers:
            return
        # Without the kill, Podman would wait ten seconds for each container to end by itself.
        with contextlib.suppress(CommandError):
            self._ask("kill", *containers)
        self._ask("rm", "--force", *containers)

    def _ask(self, *arguments: str) -> str:
        return process.capture([self.name, *arguments], timeout=_ANSWER_SECONDS)


def container_options(request: RunRequest, engine: ContainerEngine) -> list[str]:
    """Translate a request into the options of the engine's `create` or `run`."""
    options = [
        "--network=host" if request.network else "--network=none",
        "--security-opt=label=disable",  # SELinux would otherwise want the cache relabelled.
    ]
    if request.skip_entrypoint:
        options.append("--entrypoint=")
    if request.terminal:
        options.append("--tty")
    if request.as_root:
        options.append("--user=0")
    if request.directory:
        options.append(f"--workdir={request.directory}")
    if request.devices:
        options += engine.device_options(request.devices)
    for mount in request.mounts:
        mode = "rw" if mount.writable else "ro"
        options.append(f"--volume={mount.host_path}:{mount.inner_path}:{mode}")

    variables: dict[str, str] = {}
    if not request.network:
        # Both engines would copy the user's proxies into the container, with any password in them.
        for name in _PROXY_VARIABLES:
            variables[name] = ""
            variables[name.upper()] = ""
    variables.update(request.variables)
    options += [f"--env={name}={value}" for name, value in variables.items()]
    # Given no value, the engine takes one from its own environment.
    options += [f"--env={name}" for name in request.secrets]
    return options


def _client_environment(request: RunRequest) -> dict[str, str]:
    """Return the environment for the engine's own program, from which it reads the secrets."""
    return {**os.environ, **request.secrets}


def _image_of(request: RunRequest) -> str:
    if not request.image:
        raise ValueError("a request for a container must name an image")
    return request.image


def _new_job_label() -> str:
    return f"{_JOB_LABEL}={uuid.uuid4().hex}"


def _cache_label() -> str:
    """Return the label of this machine's cache. Several users or machines may share one daemon."""
    return f"{_CACHE_LABEL}={digest_of([socket.gethostname(), str(cache_dir())])[:16]}"
