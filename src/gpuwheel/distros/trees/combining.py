"""Put the trees of a recipe's builds together, and let the matrix's keys win over them."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwheel.core.text import comma_list
from gpuwheel.distros.trees import globs
from gpuwheel.distros.trees.model import BuiltTree, InstalledPath, InstallTree, Role, build_name
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.recipe_table import Recipe


@dataclass(frozen=True, kw_only=True)
class InstallTrees(Mapping[str, InstallTree]):
    """The tree of each back end whose files are known, by the back end's name.

    A build installs `common`, its back end's entry of `own`, and for ROCm one of `with_lt` and
    `without_lt`. No path is in two of those.
    """

    by_backend: Mapping[str, InstallTree]
    common: InstallTree
    """What all the known back ends install."""
    own: Mapping[str, InstallTree]
    """What each known back end installs besides, with and without hipBLASLt."""
    with_lt: InstallTree
    without_lt: InstallTree
    unbuilt: tuple[str, ...]
    """The back ends that the recipe offers, and whose files are not known."""
    doubts: tuple[str, ...]
    """Why the known files are only a guess, as clauses."""

    def __getitem__(self, backend: str) -> InstallTree:
        return self.by_backend[backend]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_backend)

    def __len__(self) -> int:
        return len(self.by_backend)

    @property
    def everything(self) -> InstallTree:
        """What any known back end installs."""
        return _union(self.by_backend.values())

    @property
    def is_provisional(self) -> bool:
        """Whether the recipe must make its own file list for at least one back end."""
        return bool(self.unbuilt)

    @property
    def caveats(self) -> list[str]:
        """Sentences for a comment in the recipe, on what no build has shown."""
        sentences = []
        if self.unbuilt:
            sentences.append(
                f"No build for {comma_list(self.unbuilt)} has shown which files are installed, "
                "which libraries are public, or which are opened at run time."
            )
        sentences += [f"The list of files is a guess, since {doubt}." for doubt in self.doubts]
        return sentences


def combine_trees(
    cells: Sequence[Cell], built: Mapping[str, BuiltTree], typed: InstallTree | None, table: Recipe
) -> InstallTrees:
    """Work out what each of a recipe's back ends installs.

    `typed` is the tree that the matrix's keys describe, if they name any library. It stands in
    wherever no build shows what plain CMake installs. Where only one side of the hipBLASLt switch
    has been built, the other is taken to install the same.
    """
    sides: dict[str, dict[str, InstallTree]] = {}
    doubts = []
    for cell in cells:
        known = built.get(build_name(cell))
        if known:
            tree = _with_typed_keys(known, typed, table)
            sides.setdefault(cell.backend, {})[build_name(cell)] = tree
            doubts.append(known.staleness or known.doubt)

    offered = list(dict.fromkeys(cell.backend for cell in cells))
    for backend in offered:
        if typed and backend not in sides:
            sides[backend] = {backend: typed}
    known_backends = [backend for backend in offered if backend in sides]
    on_both_sides = {backend: _intersection(sides[backend].values()) for backend in known_backends}
    common = _intersection(on_both_sides.values())

    def only_in(name: str) -> InstallTree:
        tree = sides.get("rocm", {}).get(name)
        return tree - on_both_sides["rocm"] if tree else InstallTree()

    return InstallTrees(
        by_backend={backend: _union(sides[backend].values()) for backend in known_backends},
        common=common,
        own={backend: tree - common for backend, tree in on_both_sides.items()},
        with_lt=only_in("rocm"),
        without_lt=only_in("rocm-nolt"),
        unbuilt=tuple(backend for backend in offered if backend not in sides),
        doubts=tuple(dict.fromkeys(filter(None, doubts))),
    )


def carried_over(built: BuiltTree, version: str) -> BuiltTree:
    """Adapt the tree of another version, where a soname follows the project's version."""
    paths = [
        replace(path, soname=globs.respell_version(path.soname, built.version, version))
        for path in built.tree.paths
    ]
    return replace(built, tree=replace(built.tree, paths=tuple(paths)))


def typed_tree(table: Recipe, headers: Iterable[str]) -> InstallTree:
    """Describe what the keys `library` and `devel-files` say that CMake installs."""
    paths = [InstalledPath("include", name, "header") for name in headers]
    paths += [InstalledPath("lib", name, _development_role(name)) for name in table.devel_files]
    for soname in table.library:
        # With no build to tell, this one glob must cover the file whether or not it is a link.
        paths.append(InstalledPath("lib", f"{soname}*", "library", soname=soname))
        paths.append(InstalledPath("lib", f"{soname.partition('.so')[0]}.so", "library-link"))
    return InstallTree(paths=tuple(sorted(set(paths))))


def _development_role(name: str) -> Role:
    if name.endswith(".a"):
        return "static-library"
    return "pkg-config" if name.startswith("pkgconfig") else "cmake"


def _with_typed_keys(built: BuiltTree, typed: InstallTree | None, table: Recipe) -> InstallTree:
    """Correct a build's tree by the keys that the matrix sets. No other file is dropped for it."""
    tree = built.tree
    if typed and built.origin == "wheel":
        # The wheel has the library inside, where the recipe has CMake install it apart.
        in_python = replace(tree, extension_modules=(), python_libraries=(), private_sonames=())
        return in_python | typed

    paths = list(tree.paths)
    private_sonames = list(tree.private_sonames)
    if typed:
        for soname, its_paths in tree.libraries.items():
            if soname not in table.library:
                private_sonames.append(soname)
                paths = [path for path in paths if path not in its_paths]
                paths += [replace(path, role="private-library", soname="") for path in its_paths]
        missing = tuple(soname for soname in table.library if soname not in tree.sonames)
        listed = {(path.place, path.name) for path in paths}
        lacking = typed_tree(table.model_copy(update={"library": missing}), headers=())
        paths += [path for path in lacking.paths if (path.place, path.name) not in listed]
    if table.headers is not None:
        paths = [path for path in paths if path.role != "header"]
        paths += [InstalledPath("include", name, "header") for name in table.headers]
    return replace(
        tree, paths=tuple(sorted(set(paths))), private_sonames=tuple(sorted(set(private_sonames)))
    )


def _union(trees: Iterable[InstallTree]) -> InstallTree:
    return functools.reduce(operator.or_, trees, InstallTree())


def _intersection(trees: Iterable[InstallTree]) -> InstallTree:
    listed = list(trees)
    return functools.reduce(operator.and_, listed) if listed else InstallTree()
