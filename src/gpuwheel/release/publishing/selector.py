"""Put the selector on PyPI in place of the sdist, once the index that it reads is served.

An upload to PyPI cannot be taken back, and until the index has the release, the selector would fail
every `pip install`.
"""

import logging
from collections.abc import Collection
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import first_few
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.gate import Verdict
from gpuwheel.release.index.catalogue import Catalogue
from gpuwheel.release.index.selector_sdist import write_selectors
from gpuwheel.release.publishing import api
from gpuwheel.release.publishing.files import ReleaseFile, going_to, release_files
from gpuwheel.release.publishing.service import PublishingJob

logger = logging.getLogger(__name__)

# GitHub Pages lets its caches keep a page for ten minutes.
_POLL_SECONDS = 15
_MOST_POLLS = 60


def files_for_pypi(
    job: PublishingJob, matrix: Matrix, verdict: Verdict, scratch: Path
) -> tuple[list[ReleaseFile], list[Finding]]:
    """Return the selectors and the wheels that may lie beside them, or else an error."""
    files = release_files(verdict)
    url = matrix.index.url or job.site.index_url()
    problem = "there is no Pages site"
    if url:
        # Only this pipeline's own index is sure to come by itself, so only that is waited for.
        polls = _MOST_POLLS if "index" in matrix.ci.publish else 1
        problem = _wait_until_served(url, going_to("index", files), polls, scratch)
    if problem:
        message = (
            f"The selector needs the index, but {problem}. Nothing went to PyPI. Have the index "
            "served to everyone, and run this job again."
        )
        return [], [Finding("error", "index-not-live", message, waivable=False)]

    selectors = write_selectors(verdict, matrix, scratch / "selectors", url=url)
    wheels = [file for file in going_to("pypi", files) if file.name not in selectors.withheld]
    return wheels + [ReleaseFile.of(path) for path in selectors.paths], []


def _wait_until_served(url: str, wheels: Collection[ReleaseFile], polls: int, scratch: Path) -> str:
    """Ask the index for the wheels as a user would, with no login. Return why it lacks them."""
    problem = _why_not_served(url, wheels, scratch)
    for _ in range(polls - 1):
        if not problem:
            break
        logger.debug("waiting for the index: %s", problem)
        api.pause(_POLL_SECONDS)
        problem = _why_not_served(url, wheels, scratch)
    return problem


def _why_not_served(url: str, wheels: Collection[ReleaseFile], scratch: Path) -> str:
    path = scratch / "served-index.json"
    try:
        api.RestApi(url, {}).download("index.json", path)
        listed = {(file.name, file.sha256) for file in Catalogue.read(path, "index").files}
    except InputError:
        # A private site, or one that is not there yet, may lead to a page for signing in.
        return f"{url}/index.json is not an index"
    except GpuwheelError as error:
        return str(error)
    missing = [file.name for file in wheels if (file.name, file.sha256) not in listed]
    return f"{url} does not list {first_few(missing)}" if missing else ""
