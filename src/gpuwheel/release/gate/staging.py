"""Copy the files of a release into one directory, ready to be uploaded."""

import logging
from collections import Counter
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import copy_verified
from gpuwheel.release.gate.verdict import Verdict

logger = logging.getLogger(__name__)


def stage(verdict: Verdict, destination: Path) -> list[Path]:
    """Copy the artifacts and the sdists that were judged, and return the paths of the copies.

    The destination may hold nothing else, because a pipeline uploads all that it finds there.
    """
    paths = {}
    for artifact in [*verdict.artifacts, *verdict.sdists]:
        for path in artifact.packages:
            paths[path] = artifact.record.hashes[path.name]
    for wheel in verdict.external_wheels:
        paths[wheel.path] = wheel.sha256

    names = Counter(path.name for path in paths)
    repeated = [name for name, count in names.items() if count > 1]
    if repeated:
        raise GpuwheelError(f"several cells gave {repeated[0]}", tip="Give each its own `label`.")
    unexpected = [path for path in destination.glob("*") if path.name not in names]
    if unexpected:
        raise GpuwheelError(
            f"{unexpected[0]} would be published too", tip="Give --stage an empty directory."
        )

    try:
        for path, sha256 in paths.items():
            logger.debug("staging %s", path)
            copy_verified(path, destination / path.name, sha256)
    except (GpuwheelError, OSError):
        # Part of a release must not be taken for the whole.
        for path in paths:
            if path.parent.resolve() != destination.resolve():
                (destination / path.name).unlink(missing_ok=True)
        raise
    return [destination / name for name in sorted(names)]
