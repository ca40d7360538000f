"""Choose the glibc and the system's libraries on which a wheel is loaded, and run the probe there.

A sysroot's own ld.so starts the toolchain's Python, so any glibc can be had with no container.
After a cross build, qemu-user runs that ld.so.
"""

import functools
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import backends
from gpuwheel.build.context import CellBuild
from gpuwheel.core.process import capture
from gpuwheel.core.versions import Version
from gpuwheel.runners.base import Mount, Runner, RunRequest
from gpuwheel.toolchains import images_torch
from gpuwheel.toolchains.linux_cross.emulation import emulator_of
from gpuwheel.toolchains.linux_cross.layout import python_binary
from gpuwheel.toolchains.load_files import glibc_directory
from gpuwheel.toolchains.toolchain import passed_variables

_SCRIPT = Path(__file__).with_name("probe_main.py")
_INNER_DIRECTORY = Path("/opt/gpuwheel/load")
_INNER_GLIBC = "/opt/gpuwheel/glibc"
# Run as a command, the ld.so of 2.17 leaves a position-independent program without its stdout.
_FIRST_LOADER_THAT_RUNS_PIE = Version("2.28")
# These are the libraries that manylinux allows, apart from glibc's, and that a toolchain has.
_SYSTEM_LIBRARIES = (
    "libatomic.so.1",
    "libexpat.so.1",
    "libgcc_s.so.1",
    "libstdc++.so.6",
    "libz.so.1",
)


@dataclass(frozen=True, kw_only=True)
class LibraryToLoad:
    """One library, with what may be loaded first if it does not load alone."""

    path: Path
    needed: Sequence[str]
    """The libraries that it links, and that must not come from the toolchain or the host."""
    packages: Sequence[str]
    """The modules that a user would import to get it loaded."""
    frameworks: Sequence[str]
    """The modules that, by convention, are imported before any extension that links them."""
    helpers: Sequence[Path]
    """The libraries that the package may load first, at some later time than its import."""


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """What became of one library."""

    loaded: bool = False
    after: str = ""
    """What had to be loaded first, if anything."""
    libstdcxx: str | None = None
    error: str = ""
    """The loader's message, with paths relative to site-packages."""
    ending: str = ""
    """The signal or the exit status with which loading it ended the process, if it did."""
    output: str = ""
    """The last line that such a process printed."""


@dataclass(frozen=True)
class ProbeAnswer:
    """The results of one run of the probe, in the order of its libraries."""

    glibc: str
    python: str
    results: list[ProbeResult]


@dataclass(frozen=True, kw_only=True)
class LoadSystem:
    """What stands in for the user's machine."""

    build: CellBuild
    directory: Path
    """The scratch directory that holds the installation."""
    glibc: str | None
    """The version of a sysroot's glibc. None stands for the system in which the build ran."""
    with_toolkit: bool
    """Whether the toolchain's toolkit serves as the one that the user has installed."""

    def probe(self, site_packages: Path, libraries: Sequence[LibraryToLoad]) -> ProbeAnswer:
        """Load each library, as isolated as the build was. A failure to start raises."""
        toolchain = self.build.toolchain
        request = toolchain.run_request(self._runner, self.build.report_line)
        library_path = []
        system_libraries = []
        if self.glibc:
            links = self._link_system_libraries()
            library_path = [self._seen_glibc, self._seen(links)]
            system_libraries = [self._seen(path) for path in links.iterdir()]
        if self.with_toolkit and self.glibc:
            library_path.append(str(toolchain.home / toolchain.request.backend / "lib"))

        stubs = self._stub_candidates(request.variables["PATH"])
        allowed = {self._seen(self.directory), *library_path}
        allowed.update(str(Path(path).parent) for paths in stubs for path in paths)
        job = {
            "site": self._seen(site_packages),
            "stubs": stubs,
            "system_libraries": system_libraries,
            "allowed": sorted(allowed) if self.glibc else [],
            "libraries": [self._describe(library) for library in libraries],
        }
        job_path = self.directory / "job.json"
        job_path.write_text(json.dumps(job), "utf-8")
        script = Path(shutil.copy(_SCRIPT, self.directory))

        python = self._python_command(":".join(library_path))
        options = ["-I", "-S", "-B", "-Xutf8"]
        if toolchain.request.uses_images_torch:
            python = [str(toolchain.python)]
            options.remove("-S")
        command = [*python, *options, self._seen(script), self._seen(job_path)]
        printed = self._runner.capture(self._with_directories(replace(request, command=command)))
        return _read_answer(printed, self._seen(site_packages), self._seen(self.directory))

    @property
    def _runner(self) -> Runner:
        return self.build.engine.runner_for(self.build.toolchain)

    def _seen(self, path: Path) -> str:
        """Translate a path within the scratch directory to the one that the probe sees."""
        if not self._runner.fixed_paths:
            return str(path)
        return str(_INNER_DIRECTORY / path.relative_to(self.directory))

    def _describe(self, library: LibraryToLoad) -> dict[str, object]:
        return {
            "path": self._seen(library.path),
            "needed": [name for name in library.needed if name not in _SYSTEM_LIBRARIES],
            "packages": library.packages,
            "frameworks": library.frameworks,
            "helpers": [self._seen(path) for path in library.helpers],
        }

    def _python_command(self, library_path: str) -> list[str]:
        """Return the command that starts the toolchain's Python on the chosen glibc."""
        toolchain = self.build.toolchain
        python = toolchain.base_python
        emulator = []
        if toolchain.request.cross_arch:
            python = python_binary(toolchain)
            # A wheel may be for the newest processors alone, so this one has every feature.
            emulator = [str(emulator_of(toolchain)), "-cpu", "max"]
        if not self.glibc or not self._glibc_on_disk:
            return [str(python)]
        # For Arm this is a link by way of the parent directory, which the probe may not see.
        (link,) = self._glibc_on_disk.glob("ld-linux*")
        loader = f"{self._seen_glibc}/{link.resolve().name}"
        if Version(self.glibc) >= _FIRST_LOADER_THAT_RUNS_PIE:
            # The empty name is the program's. Its RPATH would offer all the toolchain's libraries.
            options = ["--inhibit-cache", "--inhibit-rpath", "", "--library-path", library_path]
            return [*emulator, loader, *options, str(python)]

        # Here a copy of Python names the loader, and finds its modules as a virtual environment's.
        copy = self.directory / "python/bin/python"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(toolchain.on_disk(python), copy)
        (self.directory / "python/pyvenv.cfg").write_text(f"home = {python.parent}\n", "utf-8")
        patchelf = toolchain.on_disk(toolchain.prefix / "bin/patchelf")
        capture([patchelf, "--set-interpreter", loader, copy])
        if emulator:
            return [*emulator, "-E", f"LD_LIBRARY_PATH={library_path}", self._seen(copy)]
        env = str(toolchain.prefix / "bin/env")
        return [env, f"LD_LIBRARY_PATH={library_path}", self._seen(copy)]

    def _with_directories(self, request: RunRequest) -> RunRequest:
        """Give a request the installation and a home, and none of the build's variables."""
        runner = self._runner
        home = self.directory / "home"
        home.mkdir(exist_ok=True)
        seen_home = str(home)
        mounts = list(request.mounts)
        if runner.fixed_paths:
            # The installation's files are links into the cache, so they must not be written to.
            mounts.append(Mount(self.directory, str(_INNER_DIRECTORY)))
            if self._glibc_on_disk:
                mounts.append(Mount(self._glibc_on_disk, _INNER_GLIBC))
        if runner.is_container:
            seen_home = "/tmp"
        elif runner.fixed_paths:
            seen_home = f"{_INNER_DIRECTORY}-home"
            mounts.append(Mount(home, seen_home, writable=True))

        variables = {
            "PATH": request.variables["PATH"],
            "HOME": seen_home,
            "TMPDIR": seen_home,
            "LC_ALL": "C",  # One glibc cannot be trusted with the locale files of another.
            "LD_BIND_NOW": "1",  # A library that its package loads lazily would else pass unbound.
        }
        if images_torch.PATH_VARIABLE in request.variables:
            variables[images_torch.PATH_VARIABLE] = request.variables[images_torch.PATH_VARIABLE]
        if not self.glibc and not runner.is_container:
            variables |= passed_variables(["LD_LIBRARY_PATH"])
        return replace(request, directory=seen_home, variables=variables, mounts=tuple(mounts))

    @functools.cached_property
    def _glibc_on_disk(self) -> Path | None:
        return glibc_directory(self.glibc, self.build.toolchain) if self.glibc else None

    @property
    def _seen_glibc(self) -> str:
        return _INNER_GLIBC if self._runner.fixed_paths else str(self._glibc_on_disk)

    def _link_system_libraries(self) -> Path:
        """Give the system's libraries other than glibc's a directory that holds nothing else."""
        toolchain = self.build.toolchain
        directory = self.directory / "system"
        directory.mkdir(exist_ok=True)
        for name in _SYSTEM_LIBRARIES:
            path = toolchain.target_prefix / "lib" / name
            if toolchain.on_disk(path).exists() and not (directory / name).is_symlink():
                (directory / name).symlink_to(path)
        return directory

    def _stub_candidates(self, search_path: str) -> list[list[str]]:
        """List, for each of the driver's libraries, where the toolkit may have a stub of it."""
        toolchain = self.build.toolchain
        backend = backends.get(self.build.cell.backend)
        variables = toolchain.variables()
        homes = [str(toolchain.home / backend.name)]
        homes += [variables[name] for name in backend.toolkit.system_variables if name in variables]
        homes += [str(Path(directory).parent) for directory in search_path.split(":")]
        names = [f"lib{stem}.so" for stem in backend.build.never_bundled()]
        return [
            [f"{home}/lib64/stubs/{name}" for home in homes]
            for name in names
            if backend.libraries.is_driver_library(name)
        ]


def _read_answer(printed: str, site_packages: str, root: str) -> ProbeAnswer:
    """Read what the probe printed, and take the scratch directory's path out of it."""

    def relative(text: str) -> str:
        return text.replace(f"{site_packages}/", "").replace(f"{root}/", "")

    answer = json.loads(printed)
    results = [
        ProbeResult(
            loaded=result.get("loaded", False),
            after=result.get("after", ""),
            libstdcxx=result.get("libstdcxx"),
            error=relative(result.get("error", "")),
            ending=result.get("ending", ""),
            output=relative(result.get("output", "")),
        )
        for result in answer["results"]
    ]
    return ProbeAnswer(answer["glibc"], answer["python"], results)
