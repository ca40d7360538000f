"""Carry a debian/ directory from one version to the next, adding to its changelog."""

import email.utils
import re
from datetime import UTC, datetime, timedelta

from gpuwheel.distros.merge.merging import Lines, join_lines, split_lines
from gpuwheel.distros.merge.rules import UpdateRules, changelog_time

_CHANGELOG = "debian/changelog"
_SERIES = "debian/patches/series"
_ESSENTIAL = ("debian/control", "debian/rules", "debian/copyright", "debian/source/format")
_HEADING = re.compile(r"(?P<source>\S+) \((?P<epoch>[0-9]+:)?(?P<version>[^()\s]+)\)")
# What Debian adds to upstream's version when it repacks the archive.
_REPACKED = r"([+~](dfsg|ds|repack)[0-9.]*)?"
# What dpkg-buildpackage leaves in debian/, beside the packages' own directories.
_BUILD_PRODUCT = re.compile(
    r"debian/(files|debhelper-build-stamp|.*\.(substvars|debhelper(\.log)?))"
)


class DebianUpdateRules(UpdateRules):
    """All of debian/ is one package's."""

    def is_main(self, name: str) -> bool:
        return name in ("debian/rules", _SERIES, "debian/tests/control", "debian/tests/smoke")

    def is_essential(self, name: str) -> bool:
        return name in _ESSENTIAL

    def is_list(self, name: str) -> bool:
        return name == _SERIES

    def add_to_history(self, name: str, rendered: bytes, existing: bytes) -> bytes | None:
        """Put an entry for a new version above the changelog, whose own entries never change."""
        if name != _CHANGELOG:
            return None
        earlier = split_lines(existing)
        if not any(line.strip() for line in earlier):
            return rendered
        newest = _newest_heading(earlier)
        version = self.recipe.version
        if newest and re.fullmatch(rf"{re.escape(version)}{_REPACKED}(-[^-]+)?", newest["version"]):
            return existing

        # The packager's name for the source package stays. So does an epoch, which may never fall.
        ours = _newest_heading(split_lines(rendered))
        headings = [heading for heading in (newest, ours) if heading]
        epoch = max(int((heading["epoch"] or "0").rstrip(":")) for heading in headings)
        full_version = f"{epoch}:{version}" if epoch else version
        entry = [
            f"{headings[0]['source']} ({full_version}-{_next_revision(earlier, version)})"
            " UNRELEASED; urgency=medium",
            "",
            "  * New upstream release.",
            "",
            f" -- {self.recipe.package.maintainer}  {email.utils.format_datetime(_date(earlier))}",
            "",
        ]
        return join_lines(entry, like=existing) + existing

    def nearby_files(self) -> list[str]:
        return self.files_under("debian")

    def is_built(self, name: str) -> bool:
        """Leave out what a build by hand in the same tree has left."""
        directory = "/".join(name.split("/")[:2])
        is_staged = directory == "debian/tmp" or self.path(f"{directory}/DEBIAN").is_dir()
        return not is_staged and not _BUILD_PRODUCT.fullmatch(name)


def _newest_heading(changelog: Lines) -> re.Match[str] | None:
    return next(filter(None, map(_HEADING.match, changelog)), None)


def _next_revision(changelog: Lines, version: str) -> int:
    """Return 1, unless the changelog has had this version before."""
    used = [0]
    for heading in filter(None, map(_HEADING.match, changelog)):
        revision = re.match(rf"{re.escape(version)}-([0-9]+)", heading["version"])
        if revision:
            used.append(int(revision[1]))
    return max(used) + 1


def _date(changelog: Lines) -> datetime:
    """Return the time of a new entry, which lintian wants to be later than the one before."""
    now = datetime.fromtimestamp(int(changelog_time()), UTC)
    trailer = next((line for line in changelog if line.startswith(" -- ")), "")
    try:
        previous = email.utils.parsedate_to_datetime(trailer.rpartition(">")[2].strip())
    except ValueError:
        return now
    return max(now, previous.replace(tzinfo=previous.tzinfo or UTC) + timedelta(seconds=1))


RULES = DebianUpdateRules
