"""Give each installed file its role, and describe them all in a short list of paths."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel import backends
from gpuwheel.checks.loading.platforms import is_glibc_or_gcc_runtime
from gpuwheel.distros.trees import globs
from gpuwheel.distros.trees.model import InstalledPath, InstallTree, Place, Role
from gpuwheel.distros.trees.unpacking import InstalledFile, InstalledFiles

_MULTIARCH = r"\w+-linux-gnu\w*"
# Other packages put files into these directories too, so a package lists only what it has there.
_SHARED_IN_LIB = (
    r"cmake|pkgconfig|dri|ladspa|lv2|vapoursynth|(gstreamer|girepository)-[\d.]+|[\w-]+\.d"
    r"|(udev|systemd|glibc-hwcaps)(/[^/]+)?|qt\d(/.*)?"
)
_SHARED_DIRECTORIES: Mapping[Place, str] = {
    "lib": _SHARED_IN_LIB,
    "fixed-lib": _SHARED_IN_LIB,
    "include": rf"python3[\w.]*|{_MULTIARCH}",
    "libexec": rf"installed-tests|{_MULTIARCH}",
    "data": (
        r"cmake(/Modules)?|pkgconfig|doc|licenses|info|aclocal|applications|metainfo|pixmaps|fonts"
        r"|sounds|gir-[\d.]+|(mime|bash-completion|zsh|fish|vulkan|jupyter|dbus-1|polkit-1)(/[^/]+)?"
        r"|(icons|locale|vim|emacs)(/.*)?"
    ),
    "man": r".*",
    "config": r"[\w.-]+\.d|default|sysconfig|xdg|(OpenCL|udev|systemd|jupyter)(/[^/]+)?",
    "prefix": r"games|src|(local|etc|man)(/.*)?",
    "root": r"opt|srv|var(/[^/]+)?|(s?bin|lib|lib64)(/.*)?",
}
_LIBRARY_PLACES: tuple[Place, ...] = ("lib", "fixed-lib")
_VERSIONED_SONAME = re.compile(r"[\w.+-]+(\.so\.[0-9][\w.]*|-[0-9][0-9.]*\.so)", re.ASCII)
_SHARED_OBJECT_NAME = re.compile(r".+\.so(\.[0-9][\w.]*)?")
_REPAIR_HASH = re.compile(r"([-.][0-9a-f]{8})+(?=\.so)")
_COMPRESSION = re.compile(r"\.(gz|bz2|xz|zst)$")
# What CMake installs for C programmers lands in these when a build back end runs it.
_PREFIX_DIRECTORIES = ("bin", "include", "lib", "lib64", "share")
# A directory of files with several roles takes the first of these that any of them has.
_ROLES_OF_MIXED_DIRECTORIES: tuple[Role, ...] = (
    *("plugin", "private-library", "program", "data", "static-library"),
    *("header", "cmake", "pkg-config"),
)


@dataclass(frozen=True)
class _Entry:
    """A file, or a directory of the project's own, under its real name."""

    place: Place
    name: str
    role: Role
    is_directory: bool = False
    soname: str = ""


def classify(installed: InstalledFiles, *, version: str, backend: str) -> InstallTree:
    """Describe what a build of one version, for one back end, has installed."""
    files = installed.files
    roles = _Roles(files)
    entries = _entries(files, roles)

    shared_objects = [file for file in files if _is_shared_object(file)]
    extensions = [file for file in shared_objects if _is_extension_module(file)]
    in_python = [file for file in shared_objects if file.place == "python"]
    python_libraries = [file.name for file in in_python if file not in extensions]
    public = [entry.soname for entry in entries if entry.soname]
    private = []
    for file in shared_objects:
        has_soname = bool(file.binary and file.binary.soname)
        if not roles.public_soname(file) and (has_soname or file not in extensions):
            private.append(_soname_or_name(file))

    present = {file.file_name for file in files} | set(map(_soname_or_name, shared_objects))
    linked = {
        _without_number(name)
        for name in roles.needed
        if _REPAIR_HASH.sub("", name) not in present
        and name not in present
        and not is_glibc_or_gcc_runtime(name)
    }
    vendor = backends.get(backend).libraries
    opened = {
        name
        for name in installed.named_libraries - present
        if vendor.is_vendor_library(name) and not vendor.is_driver_library(name)
    }

    modules = [entry.name.partition(".")[0] for entry in entries if entry.role == "module"]
    return InstallTree(
        paths=_paths_for(entries, version),
        modules=_sorted(modules),
        extension_modules=_sorted(filter(None, map(_dotted_name, extensions))),
        python_libraries=_globs_for(python_libraries, version, [file.name for file in extensions]),
        private_sonames=_globs_for(private, version, [*public, *(roles.needed - present)]),
        linked=_sorted(globs.glob_for(name, "") for name in linked),
        opened=_sorted(name for name in opened if _without_number(name) not in linked),
        requirements=_requirements(installed),
    )


class _Roles:
    """Decide the role of each file of one build. That of a library depends on the others."""

    def __init__(self, files: Sequence[InstalledFile]) -> None:
        self.needed = {
            name.rpartition("/")[2] for file in files if file.binary for name in file.binary.needed
        }
        """The names by which the build's binaries link other libraries."""
        self._public = [file for file in files if _is_public_library(file)]
        self._unversioned = [
            file for file in files if _is_shared_object(file) and file not in self._public
        ]
        self._modules = _importable_entries(files)

    def public_soname(self, file: InstalledFile) -> str:
        """Return the soname of the public library that a file is, or is a run-time link to."""
        if file in self._public:
            return _soname_or_name(file)
        if not file.is_link or "/" in file.name:
            return ""
        sonames = [_soname_or_name(each) for each in self._public if each.place == file.place]
        if file.name in sonames:
            return file.name
        stem, has_number, _ = file.name.partition(".so.")
        of_its_name = [soname for soname in sonames if soname.startswith(f"{stem}.so.")]
        return of_its_name[0] if has_number and of_its_name else ""

    def role_of(self, file: InstalledFile) -> Role:
        if file.place == "python":
            if file.name.partition("/")[0] in self._modules:
                return "module"
            return "private-library" if _is_shared_object(file) else "data"
        if self.public_soname(file):
            return "library"
        if _is_shared_object(file):
            return self._role_of_shared_object(file)
        if _SHARED_OBJECT_NAME.fullmatch(file.file_name) and not file.binary:
            return self._role_of_library_link(file)
        return _role_by_path(file)

    def _role_of_shared_object(self, file: InstalledFile) -> Role:
        """Take it for a plug-in if nothing links it, and it is not there to be linked either."""
        if self.needed & {file.file_name, _soname_or_name(file)}:
            return "private-library"
        has_soname = bool(file.binary and file.binary.soname)
        return "private-library" if has_soname and _is_on_search_path(file) else "plugin"

    def _role_of_library_link(self, link: InstalledFile) -> Role:
        """Judge a link, or a linker script, that has the name of a library."""
        stem = link.name.partition(".so")[0]
        for file in self._unversioned:
            if file.place == link.place and file.name.partition(".so")[0] == stem:
                return self._role_of_shared_object(file)
        if _is_on_search_path(link) and link.name.endswith(".so") and self._public:
            return "library-link"
        return "private-library"


def _role_by_path(file: InstalledFile) -> Role:
    parts = file.name.split("/")
    if file.place == "include":
        return "header"
    if file.place == "man":
        return "manual"
    if file.place == "data" and parts[0] in ("doc", "licenses", "info"):
        return "document"
    if file.place in ("bin", "sbin", "libexec") or file.binary:
        return "program"
    if file.name.endswith(".cmake") or "cmake" in parts[:-1]:
        return "cmake"
    if file.name.endswith(".pc"):
        return "pkg-config"
    if file.name.endswith((".a", ".la")):
        return "static-library"
    return "data"


def _is_shared_object(file: InstalledFile) -> bool:
    return bool(file.binary and file.binary.linkage.role == "library") and not _is_static_pie(file)


def _is_static_pie(file: InstalledFile) -> bool:
    """Recognise a program that has neither an interpreter nor any library, as Rust's may be."""
    is_bare = bool(file.binary and not file.binary.soname and not file.binary.needed)
    return is_bare and ".so" not in file.file_name


def _is_on_search_path(file: InstalledFile) -> bool:
    return file.place in _LIBRARY_PLACES and "/" not in file.name


def _is_public_library(file: InstalledFile) -> bool:
    soname = file.binary.soname if file.binary and _is_shared_object(file) else None
    return _is_on_search_path(file) and bool(_VERSIONED_SONAME.fullmatch(soname or ""))


def _is_extension_module(file: InstalledFile) -> bool:
    """Say whether Python can import a file. Its name alone does not tell."""
    if file.place != "python" or not file.binary or not file.name.endswith(".so"):
        return False
    directory, _, file_name = file.name.rpartition("/")
    module = file_name.partition(".")[0]
    if module == "__init__":
        module = directory.rpartition("/")[2]
    return bool(file.binary.exports & {f"PyInit_{module}", f"PyModExport_{module}"})


def _importable_entries(files: Iterable[InstalledFile]) -> set[str]:
    """Return the top-level files and directories of site-packages that Python can import."""
    entries = set()
    for file in files:
        if file.place != "python" or not (file.name.endswith(".py") or _is_extension_module(file)):
            continue
        top, is_directory, rest = file.name.partition("/")
        name = top if is_directory else top.partition(".")[0]
        is_stray = is_directory and top in _PREFIX_DIRECTORIES and rest != "__init__.py"
        if name.isascii() and name.isidentifier() and not is_stray:
            entries.add(top)
    return entries


def _soname_or_name(file: InstalledFile) -> str:
    return (file.binary and file.binary.soname) or file.file_name


def _dotted_name(file: InstalledFile) -> str:
    """Return the name that imports an extension module, or "" if its path allows none."""
    *directories, file_name = file.name.split("/")
    parts = [*directories, file_name.partition(".")[0]]
    if not all(part.isascii() and part.isidentifier() for part in parts):
        return ""
    return ".".join(parts).removesuffix(".__init__")


def _without_number(name: str) -> str:
    """Reduce libgomp-a34b3233.so.1.0.0 to libgomp.so."""
    return _REPAIR_HASH.sub("", name).partition(".so")[0] + ".so"


def _entries(files: Iterable[InstalledFile], roles: _Roles) -> list[_Entry]:
    """List each of the project's own directories as a whole, and every other file by itself."""
    entries = []
    directories: dict[tuple[Place, str], list[Role]] = defaultdict(list)
    for file in files:
        role = roles.role_of(file)
        directory = _own_directory(file)
        if directory:
            directories[file.place, directory].append(role)
        else:
            entries.append(_Entry(file.place, file.name, role, soname=roles.public_soname(file)))
    for (place, name), its_roles in directories.items():
        ranked = [role for role in _ROLES_OF_MIXED_DIRECTORIES if role in its_roles]
        entries.append(_Entry(place, name, [*ranked, *its_roles][0], is_directory=True))
    return entries


def _own_directory(file: InstalledFile) -> str:
    """Return the highest directory above a file that no other package has files in, if any."""
    parts = file.name.split("/")
    shared = _SHARED_DIRECTORIES.get(file.place)
    for depth in range(1, len(parts)):
        directory = "/".join(parts[:depth])
        if not shared or not re.fullmatch(shared, directory):
            return directory
    return ""


def _paths_for(entries: Sequence[_Entry], version: str) -> tuple[InstalledPath, ...]:
    """Find globs for the entries, such that each matches only entries that belong together."""
    groups: dict[_Entry, list[str]] = defaultdict(list)
    for entry in entries:
        groups[replace(entry, name="")].append(entry.name)

    paths = []
    for group, names in groups.items():
        in_place = [entry.name for entry in entries if entry.place == group.place]
        others = set(in_place) - set(names)
        # A glob must not match a directory that holds other entries either.
        others |= {name[: slash.start()] for name in in_place for slash in re.finditer("/", name)}
        wanted = []
        for name in names:
            glob = _glob_for_entry(replace(group, name=name), version)
            is_too_wide = "*" in glob and any(globs.matches(glob, other) for other in others)
            wanted.append(globs.literal_glob(name) if is_too_wide else glob)
        if group.role == "plugin":
            wanted = globs.with_families_joined(wanted, others)
        for glob in _without_overlap(wanted, names):
            paths.append(
                InstalledPath(group.place, glob, group.role, group.is_directory, group.soname)
            )
    return tuple(sorted(paths))


def _glob_for_entry(entry: _Entry, version: str) -> str:
    name = entry.name
    if entry.role == "manual" or (entry.place == "data" and name.startswith("info/")):
        # Each distro compresses these in its own way.
        return globs.glob_for(_COMPRESSION.sub("", name), version).removesuffix("*") + "*"
    if not entry.soname or name == entry.soname:
        return globs.glob_for(name, version)
    # The rest of a library's file name changes with each release, whatever it looks like.
    if name.startswith(f"{entry.soname}."):
        return f"{globs.glob_for(entry.soname, version)}.*"
    stem, _, number = name.partition(".so.")
    if "." in number:
        return f"{globs.glob_for(stem, version)}.so.*.*"
    return globs.glob_for(name, version)


def _without_overlap(wanted: Iterable[str], names: Collection[str]) -> list[str]:
    """Drop each glob whose files a wider one has, since rpm warns of a file listed twice."""
    matched = {
        glob: {name for name in names if globs.matches(glob, name)} if "*" in glob else {glob}
        for glob in wanted
    }
    kept = []
    covered: set[str] = set()
    for glob in sorted(matched, key=lambda glob: (-len(matched[glob]), len(glob), glob)):
        if not matched[glob] <= covered:
            kept.append(glob)
            covered |= matched[glob]
    return kept


def _globs_for(names: Collection[str], version: str, others: Collection[str]) -> tuple[str, ...]:
    """Return globs for these names that match none of the others."""
    wanted = []
    for name in names:
        glob = globs.glob_for(name, version)
        is_too_wide = any(globs.matches(glob, other) for other in others)
        wanted.append(globs.literal_glob(name) if is_too_wide else glob)
    return _sorted(_without_overlap(globs.with_families_joined(wanted, others), names))


def _requirements(installed: InstalledFiles) -> tuple[str, ...]:
    requirements = []
    for text in installed.distribution.requirements if installed.distribution else ():
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue  # No installer accepts such a package, and the audit says so.
        if "extra" not in str(requirement.marker):
            requirements.append(str(requirement))
    return _sorted(requirements)


def _sorted(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))
