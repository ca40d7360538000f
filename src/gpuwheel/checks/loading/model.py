"""Load an artifact's libraries on paper, and keep the answers that the rules need."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpuwheel.backends import pytorch
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.checks.loading.artifact_files import ArtifactFiles
from gpuwheel.checks.loading.audience import Audience, audience_of
from gpuwheel.checks.loading.entry_points import EntryPoints
from gpuwheel.checks.loading.python_modules import PythonModules
from gpuwheel.checks.loading.requirements import DeclaredRequirements
from gpuwheel.checks.loading.search import LibraryIndex, Link, LoadedGroup
from gpuwheel.checks.loading.suppliers import TORCH, Supplier, find_suppliers, is_pytorch_library
from gpuwheel.checks.wheel_identity import tags_of, wheel_name_of
from gpuwheel.core.findings import Severity
from gpuwheel.core.versions import Version

if TYPE_CHECKING:  # The matrix imports pydantic, which an audit with no matrix does without.
    from gpuwheel.matrix.cell import Cell

_PROCESSORS_BY_WINDOWS_TAG = {"win_amd64": "x86_64", "win_arm64": "aarch64", "win32": "i686"}


class LoaderModel:
    """How an artifact's libraries would load. Nothing is worked out until it is asked for."""

    def __init__(
        self,
        contents: ArtifactContents,
        *,
        cell: "Cell | None" = None,
        driver: Version | None = None,
    ) -> None:
        self.contents = contents
        self.cell = cell
        self.driver = driver
        self._groups: dict[str, LoadedGroup] = {}

    @property
    def is_wheel(self) -> bool:
        """Whether the artifact says what it requires in a way that the model reads."""
        return self.contents.kind == "wheel"

    @functools.cached_property
    def stamped_toolchain(self) -> dict[str, str]:
        """What the artifact's stamp says of its toolchain, if gpuwheel built it."""
        facts = (self.contents.stamp or {}).get("toolchain")
        return {name: str(fact) for name, fact in facts.items()} if isinstance(facts, dict) else {}

    @functools.cached_property
    def audience(self) -> Audience:
        metadata = self.contents.distribution
        return audience_of(tags_of(self.contents), metadata.requires_python if metadata else None)

    @functools.cached_property
    def requirements(self) -> DeclaredRequirements:
        """What is declared, and also PyTorch if it is linked, since much else follows from that."""
        if not self.links_undeclared_torch:
            return self._declared_requirements
        release = self.cell.torch if self.cell else None
        return self._read_requirements(pytorch.requirement(release) if release else TORCH)

    @functools.cached_property
    def links_undeclared_torch(self) -> bool:
        if TORCH in self._declared_requirements:
            return False
        own_names = {library.name.lower() for library in self.libraries}
        needed = {name for library in self.libraries for name in library.needed}
        return any(is_pytorch_library(name) and name.lower() not in own_names for name in needed)

    @functools.cached_property
    def _declared_requirements(self) -> DeclaredRequirements:
        return self._read_requirements()

    def _read_requirements(self, *further: str) -> DeclaredRequirements:
        metadata = self.contents.distribution
        texts = [*(metadata.requirements if metadata else ()), *further]
        example = self.libraries[0] if self.libraries else Library(format="elf")
        return DeclaredRequirements(texts, self.audience, example.os, example.machine or "")

    @functools.cached_property
    def libraries(self) -> list[Library]:
        """The libraries and programs that can be loaded on the artifact's own platform."""
        loadable = [
            library
            for library in self.contents.host_libraries
            if library.has_known_machine and library.linkage.role != "object"
        ]
        # Packages carry launchers and tools for other platforms, which are never loaded here.
        return [library for library in loadable if self._is_for_own_platform(library)] or loadable

    @functools.cached_property
    def entry_points(self) -> EntryPoints:
        modules = PythonModules(self.contents.file_names, ArtifactFiles(self.contents).read)
        return EntryPoints(self.distribution_name, self.libraries, modules)

    @property
    def distribution_name(self) -> str:
        metadata = self.contents.distribution
        return metadata.name if metadata else wheel_name_of(self.contents).distribution

    @functools.cached_property
    def links(self) -> list[Link]:
        """The needs of the artifact's libraries."""
        return self.links_of_groups()

    def links_of_groups(self) -> list[Link]:
        """Return each library's needs, as they are met when it is loaded in the usual way.

        A library that another one links is loaded through that one, whose RPATH may serve it too.
        """
        best: dict[tuple[str, str], Link] = {}
        for group in self.groups:
            for link in group.links:
                key = (link.library.path, link.name)
                if key not in best or (link.found and not best[key].found):
                    best[key] = link
        return list(best.values())

    @functools.cached_property
    def groups(self) -> list[LoadedGroup]:
        """One group for each library that no other one loads. Every library is in some group."""
        needed = {name.lower() for library in self.libraries for name in library.needed}
        roots_first = sorted(self.libraries, key=lambda library: library.name.lower() in needed)
        groups = []
        reached: set[str] = set()
        for library in roots_first:
            if library.path not in reached:
                groups.append(self.group_of(library))
                reached.update(member.path for member in groups[-1].libraries)
        return groups

    def group_of(self, library: Library) -> LoadedGroup:
        """Return what loading one library by itself brings into a process."""
        if library.path not in self._groups:
            self._groups[library.path] = self.index.load(library)
        return self._groups[library.path]

    @functools.cached_property
    def external_links(self) -> list[tuple[Link, Supplier]]:
        """The needs that the search does not meet in the artifact, each with its supplier."""
        absent = [link for link in self.links if not link.found]
        return find_suppliers(
            absent,
            self.audience,
            self.requirements,
            distribution=self.distribution_name,
            excluded=self.cell.settings.exclude if self.cell else (),
        )

    @property
    def index(self) -> LibraryIndex:
        """The libraries that the loader can find."""
        return self._own_index

    @property
    def relies_on_unread_torch(self) -> bool:
        """Whether PyTorch's symbols must be taken on trust."""
        return TORCH in self.requirements

    @functools.cached_property
    def lenders(self) -> list[Library]:
        """Other packages' libraries that may define a symbol without being linked."""
        return []

    def is_essential(self, library: Library) -> bool:
        """Say whether the package is broken if this library does not load."""
        # An archive has no Python code that could do without one of its libraries.
        is_own_archive = self.contents.kind == "archive" and self.cell is not None
        return (
            self.contents.kind == "file" or is_own_archive or library.path in self._essential_paths
        )

    def severity_for(self, libraries: Iterable[Library]) -> Severity:
        """Choose an error if any of these libraries is essential, and else a warning."""
        return "error" if any(self.is_essential(library) for library in libraries) else "warning"

    @functools.cached_property
    def essential_entry_points(self) -> list[Library]:
        """The libraries that the package loads by itself, and cannot do without."""
        return self.entry_points.essential

    @functools.cached_property
    def _essential_paths(self) -> set[str]:
        groups = [self.group_of(library) for library in self.essential_entry_points]
        return {library.path for group in groups for library in group.libraries}

    @functools.cached_property
    def _own_index(self) -> LibraryIndex:
        return LibraryIndex(self.libraries)

    def _is_for_own_platform(self, library: Library) -> bool:
        tags = self.audience.platform_tags
        if library.os == "windows":
            return any(_PROCESSORS_BY_WINDOWS_TAG.get(tag) == library.machine for tag in tags)
        return any("linux" in tag and tag.endswith(f"_{library.machine}") for tag in tags)
