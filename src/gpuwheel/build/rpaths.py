"""Set the RPATHs of an unpacked wheel's binaries.

Afterwards they look for libraries in the wheel itself and in the wheels that it requires, and
nowhere on the machine that built them.
"""

import logging
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from gpuwheel.binaries.elf_dynamic import DynamicLinks, read_dynamic_links
from gpuwheel.core.process import capture

logger = logging.getLogger(__name__)

_HOST_MACHINES = ("x86_64", "aarch64")
_RELATIVE_ENTRY = re.compile(r"\$(ORIGIN|\{ORIGIN\})(/|$)")


def find_linked_binaries(tree: Path) -> dict[Path, DynamicLinks]:
    """Read every dynamically linked ELF file for the host in a directory tree."""
    binaries = {}
    for path in sorted(tree.rglob("*")):
        links = read_dynamic_links(path) if path.is_file() else None
        # Only these are our own builds. Patching any other ELF file, such as device code, could
        # break it.
        if links and links.machine in _HOST_MACHINES:
            binaries[path] = links
    return binaries


def set_rpaths(
    tree: Path,
    binaries: Mapping[Path, DynamicLinks],
    library_directories: Sequence[str],
    patchelf: Path,
) -> None:
    """Drop each binary's absolute RPATH entries, and add some directories of site-packages.

    Every binary gets all the directories, because one that opens a library at run time does not
    name it among those that it needs.
    """
    for path, links in binaries.items():
        member = path.relative_to(tree)
        entries = rpath_for(member, [*links.rpath, *links.runpath], library_directories)
        write_rpath(path, links, entries, patchelf)


def write_rpath(path: Path, links: DynamicLinks, entries: list[str], patchelf: Path) -> None:
    """Give a binary these RPATH entries, unless it has exactly those."""
    old_entries = [*links.rpath, *links.runpath]
    if entries == old_entries:
        return
    logger.debug("changing the RPATH of %s from %s to %s", path.name, old_entries, entries)
    if entries:
        # RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH and whatever toolkit that names.
        capture([patchelf, "--force-rpath", "--set-rpath", ":".join(entries), path])
    else:
        capture([patchelf, "--remove-rpath", path])


def relative_entries(entries: Iterable[str]) -> list[str]:
    """Keep the RPATH entries that start from the binary's own directory."""
    return [entry for entry in entries if _RELATIVE_ENTRY.match(entry)]


def rpath_for(
    member: Path, old_entries: Iterable[str], library_directories: Iterable[str]
) -> list[str]:
    """Return the RPATH entries for the binary that has this path within its wheel."""
    entries = relative_entries(old_entries)
    origin = _installed_directory(member)
    if origin is not None:
        for directory in library_directories:
            entries.append("$ORIGIN/" + posixpath.relpath(f"/{directory}", f"/{origin}"))
    return list(dict.fromkeys(entries))


def _installed_directory(member: Path) -> PurePosixPath | None:
    """Return a file's directory relative to site-packages, or None if it is installed elsewhere."""
    parts = member.parent.parts
    if not parts or not parts[0].endswith(".data"):
        return PurePosixPath(*parts)
    # <name>.data/<scheme>/... is installed into that scheme's directory, such as the scripts'.
    if parts[1] in ("platlib", "purelib"):
        return PurePosixPath(*parts[2:])
    return None
