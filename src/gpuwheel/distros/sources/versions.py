"""Read versions as projects write them, and mark the places where a text holds one."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

_MARK = "\0"
VERSION_SYMBOL = f"{_MARK}version{_MARK}"
"""Stands for upstream's version within a `VersionedText`."""
COMMIT_SYMBOL = f"{_MARK}commit{_MARK}"
"""Stands for the commit of a snapshot."""

# A tag's prefix is a word such as v, b, release- or rocm-.
_TAG = re.compile(r"(?P<prefix>(?:[A-Za-z]+[-_.]?)*?)(?P<number>[0-9].*)", re.ASCII)
# Within a file's name, a longer prefix cannot be told from the project's name.
_TAG_IN_NAME = re.compile(r"[vVbrR]?[0-9].*")
_NUMBERS_WITHOUT_DOTS = re.compile(r"[0-9]+(_[0-9]+)+|[0-9]+(-[0-9]+){2,}|20[0-9]{2}-[01][0-9]")
_GIT_DESCRIPTION = re.compile(r"(?P<tag>.+)-(?P<distance>[0-9]+)-g[0-9a-f]{7,40}")
# Seven digits are more likely a date or a build number, and "b1234567" is one too.
_COMMIT = re.compile(r"[0-9a-f]{40}|(?!b?[0-9]+$)[0-9a-f]{7,39}")


@dataclass(frozen=True)
class UpstreamVersion:
    """A version as the project writes it, and as distros can order it."""

    prefix: str
    """What comes before the number in the project's tag, such as "v" or "b"."""
    text: str
    """The rest, such as "1.0-rc1" or "2024-05-01"."""
    version: Version

    def __str__(self) -> str:
        return self.prefix + self.text

    def is_same_release(self, other: "UpstreamVersion") -> bool:
        """Compare two versions without their epochs, which a packager may add."""
        return _without_epoch(self.version) == _without_epoch(other.version)


@dataclass(frozen=True)
class VersionedText:
    """A URL or a name in which the version and the commit are symbols.

    Each distro spells them by its own macros, so that a packager changes the version in one place.
    """

    pattern: str = ""
    version: str = ""
    commit: str = ""

    @classmethod
    def find(cls, text: str, version: str, commit: str = "") -> "VersionedText":
        """Put symbols wherever a literal text has this version or commit as a whole."""
        pieces = text.split(commit) if commit else [text]
        if version:
            whole = re.compile(rf"(?<![0-9])(?<![0-9]\.){re.escape(version)}(?!\.?[0-9])")
            # A lone number is also found within names, as the 2 of "sam2" is.
            if version.isdigit():
                whole = re.compile(rf"(?<![0-9.%])(?<![A-Za-z]{{2}}){version}(?!\.?[0-9]|[A-Za-z])")
            pieces = [whole.sub(VERSION_SYMBOL, piece) for piece in pieces]
        return cls(COMMIT_SYMBOL.join(pieces), version, commit)

    def __bool__(self) -> bool:
        return bool(self.pattern)

    def __str__(self) -> str:
        return self.spell(version=self.version, commit=self.commit)

    @property
    def has_version(self) -> bool:
        return VERSION_SYMBOL in self.pattern

    @property
    def has_commit(self) -> bool:
        return COMMIT_SYMBOL in self.pattern

    def spell(
        self, version: str, commit: str | None = None, escape: Callable[[str], str] = str
    ) -> str:
        """Write the text with these in the place of the symbols, and the rest through `escape`."""
        symbols = {"version": version, "commit": self.commit if commit is None else commit}
        # A mark stands on both sides of a symbol, so text and symbols alternate.
        parts = self.pattern.split(_MARK)
        return "".join(
            symbols[part] if index % 2 else escape(part) for index, part in enumerate(parts)
        )


@dataclass(frozen=True)
class ArchiveName:
    """The parts of a name such as whisper.cpp-1.9.2, llama.cpp-b4938 or mylib-<commit>."""

    project: str
    version: UpstreamVersion | None = None
    commit: str = ""


def is_commit(text: str) -> bool:
    return bool(_COMMIT.fullmatch(text))


def parse_version(text: str) -> UpstreamVersion | None:
    """Read a version or a tag, such as 1.0rc1, v1.2, b4938, 1_86_0 or 2024-05-01."""
    match = _TAG.fullmatch(text.strip())
    if not match or is_commit(text.strip()):
        return None
    number = match["number"]
    comparable = number
    described = _GIT_DESCRIPTION.fullmatch(number)
    if described:
        comparable = f"{described['tag']}.post{described['distance']}"
    elif _NUMBERS_WITHOUT_DOTS.fullmatch(number):
        comparable = re.sub(r"[-_]", ".", number)
    try:
        return UpstreamVersion(match["prefix"], number, Version(Version(comparable).public))
    except InvalidVersion:
        return None


def parse_archive_name(name: str, project: str = "") -> ArchiveName:
    """Split the name of an archive's directory, or of its file without the suffix.

    Digits at the end of the `project`'s own name, as in gpt-2, are not taken for a version.
    """
    starts = [0, *(match.end() for match in re.finditer(r"[-_]", name))]
    if project and _folded(f"{name}-").startswith(_folded(f"{project}-")):
        starts = [start for start in starts if start > len(project)]
    for start in starts:
        before = name[: max(start - 1, 0)]
        rest = re.sub(r"(?i)[-_.](src|sources?)$", "", name[start:])
        if is_commit(rest):
            return ArchiveName(before, commit=rest)
        version = parse_version(rest) if _TAG_IN_NAME.fullmatch(rest) else None
        if version:
            return ArchiveName(before, version)
    return ArchiveName(name)


def snapshot_version(base: Version | None, date: str, commit: str) -> Version:
    """Number a commit by its date, as in 20260131, after the release that its files name.

    A development version, such as 2.0.dev0, names the next release, so its snapshot comes first.
    """
    text = re.sub(r"\.(post|dev)[0-9]+", "", base.public) if base else "0"
    kind = "dev" if base and base.is_devrelease else "post"
    return Version(f"{text}.{kind}{date}+git{commit[:7]}")


def letters_of(name: str) -> str:
    """Reduce a project's name for comparing, since py_hum's repository may be called PyHum."""
    return re.sub(r"[-_.]", "", name).lower()


def _folded(name: str) -> str:
    return re.sub(r"[-_.]", "-", name).lower()


def _without_epoch(version: Version) -> Version:
    return Version(version.public.rpartition("!")[2])
