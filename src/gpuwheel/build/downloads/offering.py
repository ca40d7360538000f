"""Put the pinned downloads of one build in place, and start its proxy."""

import contextlib
import json
import logging
import shlex
import shutil
import sys
import tarfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from gpuwheel.build.workspace import Workspace
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import capture
from gpuwheel.matrix.schema import Download
from gpuwheel.toolchains.downloads import File, download

logger = logging.getLogger(__name__)

# A container has a loopback interface of its own, so any port will do.
_CONTAINER_PORT = 3128
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
)


@contextlib.contextmanager
def with_downloads(
    workspace: Workspace, downloads: Mapping[str, Download], *, in_container: bool
) -> Iterator[Workspace]:
    """Yield the workspace with its downloads in place. The project must have been copied."""
    if not downloads:
        yield workspace
        return
    directory = workspace.directory / "downloads"
    (directory / "files").mkdir(parents=True)
    cmake_arguments = []
    for name, wanted in downloads.items():
        file = directory / "files" / wanted.sha256
        shutil.copyfile(cached_download(name, wanted), file)
        if wanted.into:
            _put_into_project(file, workspace, wanted.into)
        if _is_archive(file):
            source = _unpack(file, directory / "sources" / name)
            definition = f"FETCHCONTENT_SOURCE_DIR_{name.upper()}={workspace.inner(source)}"
            cmake_arguments.append("-D" + definition.replace("\\", "/"))
    # The matrix's own definitions come later, and so win.
    cmake_arguments.append(workspace.variables.get("CMAKE_ARGS", ""))
    workspace = workspace.adding({"CMAKE_ARGS": " ".join(cmake_arguments).strip()})

    if sys.platform == "win32":
        # Programs there take their certificates from the system, which a build must not change.
        yield workspace
        return
    files = {wanted.url: wanted.sha256 for wanted in downloads.values()}
    (directory / "urls.json").write_text(json.dumps(files), "utf-8")
    with _with_proxy(workspace, directory, in_container=in_container) as with_proxy:
        yield with_proxy


def cached_download(name: str, wanted: Download) -> Path:
    """Return a download's path in the cache, which fetches and checks it first if need be."""
    file_name = PurePosixPath(urlsplit(wanted.url).path).name or name
    try:
        return download(File(file_name, wanted.sha256, wanted.url))
    except (GpuwheelError, OSError) as error:
        raise GpuwheelError(f"project.downloads.{name}: {error}") from None


def _is_archive(file: Path) -> bool:
    return zipfile.is_zipfile(file) or tarfile.is_tarfile(file)


def _put_into_project(file: Path, workspace: Workspace, inner_path: str) -> None:
    target = workspace.working_directory / inner_path
    if not target.resolve().is_relative_to(workspace.project.resolve()):
        raise GpuwheelError(f"cannot put a download into {inner_path}, which leads out of the copy")
    if _is_archive(file):
        unpacked = _unpack(file, workspace.directory / "unpacked")
        shutil.copytree(unpacked, target, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(workspace.directory / "unpacked")
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def _unpack(archive: Path, directory: Path) -> Path:
    """Unpack an archive, and return its one top directory or else the given one, as CMake does."""
    directory.mkdir(parents=True)
    try:
        if tarfile.is_tarfile(archive):
            shutil.unpack_archive(archive, directory, "tar", filter="data")
        else:
            shutil.unpack_archive(archive, directory, "zip")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise GpuwheelError(f"cannot unpack the download {archive.name}: {error}") from None
    entries = list(directory.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else directory


@contextlib.contextmanager
def _with_proxy(
    workspace: Workspace, directory: Path, *, in_container: bool
) -> Iterator[Workspace]:
    """Run the proxy in gpuwheel, or else in the container, which cannot reach the host."""
    from gpuwheel.build.downloads import proxy_main  # Few builds need an HTTP server.

    toolchain = workspace.toolchain
    openssl = toolchain.prefix / "bin/openssl"
    capture(proxy_main.authority_command(toolchain.on_disk(openssl), directory))
    script = Path(shutil.copy(proxy_main.__file__, directory))

    def using(port: int) -> Workspace:
        address = f"http://127.0.0.1:{port}"
        variables = dict.fromkeys(("http_proxy", "https_proxy", "HTTPS_PROXY"), address)
        authority = workspace.inner(directory / proxy_main.AUTHORITY)
        variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, authority)
        return workspace.adding(variables, [workspace.share(directory)])

    # The proxy lists each URL that it has refused here, which is the best hint at what to pin.
    refusals = workspace.directory / "refused.txt"
    refusals.touch()
    try:
        if in_container:
            command = [toolchain.base_python, "-I", workspace.inner(script), _CONTAINER_PORT]
            command += [openssl, workspace.inner(refusals)]
            shared = using(_CONTAINER_PORT).adding({}, [workspace.share(refusals, writable=True)])
            yield replace(shared, container_start=shlex.join(map(str, command)))
        else:
            with proxy_main.PinnedFiles(
                0, directory, toolchain.on_disk(openssl), refusals
            ) as server:
                threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
                try:
                    yield using(server.server_port)
                finally:
                    server.shutdown()
    finally:
        for url in dict.fromkeys(refusals.read_text("utf-8").split()):
            workspace.log(f"gpuwheel: refused to download {url}, which is not pinned")
