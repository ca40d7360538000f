"""Check a release against the limits of each place that it goes to, before it goes to any."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.ci.services import SERVICES
from gpuwheel.release.gate import Verdict
from gpuwheel.release.publishing.files import ReleaseFile, going_to, release_files

_MIB = 1024**2
_GIB = 1024**3

PYPI_FILE_BYTES = 100 * _MIB
PYPI_PROJECT_BYTES = 10 * _GIB
GITHUB_ASSET_BYTES = 2 * _GIB - 1
GITHUB_MOST_ASSETS = 1000
GITHUB_GIT_FILE_BYTES = 100 * _MIB
GITLAB_PACKAGE_FILE_BYTES = 5 * _GIB

# The report and the receipt.
_FILES_BESIDES_PACKAGES = 2


@dataclass(frozen=True)
class _FileLimit:
    place: str
    most_bytes: int
    remedy: str


def with_limits_checked(verdict: Verdict, matrix: Matrix, service: str | None = None) -> Verdict:
    """Add the findings about the places under `publish` in [ci] to the gate's verdict.

    Without a `service`, it is the one whose job this is, or those that have a pipeline here. If
    there is none, what either of them would refuse is a warning.
    """
    files = release_files(verdict)
    findings: list[Finding] = []
    if "pypi" in matrix.ci.publish:
        findings += _check_pypi(going_to("pypi", files), matrix)
    if findings and matrix.index.selector:
        # Making the selectors reads every wheel, so it is done only where it can matter.
        findings = list(_check_pypi(_beside_selectors(verdict, matrix), matrix))
    if matrix.ci.publish:
        findings += _check_names(files)
    services = [service] if service else _services_in_use()
    for name in services or SERVICES:
        severity: Severity = "error" if services else "warning"
        if "release" in matrix.ci.publish:
            found = _RELEASE_CHECKS[name](going_to("release", files), matrix)
            findings += [replace(finding, severity=severity) for finding in found]
    # In GitLab's own gate job, whatever has arrived was small enough.
    if "gitlab" in services and not os.environ.get("GITLAB_CI"):
        directories = {file.path.parent for file in files if file.subject}
        findings += check_job_artifacts(sorted(directories), matrix)

    findings = verdict.waive(findings)
    cells = []
    for cell in verdict.cells:
        own = [finding for finding in findings if finding.cell == cell.state.cell.id]
        cells.append(replace(cell, findings=cell.findings + own))
    externals = []
    for external in verdict.externals:
        own = [finding for finding in findings if finding.cell == external.external.id]
        externals.append(replace(external, findings=external.findings + own))
    ids = {cell.state.cell.id for cell in cells} | {each.external.id for each in externals}
    others = verdict.release_findings + [each for each in findings if each.cell not in ids]
    return replace(verdict, cells=cells, externals=externals, release_findings=others)


def _services_in_use() -> list[str]:
    for name, variable in (("github", "GITHUB_ACTIONS"), ("gitlab", "GITLAB_CI")):
        if os.environ.get(variable):
            return [name]
    return [name for name, each in SERVICES.items() if (each.directory / each.file_name).exists()]


def _beside_selectors(verdict: Verdict, matrix: Matrix) -> list[ReleaseFile]:
    """Return the files that still go to PyPI where the selectors do, which are small."""
    from gpuwheel.release.index.selector_sdist import write_selectors  # The gate rarely needs it.

    with scratch_directory() as scratch:
        withheld = write_selectors(verdict, matrix, scratch, url="https://example.invalid").withheld
    return [file for file in going_to("pypi", release_files(verdict)) if file.name not in withheld]


def _check_names(files: Iterable[ReleaseFile]) -> Iterator[Finding]:
    """Report files that have one name, since every place keeps its files side by side."""
    first_by_name: dict[str, ReleaseFile] = {}
    for file in files:
        first = first_by_name.setdefault(file.name, file)
        if first is not file:
            message = f"{first.subject} gave {file.name} too. Give each its own `label`."
            yield Finding("error", "wheel-name-shared", message, file.subject, waivable=False)


def _check_pypi(files: Sequence[ReleaseFile], matrix: Matrix) -> Iterator[Finding]:
    remedy = "Make it smaller, or ask PyPI for more and set `max-pypi-file` under [publishing]."
    most_bytes = matrix.publishing.max_pypi_file or PYPI_FILE_BYTES
    yield from _check_sizes(files, _FileLimit("PyPI", most_bytes, remedy))

    totals: dict[str, int] = {}
    for file in files:
        project = file.name.partition("-")[0]
        totals[project] = totals.get(project, 0) + file.size
    for project, total in totals.items():
        if total > PYPI_PROJECT_BYTES:
            message = (
                f"This release of {project} has {_in_units(total)}, and PyPI keeps "
                f"{_in_units(PYPI_PROJECT_BYTES)} of a project. Ask PyPI for more, and waive this."
            )
            yield Finding("error", "size-limit", message)


def _check_github_release(files: Sequence[ReleaseFile], matrix: Matrix) -> Iterator[Finding]:
    remedy = "Build it for fewer targets, or split it into several cells."
    yield from _check_sizes(files, _FileLimit("a release on GitHub", GITHUB_ASSET_BYTES, remedy))

    count = len(files) + _FILES_BESIDES_PACKAGES
    counting = "the report and the receipt"
    if "index" in matrix.ci.publish:
        count += len(going_to("index", files))
        counting = f"each wheel's .metadata, {counting}"
    if count > GITHUB_MOST_ASSETS:
        message = (
            f"The release has {count:,} files, counting {counting}, and GitHub takes "
            f"{GITHUB_MOST_ASSETS:,}. Release fewer cells."
        )
        yield Finding("error", "size-limit", message)


def _check_gitlab_release(files: Sequence[ReleaseFile], matrix: Matrix) -> Iterator[Finding]:
    remedy = "If your GitLab takes more, set `max-package-file` under [publishing]."
    most_bytes = matrix.publishing.max_package_file or GITLAB_PACKAGE_FILE_BYTES
    return _check_sizes(files, _FileLimit("GitLab's package registry", most_bytes, remedy))


_RELEASE_CHECKS = {"github": _check_github_release, "gitlab": _check_gitlab_release}


def _check_sizes(files: Iterable[ReleaseFile], limit: _FileLimit) -> Iterator[Finding]:
    for file in files:
        if file.size > limit.most_bytes:
            message = (
                f"{file.name} has {_in_units(file.size)}, and {limit.place} takes files of up to "
                f"{_in_units(limit.most_bytes)}. {limit.remedy}"
            )
            yield Finding("error", "size-limit", message, file.subject)


def check_job_artifacts(directories: Iterable[Path], matrix: Matrix) -> list[Finding]:
    """Warn of each directory of the wheelhouse that GitLab would not take from its job.

    This is no error, since only GitLab knows the project's real limit, and it fails the job itself.
    """
    most_bytes = matrix.publishing.max_job_artifacts or _gitlab_default()
    findings = []
    for directory in directories:
        # Logs shrink to little in the job's archive, and packages hardly at all.
        packages = [*directory.glob("*.whl"), *directory.glob("*.tar.gz")]
        size = sum(path.stat().st_size for path in packages)
        if size > most_bytes:
            message = (
                f"Its job hands on {_in_units(size)}, and GitLab takes {_in_units(most_bytes)} of "
                "artifacts from a job. Have that raised, and set `max-job-artifacts` under "
                "[publishing]."
            )
            findings.append(Finding("warning", "size-limit", message, directory.name))
    return findings


def check_shard_artifact(size: int, cell_id: str, matrix: Matrix) -> list[Finding]:
    """Warn of a shard whose objects GitLab would not take, so that its work would be lost."""
    most_bytes = matrix.publishing.max_job_artifacts or _gitlab_default()
    if size <= most_bytes:
        return []
    message = (
        f"This shard hands on {_in_units(size)}, and GitLab takes {_in_units(most_bytes)} of "
        "artifacts from a job. Set more `shards`, or share a compile cache. Or have the limit "
        "raised, and set `max-job-artifacts` under [publishing]."
    )
    return [Finding("warning", "size-limit", message, cell_id)]


def max_site_bytes(matrix: Matrix, service: str) -> int:
    """Return the size of the largest Pages site that a service deploys."""
    defaults = {"github": _GIB, "gitlab": _gitlab_default()}
    return matrix.publishing.max_site or defaults[service]


def check_site(site: Path, most_bytes: int, most_file_bytes: int | None = None) -> list[Finding]:
    """Report a Pages site that is too large. That is known only once earlier releases are in it."""
    paths = [path for path in site.rglob("*") if path.is_file() and not path.is_symlink()]
    total = sum(path.stat().st_size for path in paths)
    findings = []
    if total > most_bytes:
        message = (
            f"The Pages site would have {_in_units(total)}, and may have {_in_units(most_bytes)}. "
            "If yours may have more, set `max-site` under [publishing]."
        )
        findings.append(Finding("error", "size-limit", message))
    for path in paths:
        if most_file_bytes and path.stat().st_size > most_file_bytes:
            message = (
                f"{path.relative_to(site).as_posix()} would have {_in_units(path.stat().st_size)}, "
                f"and a branch takes files of up to {_in_units(most_file_bytes)}. Remove old "
                "releases from the index."
            )
            findings.append(Finding("error", "size-limit", message))
    return findings


def _gitlab_default() -> int:
    """Return GitLab's limit on a job's artifacts, which is also its limit on a Pages site."""
    is_self_managed = os.environ.get("CI_SERVER_HOST", "gitlab.com") != "gitlab.com"
    return 100 * _MIB if is_self_managed else _GIB


def _in_units(size: int) -> str:
    """Write a size in binary units, in which the services count whatever they call them."""
    import humanize  # Most runs report no size, and need not pay for this import.

    return humanize.naturalsize(size, binary=True)
