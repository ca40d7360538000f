"""The cache of finished wheels and sdists. An entry is whole and undamaged, or it is a miss."""

import json
import logging
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.cache import cache_dir, mark_used
from gpuwheel.core.files import file_lock, remove_tree, sha256_of
from gpuwheel.core.process import Log

logger = logging.getLogger(__name__)

_MANIFEST = "entry.json"
_LOG = "log"
_COMPILER_CALLS = "compiler-calls"


@dataclass(frozen=True)
class CachedFile:
    """A file in the cache: an sdist, or the body of a wheel, which is all of it but the stamp."""

    path: Path
    toolchain_facts: dict[str, str]
    """The versions of the tools that built it, for the stamp."""

    @property
    def log(self) -> Path:
        """The log of the build that made it."""
        return self.path.with_name(_LOG)

    @property
    def compiler_calls(self) -> Path:
        """The record of that build's compiler calls. An sdist has none."""
        return self.path.with_name(_COMPILER_CALLS)


@dataclass(frozen=True)
class CacheEntry:
    """The place in the cache for what one set of inputs builds. Hold its lock to use it."""

    key: str

    @property
    def directory(self) -> Path:
        return cache_dir("builds") / self.key

    def lock(self, on_wait: Log) -> AbstractContextManager[None]:
        """Keep other runs out, so that two with the same inputs build only once."""
        return file_lock(self.directory.with_suffix(".lock"), on_wait)

    def get(self) -> CachedFile | None:
        """Return the cached file, or None if any file of the entry is missing or damaged."""
        try:
            manifest = json.loads((self.directory / _MANIFEST).read_bytes())
            for name, sha256 in manifest["files"].items():
                if sha256_of(self.directory / name) != sha256:
                    logger.debug("the cache entry %s has a damaged %s", self.key, name)
                    return None
        except (OSError, ValueError):
            return None
        mark_used(self.directory)
        return CachedFile(self.directory / manifest["product"], manifest["toolchain"])

    def put(
        self, file: Path, toolchain_facts: dict[str, str], log: Path, calls: Path | None = None
    ) -> CachedFile:
        """Move a file's whole directory into the cache, with copies of the build's log and calls.

        The directory is renamed, so it must already be on the cache's file system.
        """
        staging = file.parent
        shutil.copyfile(log, staging / _LOG)
        if calls:
            shutil.copyfile(calls, staging / _COMPILER_CALLS)
        hashes = {path.name: sha256_of(path) for path in staging.iterdir()}
        manifest = {"product": file.name, "toolchain": toolchain_facts, "files": hashes}
        (staging / _MANIFEST).write_text(json.dumps(manifest))
        remove_tree(self.directory)
        staging.rename(self.directory)
        return CachedFile(self.directory / file.name, toolchain_facts)
