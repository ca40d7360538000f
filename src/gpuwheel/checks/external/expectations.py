"""Compare the wheels of an external with what the matrix and the release call for."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.binaries.distribution import Distribution
from gpuwheel.checks.external.validity import distribution_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.externals import External
from gpuwheel.project.pyproject import read_pyproject


@dataclass(frozen=True)
class ReleaseIdentity:
    """What a release's wheels are called. A field is empty where that is not known."""

    names: frozenset[str] = frozenset()
    """The normalised names of its distributions."""
    versions: frozenset[Version] = frozenset()
    """Its version, without any local part."""

    @classmethod
    def of(
        cls, project: Path, cells: Sequence[Cell], wheels: Collection[WheelName] = ()
    ) -> "ReleaseIdentity":
        """Go by the wheels of the cells, and for the rest by what pyproject.toml states."""
        table = read_pyproject(project).table("project")
        # A command before the build may rewrite either field.
        if any(cell.settings.before_build for cell in cells):
            table = {}
        renamed = {canonicalize_name(cell.settings.name) for cell in cells if cell.settings.name}
        names = {wheel.project for wheel in wheels} - renamed
        if isinstance(table.get("name"), str):
            names.add(canonicalize_name(table["name"]))
        if names:
            names |= renamed

        versions = {_public(wheel.version) for wheel in wheels}
        if not versions and isinstance(table.get("version"), str):
            try:
                versions = {_public(table["version"])}
            except InvalidVersion:
                versions = set()  # The build back end refuses it.
        return cls(frozenset(names), frozenset(versions))


def _public(version: str) -> Version:
    return Version(Version(version).public)


def check_expectations(
    external: External, wheels: Sequence[Path], release: ReleaseIdentity
) -> list[Finding]:
    """Report each valid wheel that is not what was asked for, and each that is lost."""
    names = [WheelName.parse(path.name) for path in wheels]
    findings = []
    for path, name in zip(wheels, names, strict=True):
        problems = [
            *_check_name(external, name, release),
            *_check_tags(external, name),
            *_check_torch(external, distribution_of(path)),
        ]
        for problem in problems:
            message = f"{path.name} {problem}"
            findings.append(Finding("error", "wheel-unexpected", message, external.id))

    versions = {_public(name.version) for name in names}
    if len(versions) > 1 and not release.versions:
        message = f"Its wheels have the versions {comma_list(sorted(versions))}."
        findings.append(Finding("error", "wheel-unexpected", message, external.id))
    lost = [
        pattern
        for pattern in external.settings.tags
        if not any(_matches(name, pattern) for name in names)
    ]
    if lost:
        message = f"None of its wheels has the tags {comma_list(lost)}, which `tags` lists."
        findings.append(Finding("error", "artifact-missing", message, external.id))
    return findings


def _check_name(external: External, name: WheelName, release: ReleaseIdentity) -> Iterator[str]:
    stated = external.settings.name
    names = {canonicalize_name(stated)} if stated else release.names
    if names and name.project not in names:
        yield (
            f"is not a wheel of {' or '.join(sorted(names))}. Narrow `files`, or set `name` if it "
            "is meant to differ."
        )
    if release.versions and _public(name.version) not in release.versions:
        yield f"is not of the release's version, {comma_list(sorted(release.versions))}."
    if name.local_version != external.label:
        found = f"the local version +{name.local_version}"
        yield (
            f"has {found if name.local_version else 'no local version'}, and `label` is "
            f'"{external.label}". gpuwheel changes no such wheel, so its build must set that.'
        )


def _check_tags(external: External, name: WheelName) -> Iterator[str]:
    patterns = external.settings.tags
    if patterns and not any(_matches(name, pattern) for pattern in patterns):
        yield "matches none of `tags`. Add its tags there, or narrow `files`."
    if external.python and not suits_python(name, external.python):
        yield f"cannot be installed on Python {external.python}."


def _matches(name: WheelName, pattern: str) -> bool:
    """Compare a pattern with the tags as they are written, and with each that they stand for."""
    spellings = [name.tag.lower(), *(str(tag) for tag in name.tags)]
    return any(fnmatchcase(spelling, pattern.lower()) for spelling in spellings)


def suits_python(name: WheelName, python: str) -> bool:
    """Say whether a CPython, such as 3.12 or 3.14t, takes a wheel on the wheel's own platform."""
    version = (3, int(python.removeprefix("3.").removesuffix("t")))
    abi = f"cp{python.replace('.', '')}"
    supported = {
        *tags.cpython_tags(version, [abi], name.platforms),
        *tags.compatible_tags(version, abi.removesuffix("t"), name.platforms),
    }
    return not supported.isdisjoint(name.tags)


def _check_torch(external: External, distribution: Distribution) -> Iterator[str]:
    """Report a wheel whose own requirement shuts out the PyTorch that it is listed for."""
    if external.torch is None:
        return
    release = external.torch.release
    candidates = [f"{release}.{patch}" for patch in range(10)]
    if external.torch != release:
        candidates = [str(external.torch)]
    for text in distribution.requirements:
        requirement = Requirement(text)
        if canonicalize_name(requirement.name) != "torch" or requirement.marker:
            continue
        # A pin such as ==2.9.0+cpu admits only that very spelling.
        pinned = [each.version for each in requirement.specifier if "+" in each.version]
        builds = [version for version in pinned if version.partition("+")[0] in candidates]
        if not any(requirement.specifier.contains(version) for version in candidates + builds):
            yield f"requires {requirement}, and `torch` is {external.torch}."
