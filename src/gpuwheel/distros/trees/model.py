"""An install tree: the files that one build installs, and the libraries that they need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from gpuwheel.matrix.cell import Cell

Place = Literal[
    "bin",
    "sbin",
    "lib",
    "fixed-lib",
    "libexec",
    "include",
    "data",
    "man",
    "config",
    "python",
    "prefix",
    "root",
]
"""A standard directory.

"lib" is the distro's own directory for libraries, and "python" is site-packages. "fixed-lib" is
/usr/lib itself, for what a project puts there whatever the distro asks for.
"""

FIXED_DIRECTORIES: Mapping[Place, str] = {
    "bin": "/usr/bin",
    "sbin": "/usr/sbin",
    "fixed-lib": "/usr/lib",
    "libexec": "/usr/libexec",
    "include": "/usr/include",
    "data": "/usr/share",
    "man": "/usr/share/man",
    "config": "/etc",
    "prefix": "/usr",
    "root": "",
}
"""Where those places are that lie alike in every distro."""

Role = Literal[
    "library",
    "library-link",
    "private-library",
    "plugin",
    "program",
    "static-library",
    "header",
    "cmake",
    "pkg-config",
    "data",
    "document",
    "manual",
    "module",
]
"""What a file is for. docs/reference/distros/install-trees.md gives the rule for each."""

TreeOrigin = Literal["wheel", "archive", "packages"]
"""What a tree was read from: the wheelhouse's wheel or archive, or a recipe's own packages."""

_DEVELOPMENT_ROLES: tuple[Role, ...] = ("header", "library-link", "cmake", "pkg-config")


@dataclass(frozen=True, order=True)
class InstalledPath:
    """One line of a file list: a file, a directory with all that is in it, or a glob for either."""

    place: Place
    name: str
    """The path within the place. Its only special characters are those of `*` and `[0-9]`."""
    role: Role
    is_directory: bool = False
    soname: str = ""
    """For a public library, the soname that this path belongs to."""

    def under(self, directories: Mapping[Place, str]) -> str:
        """Spell the path with a distro's directories, which must include "lib" and "python"."""
        directory = {**FIXED_DIRECTORIES, **directories}[self.place]
        return f"{directory}/{self.name}"


@dataclass(frozen=True, kw_only=True)
class InstallTree:
    """What one build installs and needs. Each field is sorted, and `&`, `|` and `-` work on all."""

    paths: tuple[InstalledPath, ...] = ()
    """Every installed file lies under one of these."""
    modules: tuple[str, ...] = ()
    """The top-level Python modules, by the names that import them."""
    extension_modules: tuple[str, ...] = ()
    """The compiled Python modules, by their dotted names."""
    python_libraries: tuple[str, ...] = ()
    """Globs, within site-packages, for the shared libraries there that Python cannot import.

    Such a library is loaded through ctypes or torch.ops, or by an extension module that links it.
    """
    private_sonames: tuple[str, ...] = ()
    """Globs for the sonames, or else the file names, of all shared objects that are not public."""
    linked: tuple[str, ...] = ()
    """The libraries from elsewhere that it links, other than those of the C and C++ runtimes.

    They are named as in libhipblas.so, since the number depends on the system that built it.
    """
    opened: tuple[str, ...] = ()
    """The GPU vendors' libraries that its code names and does not link, spelt as the code does."""
    requirements: tuple[str, ...] = ()
    """The Python packages that its built metadata requires, other than for an extra."""

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) for field in fields(self))

    def __and__(self, other: Self) -> Self:
        return self._combined(other, set.intersection)

    def __or__(self, other: Self) -> Self:
        return self._combined(other, set.union)

    def __sub__(self, other: Self) -> Self:
        return self._combined(other, set.difference)

    def _combined(self, other: Self, operation: Callable[[set[Any], set[Any]], set[Any]]) -> Self:
        values = {}
        for field in fields(self):
            items = operation(set(getattr(self, field.name)), set(getattr(other, field.name)))
            values[field.name] = tuple(sorted(items))
        return type(self)(**values)

    def of(self, *roles: Role) -> list[InstalledPath]:
        """Return the paths that have these roles, in the order of the roles."""
        return [path for role in roles for path in self.paths if path.role == role]

    @property
    def libraries(self) -> dict[str, list[InstalledPath]]:
        """The paths of each public library, by its soname."""
        by_soname: dict[str, list[InstalledPath]] = {}
        for path in self.of("library"):
            by_soname.setdefault(path.soname, []).append(path)
        return by_soname

    @property
    def sonames(self) -> tuple[str, ...]:
        """The sonames of the public libraries."""
        return tuple(self.libraries)

    @property
    def development_paths(self) -> list[InstalledPath]:
        """What belongs in a development package, apart from static libraries."""
        return self.of(*_DEVELOPMENT_ROLES)

    @property
    def non_modules(self) -> list[str]:
        """Globs for the dotted names under which an import check would try `python_libraries`."""
        names = []
        for path in self.python_libraries:
            directory, slash, file_name = path.rpartition("/")
            if file_name.endswith(".so"):
                names.append(f"{directory}{slash}{file_name.partition('.')[0]}".replace("/", "."))
        return list(dict.fromkeys(names))


@dataclass(frozen=True, kw_only=True)
class BuiltTree:
    """An install tree, with an account of the build that it was read from."""

    tree: InstallTree
    origin: TreeOrigin
    version: str
    """The version of the project that was built."""
    inputs: str
    """A digest of the build files, patches and settings for which the tree was taken."""
    doubt: str = ""
    """Why the recipe's own build may install other files, as a clause. It is then a guess."""
    staleness: str = ""
    """What has changed since the tree was read, as a clause. It is worked out anew on each run."""

    @property
    def is_checked(self) -> bool:
        """Whether it is from a build of just what the recipe builds."""
        return not (self.doubt or self.staleness)


def build_name(cell: Cell) -> str:
    """Name the setting of a recipe's switches that a cell stands for, as in rocm or rocm-nolt."""
    if cell.backend == "rocm" and cell.lt == "off":
        return "rocm-nolt"
    return cell.backend
