"""Set the compile cache up for one build, and with it sccache."""

import contextlib
import functools
import os
import re
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from gpuwheel.build.compile_cache.server import ObjectServer
from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.files import digest_of
from gpuwheel.core.process import CommandError, capture, running
from gpuwheel.core.reproducible import source_date_epoch
from gpuwheel.core.templating import template
from gpuwheel.runners.base import Mount
from gpuwheel.toolchains.toolchain import Toolchain

_SCCACHE_PATH = "/opt/gpuwheel/sccache"
_STORE_SOCKET = "store"
# The locked files that take part in compiling. Headers need not be among them, because they show
# in the preprocessed source.
_COMPILER_PACKAGES = re.compile(
    r"(?i)(.*/)?(gcc|gxx|binutils|ld_impl|(lib)?clang|(lib)?llvm|lld|cuda|libnv|nvidia|rocm|hip)"
)
_WHEEL_FOR_ONE_PYTHON = re.compile(r"(?P<release>[^-]+-[^-]+)-(\w+-)?cp3\d+-cp3\d+t?-.*\.whl")


@functools.cache
def sccache_program() -> Path:
    """Return the path of the program that the sccache package from PyPI has installed."""
    files = metadata.files("sccache") or ()
    program = next(file for file in files if file.name in ("sccache", "sccache.exe"))
    return Path(str(program.locate())).resolve()


def compilers_digest(toolchain: Toolchain) -> str:
    """Return a digest of a toolchain's compilers, and of nothing else in it.

    A compiler's driver program stays the same when cc1plus changes, so this digest is in every
    key. Toolchains that differ only in their Python share it.
    """
    locked = toolchain.locked
    files = locked.conda | locked.pypi
    compilers = {}
    for name in filter(_COMPILER_PACKAGES.match, files):
        # A binding such as cuda-bindings is another file for each Python, so its version counts.
        binding = _WHEEL_FOR_ONE_PYTHON.fullmatch(name)
        if binding:
            compilers[binding["release"]] = ""
        else:
            compilers[name] = files[name]
    return digest_of([compilers, locked.sections, toolchain.setup, toolchain.setup_files])


@contextlib.contextmanager
def with_sccache(
    workspace: Workspace, server: ObjectServer | None, inputs_key: str
) -> Iterator[Workspace]:
    """Yield the workspace with what the shim needs to use the compile cache, if there is a store.

    `inputs_key` is the cache key of the whole wheel.
    """
    if server is None or server.store is None:
        yield workspace
    elif sys.platform == "win32":
        with _on_windows_host(workspace, server, server.store, inputs_key) as cached_workspace:
            yield cached_workspace
    else:
        with _on_linux_host(workspace, server) as cached_workspace:
            yield cached_workspace


@contextlib.contextmanager
def _on_linux_host(workspace: Workspace, server: ObjectServer) -> Iterator[Workspace]:
    """Let the shim, and the sccache that it runs, keep their entries in the object server."""
    directory = workspace.sccache_directory
    directory.mkdir()
    settings = _write_launcher_files(workspace)

    with _short_path_to(directory) as short_path, server.listening(f"{short_path}/{_STORE_SOCKET}"):
        mounts = []
        if workspace.fixed_paths:
            # A container's root may be another user. On the host, a parent shuts others out.
            for path in (directory, *directory.iterdir()):
                path.chmod(0o777)
            settings["store"] = workspace.inner(directory / _STORE_SOCKET)
            # The build cannot write to its toolchain. The lock pins it, apart from what setup adds.
            if not workspace.toolchain.setup:
                settings["unchanging_toolchain"] = workspace.toolchain.key
            mounts.append(Mount(sccache_program(), _SCCACHE_PATH))
            mounts.append(Mount(directory, workspace.inner(directory)))
        else:
            settings["store"] = f"{short_path}/{_STORE_SOCKET}"
        yield workspace.adding({}, mounts).with_shim_settings(cache=settings)


@contextlib.contextmanager
def _on_windows_host(
    workspace: Workspace, server: ObjectServer, store: ObjectStore, inputs_key: str
) -> Iterator[Workspace]:
    """Let sccache keep objects in a directory of its own, since Windows has no Unix sockets."""
    variables = {
        # The shim does not see what a compile reads here, so only builds of the same inputs share.
        "SCCACHE_C_CUSTOM_CACHE_BUSTER": inputs_key,
        "SCCACHE_IDLE_TIMEOUT": "0",
        # Workaround for sccache 0.16: it cannot cache a compile with PyTorch's dependency flags.
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",
        "SCCACHE_DIR": str(store.directory / "sccache"),
        "SCCACHE_DIRECT": "false",
        "SCCACHE_SERVER_PORT": str(20_000 + os.getpid() % 20_000),
    }
    if not server.allow_hits:
        variables["SCCACHE_RECACHE"] = "1"
    variables |= workspace.variables
    port = int(variables["SCCACHE_SERVER_PORT"])
    with _sccache_server(workspace, variables, is_ready=lambda: _is_listening(port)):
        try:
            launcher = {"launcher": str(sccache_program())}
            yield replace(workspace, variables=variables).with_shim_settings(cache=launcher)
        finally:
            with contextlib.suppress(CommandError):
                report = capture([sccache_program(), "--stop-server"], env=variables)
                counts = dict(re.findall(r"^Cache (hits|misses) +(\d+)\s*$", report, re.MULTILINE))
                server.cache_hits += int(counts.get("hits", 0))
                server.compiled += int(counts.get("misses", 0))


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _write_launcher_files(workspace: Workspace) -> dict[str, str]:
    """Write the files that `launcher_main` hands to compilers, and return its settings."""
    directory = workspace.sccache_directory
    gcc_wrapper = directory / "gcc-wrapper"
    gcc_wrapper.write_text(template(__package__, "gcc-wrapper.sh", {}).render(), "utf-8")
    gcc_wrapper.chmod(0o755)
    # sccache would take the value of -wrapper for a second source file, so it goes by a specs file.
    specs = gcc_wrapper.with_suffix(".specs")
    specs.write_text(f"*self_spec:\n+ -wrapper {workspace.inner(gcc_wrapper)}\n", "utf-8")
    home = workspace.toolchain.home
    return {
        "sccache": _SCCACHE_PATH if workspace.fixed_paths else str(sccache_program()),
        "compilers": compilers_digest(workspace.toolchain),
        "toolchain": str(home if workspace.fixed_paths else home.resolve()),
        "build_tree": workspace.inner(workspace.build_tree),
        "date_header": workspace.inner(_write_date_header(directory)),
        "gcc_specs": workspace.inner(specs),
    }


def _write_date_header(directory: Path) -> Path:
    """Write a header that gives the date and time macros the value of SOURCE_DATE_EPOCH.

    sccache 0.16 keeps that variable from the compiler, and gcc takes __TIMESTAMP__ from a file's
    time, which no key holds.
    """
    # asctime gives "Sat Jan  1 00:00:00 2000", whose fields have the widths that C's macros have.
    stamp = time.asctime(time.gmtime(source_date_epoch()))
    macros = {
        "__DATE__": f"{stamp[4:10]} {stamp[20:]}",
        "__TIME__": stamp[11:19],
        "__TIMESTAMP__": stamp,
    }
    text = "#pragma GCC system_header\n"
    for name, value in macros.items():
        text += f'#undef {name}\n#define {name} "{value}"\n'
    header = directory / "date.h"
    header.write_text(text)
    return header


@contextlib.contextmanager
def _short_path_to(directory: Path) -> Iterator[Path]:
    """Yield a path to a directory by way of /proc, since a socket's may not exceed 107 bytes."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{descriptor}")
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _sccache_server(
    workspace: Workspace, variables: Mapping[str, str], *, is_ready: Callable[[], bool]
) -> Iterator[None]:
    """Run sccache's server for the block.

    One that a compiler started would outlive the build, and may hold that compiler's output open.
    """
    env = {
        **workspace.variables,
        **variables,
        **workspace.make_private_directories(),
        "SCCACHE_START_SERVER": "1",
        "SCCACHE_NO_DAEMON": "1",
    }
    with running([sccache_program()], cwd=workspace.directory, env=env, watched=True) as process:
        while not is_ready() and process.poll() is None:
            time.sleep(0.01)
        yield
