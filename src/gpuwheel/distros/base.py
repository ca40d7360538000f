"""What a distro must answer, and the two values that it is asked about."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel import backends
from gpuwheel.backends.base.targets import Target
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.distros.names import PackageNames
from gpuwheel.distros.package import Package
from gpuwheel.distros.sources.source import SourceArchive
from gpuwheel.distros.system_packages import system_packages
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import DistroTable
from gpuwheel.wheelhouse.build_systems import BuildSystem

RecipeFiles = dict[str, bytes]
"""The contents of a recipe's files, by their paths within the recipe's directory."""


def mounts_toolkit(cell: Cell) -> bool:
    """Say whether a cell's packages are built with its own toolkit, mounted into the container.

    That is so for CUDA, which no distro has in its main repository. Any other toolkit is installed
    from the distro's packages.
    """
    return cell.backend == "cuda"


class FillTemplate(Protocol):
    """A function that renders one of a distro's templates, with the project's own blocks."""

    def __call__(self, template: str, /, **variables: object) -> bytes:
        """Render `templates/<template>.jinja`, with these variables beside the common ones."""


@dataclass(frozen=True, kw_only=True)
class DistroRecipe:
    """Everything from which one distro's recipe is rendered. Templates see it as `recipe`."""

    distro: "Distro"
    package: Package
    archive: SourceArchive
    patches: Sequence[Path]
    smoke_runner: Mapping[str, Path]
    """The files that run the smoke tests without gpuwheel, by name, with the script first.

    They must lie side by side. There are none if the project has no smoke tests.
    """
    destination: Path
    """The recipe's directory. It may hold an earlier recipe, whose history must be kept."""
    distro_files: Path | None = None
    """The directory of the distro's real macros or eclasses, if the user names one that exists."""

    @property
    def table(self) -> DistroTable:
        """The matrix's [recipe.<distro>] table."""
        return self.package.table.for_distro(self.distro.name)

    @property
    def names(self) -> PackageNames:
        """The distro's names for the project's dependencies."""
        return PackageNames(self.distro.name, self.table.names)

    @property
    def version(self) -> str:
        """The project's version, in the distro's spelling."""
        return self.distro.spell_version(self.package.version)

    @property
    def archive_name(self) -> str:
        """The name under which the distro's tools look for the source archive."""
        return self.distro.archive_name(self)

    def patch_files(self, prefix: str = "") -> RecipeFiles:
        """Read the patches, and put `prefix` before the name of each."""
        return {prefix + patch.name: patch.read_bytes() for patch in self.patches}

    def smoke_runner_files(self, prefix: str = "") -> RecipeFiles:
        """Read the smoke runner's files, and put `prefix` before the name of each."""
        return {prefix + name: path.read_bytes() for name, path in self.smoke_runner.items()}


@dataclass(frozen=True, kw_only=True)
class PackageBuild:
    """One build of a recipe, with its switches and targets set as one cell has them."""

    recipe: DistroRecipe
    files: RecipeFiles
    cell: Cell
    system: BuildSystem

    @property
    def is_foreign(self) -> bool:
        """Whether the build runs on Debian in the place of the distro's own system."""
        return self.system is not BuildSystem.OWN

    @property
    def uses_hipblaslt(self) -> bool:
        """Whether the build needs hipBLASLt, which distros package apart from the rest of ROCm."""
        is_offered = self.recipe.package.backends[self.cell.backend].uses_hipblaslt
        return is_offered and self.cell.lt != "off"

    @property
    def target_symbols(self) -> dict[str, str]:
        """The value of each of the recipe's target symbols for this cell."""
        return self.recipe.package.backends[self.cell.backend].symbols_for(self.cell)

    def dependency_groups(self, distro: str) -> list[list[str]]:
        """List the packages that the build needs, in the names of `distro`.

        Each group is meant for one image layer. The largest and most widely shared come first, and
        the last holds what is particular to the project. A mounted toolkit is in none.
        """
        package = self.recipe.package
        table = package.table.for_distro(distro)
        names = PackageNames(distro, table.names)
        backend = self.cell.backend
        groups = []
        if backends.get(backend).has_gpu and not mounts_toolkit(self.cell):
            groups.append(names.toolkit(backend, []))
            for library in sorted(
                {*self.cell.build_libraries, *package.toolkit_libraries(backend)}
            ):
                groups.append(names.toolkit(backend, [library]))
        if self.uses_hipblaslt:
            groups.append(names("hipblaslt"))
        requirements = [*package.build_requires, *package.dependencies, *package.test_requires]
        if any(canonicalize_name(requirement.name) == "torch" for requirement in requirements):
            groups.append(names.python([Requirement("torch")]))
        own = [*names("tools"), *names("cmake"), *names.python(requirements), *table.build_requires]
        groups.append([*own, *system_packages(package, distro).to_build])
        return groups


@dataclass(frozen=True)
class ImageLayer:
    """A shell script that installs dependencies, with the network. Its result is kept."""

    script: str
    reads_work_directory: bool = False
    """Whether the script needs /work, which is then mounted read-only."""
    cache_key: str | None = None
    """A digest of what the script reads there, if a change to that must make the layer anew."""


class Distro(ABC):
    """One format of distro package: how its recipe is written, and how that is built.

    An implementation is a package `gpuwheel.distros.<name>` that holds:

    - `distro.py`, with an instance of a subclass as `DISTRO`;
    - `templates/`, with Jinja templates whose blocks a project may replace;
    - `names.toml`, with the distro's names for dependencies (see `names`);
    - `stand_ins/`, if a build on Debian needs imitations of the distro's own files.
    """

    name: ClassVar[str]
    """Its name on the command line, under [recipe] and in the wheelhouse, and of its package."""
    backends: ClassVar[tuple[str, ...]]
    """The back ends that its templates can build. A cell of any other is refused."""
    filters: ClassVar[Mapping[str, Callable[..., object]]] = {}
    """The Jinja filters that quote text for its files."""
    archive_directory: ClassVar[str] = "."
    """Where the source archive goes, within the recipe's directory."""
    needs_maintainer: ClassVar[bool] = False
    """Whether a recipe cannot be written without `maintainer`."""
    unreadable_suffixes: ClassVar[tuple[str, ...]] = ()
    """The kinds of source archive that its tools do not read, and that become a .tar.xz."""
    is_native_to_debian: ClassVar[bool] = False
    """Whether Debian is its own system, so that a build there needs no other files."""
    where_to_get_files: ClassVar[str] = ""
    """Whole sentences on what `--distro-files` must name, and how a user gets that."""

    # Writing the recipe.

    @abstractmethod
    def spell_version(self, version: Version) -> str:
        """Spell a Python version so that the distro sorts it as PEP 440 does."""

    def archive_name(self, recipe: DistroRecipe) -> str:
        """Return the name under which the distro's tools look for the source archive."""
        return f"{recipe.package.name}-{recipe.version}{recipe.archive.suffix}"

    @abstractmethod
    def render(self, recipe: DistroRecipe, fill: FillTemplate) -> RecipeFiles:
        """Return the recipe's files, including its patches and its smoke runner. Write nothing."""

    def shared_files(self, recipe: DistroRecipe) -> RecipeFiles:
        """Return the files that belong to the whole overlay or repository, and not to a package.

        They are written only where they are absent.
        """
        return {}

    def findings(self, recipe: DistroRecipe) -> list[Finding]:
        """Report where the recipe gives less than the matrix asks, as with a target it lacks."""
        return []

    def unbuildable_targets(self, recipe: DistroRecipe, cell: Cell) -> list[Target]:
        """List the cell's targets for which this distro's packages can have no code.

        `findings` must warn of them. The audit of the packages then does not ask for them.
        """
        return []

    # Building it.

    @abstractmethod
    def default_image(self, cell: Cell) -> str:
        """Return the reference of the distro's own container image."""

    @abstractmethod
    def image_layers(self, build: PackageBuild) -> list[ImageLayer]:
        """Return the steps that install the distro's tools and the build's dependencies."""

    def add_stand_ins(self, work: Path) -> None:
        """Put the imitations of the distro's files into `work`, which a build sees as /work."""
        raise InputError(f"a {self.name} recipe is built without any imitations")

    def add_real_files(self, directory: Path, work: Path) -> None:
        """Put what a build needs of the distro's real files, in `directory`, into `work`.

        It raises `InputError` if the directory lacks any of them.
        """
        raise InputError(f"a {self.name} recipe is built without any further files")

    @abstractmethod
    def build_script(self, build: PackageBuild) -> str:
        """Return the bash script that builds the packages, with no network.

        It starts in /work, which has the recipe in recipe/ and the archive in source/. It must
        leave its results in out/, all of which goes into the wheelhouse.
        """

    def install_script(self, build: PackageBuild) -> str:
        """Return the bash script that installs the packages in /work/out, with no network.

        It starts in /work, in a fresh container of the build's image. The package's modules are
        imported and its programs started in the same shell, so it may export variables for them.
        """
        return ""

    @abstractmethod
    def is_installable(self, path: Path) -> bool:
        """Say whether a file in out/ is a package that users install.

        Source packages, debug symbols and upload descriptions are not.
        """
