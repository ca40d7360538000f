"""The scratch directory in which one wheel or sdist is built, and what its commands see."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.core.cache import cache_dir, scratch_directory, shell_safe_path
from gpuwheel.core.files import file_lock, remove_tree
from gpuwheel.core.process import Log
from gpuwheel.runners.base import PROJECT_PATH, Mount
from gpuwheel.toolchains.toolchain import Toolchain

# Compilers write this path into what they make, so changing it changes the bytes of a wheel.
_WORKSPACE_PATH = Path("/opt/gpuwheel/job")


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """The directories, tools and environment of one build. Paths are the host's unless noted."""

    directory: Path
    fixed_paths: bool
    """Whether the build sees the same paths on every machine, in a container or the sandbox."""
    toolchain: Toolchain
    log: Log
    before_build: tuple[str, ...]
    """The user's shell commands."""
    timeout: int | None
    variables: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The user's variables that `pass-env` names. No command line may hold their values."""
    subdirectory: str = "."
    """Where the project lies within the copy, if more than its own directory is copied."""
    config_settings: tuple[str, ...] = ()
    """The settings for the build back end, each as "name=value"."""
    mounts: tuple[Mount, ...] = ()
    """What a build with fixed paths must see besides its toolchain and its source."""
    shim_settings: Mapping[str, object] = field(default_factory=dict)
    """Further settings for the compiler shim, as JSON values, such as the way to the cache."""
    container_start: str = ""
    """A shell command that a container runs before any other."""
    wants_trees: bool = False
    """Whether a container's `trees` must be copied out even if the build succeeds."""
    toolchain_facts: Mapping[str, str] = field(default_factory=dict)
    """What the stamp will say of the toolchain, once that has been probed."""

    @property
    def project(self) -> Path:
        """The copy of the project's source root."""
        return self.directory / "project"

    @property
    def working_directory(self) -> Path:
        """The project's own directory within that copy, where the build's commands run."""
        return self.project / self.subdirectory

    @property
    def trees(self) -> tuple[Path, ...]:
        """The directories in which a build leaves its work, whether or not it succeeds."""
        return (self.project, self.build_tree)

    @property
    def shim_directory(self) -> Path:
        """Where the compiler shim has its scripts."""
        return self.directory / "shim"

    @property
    def trampoline_directory(self) -> Path:
        """Where the scripts are that stand for compilers, and that variables such as CC name.

        With real paths it outlasts the build, as the compilers do, since a build may record CC.
        """
        if self.fixed_paths:
            return self.shim_directory / "compilers"
        return shell_safe_path(cache_dir("trampolines") / self.directory.name)

    @property
    def call_record(self) -> Path:
        """The file in which the shim records each call of a compiler."""
        return self.directory / "calls.jsonl"

    @property
    def compile_record(self) -> Path:
        """The file in which the shim records what each compile cost, and whether it was reused."""
        return self.directory / "compiles.jsonl"

    @property
    def memory_directory(self) -> Path:
        """Where the shim finds what memory to expect of each compile, and notes what it took."""
        return self.directory / "memory"

    @property
    def build_tree(self) -> Path:
        """Where CMake or Meson builds."""
        return self.directory / "build"

    @property
    def output(self) -> Path:
        """Where an engine leaves the repaired wheel, the sdist or the install tree."""
        return self.directory / "output"

    @property
    def sccache_directory(self) -> Path:
        """Where the compile cache has its files and its socket."""
        return self.directory / "sccache.d"

    def container_path(self, path: Path) -> Path:
        """Translate a path within the workspace to the one that the build's commands see.

        The sandbox uses the same paths as a container. Without either, nothing is translated.
        """
        if not self.fixed_paths:
            return path
        if path.is_relative_to(self.project):
            return PROJECT_PATH / path.relative_to(self.project)
        return _WORKSPACE_PATH / path.relative_to(self.directory)

    def inner(self, path: Path) -> str:
        """Return `container_path` as text."""
        return str(self.container_path(path))

    def share(self, path: Path, *, writable: bool = False) -> Mount:
        """Return the mount that shows a finished file or directory of the workspace to a container.

        A container's root may be another user, so the permissions are opened. On the host, a parent
        directory shuts other users out.
        """
        for entry in (path, *path.rglob("*")):
            if not entry.is_symlink():
                mode = entry.stat().st_mode
                entry.chmod(mode | (0o555 if mode & 0o100 else 0o444) | (0o222 if writable else 0))
        return Mount(path, self.inner(path), writable)

    def adding(self, variables: Mapping[str, str], mounts: Iterable[Mount] = ()) -> "Workspace":
        """Return the same workspace with further variables, which win, and further mounts."""
        return replace(
            self, variables={**self.variables, **variables}, mounts=(*self.mounts, *mounts)
        )

    def with_shim_settings(self, **settings: object) -> "Workspace":
        """Return the same workspace with further settings for the compiler shim."""
        return replace(self, shim_settings={**self.shim_settings, **settings})

    def make_private_directories(self) -> dict[str, str]:
        """Create a HOME and a TMPDIR, so that a build on the host leaves the user's alone."""
        variables = {}
        for variable, name in {"HOME": "home", "TMPDIR": "tmp"}.items():
            directory = self.directory / name
            directory.mkdir(exist_ok=True)
            variables[variable] = str(self.container_path(directory))
        return variables


@contextlib.contextmanager
def workspace_directory(toolchain: Toolchain, *, fixed_paths: bool, on_wait: Log) -> Iterator[Path]:
    """Yield an empty directory for one build, and remove it afterwards.

    A build without fixed paths sees the directory's real path, which then shows in its output. So
    that path is always the same for one toolchain, and such builds take turns.
    """
    if fixed_paths:
        with scratch_directory() as directory:
            yield directory
        return

    # On Windows each character counts, and twice where setuptools puts a source's absolute path
    # into that of its object. Two toolchains that get the same name only take turns.
    length = 4 if toolchain.request.on_windows_host else 12
    directory = shell_safe_path(cache_dir("work") / toolchain.key[:length])
    with file_lock(cache_dir("locks") / directory.name, on_wait):
        remove_tree(directory)
        directory.mkdir()
        try:
            yield directory
        finally:
            remove_tree(directory)
