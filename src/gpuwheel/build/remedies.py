"""Find a remedy that fits the cause of a failed build.

A wrong remedy costs the reader more than none, so a cause that is not recognised gets none.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel import backends
from gpuwheel.build.context import CellBuild
from gpuwheel.core.package_data import load_table
from gpuwheel.core.text import first_few
from gpuwheel.project.history import empty_submodules
from gpuwheel.project.repository import repository_root
from gpuwheel.toolchains.pypi import pin_of

_MISSING_HEADER = re.compile(
    r"fatal error: '?([^\s:']+)'?(?:: No such| file not found)"
    r'|cannot open (?:source|include) file:? ["\']([^"\']+)'
)
_MISSING_LIBRARY = re.compile(
    r"(?:cannot find|unable to find library) -l([\w+-]+)|CUDA::(\w+)|\bCUDA_(\w+)_LIBRARY\b"
)
_MISSING_PACKAGE = re.compile(
    r"""Could (?:NOT find|not find a package configuration file provided by) "?([\w+-]+)"""
    r"""|Dependency (?:lookup for )?"?([\w+-]+)"? (?:not found|with method)"""
)
_MISSING_PATH = re.compile(
    r"""(?:^|[\s'"(])(/?(?:[\w.+-]+/)*\.\./[\w./+-]*[\w+]|/[\w./+-]*[\w+])"""
)
_SAYS_ABSENT = re.compile(
    r"No such file|not found|not an existing|does not exist|Cannot find source|could not find"
    r"|missing|does not contain a CMakeLists|No rule to make",
    re.IGNORECASE,
)
_NETWORK_FAULT = re.compile(
    r"Could(n't| not) resolve host|name resolution|Name or service not known|Network is unreachable"
    r"|Each download failed|Failed to clone|urlopen error|refused to download|Could not connect"
)
_URL = re.compile(r"""https?://[^\s'"<>()]*[\w/]""")
_REFUSED = re.compile(r"^gpuwheel: refused to download (\S+),", re.MULTILINE)
_LEVELS_ABOVE = 3


@dataclass(frozen=True)
class Failure:
    """A failed build, as far as it can tell of a remedy."""

    build: CellBuild
    cause: str
    log: str

    @property
    def project(self) -> Path:
        return self.build.matrix.project_dir(self.build.cell)

    @property
    def root(self) -> Path:
        return self.build.matrix.source_root(self.build.cell)


def find_remedy(build: CellBuild, cause: str) -> str:
    """Return whole sentences that say what to change, or "" if the cause is of no known kind."""
    failure = Failure(build, cause, build.directory.log.read_text("utf-8", errors="replace"))
    finders: list[Callable[[Failure], str]] = [
        _for_toolkit_part,
        _for_ignored_file,
        _for_file_outside_the_copy,
        _for_empty_submodule,
        _for_download,
        _for_silent_download,
        _for_known_message,
        _for_missing_package,
        _for_newer_requirement,
    ]
    return next(filter(None, (find(failure) for find in finders)), "")


def _missing_header(failure: Failure) -> str:
    return _missing_name(_MISSING_HEADER, failure.cause)


def _missing_name(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return next(filter(None, match.groups())) if match else ""


def _for_toolkit_part(failure: Failure) -> str:
    """Name the entry of `libraries` that has a missing header, library or CMake package."""
    cell = failure.build.cell
    toolkit = backends.get(cell.backend).toolkit
    linked = _missing_name(_MISSING_LIBRARY, failure.cause)
    header = _missing_header(failure)
    package = linked or _missing_name(_MISSING_PACKAGE, failure.cause)
    suppliers = [
        name
        for name, signs in toolkit.library_signs().items()
        if signs.has_header(header) or signs.is_linked_as(package)
    ]
    if not suppliers:
        return ""
    library = suppliers[0]
    static_package = toolkit.static_conda_package(library)
    if "_static" in linked and static_package and static_package not in cell.settings.conda:
        return f'Add "{static_package}" to `conda` under [project].'
    if library in cell.build_libraries:
        if header or static_package:
            return ""
        return (
            f"The toolchain has {library} only as a shared library. If the project looks for the "
            "static one, turn on its option for the shared one under [project.cmake]."
        )
    # Naming any library drops the default one, so the remedy gives the whole list.
    names = ", ".join(f'"{name}"' for name in sorted({*cell.settings.libraries, library}))
    return f"Set `libraries = [{names}]` under [project]."


def _for_ignored_file(failure: Failure) -> str:
    """Name a file that the build missed, and that the project has but its copy does not."""
    if not _SAYS_ABSENT.search(failure.cause):
        return ""
    header = _missing_header(failure)
    names = [header] if header else re.findall(r"[\w./+-]+\.\w+", failure.cause)
    copied = failure.build.source.contents
    for name in names:
        ending = re.sub(r"^(/|\.\.?/)+", "", name)
        if any(f"/{path}".endswith(f"/{ending}") for path in copied):
            continue
        for path in failure.root.rglob(ending) if header else failure.project.glob(ending):
            return (
                f"git ignores {path.relative_to(failure.root)}, so it was not copied. Add it with "
                "`git add --force`, or generate it in `before-build`."
            )
    return ""


def _for_file_outside_the_copy(failure: Failure) -> str:
    """Name the `source-root` that has a file which the build missed."""
    if not _SAYS_ABSENT.search(failure.cause):
        return ""
    top = repository_root(failure.root)
    above = [
        directory
        for directory in failure.root.parents[:_LEVELS_ABOVE]
        if (directory.is_relative_to(top) if top else directory != directory.parent)
    ]
    header = _missing_header(failure)
    paths = [header] if header else _MISSING_PATH.findall(failure.cause)
    for path in paths:
        # The copy lies at another place than the project, so only the end of a path tells anything.
        name = re.sub(r"^(/|\.\./)+", "", posixpath.normpath(f"copy/{path}").removeprefix("copy/"))
        name = name.rpartition("/work/")[2]
        if not name or (failure.project / name).exists():
            continue
        for directory in above:
            patterns = [name, f"*/{name}", f"*/*/{name}"] if header else [name]
            found = [match for pattern in patterns for match in directory.glob(pattern)]
            if any(not match.is_relative_to(failure.root) for match in found):
                matrix_directory = failure.build.matrix.path.resolve().parent
                setting = posixpath.relpath(directory.as_posix(), matrix_directory.as_posix())
                return (
                    f"{name} lies outside the directory that is copied for the build. "
                    f'Set `source-root = "{setting}"` under [project].'
                )
    return ""


def _for_empty_submodule(failure: Failure) -> str:
    empty = empty_submodules(failure.root) if _SAYS_ABSENT.search(failure.cause) else []
    if not empty:
        return ""
    return f"Nothing is checked out in {first_few(empty)}. Run `git submodule update --init`."


def _for_download(failure: Failure) -> str:
    url = _wanted_url(failure)
    if not url:
        return ""
    # FetchContent names its working directories after the dependency.
    dependency = re.search(r"([\w.-]+)-(?:populate|subbuild)\b", failure.log)
    repository, is_git, _ = url.partition("/info/refs")
    if is_git or url.endswith(".git") or "Failed to clone" in failure.log:
        name = dependency[1] if dependency else "NAME"
        return (
            f"The build clones {repository}, and has no network. Pin an archive of that revision "
            f"under [project.downloads.{name}], with its `url` and `sha256`."
        )
    name = re.sub(r"\W.*", "", posixpath.basename(url)).lower() or "file"
    return (
        f"The build downloads {url}, and has no network. Pin it under "
        f"[project.downloads.{name}], with that `url` and its `sha256`."
    )


def _wanted_url(failure: Failure) -> str:
    """Return the URL that a build could not get, if that may be why it failed."""
    if refused := _REFUSED.search(failure.log):
        return refused[1]
    lines = failure.log.splitlines()
    is_compile_error = re.search(r":\d+: error|\(\d+\): error", failure.cause)
    for index, line in enumerate(lines):
        if _NETWORK_FAULT.search(line) and not is_compile_error:
            # A URL stands on that line, or else on the nearest one.
            nearest = sorted(range(len(lines)), key=lambda other: abs(other - index))[:200]
            urls = (match[0] for other in nearest if (match := _URL.search(lines[other])))
            return next(urls, "a file").rstrip("/")
    return ""


def _for_silent_download(failure: Failure) -> str:
    """Name the downloads that `init` finds, if CMake misses what one of them would have brought.

    file(DOWNLOAD) fails in silence, and leaves an empty file.
    """
    if not re.match(r"CMake Error.*(Unknown CMake command|extract|could not find)", failure.cause):
        return ""
    from gpuwheel.project.init.run import foreseen_downloads  # Few builds need all of `init`.

    cell = failure.build.cell
    pinned = cell.settings.downloads
    urls = {download.url for download in pinned.values()}
    tables = [
        f"{download.url} under [project.downloads.{download.name}]"
        for download in foreseen_downloads(failure.project)
        if download.url and download.url not in urls and download.name not in pinned
    ]
    if not tables:
        return ""
    return (
        f"The project downloads while it configures, and has no network. Pin {first_few(tables)}, "
        "each with that `url` and its `sha256`."
    )


def _for_known_message(failure: Failure) -> str:
    table = load_table("gpuwheel.build", "remedies")
    for row in table["remedy"]:
        match = re.search(row["cause"], failure.cause)
        if match:
            names = {
                key: table["packages"].get(text, text) for key, text in match.groupdict().items()
            }
            return " ".join(row["text"].format(**names).split())
    return ""


def _for_missing_package(failure: Failure) -> str:
    missing = (
        _missing_header(failure)
        or _missing_name(_MISSING_LIBRARY, failure.cause)
        or _missing_name(_MISSING_PACKAGE, failure.cause)
    )
    if not missing:
        return ""
    return (
        f"The toolchain has no {missing}. If it is another project's, add conda-forge's package of "
        "it to `conda` under [project], or turn off the option that needs it."
    )


def _for_newer_requirement(failure: Failure) -> str:
    """Name a build requirement with no upper bound, whose headers the failing source uses."""
    place = re.match(r"(\S+?)(?::\d+|\(\d+\))[:\d]*: error", failure.cause)
    if not place:
        return ""
    # An error within the requirement's own headers names it by its path.
    text = place[1]
    for source in (failure.root / place[1], failure.project / place[1]):
        if source.is_file():
            text = source.read_text("utf-8", errors="replace")
    toolchain = failure.build.toolchain
    bounds: defaultdict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for requirement in map(Requirement, toolchain.request.requirements):
        bounds[canonicalize_name(requirement.name)] &= requirement.specifier

    for pin in dict.fromkeys(map(pin_of, toolchain.locked.pypi)):
        name, _, version = pin.partition("==")
        word = re.escape(name)
        is_used = re.search(
            rf'(include\s*[<"]|/include/){word}/|namespace {word}\b|\b{word}::', text
        )
        if not is_used or any(bound.operator not in (">", ">=", "!=") for bound in bounds[name]):
            continue
        return (
            f"If this code has built before, it may be older than {name} {version}. Add an upper "
            f"bound on {name} to `build-requires` under [project], at the release of its time."
        )
    return ""
