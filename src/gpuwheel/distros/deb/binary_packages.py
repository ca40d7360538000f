"""Share out what a build installs among Debian's binary packages.

| Package | Holds |
|---|---|
| lib<soname> | One public library (Policy 8.1) |
| lib<name>-dev | Headers, links, static libraries, and CMake's and pkg-config's files |
| <name> | Programs. With no public library, all but the development files |
| <name>-plugins | Plug-ins, and <name>-plugins-<back end> those of only one GPU back end |
| <name>-libs | Private libraries and other files that depend on the architecture |
| <name>-data | All other files |
| python3-<name> | The Python package |

A back end whose files are not known puts all that it installs into <name>.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, assert_never

from gpuwheel.distros.deb import spelling
from gpuwheel.distros.deb.profiles import WITHOUT_HIPBLASLT, Profiles
from gpuwheel.distros.package import Package
from gpuwheel.distros.trees.model import InstalledPath, InstallTree, Place
from gpuwheel.project.pyproject import read_pyproject

Kind = Literal["library", "dev", "main", "plugins", "gpu-plugins", "private", "data", "python"]

_DIRECTORIES: Mapping[Place, str] = {"lib": "/usr/lib/*", "python": "/usr/lib/python3*/*-packages"}
_SECTIONS: Mapping[Kind, str] = {"dev": "libdevel", "main": "misc", "python": "python"}
# In the order of debian/control: the kinds of package that each kind cannot work without.
_NEEDS: Mapping[Kind, tuple[Kind, ...]] = {
    "library": ("private", "data"),
    "dev": ("library", "private"),
    "main": ("library", "private", "plugins", "data"),
    "plugins": ("library",),
    "gpu-plugins": ("library", "plugins"),
    "private": (),
    "data": (),
    "python": ("library", "plugins"),
}
# Plug-ins link the libraries, so a dependency the other way would make a circle. Those for a GPU
# bring a whole toolkit with them.
_RECOMMENDS: Mapping[Kind, tuple[Kind, ...]] = {
    "library": ("plugins",),
    "main": ("gpu-plugins",),
    "plugins": ("gpu-plugins",),
}
_KINDS_WITH_CODE = ("library", "main", "plugins", "gpu-plugins", "private", "python")


@dataclass
class BinaryPackage:
    """One paragraph of debian/control, and the files that go into that package."""

    name: str
    kind: Kind
    subject: str = ""
    """The soname of a library's package, or the back end of a package of GPU plug-ins."""
    paths: dict[str, list[InstalledPath]] = field(default_factory=dict)
    """What dh_install puts into it, in each build that makes it."""

    @property
    def builds(self) -> list[str]:
        return list(self.paths)

    @property
    def section(self) -> str:
        return _SECTIONS.get(self.kind, "libs")

    @property
    def common_globs(self) -> list[str]:
        """The lines of its .install file, which must match in every build that makes it."""
        first, *others = (_globs(paths) for paths in self.paths.values())
        return [glob for glob in first if all(glob in other for other in others)]

    def own_globs(self, build: str) -> list[str]:
        """What one build puts into it besides."""
        return [glob for glob in _globs(self.paths.get(build, [])) if glob not in self.common_globs]

    def has_role(self, role: str) -> bool:
        return any(path.role == role for paths in self.paths.values() for path in paths)


@dataclass(frozen=True)
class BuildTasks:
    """What debian/rules must do for one build, beyond the .install files."""

    backend: str
    with_hipblaslt: bool | None
    """Which side of the hipBLASLt switch it is for, or None for both."""
    catch_all: str
    """The package that takes all that is installed, if the files are not known."""
    skipped: list[str]
    """The packages that it does not make, though debian/control allows them."""
    installs: dict[str, list[str]]

    @property
    def tasks(self) -> tuple[str, list[str], dict[str, list[str]]]:
        return self.catch_all, self.skipped, self.installs


@dataclass(frozen=True)
class BinaryPackages:
    """The binary packages of one recipe. Templates see it as `binaries`."""

    package: Package
    profiles: Profiles

    @functools.cached_property
    def all(self) -> list[BinaryPackage]:
        found: dict[str, BinaryPackage] = {}
        for build in self.profiles.builds:
            for holder, paths in self._contents(build):
                holder = found.setdefault(holder.name, holder)
                holder.paths.setdefault(build, []).extend(paths)
        return sorted(found.values(), key=lambda each: list(_NEEDS).index(each.kind))

    def of_kind(self, *kinds: Kind) -> list[BinaryPackage]:
        return [each for each in self.all if each.kind in kinds]

    @property
    def by_build(self) -> list[BuildTasks]:
        """The builds that need more than the .install files, with what each needs."""
        found = []
        for backend in self.package.backends:
            builds = self.profiles.builds_of(backend)
            sides = [self._files_of(backend, build, build == backend) for build in builds]
            if all(side.tasks == sides[0].tasks for side in sides):
                sides = [self._files_of(backend, backend, None)]
            found += [side for side in sides if any(side.tasks)]
        return found

    # The fields of a package.

    def architecture(self, binary: BinaryPackage) -> str:
        if self.is_independent(binary):
            return "all"
        return self.profiles.architecture_field(binary.builds)

    def is_independent(self, binary: BinaryPackage) -> bool:
        """Say whether a package is the same in every build, and on every architecture."""
        if binary.builds != self.profiles.builds or any(map(binary.own_globs, binary.builds)):
            return False
        if binary.kind != "python":
            return binary.kind == "data"
        tree = self.package.trees.everything
        is_compiled = tree.extension_modules or tree.python_libraries or self.package.uses_pytorch
        needed = self.of_kind(*_NEEDS["python"])
        has_fixed_needs = all(each.builds == binary.builds for each in needed)
        return self.package.shape == "cmake-and-python" and has_fixed_needs and not is_compiled

    def multi_arch(self, binary: BinaryPackage) -> str:
        if binary.kind == "data":
            return "foreign"
        if binary.kind in ("main", "python"):
            return ""
        places = {path.place for paths in binary.paths.values() for path in paths}
        return "same" if places <= {"lib", "include", "data", "man"} else ""

    def holds_code(self, binary: BinaryPackage) -> bool:
        return binary.kind in _KINDS_WITH_CODE and not self.is_independent(binary)

    def calls_toolkit(self, binary: BinaryPackage) -> bool:
        """Say whether a package gets the dependencies on the libraries that are opened."""
        builds = [build for build in binary.builds if build != "cpu"]
        if self.profiles.builds == ["cpu"] or self.package.table.for_distro("deb").requires:
            # `requires` goes into the same packages, and holds for the CPU too.
            builds = binary.builds
        return any(binary in self._toolkit_callers(build) for build in builds)

    def depends(self, binary: BinaryPackage) -> list[str]:
        """List a package's dependencies on the others of this source."""
        kinds = _NEEDS[binary.kind]
        if binary.kind == "main":
            # dpkg-shlibdeps names exactly the libraries that programs link.
            kinds = tuple(kind for kind in kinds if kind != "library")
        if binary.kind in ("dev", "python") and not self.of_kind("library"):
            kinds = ("main",)
        if binary.kind in ("plugins", "gpu-plugins"):
            # A plug-in's interface is private, so it is tied to the libraries' exact version.
            kinds = (*kinds, "private")
        return self._relations(binary, kinds)

    def recommends(self, binary: BinaryPackage) -> list[str]:
        kinds = _RECOMMENDS.get(binary.kind, ())
        if binary.kind == "library" and not self.of_kind("plugins"):
            kinds = ("gpu-plugins",)
        return self._relations(binary, kinds)

    @property
    def tested(self) -> list[str]:
        """The dependencies by which an autopkgtest installs the packages of any build."""
        if not any(files.skipped for files in self.by_build):
            return ["@"]
        in_all = [each.name for each in self.all if each.builds == self.profiles.builds]
        last_of_each = [
            [each.name for each in self.all if build in each.builds][-1]
            for build in self.profiles.builds
        ]
        return in_all or [" | ".join(dict.fromkeys(last_of_each))]

    def _relations(self, binary: BinaryPackage, kinds: Iterable[Kind]) -> list[str]:
        relations = []
        for other in self.of_kind(*kinds):
            if self.is_independent(binary):
                relation = f"{other.name} (>= ${{source:Version}})"
            elif self.is_independent(other):
                relation = f"{other.name} (= ${{source:Version}})"
            else:
                relation = f"{other.name} (= ${{binary:Version}})"
            shared = [build for build in binary.builds if build in other.builds]
            if shared == binary.builds:
                relations.append(relation)
            else:
                relations += self.profiles.restricted([relation], shared)
        return relations

    def _toolkit_callers(self, build: str) -> list[BinaryPackage]:
        """Choose the packages of a build that are nearest to the GPU."""
        made = [each for each in self.all if build in each.builds and self.holds_code(each)]
        choices: list[tuple[Kind, ...]] = [("gpu-plugins",), ("library", "plugins", "private")]
        own = self.package.trees.own.get(build.partition("-")[0])
        if own and own.private_sonames and not own.paths:
            # All that this back end adds lies in a directory that it shares with the others.
            choices.insert(0, ("plugins", "private"))
        for kinds in choices:
            if nearest := [each for each in made if each.kind in kinds]:
                return nearest
        return made

    # Which file goes where.

    def _files_of(self, backend: str, build: str, with_hipblaslt: bool | None) -> BuildTasks:
        is_unknown = self.package.runs_cmake and backend in self.package.trees.unbuilt
        return BuildTasks(
            backend=backend,
            with_hipblaslt=with_hipblaslt,
            catch_all=self.package.name if is_unknown else "",
            skipped=[
                each.name
                for each in self.all
                if build not in each.builds and not self.profiles.fields_exclude(each.builds, build)
            ],
            installs={each.name: globs for each in self.all if (globs := each.own_globs(build))},
        )

    def _contents(self, build: str) -> list[tuple[BinaryPackage, list[InstalledPath]]]:
        """Pair each path that CMake installs with its package. pybuild fills its own."""
        package = self.package
        contents: list[tuple[BinaryPackage, list[InstalledPath]]] = []
        if package.has_python:
            contents.append((self._named("python"), []))
        if not package.runs_cmake:
            return contents

        backend = "rocm" if build == WITHOUT_HIPBLASLT else build
        trees = package.trees
        if backend in trees.unbuilt:
            return [*contents, (self._named("main"), [])]
        tree = trees.common | trees.own[backend]
        if backend == "rocm":
            is_off = build == WITHOUT_HIPBLASLT or package.backends[backend].cell.lt == "off"
            tree |= trees.without_lt if is_off else trees.with_lt
        for path in tree.paths:
            if not self._is_from_pybuild(path):
                contents.append((self._holder_of(path, tree, backend), [path]))
        return contents or [(self._named("main"), [])]

    def _is_from_pybuild(self, path: InstalledPath) -> bool:
        if not self.package.has_python:
            return False
        project = read_pyproject(self.package.directory).table("project")
        scripts = {*project.get("scripts", ()), *project.get("gui-scripts", ())}
        return path.place == "python" or (path.place == "bin" and path.name in scripts)

    def _holder_of(self, path: InstalledPath, tree: InstallTree, backend: str) -> BinaryPackage:
        if path.role == "library":
            (name,) = spelling.library_packages([path.soname])
            return BinaryPackage(name, "library", path.soname)
        kind = _kind_of(path, tree)
        if kind == "plugins" and backend != "cpu" and path not in self.package.trees.common.paths:
            return BinaryPackage(f"{self.package.name}-plugins-{backend}", "gpu-plugins", backend)
        if kind in ("plugins", "private", "data") and not tree.libraries:
            kind = "main"
        return self._named(kind)

    def _named(self, kind: Kind) -> BinaryPackage:
        name = self.package.name
        names = {
            "dev": f"lib{name.removeprefix('lib')}-dev",
            "main": name,
            "plugins": f"{name}-plugins",
            "private": f"{name}-libs",
            "data": f"{name}-data",
            "python": f"python3-{name}",
        }
        return BinaryPackage(names[kind], kind)


def _kind_of(path: InstalledPath, tree: InstallTree) -> Kind:
    match path.role:
        case "library":
            return "library"
        case "header" | "library-link" | "static-library" | "cmake" | "pkg-config":
            return "dev"
        case "program":
            return "main"
        case "plugin":
            return "plugins"
        case "private-library":
            return "private"
        case "module":
            return "python"
        case "data":
            return "data" if path.place in ("data", "config") else "private"
        case "manual" | "document":
            is_for_developers = path.name.startswith("man3") or not tree.of("program")
            return "dev" if is_for_developers and tree.development_paths else "main"
        case _:
            assert_never(path.role)


def _globs(paths: Iterable[InstalledPath]) -> list[str]:
    """Spell paths for dh_install. A library's file and its link share the usual single glob."""
    globs = set()
    for path in paths:
        is_named_by_soname = path.soname and path.name in (path.soname, f"{path.soname}.*")
        spelt = replace(path, name=f"{path.soname}*") if is_named_by_soname else path
        globs.add(spelt.under(_DIRECTORIES).removeprefix("/"))
    return sorted(globs)
