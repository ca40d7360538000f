"""Keep a shard's placeholders out of an artifact, should any have outlived the shard."""

import mmap
from pathlib import Path

from gpuwheel.build.shim.inside.shards import placeholders
from gpuwheel.core.errors import GpuwheelError

_BINARY_STARTS = (b"\x7fELF", placeholders.ARCHIVE)


def refuse_placeholders(tree: Path) -> None:
    """Raise if a placeholder has gone into any binary of an artifact's tree.

    A shard writes none outside its workspace. But a build that runs on the host may copy one there,
    as by installing a library, and a later build may then find it.
    """
    for path in tree.rglob("*"):
        if path.is_file() and not path.is_symlink() and _holds_placeholder(path):
            raise GpuwheelError(
                f"{path.relative_to(tree)} was made from a placeholder that a shard has left",
                tip="Delete what the build has stored outside the project, and build again.",
            )


def _holds_placeholder(path: Path) -> bool:
    with path.open("rb") as file:
        if not file.read(8).startswith(_BINARY_STARTS):
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(placeholders.MARK.encode()) >= 0
