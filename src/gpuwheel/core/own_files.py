"""Tell one copy of gpuwheel from another, for the keys of what it remembers between runs."""

import functools
from pathlib import Path

from gpuwheel.core.files import digest_of, sha256_of


@functools.cache
def own_files_digest() -> str:
    """Return a digest of gpuwheel's own files.

    The version number would not do, since a checkout of gpuwheel changes under one version.
    """
    package = Path(__file__).parent.parent
    files = {}
    for path in package.rglob("*.*"):
        if "__pycache__" not in path.parts and path.is_file():
            files[path.relative_to(package).as_posix()] = sha256_of(path)
    return digest_of(files)
