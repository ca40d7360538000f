"""Tell the user what a run is about to download, and get its first wheel out early."""

import logging
from collections.abc import Collection

from gpuwheel.build.context import CellBuild
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.progress import Progress
from gpuwheel.core.text import comma_list, counted
from gpuwheel.toolchains.sizes import pending_downloads

logger = logging.getLogger(__name__)


def announce_downloads(builds: Collection[CellBuild], progress: Progress) -> None:
    """Say how much the toolchains that are not installed yet will download, if there are any."""
    pending = pending_downloads(build.toolchain for build in builds)
    if not pending.toolchains:
        return
    from humanize import naturalsize  # Most runs have nothing to announce.

    text = f"{counted(len(pending.toolchains), 'toolchain')} to install, once"
    if pending.megabytes_by_file:
        text += f": about {naturalsize(pending.bytes, format='%.1f')} to download"
    uncounted = []
    if any(build.toolchain.traits.needs_container for build in builds):
        uncounted.append("images")
    if any(build.toolchain.locked.unlocked for build in builds):
        uncounted.append("PyTorch's nightlies")
    if uncounted:
        text += f", not counting {' or '.join(uncounted)}"
    if pending.unmeasured:
        names = comma_list(sorted(pending.unmeasured))
        text += f". The lock has no sizes for {names}; `gpuwheel lock --complete` adds them"
    progress.announce(f"{text}.")


def smallest_download_first(builds: dict[str, CellBuild]) -> dict[str, CellBuild]:
    """Order the builds by how much each must download before it can start."""
    toolchains = {build.toolchain.key: build.toolchain for build in builds.values()}
    sizes = {key: pending_downloads([toolchain]).bytes for key, toolchain in toolchains.items()}

    def bytes_to_download(cell_id: str) -> int:
        return sizes[builds[cell_id].toolchain.key]

    return {cell_id: builds[cell_id] for cell_id in sorted(builds, key=bytes_to_download)}


def install_first_toolchain(builds: Collection[CellBuild]) -> None:
    """Install the first build's toolchain before any build starts.

    Toolchains are installed one at a time. Among builds that start together, the largest download
    could otherwise get ahead, and keep all the others waiting.
    """
    if len({build.toolchain.key for build in builds}) < 2:
        return
    first = next(iter(builds))
    # What `setup` prints belongs in the cell's log, which is not open yet.
    if first.toolchain.is_installed or first.toolchain.setup:
        return
    first.report_step(f"installing the toolchain {first.toolchain.locked.name}")
    try:
        first.toolchain.install(None, first.report_line)
    except (GpuwheelError, OSError) as error:
        # The cell's own build will meet the same error, and record it.
        logger.debug("%s: cannot install its toolchain: %s", first.name, error)
