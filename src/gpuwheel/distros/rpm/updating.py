"""Carry a spec from one version to the next, with a Release and a changelog kept by hand."""

import email.utils
import re
from datetime import UTC, datetime

from gpuwheel.distros.merge.merging import Lines, join_lines, split_lines
from gpuwheel.distros.merge.rules import Lineage, UpdateRules, changelog_time
from gpuwheel.distros.merge.state import RecipeBase

# The number that counts a version's releases: in the tag, or in the macro that rpmdev-bumpspec
# knows. A leading "0." marks a pre-release, and stays.
_RELEASE_NUMBER = re.compile(
    r"(?P<before>(Release\s*:|%(global|define)\s+baserelease\s)\s*(0\.(?=[0-9]))?)[0-9]+(\.[0-9]+)*",
    re.IGNORECASE,
)
_AUTORELEASE_BASE = re.compile(r"(?P<before>Release\s*:\s*%\{?autorelease\b.*?)\s+-b\s*[0-9]+")
_ENTRY = re.compile(
    r"\*\s+\w{3}\s+(?P<month>\w{3})\s+(?P<day>[0-9]+)\s+([0-9:]+\s+\S+\s+)?(?P<year>[0-9]{4})\s+"
    r"(?P<author>[^>]*>|.*?(?=\s+-\s|$))"
)


class SpecUpdateRules(UpdateRules):
    """The spec's directory may hold other packages' specs, patches and sources too."""

    def lineage(self, name: str, base: RecipeBase) -> Lineage:
        """Follow a spec whose name changes, as it does when a project gains a library."""
        earlier = [other for other in base.files if self.is_main(other)]
        if not self.is_main(name) or name in earlier or not earlier:
            return super().lineage(name, base)
        if self.path(name).exists():
            return Lineage(target=name, source=name, base=earlier[0], is_certain=False)
        return Lineage(target=name, source=earlier[0], base=earlier[0])

    def is_main(self, name: str) -> bool:
        return name.endswith(".spec")

    def is_essential(self, name: str) -> bool:
        return self.is_main(name)

    def stated_version(self, name: str, content: bytes) -> str | None:
        return _tag(split_lines(content), "Version") if self.is_main(name) else None

    def after_merge(self, name: str, *, before: bytes, merged: bytes, rendered: bytes) -> bytes:
        """Reset a hand-kept Release and add to a hand-kept changelog, if the version changes."""
        version = self.stated_version(name, merged)
        if version != self.recipe.version or version == self.stated_version(name, before):
            return merged
        lines = split_lines(merged)
        rendered_lines = split_lines(rendered)
        changelog = _changelog_start(lines)
        for index, line in enumerate(lines[:changelog]):
            if line not in rendered_lines:
                lines[index] = _with_first_release(line)
        if changelog < len(lines) and not any("autochangelog" in x for x in lines[changelog:]):
            lines[changelog + 1 : changelog + 1] = self._new_entry(lines, lines[changelog + 1 :])
        return join_lines(lines, like=merged)

    def nearby_files(self) -> list[str]:
        return self.files_under(".", "*")

    def is_built(self, name: str) -> bool:
        """Leave out other specs, and the archives and packages of this project's other versions."""
        return not self.is_main(name) and not self.is_own_archive(name)

    def _new_entry(self, spec: Lines, changelog: Lines) -> list[str]:
        """Return the changelog's entry for this version, or nothing if the packager wrote it."""
        version = self.recipe.version
        newest = next((line for line in changelog if line.startswith("*")), "")
        if re.search(rf"[\s:]{re.escape(version)}(-\S+)?\s*$", newest):
            return []

        date = datetime.fromtimestamp(changelog_time(), UTC)
        author = self.recipe.package.maintainer.replace("%", "%%")
        entry = _ENTRY.match(newest)
        if entry:
            author = author or entry["author"]
            # rpm refuses entries whose dates are out of order.
            date = max(date, _date_of(entry) or date)
        # This gives English names in any locale, as rpm needs them.
        weekday, day, month, year = email.utils.format_datetime(date).replace(",", "").split()[:4]

        epoch = _tag(spec, "Epoch") or ""
        full_version = f"{epoch}:{version}" if epoch.isdecimal() else version
        release = re.fullmatch(r"([\w.]+)(%\{\?dist\})?", _tag(spec, "Release") or "")
        heading = f"* {weekday} {month} {day} {year} {author or 'gpuwheel'}"
        lines = [
            f"{heading} - {full_version}-{release[1] if release else 1}",
            f"- Update to {version}",
        ]
        return [*lines, ""] if newest else lines


def _tag(lines: Lines, name: str) -> str | None:
    """Return the value of the first tag of this name, with its macros unexpanded."""
    for line in lines:
        match = re.match(rf"\s*{name}\s*:(.*)", line, re.IGNORECASE)
        if match:
            return match[1].strip()
    return None


def _changelog_start(lines: Lines) -> int:
    """Return the index of the line %changelog, or the number of lines if there is none."""
    stripped = [line.strip() for line in lines]
    return stripped.index("%changelog") if "%changelog" in stripped else len(lines)


def _with_first_release(line: str) -> str:
    """If a line counts the releases, return it as the first release has it."""
    number = _RELEASE_NUMBER.match(line)
    if number:
        return f"{number['before']}1{line[number.end() :]}"
    offset = _AUTORELEASE_BASE.match(line)
    if offset:
        return offset["before"] + line[offset.end() :]
    return line


def _date_of(entry: re.Match[str]) -> datetime | None:
    text = f"{entry['day']} {entry['month']} {entry['year']} 00:00 +0000"
    try:
        return email.utils.parsedate_to_datetime(text)
    except ValueError:
        return None


RULES = SpecUpdateRules
