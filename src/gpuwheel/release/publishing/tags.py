"""Read the version in a tag, compare it with the wheels', and order it among other tags."""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list

# A version starts at a number with a dot in it. Failing that, it is a lone number, as in v2.
_DOTTED_START = re.compile(r"(?:(?<![a-z])v)?[0-9]+\.[0-9]", re.IGNORECASE)
_LONE_START = re.compile(r"(?<![a-z0-9])v?[0-9]", re.IGNORECASE)
_POSSIBLE_END = re.compile(r"[-_+/]|\.(?![0-9])|$")


@dataclass(frozen=True)
class ReleaseTag:
    """A tag, such as v1.2, mylib/1.2.0-rc.1 or v1.2-cu130."""

    name: str
    prefix: str
    """What stands before the version, less any "v". In one repository it tells projects apart."""
    version: Version | None
    """It is None for a tag such as "nightly"."""

    @classmethod
    def parse(cls, name: str) -> "ReleaseTag":
        start = _DOTTED_START.search(name) or _LONE_START.search(name)
        if not start:
            return cls(name, name, None)
        prefix = name[: start.start()]
        rest = name[start.start() :]
        # The longest reading wins, so that v1.0-rc1 is a pre-release and v1.0-cu130 is 1.0.
        for end in reversed(list(_POSSIBLE_END.finditer(rest))):
            with contextlib.suppress(InvalidVersion):
                return cls(name, prefix, Version(Version(rest[: end.start()]).public))
        return cls(name, name, None)

    @property
    def is_prerelease(self) -> bool:
        """Whether the version is an alpha, a beta, a release candidate or a development release."""
        return bool(self.version and self.version.is_prerelease)

    def highest_above(self, names: Iterable[str]) -> str | None:
        """Return the tag that has the better claim to be the latest release, if there is one.

        That is the project's highest final version, unless this is a final one and no lower.
        """
        if self.version is None:
            return None
        finals = {}
        for other in map(ReleaseTag.parse, names):
            if other.version and not other.is_prerelease and other.prefix == self.prefix:
                finals[other.version] = other.name
        if finals and (self.is_prerelease or max(finals) > self.version):
            return finals[max(finals)]
        return None


def check_tag(tag: ReleaseTag, versions: Collection[Version]) -> list[Finding]:
    """Report a tag that names another version than the wheels have.

    Where a release holds several projects, the tag may name the version of any of them.
    """
    if tag.version is None or not versions:
        message = f"The tag {tag.name} was not compared with the release, since "
        message += "it names no version." if versions else "that has no wheel."
        return [Finding("note", "not-judged", message)]
    if tag.version in versions:
        return []
    message = (
        f"The tag {tag.name} names the version {tag.version}, but the wheels have "
        f"{comma_list(sorted(versions))}. Change the project's version or the tag, and push the "
        "tag again."
    )
    return [Finding("error", "tag-mismatch", message)]
