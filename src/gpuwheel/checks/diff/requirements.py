"""Compare what two wheels require: other packages, and a version of Python."""

import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.binaries.distribution import Distribution
from gpuwheel.checks.diff.change import Change

_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")
_LOWER_BOUNDS = (">=", ">", "==", "~=")
_ANY_VERSION = Version("0")


def requirement_changes(old: Distribution | None, new: Distribution | None) -> Iterator[Change]:
    """Report the requirements that came or went, and each minimum version that moved."""
    if old is None or new is None:
        return
    yield from _floor_change("Python", _python_floor(old), _python_floor(new), minor=False)

    old_floors = _floors(old, old.name)
    new_floors = _floors(new, old.name)
    for (name, extra), before in old_floors.items():
        title = _title(name, extra)
        # What an extra used to bring may now be installed for everyone.
        now = new_floors.get((name, extra), new_floors.get((name, "")))
        if now is None:
            yield Change.of_presence("requirement", title, lost=True, minor=bool(extra))
        elif not (_is_own_version(before, old) and _is_own_version(now, new)):
            yield from _floor_change(title, before, now, minor=bool(extra))
    for name, extra in new_floors:
        if (name, extra) not in old_floors:
            yield Change.of_presence("requirement", _title(name, extra), lost=False)


def _title(name: str, extra: str) -> str:
    return f"{name} (for the extra {extra})" if extra else name


def _floor_change(name: str, old: Version, new: Version, *, minor: bool) -> Iterator[Change]:
    if old != new:
        before, now = ("any" if floor == _ANY_VERSION else str(floor) for floor in (old, new))
        is_raised = new > old
        yield Change(
            kind="floor", lost=is_raised, name=name, old=before, new=now, minor=minor and is_raised
        )


def _floors(distribution: Distribution, own_name: str) -> dict[tuple[str, str], Version]:
    """Return the oldest version that is admitted, by the package's name and the extra.

    A package can be listed once for each Python or platform, and then the oldest counts. A line
    that is not valid is compared as text. An extra that requires the distribution itself is filed
    under `own_name`, so that renaming a wheel loses no requirement.
    """
    floors: dict[tuple[str, str], Version] = {}
    for text in distribution.requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            floors[text, ""] = _ANY_VERSION
            continue
        extra = _EXTRA.search(str(requirement.marker or ""))
        name = canonicalize_name(requirement.name)
        if name == canonicalize_name(distribution.name):
            name = canonicalize_name(own_name)
        key = (name, canonicalize_name(extra[1]) if extra else "")
        floor = _floor_of(requirement.specifier)
        floors[key] = min(floor, floors.get(key, floor))
    return floors


def _floor_of(specifiers: SpecifierSet) -> Version:
    bounds = [each.version for each in specifiers if each.operator in _LOWER_BOUNDS]
    # A local version names a build, such as cu128, and is no older or newer than another.
    versions = [Version(Version(bound.removesuffix(".*")).public) for bound in bounds]
    return max(versions, default=_ANY_VERSION)


def _python_floor(distribution: Distribution) -> Version:
    try:
        return _floor_of(SpecifierSet(distribution.requires_python or ""))
    except InvalidSpecifier:  # pip ignores such a value too.
        return _ANY_VERSION


def _is_own_version(floor: Version, distribution: Distribution) -> bool:
    """Say whether a floor is the wheel's own version, as for packages released together."""
    try:
        own = Version(distribution.version).release
    except InvalidVersion:
        return False
    return len(floor.release) > 1 and own[: len(floor.release)] == floor.release
