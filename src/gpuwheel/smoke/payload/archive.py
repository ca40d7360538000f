"""Unpack an archive that is under test, and tell its tests where it is."""

import os
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

from .job import SmokeJob
from .origins import Installation

PREFIX_VARIABLE = "GPUWHEEL_PREFIX"


def unpack(job: SmokeJob, site_packages: Path) -> Installation:
    """Unpack the archive that the job's wheel has installed, and describe its files."""
    assert job.archive
    path = site_packages / job.archive
    with tarfile.open(path) as archive:
        # gpuwheel made the archive, and the kit has checked its hash. Python 3.10 has no filter.
        archive.extraction_filter = lambda member, _directory: member
        archive.extractall(path.parent)
    path.unlink()
    files = [file for file in path.parent.rglob("*") if file.is_file()]
    return Installation(files=sorted({os.path.realpath(file) for file in files}))


def variables(job: SmokeJob, site_packages: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which tests find the archive's programs and libraries."""
    assert job.archive
    (prefix,) = (site_packages / job.archive).parent.iterdir()
    libraries = [prefix / "lib", *(site_packages / name for name in job.vendor_directories)]
    search_paths = {"PATH": [prefix / "bin"]}
    if sys.platform == "win32":
        search_paths["PATH"] += libraries
    else:
        search_paths["LD_LIBRARY_PATH"] = libraries

    added = {PREFIX_VARIABLE: str(prefix)}
    for name, directories in search_paths.items():
        added[name] = os.pathsep.join(filter(None, [*map(str, directories), env.get(name)]))
    return added
