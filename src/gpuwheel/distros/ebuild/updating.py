"""Carry an ebuild's edits to the next version's file, and add that version to the Manifest."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.findings import Finding
from gpuwheel.distros.base import RecipeFiles
from gpuwheel.distros.ebuild import manifest, spelling
from gpuwheel.distros.merge.merging import join_lines, split_lines
from gpuwheel.distros.merge.rules import Lineage, UpdateRules
from gpuwheel.distros.merge.state import RecipeBase

# The Package Manager Specification's form of a version, and its order of suffixes. The empty one
# stands for a version's end.
_VERSION = (
    r"(?P<numbers>[0-9]+(\.[0-9]+)*)(?P<letter>[a-z]?)"
    r"(?P<suffixes>(_(alpha|beta|pre|rc|p)[0-9]*)*)(-r(?P<revision>[0-9]+))?"
)
_SUFFIXES = ("alpha", "beta", "pre", "rc", "", "p")
# An ebuild with this number in its version builds from version control, and is no release.
_LIVE = re.compile(r"9999+")
_MANIFEST_ENTRIES = ("AUX ", "DIST ", "EBUILD ", "MISC ")
_COPYRIGHT_YEARS = re.compile(rb"\A# Copyright [0-9]{4}(-[0-9]{4})?(?= Gentoo Authors)")


@dataclass(frozen=True, order=True)
class _Ebuild:
    """An ebuild's name, which sorts as Portage sorts its version."""

    version: tuple[object, ...]
    revision: int
    name: str


class OverlayUpdateRules(UpdateRules):
    """A package has a directory of its own, with one ebuild for each version and revision."""

    def lineage(self, name: str, base: RecipeBase) -> Lineage:
        """Continue this version's newest revision, or else the nearest other version's."""
        parsed = self._parse([name])
        if not parsed:
            return super().lineage(name, base)
        version = parsed[0].version
        existing = self._parse(self.files_under(self._directory, "*.ebuild"))
        if not existing:
            self._refuse_moved_package(base)
            # What is left lies in the category that the package had before.
            existing = self._parse(each for each in base.files if self.path(each).exists())
        source = _nearest(existing, version)
        if source is None:
            return super().lineage(name, base)

        recorded = _nearest(self._parse(base.files), source.version)
        is_this_version = source.version == version and source.name.startswith(self._directory)
        return Lineage(
            target=source.name if is_this_version else name,
            source=source.name,
            base=recorded.name if recorded else name,
            is_certain=recorded is not None and recorded.version == source.version,
        )

    def is_main(self, name: str) -> bool:
        return name.endswith(".ebuild")

    def is_essential(self, name: str) -> bool:
        return self.is_main(name) or self.is_descriptive(name)

    def is_descriptive(self, name: str) -> bool:
        return name == f"{self._directory}metadata.xml"

    def stays(self, name: str) -> bool:
        return self.is_main(name) or not name.startswith(self._directory)

    def add_to_history(self, name: str, rendered: bytes, existing: bytes) -> bytes | None:
        """Put this version's archive into the Manifest, and keep all its other lines."""
        if name != self._manifest:
            return None
        ours = split_lines(rendered)
        earlier = split_lines(existing)
        if all(line in earlier for line in ours):
            return existing
        archives = [line.split()[:2] for line in ours]
        # The lines of a signature go, since it would no longer hold.
        entries = [line for line in earlier if line.startswith(_MANIFEST_ENTRIES)]
        others = [line for line in entries if line.split()[:2] not in archives]
        return join_lines(sorted([*others, *ours]), like=existing)

    def with_dates_of(self, content: bytes, model: bytes) -> bytes:
        years = _COPYRIGHT_YEARS.match(model)
        return _COPYRIGHT_YEARS.sub(years[0], content) if years else content

    def finished(self, files: RecipeFiles, removed: list[str]) -> RecipeFiles:
        """Hash the package's files as they will be, if the overlay has thick Manifests."""
        for name in filter(self.is_main, files):
            self._refuse_change_through_link(name, files[name])
        rules = manifest.read_rules(self.recipe.destination)
        if rules.is_thin or self._manifest not in files:
            return files
        staying = [name for name in self.files_under(self._directory) if name not in removed]
        contents = {name: self.path(name).read_bytes() for name in staying} | files
        listed = {name.removeprefix(self._directory): data for name, data in contents.items()}
        thick = manifest.thickened(files[self._manifest], listed, rules)
        entries = [x for x in split_lines(files[self._manifest]) if x.startswith(_MANIFEST_ENTRIES)]
        is_current = sorted(entries) == split_lines(thick)
        return files if is_current else files | {self._manifest: thick}

    def findings(self) -> list[Finding]:
        """Warn, as a package is first written, that another category has one of its name."""
        package = self.recipe.package
        namesakes = self.files_under(".", f"*/{package.name}/*.ebuild")
        if not namesakes or package.table.category or self.path(self._directory).exists():
            return []
        directory = PurePosixPath(namesakes[0]).parent
        message = (
            f"The overlay has {directory} already, which stays beside {self._directory[:-1]}. If "
            f'they are one package, set category = "{directory.parent}" under [recipe].'
        )
        return [Finding("warning", "recipe-kept", message, where=Location(self.path(namesakes[0])))]

    def nearby_files(self) -> list[str]:
        """List the package's directory, its further archives, and the eclasses and licences."""
        directories = [self._directory, "eclass", "licenses"]
        names = [name for directory in directories for name in self.files_under(directory)]
        listed = self.path(self._manifest).read_bytes() if self._manifest in names else b""
        for name in self.files_under(self.recipe.distro.archive_directory, "*"):
            file_name = PurePosixPath(name).name
            if b"DIST %s " % os.fsencode(file_name) in listed and not self.is_own_archive(
                file_name
            ):
                names.append(name)
        return names

    def is_built(self, name: str) -> bool:
        return not self.is_main(name)

    @property
    def _directory(self) -> str:
        return f"{spelling.atom_of(self.recipe.package)}/"

    @property
    def _manifest(self) -> str:
        return f"{self._directory}Manifest"

    def _parse(self, names: Iterable[str]) -> list[_Ebuild]:
        """Return those of these files that are ebuilds of the package's releases."""
        pattern = rf"{re.escape(self.recipe.package.name)}-{_VERSION}\.ebuild"
        ebuilds = []
        for name in names:
            match = re.fullmatch(pattern, PurePosixPath(name).name)
            if not match:
                continue
            numbers = match["numbers"].split(".")
            if any(map(_LIVE.fullmatch, numbers)) and match["numbers"] != self.recipe.version:
                continue
            suffixes = [*re.findall(r"_([a-z]+)([0-9]*)", match["suffixes"]), ("", "")]
            version = (
                tuple(int(number) for number in numbers),
                match["letter"],
                tuple((_SUFFIXES.index(word), int(number or 0)) for word, number in suffixes),
            )
            ebuilds.append(_Ebuild(version, int(match["revision"] or 0), name))
        return ebuilds

    def _refuse_change_through_link(self, name: str, content: bytes) -> None:
        """Raise if an ebuild that must change is a link to that of another version."""
        path = self.path(name)
        real = path.resolve()
        is_shared = real.name != path.name and self.is_main(real.name)
        if is_shared and path.read_bytes() != content:
            raise InputError(
                f"this ebuild must change, but it is a link to {real.name}",
                tip="Replace the link by a copy.",
                where=Location(path),
            )

    def _refuse_moved_package(self, base: RecipeBase) -> None:
        """Raise if the packager has moved our ebuilds to another category, to write none twice."""
        for ebuild in self._parse(base.files):
            _, _, within_category = ebuild.name.partition("/")
            moved = self.files_under(".", f"*/{within_category}")
            if moved and not self.path(ebuild.name).exists():
                category = moved[0].partition("/")[0]
                raise InputError(
                    f"the package was moved to the category {category}",
                    tip=f'Set category = "{category}" under [recipe].',
                    where=Location(self.path(moved[0])),
                )


def _nearest(ebuilds: list[_Ebuild], version: tuple[object, ...]) -> _Ebuild | None:
    """Return the newest ebuild that is not past a version, or else that of the next version up."""
    if not ebuilds:
        return None
    limit = max(version, min(ebuilds).version)
    return max(ebuild for ebuild in ebuilds if ebuild.version <= limit)


RULES = OverlayUpdateRules
