"""List what a build would fetch, since a build has no network."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.errors import Location
from gpuwheel.project.init.remarks import Remarks
from gpuwheel.project.init.tracing.trace import NeededDownload, Trace, is_file, read_script


def find_downloads(traces: Sequence[Trace], remarks: Remarks) -> list[NeededDownload]:
    """Return the downloads of all cells, and warn of each that the user must still pin."""
    downloads: dict[str, NeededDownload] = {}
    for trace in traces:
        for download in trace.downloads.values():
            name = re.sub(r"[^\w-]+", "-", download.name, flags=re.ASCII).strip("-") or "file"
            url = download.url if re.fullmatch(r"https?://[^\s/]+/\S*", download.url) else ""
            sha256 = download.sha256 if re.fullmatch(r"[0-9a-f]{64}", download.sha256) else ""
            downloads.setdefault(name, replace(download, name=name, url=url, sha256=sha256))

    for name, download in downloads.items():
        table = f"[project.downloads.{name}]"
        if download.url and download.sha256:
            remarks.guessed(f"The build downloads {name}, so {table} pins it.", download.where)
        else:
            lacking = "SHA-256" if download.url else "URL and SHA-256"
            remarks.unknown(
                f"The build seems to download {name}, and a build has no network. Give its "
                f"{lacking} in {table}, which is commented out.",
                download.where,
            )
    return list(downloads.values())


def empty_submodules(traces: Sequence[Trace], root: Path, remarks: Remarks) -> list[NeededDownload]:
    """Warn of each git submodule that the build files name, and that is not checked out."""
    path = root / ".gitmodules"
    if not is_file(path):
        return []
    scratch = Trace(root)
    scripts = {script for trace in traces for script in trace.scripts}
    build_text = "\n".join(read_script(script, scratch) for script in sorted(scripts))

    stubs = []
    for place in re.findall(r"(?m)^\s*path\s*=\s*(\S+)", read_script(path, scratch)):
        directory = root / place
        if directory.name not in build_text or any(directory.glob("*")):
            continue
        remarks.unknown(
            f"The submodule {place} is empty. Run `git submodule update --init --recursive`, and "
            "then `gpuwheel init --force`, since what it holds may change the matrix.",
            Location(path),
        )
        name = re.sub(r"[^\w-]+", "-", directory.name, flags=re.ASCII)
        stubs.append(NeededDownload(name=name, url="", into=place, where=Location(path)))
    return stubs
