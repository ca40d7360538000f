"""Find other projects' code among a project's sources, which every distro wants declared."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from gpuwheel.core.package_data import load_table
from gpuwheel.distros.sources.copyrights import Copyright, copyrights_in
from gpuwheel.distros.sources.license_texts import license_of_header, licenses_of_file
from gpuwheel.distros.sources.licenses import License
from gpuwheel.distros.sources.project_copy import ProjectCopy
from gpuwheel.distros.sources.versions import letters_of, parse_archive_name
from gpuwheel.project.about import is_license_file
from gpuwheel.project.build_files import read_cmake_project

_HOLDS_OTHERS_CODE = re.compile(
    r"(?i)_?((third|3rd)[-_]?party|extern(als?)?|external_libs|vendor(ed)?|dep(s|endencies)"
    r"|subprojects|submodules)"
)
# Such a directory says nothing by its name, so the library is what lies in it.
_GENERIC_DIRECTORY = re.compile(r"(?i)include|src|lib|libs")
# These are parts of the project, even with a licence file of their own.
_OWN_PART = re.compile(r"(?i)(^|/)(bindings/[^/]+|docs?|python|java|go|rust|c?src|lib|include)$")
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
_VERSION_IN_BANNER = re.compile(
    r"(?i)(?: - v|(?<!license, )(?<!license )\bversion |\bcatch v)([0-9]+(?:\.[0-9]+)+)"
)
_MOST_HEADERS_READ = 40


@dataclass(frozen=True, kw_only=True)
class BundledCode:
    """A copy of another project. Whatever could not be told is empty, or None."""

    name: str
    path: str
    """Its directory or its file, within the project."""
    is_directory: bool
    version: str
    license: License | None
    license_files: list[str]
    license_text: str
    copyrights: list[Copyright]
    is_auxiliary: bool
    """Whether it lies among the tests, the manual, or examples that are not installed."""

    def holds(self, path: str) -> bool:
        return _is_within(path, self.path)


def find_bundled(tree: ProjectCopy, own_names: Collection[str]) -> list[BundledCode]:
    """List the copies, by their paths. A copy within another is part of that, unless it is known.

    `own_names` are the project's, since a well-known library is not bundled in itself.
    """
    own = {letters_of(name) for name in own_names}
    known = {path: name for path, name in _known_libraries(tree) if letters_of(name) not in own}
    found: dict[str, str] = {}
    for path in sorted({*_vendored_paths(tree), *_licensed_directories(tree)}):
        name = parse_archive_name(PurePosixPath(path).name).project
        if path in tree.files:
            name = PurePosixPath(path).stem
        if letters_of(name) not in own and not any(_is_within(path, other) for other in found):
            found[path] = name or PurePosixPath(path).name
    for path, name in known.items():
        outer = [other for other in found if _is_within(path, other)]
        if outer and (
            outer[0] == path or _is_only_a_wrapper(tree, outer[0], found[outer[0]], name)
        ):
            found[outer[0]] = name
        else:
            found[path] = name
    usable = {path: name for path, name in found.items() if _PLAIN_PATH.fullmatch(path)}
    return [_describe(tree, path, usable[path]) for path in sorted(usable)]


def missing_submodules(tree: ProjectCopy) -> list[str]:
    """List the git submodules that have no files, as in every archive that a forge makes."""
    paths = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", tree.text_of(".gitmodules"))
    return [path for path in paths if not any(_is_within(name, path) for name in tree.files)]


def _known_libraries(tree: ProjectCopy) -> Iterator[tuple[str, str]]:
    for name, entry in _table().items():
        pattern = re.compile(rf"(?:^|/){entry['path']}$")
        for file in tree.code:
            if pattern.search(file.lower()) and entry.get("holds", "") in tree.start_of(file):
                parts = PurePosixPath(file).parts
                path = "/".join(parts[: len(parts) - entry.get("up", 0)])
                if path:
                    yield path, name


def _vendored_paths(tree: ProjectCopy) -> Iterator[str]:
    """Yield what lies directly in a directory such as third_party/, if it has code."""
    for file in tree.code:
        parts = PurePosixPath(file).parts
        for depth, part in enumerate(parts[:-1], start=1):
            if _HOLDS_OTHERS_CODE.fullmatch(part):
                is_generic = depth + 1 < len(parts) and _GENERIC_DIRECTORY.fullmatch(parts[depth])
                path = "/".join(parts[: depth + (2 if is_generic else 1)])
                if not path.endswith("__init__.py"):
                    yield path
                break


def _licensed_directories(tree: ProjectCopy) -> Iterator[str]:
    """Yield the directories of code that have a licence file with a holder of their own."""
    licenses = [PurePosixPath(name) for name in tree.files]
    licenses = [path for path in licenses if is_license_file(path.name)]
    own_texts = [tree.text_of(str(path)) for path in licenses if len(path.parts) == 1]
    own_holders = {each.holder for each in copyrights_in(own_texts)}
    for path in licenses:
        directory = path.parent
        text = tree.text_of(str(path))
        is_own_holder = any(each.holder in own_holders for each in copyrights_in([text])[:1])
        is_own = text in own_texts or is_own_holder or _OWN_PART.search(str(directory))
        is_container = _HOLDS_OTHERS_CODE.fullmatch(directory.name)
        # A file such as LICENSE.zlib is about a part of its directory.
        is_of_whole = re.fullmatch(r"(?i)(licen[cs]e|copying)(\.(txt|md|rst))?", path.name)
        has_code = any(_is_within(name, str(directory)) for name in tree.code)
        if directory.name and is_of_whole and has_code and not is_own and not is_container:
            yield str(directory)


def _is_only_a_wrapper(tree: ProjectCopy, directory: str, its_name: str, library: str) -> bool:
    """Say whether a vendored directory is the known library that was found within it."""
    code = [name for name in tree.code if _is_within(name, directory)]
    return letters_of(library) in letters_of(its_name) or len(code) <= 2


def _describe(tree: ProjectCopy, path: str, name: str) -> BundledCode:
    entry = _table().get(name, {})
    code = [file for file in tree.code if _is_within(file, path)]
    is_directory = path not in tree.code
    license_files = _license_files(tree, path) if is_directory else []
    texts = [tree.text_of(file) for file in license_files]
    # A library of one file often has its notices at the end.
    headers = [tree.start_of(file) for file in code[:_MOST_HEADERS_READ]]
    notices = headers if is_directory else [tree.text_of(path)]

    found = [each for file in license_files for each in licenses_of_file(tree.directory / file)]
    if not found and "license" in entry:
        found = [License.parse(entry["license"])]
    elif not found and not license_files:
        found = [each for each in map(license_of_header, notices) if each]
    return BundledCode(
        name=re.sub(r"[^a-z0-9_.+-]", "-", name.lower()),
        path=path,
        is_directory=is_directory,
        version=_version_of(tree, path, entry.get("macro", name), code),
        license=License.all_of(found) if found else None,
        license_files=license_files,
        license_text="\n".join(texts),
        copyrights=copyrights_in(texts) or copyrights_in(notices),
        is_auxiliary=all(tree.is_auxiliary(file) for file in code),
    )


def _license_files(tree: ProjectCopy, directory: str) -> list[str]:
    paths = [PurePosixPath(name) for name in tree.files if name.startswith(f"{directory}/")]
    own = [path for path in paths if str(path.parent) == directory and is_license_file(path.name)]
    return [str(path) for path in own if _PLAIN_PATH.fullmatch(str(path))]


def _version_of(tree: ProjectCopy, path: str, macro: str, code: Sequence[str]) -> str:
    """Take the version from the directory's name, from version macros, or from a banner."""
    named = parse_archive_name(PurePosixPath(path).name).version
    if named and path not in code:
        return str(named.version)
    stem = re.sub(r"\W", "_", macro).upper()
    likely = [file for file in code if re.search(r"(?i)version|config|common|macros|setup", file)]
    files = [f"{path}/CMakeLists.txt", *(likely[:_MOST_HEADERS_READ] if len(code) > 2 else code)]
    for file in files:
        version = _version_by_macros(tree.text_of(file), stem)
        if version:
            return version
    if path in code:
        banner = _VERSION_IN_BANNER.search(tree.start_of(path, 400))
        return banner[1] if banner else ""
    declared = read_cmake_project(tree.directory / path).get("version", "")
    return declared if re.fullmatch(r"(?![0.]+$)[0-9]+(\.[0-9]+)+", declared) else ""


def _version_by_macros(text: str, stem: str) -> str:
    def value(*names: str) -> str:
        pattern = (
            rf'(?:#\s*define\s+|set\s*\(\s*){stem}_(?:{"|".join(names)})\s+"?([0-9]+(?:\.[0-9]+)*)'
        )
        match = re.search(pattern, text)
        return match[1] if match else ""

    parts = [
        value("WORLD_VERSION"),
        value("VERSION_MAJOR", "MAJOR_VERSION", "MAJOR"),
        value("VERSION_MINOR", "MINOR_VERSION", "MINOR"),
        value("VERSION_PATCH", "VERSION_RELEASE", "PATCH_VERSION", "PATCH")
        or value("VERSION_REVISION"),
    ]
    if parts[1] and parts[2]:
        return ".".join(filter(None, parts))
    whole = value("VERSION", "VERSION_STRING")
    return whole if "." in whole else ""


def _table() -> dict[str, Any]:
    return load_table(__package__, "bundled")


def _is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(f"{directory}/")
