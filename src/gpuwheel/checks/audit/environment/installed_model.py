"""The loader's model for a package that is installed, whose requirements can really be read."""

import functools
from dataclasses import replace

from gpuwheel.binaries.facts import Library
from gpuwheel.checks.audit.environment.installation import InstalledEnvironment
from gpuwheel.checks.audit.environment.packages import InstalledPackage
from gpuwheel.checks.loading.audience import Audience, audience_of
from gpuwheel.checks.loading.entry_points import name_of_all_builds
from gpuwheel.checks.loading.installed_paths import pytorch_in_name
from gpuwheel.checks.loading.model import LoaderModel
from gpuwheel.checks.loading.search import LibraryIndex, Link
from gpuwheel.checks.loading.suppliers import ALWAYS_THERE, TORCH
from gpuwheel.checks.wheel_identity import tags_of
from gpuwheel.core.versions import Version

_LOADED_GLOBALLY_BY_PYTORCH = "libtorch_global_deps.so"


class InstalledModel(LoaderModel):
    """How one package's libraries would load among all that is installed beside it."""

    def __init__(
        self, package: InstalledPackage, installation: InstalledEnvironment, driver: Version | None
    ) -> None:
        super().__init__(package.contents, driver=driver)
        self.package = package
        self.installation = installation

    @functools.cached_property
    def audience(self) -> Audience:
        """The one Python is known. The tag's glibc is not this machine's, which may be newer."""
        layout = self.installation.layout
        tagged = audience_of(tags_of(self.contents), None)
        if layout.python is None:
            return replace(tagged, glibc_minor=None)
        abi = f"cp3{layout.python.minor}{'t' if layout.is_free_threaded else ''}"
        return replace(
            tagged, glibc_minor=None, pythons=(layout.python,), abi_tags=frozenset([abi])
        )

    @property
    def index(self) -> LibraryIndex:
        return self.installation.index

    @functools.cached_property
    def links(self) -> list[Link]:
        """Its own libraries' needs. Another package's library counts if that is loaded first."""
        own_paths = {library.path for library in self.libraries}
        links = []
        for link in self.links_of_groups():
            if link.library.path not in own_paths:
                continue
            is_foreign = link.misplaced is not None and link.misplaced.path not in own_paths
            if is_foreign and self._may_be_loaded_first(link):
                link = replace(link, found=link.misplaced, misplaced=None)
            elif is_foreign:
                link = replace(link, misplaced=None)
            links.append(link)
        return links

    def _may_be_loaded_first(self, link: Link) -> bool:
        assert link.misplaced is not None
        owner = self.installation.owner_of(link.misplaced)
        if owner is None or link.library.is_vendor_library:
            return True
        if owner.name == TORCH and self._uses_torch:
            return True
        return owner.name in self._related_names or self.entry_points.loads_other_files

    @functools.cached_property
    def _related_names(self) -> set[str]:
        """The packages that it requires, directly or not, and PyTorch's if it builds on that."""
        needs = list(self.installation.needs_of(self.package))
        torch = self.installation.get(TORCH)
        if torch and self._uses_torch:
            needs += self.installation.needs_of(torch)
        return {need.name for need in needs}

    @property
    def lending_names(self) -> set[str]:
        """The packages whose libraries may be loaded before its own."""
        return self._related_names | ({TORCH} if self._uses_torch else set())

    @functools.cached_property
    def _uses_torch(self) -> bool:
        needed = {name for library in self.libraries for name in library.needed}
        links_it = any("torch" in name or "c10" in name for name in needed)
        return links_it or TORCH in self.requirements or self.entry_points.imports(TORCH)

    @functools.cached_property
    def essential_entry_points(self) -> list[Library]:
        """Of one library's builds for several toolkits, only those for this environment count."""
        builds_by_name: dict[str, list[Library]] = {}
        for library in self.entry_points.essential:
            if not self._is_for_another_pytorch(library):
                builds_by_name.setdefault(name_of_all_builds(library.path), []).append(library)
        return [build for builds in builds_by_name.values() for build in self._chosen_among(builds)]

    @property
    def unusable_builds(self) -> list[Library]:
        """The builds that the package will pass over here, since they are for other toolkits."""
        chosen = {library.path for library in self.essential_entry_points}
        return [library for library in self.entry_points.essential if library.path not in chosen]

    def _is_for_another_pytorch(self, library: Library) -> bool:
        release = pytorch_in_name(library.path)
        torch = self.installation.get(TORCH)
        return bool(release and torch and not torch.metadata.version.startswith(f"{release}."))

    def _chosen_among(self, builds: list[Library]) -> list[Library]:
        """Return the builds whose libraries are installed, or all those that are equally wrong."""
        if len(builds) == 1:
            return builds
        lacking = {
            link.library.path
            for link, supplier in self.external_links
            if supplier.source not in ALWAYS_THERE and not link.misplaced
        }
        complete = [build for build in builds if build.path not in lacking]
        for_gpu = [build for build in complete if build.code]
        # Beside a PyTorch for the CPU, nobody misses the builds for a GPU.
        torch = self.installation.get(TORCH)
        if torch and not any(library.code for library in torch.contents.libraries):
            return for_gpu or complete or builds
        return for_gpu or builds

    @property
    def relies_on_unread_torch(self) -> bool:
        return TORCH in self.requirements and self.installation.get(TORCH) is None

    @functools.cached_property
    def lenders(self) -> list[Library]:
        """The libraries of PyTorch's global scope, and of any requirement other than PyTorch."""
        lenders = []
        for name in sorted(self.lending_names):
            package = self.installation.get(name)
            for library in package.contents.host_libraries if package else ():
                if name != TORCH:
                    lenders.append(library)
                elif library.name == _LOADED_GLOBALLY_BY_PYTORCH:
                    lenders += self.group_of(library).libraries
        return lenders
