"""Decide which version a source archive is, from all that it and the matrix say."""

import re
from dataclasses import dataclass, field, replace

from packaging.version import Version

from gpuwheel.core.errors import InputError
from gpuwheel.distros.sources.source import SourceArchive
from gpuwheel.distros.sources.versions import (
    ArchiveName,
    UpstreamVersion,
    is_commit,
    parse_archive_name,
    parse_version,
    snapshot_version,
)
from gpuwheel.project.about import VERSION_FILE, ProjectInfo

BRANCHES = ("main", "master", "develop", "dev", "trunk", "HEAD")
"""What a forge puts in the place of the version when it packs a branch."""


@dataclass(frozen=True)
class ChosenVersion:
    """The version of a recipe."""

    upstream: UpstreamVersion
    commit: str = ""
    """The commit, if the archive is a snapshot and no release."""
    doubts: list[str] = field(default_factory=list)
    """Sentences about whatever disagrees with it."""


def choose_version(stated: str, info: ProjectInfo, release: SourceArchive | None) -> ChosenVersion:
    """Choose among `version` under [recipe], the project's files and the names of its release.

    A release is what it says it is. Raise InputError if the matrix calls it something else, since
    the archive would then be stored under the name of another version.
    """
    declared = _declared_version(info, has_release=release is not None)
    if release is None:
        return _version_of_files(stated, info, declared)

    named = name_of_release(release, info)
    commit = _snapshot_commit(release, named, stated)
    typed = None if is_commit(stated) else _parse_stated(stated)
    if commit:
        return _version_of_snapshot(typed, declared, release, commit)

    is_binding = info.is_python and info.version_source != VERSION_FILE
    own = _own_versions(named.version, declared, is_binding=is_binding)
    if declared and named.version and named.version.text not in release.top:
        own.append(declared)  # Only the file's name has that version, and anyone may change it.
    if typed and not any(typed.is_same_release(each) for each in own):
        if named.version or (declared and info.is_python and not _same_base(typed, declared)):
            raise _clash(stated, own[0], release)
        own = []
    chosen = typed or next(iter(own), None)
    if chosen is None:
        raise _no_version(info)
    if named.version and chosen.is_same_release(named.version):
        # The URL and the directory need upstream's own spelling.
        prefix = chosen.prefix or named.version.prefix
        chosen = UpstreamVersion(prefix, named.version.text, chosen.version)

    doubts = []
    for source, other in (("its name", named.version), (info.version_source, declared)):
        if other and not _same_base(other, chosen):
            doubts.append(f"The archive is packaged as {chosen}, though {source} says {other}.")
    return ChosenVersion(chosen, doubts=doubts)


def name_of_release(release: SourceArchive, info: ProjectInfo) -> ArchiveName:
    """Read the archive's directory name or, if that has no version, the name of its file."""
    by_directory = parse_archive_name(release.top, info.name)
    if by_directory.version or by_directory.commit:
        return by_directory
    by_file = parse_archive_name(release.stem, info.name)
    project = release.top.rpartition("-")[0] if is_of_branch(release) else release.top
    return ArchiveName(project, by_file.version, by_file.commit)


def is_of_branch(release: SourceArchive) -> bool:
    return release.top.endswith(tuple(f"-{branch}" for branch in BRANCHES))


def _declared_version(info: ProjectInfo, *, has_release: bool) -> UpstreamVersion | None:
    declared = parse_version(info.version)
    if declared and declared.version == Version("0") and has_release and not info.is_sdist:
        return None  # 0.0.0 is a blank, which the project fills from its tag.
    if declared and info.is_python:
        # Python's tools write the normal form into the names of files.
        return UpstreamVersion("", str(declared.version), declared.version)
    return declared


def _parse_stated(stated: str) -> UpstreamVersion | None:
    typed = parse_version(stated)
    if stated and typed is None:
        tip = "Set `version` under [recipe] to one such as 1.2, v1.2rc1, b4938 or 2024-05-01."
        raise InputError(f"Invalid version: '{stated}'", tip=tip)
    # No tag has an epoch, or a local part such as +cu130.
    return replace(typed, text=re.sub(r"^.*!|\+.*", "", typed.text)) if typed else None


def _version_of_files(
    stated: str, info: ProjectInfo, declared: UpstreamVersion | None
) -> ChosenVersion:
    """Choose the version of a project's own files, which the matrix may call what it likes."""
    chosen = _parse_stated(stated) or declared
    if chosen is None:
        raise _no_version(info)
    doubts = []
    if declared and not declared.is_same_release(chosen):
        doubts.append(
            f"`version` under [recipe] is {chosen}, but {info.version_source} says {declared}."
        )
    return ChosenVersion(chosen, doubts=doubts)


def _snapshot_commit(release: SourceArchive, named: ArchiveName, stated: str) -> str:
    """Return the commit of an archive that a forge packed from a commit or a branch."""
    if is_commit(stated):
        known = release.commit or named.commit
        if known and not (known.startswith(stated) or stated.startswith(known)):
            raise _clash(stated, known, release)
        return max(known, stated, key=len)
    if named.commit:
        return release.commit if release.commit.startswith(named.commit) else named.commit
    return release.commit if is_of_branch(release) and not named.version else ""


def _version_of_snapshot(
    typed: UpstreamVersion | None,
    declared: UpstreamVersion | None,
    release: SourceArchive,
    commit: str,
) -> ChosenVersion:
    """Number a snapshot by its date. `version` may name the release before it, or all of it."""
    if typed and declared and typed.version.release < declared.version.release:
        is_next_release = declared.version.is_prerelease
        if not is_next_release and not _same_base(typed, declared):
            raise _clash(str(typed), declared, release)
    if typed and (typed.version.is_postrelease or typed.version.is_devrelease):
        return ChosenVersion(typed, commit)
    base = typed or declared
    version = snapshot_version(base.version if base else None, release.date, commit)
    return ChosenVersion(UpstreamVersion("", version.public, version), commit)


def _own_versions(
    named: UpstreamVersion | None, declared: UpstreamVersion | None, *, is_binding: bool
) -> list[UpstreamVersion]:
    """List the versions that a release may go by, the likeliest first.

    A Python package's declared version is binding, since it is the version that gets installed.
    That in CMake's project() is often a library's, or is not kept up to date.
    """
    if not (named and declared):
        return [each for each in (named, declared) if each]
    is_abbreviation = declared.text.startswith(f"{named.text}.") and not _same_base(named, declared)
    if is_abbreviation or (is_binding and not _same_base(named, declared)):
        return [declared, named]
    return [named, declared] if is_binding else [named]


def _same_base(one: UpstreamVersion, other: UpstreamVersion) -> bool:
    """Say whether two versions differ at most in an epoch, or a suffix such as .dev0."""
    bases = [Version(each.version.base_version.rpartition("!")[2]) for each in (one, other)]
    return bases[0] == bases[1]


def _clash(stated: str, own: object, release: SourceArchive) -> InputError:
    return InputError(
        f"`version` under [recipe] is {stated}, but {release.file_name} holds {own}",
        tip="Remove that key, so that each archive gives its own version, or correct it.",
    )


def _no_version(info: ProjectInfo) -> InputError:
    message = (
        f"Invalid version: '{info.version}'"
        if info.version and not parse_version(info.version)
        else "the project states no version"
    )
    return InputError(message, tip="Set `version` under [recipe].")
