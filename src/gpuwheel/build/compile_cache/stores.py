"""Keep compiled objects by key: in a local directory, and optionally in a shared remote store."""

import contextlib
import io
import logging
import os
import re
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpuwheel.core.cache import cache_dir, mark_used
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import atomic_write, make_ignored_directory
from gpuwheel.core.masking import mask_secrets

logger = logging.getLogger(__name__)

OBJECT_KEY = re.compile(r"[0-9a-f]{32,128}")
"""The form of every key. Nothing else is stored, so a build cannot name any other file."""

_LARGEST_DIRECTORY_BYTES = 10 * 2**30
_MEMBER = "obj"
_OPENDAL_SCHEMES = {"gs": "gcs"}
_TIMEOUT_SECONDS = 30
_LONGEST_PROBLEM = 300


class SharedStore:
    """A store at a URL that machines share, reached through OpenDAL as sccache's own stores are.

    No build fails because of it: after an error it is left alone, and `problems` says why.
    OpenDAL's errors share no base class, which is why this class catches `Exception`.
    """

    def __init__(self, url: str) -> None:
        try:
            import opendal  # It is an optional dependency.
        except ImportError:
            tip = "Install gpuwheel with its extra `shared-cache`."
            raise InputError("a compile cache at a URL needs OpenDAL", tip=tip) from None

        scheme, _, rest = url.partition("://")
        opendal_url = f"{_OPENDAL_SCHEMES.get(scheme, scheme)}://{rest}"
        try:
            operator = opendal.Operator.from_uri(opendal_url, **_opendal_options(opendal_url))
        except Exception as error:
            message = f"cannot use the compile cache at {scheme}://: {_describe(error)}"
            raise InputError(message) from None

        timeouts = {"timeout": _TIMEOUT_SECONDS, "io_timeout": _TIMEOUT_SECONDS}
        self._operator = operator.layer(opendal.layers.TimeoutLayer(**timeouts))
        self._not_found_error = opendal.exceptions.NotFound
        self.problems: dict[str, str] = {}
        """Why the store was given up on, under the key "read" or "write"."""

    def get(self, name: str) -> bytes | None:
        """Return an object, or None if it is absent or the store cannot be read."""
        if "read" in self.problems:
            return None
        try:
            return self._operator.read(name)
        except self._not_found_error:
            return None
        except Exception as error:
            self._give_up("read", error)
            return None

    def put(self, name: str, data: bytes) -> None:
        """Store an object, unless reading or writing has already failed."""
        if self.problems:
            return
        try:
            self._operator.write(name, data)
        except Exception as error:
            self._give_up("write", error)

    def _give_up(self, action: str, error: Exception) -> None:
        self.problems[action] = _describe(error)
        logger.debug("cannot %s the shared compile cache: %s", action, self.problems[action])


def _opendal_options(url: str) -> dict[str, str]:
    """Return the settings that OpenDAL does not take from a URL by itself."""
    parts = urlsplit(url)
    options = {}
    if parts.username:
        options["username"] = unquote(parts.username)
    if parts.password:
        options["password"] = unquote(parts.password)
    region = os.environ.get("SCCACHE_REGION")
    if region and parts.scheme == "s3" and "region=" not in parts.query:
        options["region"] = region
    return options


def _describe(error: Exception) -> str:
    """Reduce an error of OpenDAL to its first line and its source.

    The rest is its context, which repeats the URL, and the URL's query may hold a secret key.
    """
    text = str(error)
    first_line = text.partition("\n")[0]
    sources = re.findall(r"^Source:\n +(.*)", text, re.MULTILINE)
    without_queries = re.sub(r"\?\S+", "", ": ".join([first_line, *sources]))
    return mask_secrets(without_queries)[:_LONGEST_PROBLEM]


@dataclass
class ObjectStore:
    """A directory of compiled objects, which may stand in front of a shared store."""

    directory: Path
    shared: SharedStore | None = None
    has_grown: bool = False
    """Whether this run has added an object to the directory."""

    def get(self, key: str) -> bytes | None:
        """Return an object, keeping a local copy of one that only the shared store has."""
        path = self.directory / _file_name(key)
        with contextlib.suppress(OSError):
            mark_used(path)
            return path.read_bytes()
        if not self.shared:
            return None
        data = self.shared.get(_file_name(key))
        if data:
            self._write_locally(key, data)
        return data

    def put(self, key: str, data: bytes) -> None:
        """Store an object, both locally and in the shared store."""
        self._write_locally(key, data)
        if self.shared:
            self.shared.put(_file_name(key), data)

    def load(self, key: str, *, newest: bool = False) -> bytes | None:
        """Return what `save` has stored, or None if that is absent or damaged.

        `newest` is for an entry that is rewritten, and asks the shared store before the local one.
        """
        entry = self.shared.get(_file_name(key)) if newest and self.shared else None
        entry = entry or self.get(key)
        return _unpack(entry) if entry else None

    def save(self, key: str, data: bytes) -> None:
        """Store data in the form of sccache's own entries, which compresses and checks them."""
        self.put(key, _pack(data))

    def trim(self) -> None:
        """Remove the least recently used objects until the directory is within its size limit."""
        if not self.has_grown:
            return
        # Another run may be trimming the same directory.
        with contextlib.suppress(OSError):
            paths = [p for p in self.directory.glob("??/*") if OBJECT_KEY.fullmatch(p.name)]
            stats = {path: path.stat() for path in paths}
            total_size = 0
            for path in sorted(paths, key=lambda path: stats[path].st_mtime, reverse=True):
                total_size += stats[path].st_size
                if total_size > _LARGEST_DIRECTORY_BYTES:
                    path.unlink()

    def _write_locally(self, key: str, data: bytes) -> None:
        self.has_grown = True
        path = self.directory / _file_name(key)
        # An object that cannot be kept only has to be compiled again.
        with contextlib.suppress(OSError), atomic_write(path) as partial:
            partial.write_bytes(data)


def _pack(data: bytes) -> bytes:
    import zstandard  # A run that has nothing to build need not wait for it.

    entry = io.BytesIO()
    with zipfile.ZipFile(entry, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MEMBER), zstandard.compress(data))
    return entry.getvalue()


def _unpack(entry: bytes) -> bytes | None:
    import zstandard

    try:
        with zipfile.ZipFile(io.BytesIO(entry)) as archive:
            return zstandard.decompress(archive.read(_MEMBER))
    except (zipfile.BadZipFile, zstandard.ZstdError, KeyError, EOFError, ValueError, RuntimeError):
        logger.debug("ignoring a damaged entry of the compile cache")
        return None


def _file_name(key: str) -> str:
    return f"{key[:2]}/{key}"


def open_object_store(location: str | None) -> ObjectStore | None:
    """Open the store that `--compile-cache` names, or return None to build without sccache.

    The location is a directory, a URL, "off", or None for the user's cache. With a URL, the user's
    cache stands in front of the shared store. On a Windows host, sccache is used only on request.
    """
    on_windows_host = sys.platform == "win32"
    if location == "off" or (on_windows_host and not location):
        logger.debug("the compile cache is off")
        return None
    if not location:
        return ObjectStore(cache_dir("objects"))
    if "://" in location:
        if on_windows_host:
            raise InputError("on Windows, the compile cache has to be a directory")
        return ObjectStore(cache_dir("objects"), SharedStore(location))
    directory = Path(location).expanduser().resolve()
    make_ignored_directory(directory)
    return ObjectStore(directory)
