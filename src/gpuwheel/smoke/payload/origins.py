"""Watch, inside pytest, where the project's code comes from.

A smoke pass has to mean that the installed files ran. So the project's packages are imported from
where they were installed, whatever is put on sys.path, and afterwards every module and library of
theirs is traced back to its file.
"""

import ctypes
import filecmp
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

_TEST_DIRECTORY = re.compile(r"_*(tests?|smoke|unittests?)(_\w*)?|\w+_tests?")
_TEST_FILE = re.compile(r"(test_.*|.*_test|tests|conftest)\.py")
_LIBRARY = re.compile(r".+\.(so(\.\d+)*|pyd|dll)")
# The audit events by which Python says that it starts another process.
_PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork"}
# The modules that import on behalf of their callers.
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "_pytest.outcomes")


@dataclass(frozen=True, kw_only=True)
class Installation:
    """The installed files that are under test. Every path has its links resolved."""

    packages: dict[str, str] = field(default_factory=dict)
    """The name of each outermost package or module, with the directory in which it lies."""
    distribution: str = ""
    """The project's name, spelt as a module would be. It is the project's even if not installed."""
    files: list[str] = field(default_factory=list)
    companions: list[str] = field(default_factory=list)
    """Other files that belong in those packages: tests, and files of the wheel's dependencies."""
    sources: dict[str, str] = field(default_factory=dict)
    """For a package that cannot be written to, the source directory that holds its tests."""

    def write(self, path: Path) -> None:
        """Write the file that the plugin reads. The lists are too long for a variable."""
        path.write_text(json.dumps(asdict(self)), "utf-8")

    @classmethod
    def read(cls, path: Path) -> "Installation":
        """Read what `write` wrote."""
        return cls(**json.loads(path.read_text("utf-8")))

    def package_of(self, module: str) -> str | None:
        """Return the installed package that a module is, or is a part of."""
        for package in self.packages:
            if module == package or module.startswith(f"{package}."):
                return package
        return None

    def owns(self, module: str) -> bool:
        """Tell whether a module of this name is the project's, whether or not it is installed."""
        if self.package_of(module):
            return True
        top = module.partition(".")[0]
        names = [name for name in (self.distribution, *self.packages) if name]
        # An extension module may lie beside its package, as _demo or _demo_cuda.
        is_private_part = any(f"{top}_".startswith(f"_{name}_") for name in names)
        return is_private_part or top == self.distribution


@dataclass(frozen=True)
class ImportAttempt:
    """A line of code has asked for one of the project's modules."""

    module: str
    file: str
    line: int


class OriginWatcher:
    """A finder for sys.meta_path and an audit hook, which see what becomes of an installation."""

    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.started_process = False
        self._files = set(installation.files)
        self._allowed = {*installation.files, *installation.companions}
        self._file_names = {os.path.basename(file) for file in installation.files}  # noqa: PTH119
        self._libraries = [Path(file) for file in installation.files if is_library(file)]
        self._opened_file = False
        self._attempts: set[ImportAttempt] = set()
        self._dependencies: set[str] = set()
        self._test_directory = Path.cwd()

    def start(self) -> None:
        """Begin to watch, for the rest of this process's life."""
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """Note an import of the project's, and point an outermost one to the installed files."""
        if not self.installation.owns(name):
            if path is None and _file_of(_importer(sys._getframe(1))) in self._files:
                self._dependencies.add(name)
            return None
        self._note_attempt(name, path, sys._getframe(1))
        if name in self.installation.packages:
            return PathFinder.find_spec(name, [self.installation.packages[name]])
        return self._find_test_in_sources(name)

    def failed_imports(self) -> list[ImportAttempt]:
        """Return the attempts to import a module of the project's that have come to nothing."""
        failed = [attempt for attempt in list(self._attempts) if attempt.module not in sys.modules]
        return sorted(failed, key=lambda attempt: (attempt.module, attempt.file, attempt.line))

    def library_named_in(self, text: str) -> str | None:
        """Return the file name of an installed library that a message names."""
        return next((library.name for library in self._libraries if library.name in text), None)

    def used_any_file(self) -> bool:
        """Tell whether this process has imported, opened or loaded any installed file."""
        modules = _imported_modules(self.installation.owns)
        imported = any(file in self._files for _module, file in modules)
        return imported or self._opened_file or self.loaded_any_library()

    def loaded_any_library(self) -> bool:
        """Tell whether this process has loaded an installed library, or an exact copy of one."""
        if sys.platform == "win32":
            handle_of = ctypes.windll.kernel32.GetModuleHandleW
            return any(handle_of(str(library)) for library in self._libraries)
        return any(_is_same(*pair) for pair in self._mapped_namesakes())

    def strays(self) -> list[str]:
        """Describe each module and library of the project's that came from some other file."""
        strays = []
        for module, file in _imported_modules(self.installation.owns):
            if not self._belongs(module, file):
                strays.append(f"{module} was imported from {file}")
        # Sources that came with the tests may make up for a whole package that the wheel lacks.
        for module, file in _imported_modules(self._dependencies.__contains__):
            is_source = Path(file).is_relative_to(self._test_directory)
            if is_source and not is_test_path(Path(file).relative_to(self._test_directory)):
                strays.append(f"{module} was imported from {file}")

        namesakes = list(self._mapped_namesakes())
        genuine = {mapped for mapped, library in namesakes if _is_same(mapped, library)}
        # A library that the wheel only carries along, such as libgomp, may well be there already.
        names = [self.installation.distribution, *self.installation.packages]
        for mapped in sorted({mapped for mapped, _library in namesakes} - genuine):
            if any(name and name in mapped.name for name in names):
                strays.append(f"{mapped.name} was loaded from {mapped}")
        return strays

    def _belongs(self, module: str, file: str) -> bool:
        """Tell whether a module with a name of the project's may come from this file."""
        if file in self._allowed:
            return True
        package = self.installation.package_of(module)
        if package is None:
            # Another distribution may have a module of that name, but the project's sources not.
            installed_in = [sys.base_prefix, *self.installation.packages.values()]
            return "site-packages" in file or file.startswith(tuple(installed_in))
        source = self.installation.sources.get(package)
        if source and Path(file).is_relative_to(source):
            return is_test_path(Path(file).relative_to(source))
        return False

    def _mapped_namesakes(self) -> Iterator[tuple[Path, Path]]:
        """Yield each loaded file that is named like an installed library, with that library."""
        for mapped in mapped_files():
            if mapped.name in self._file_names:
                for library in self._libraries:
                    if library.name == mapped.name:
                        yield mapped, library

    def _note_attempt(self, name: str, path: Sequence[str] | None, frame: FrameType) -> None:
        """Remember who asks for a module. `frame` is that of the finder's caller."""
        if frame.f_code.co_name != "_find_spec" or not frame.f_back:
            return
        only_looks = frame.f_back.f_code.co_name != "_find_and_load_unlocked"
        if only_looks and PathFinder.find_spec(name, path):
            return
        importer = _importer(frame)
        self._attempts.add(ImportAttempt(name, _file_of(importer), importer.f_lineno))

    def _find_test_in_sources(self, name: str) -> ModuleSpec | None:
        """Find a test module of a package that was installed without its tests."""
        package = self.installation.package_of(name)
        if package is None or package not in self.installation.sources:
            return None
        inner = Path(*name.removeprefix(f"{package}.").split("."))
        if not (is_test_path(inner.with_suffix(".py")) or is_test_directory(inner.name)):
            return None
        directory = Path(self.installation.sources[package], inner.parent)
        # pytest's own finder is among these, and makes failed assertions show their values.
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, [str(directory)])
            if spec:
                return spec
        return None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Note a new process, or an installed file that is opened or run. This must be quick."""
        if event in _PROCESS_EVENTS:
            self.started_process = True
            if event == "subprocess.Popen" and not self._opened_file:
                program = shutil.which(os.fsdecode(arguments[0] or ""))
                self._opened_file = os.path.realpath(program or "") in self._files
        elif event == "open" and not self._opened_file and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if os.path.basename(path) in self._file_names:  # noqa: PTH119
                self._opened_file = os.path.realpath(path) in self._files


def is_test_directory(name: str) -> bool:
    """Tell whether a directory has one of the usual names for tests."""
    return bool(_TEST_DIRECTORY.fullmatch(name))


def is_test_path(path: PurePath) -> bool:
    """Tell whether a file has one of the usual names for tests, or lies in such a directory."""
    return bool(_TEST_FILE.fullmatch(path.name)) or any(map(is_test_directory, path.parent.parts))


def is_library(file: str) -> bool:
    """Tell whether a file is named like a shared library or an extension module."""
    return bool(_LIBRARY.fullmatch(file))


def mapped_files() -> set[Path]:
    """Return the files that this process has in its memory. Only Linux tells."""
    maps = Path("/proc/self/maps")
    if not maps.exists():
        return set()
    lines = os.fsdecode(maps.read_bytes()).splitlines()
    return {Path(line[line.index("/") :]) for line in lines if "/" in line}


def _imported_modules(is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Yield the name and the file of each imported module whose name is wanted."""
    for name, module in list(sys.modules.items()):
        if not is_wanted(name):
            continue
        # Asking a lazy module for an attribute would load it.
        try:
            attributes = object.__getattribute__(module, "__dict__")
        except AttributeError:
            continue
        # A package may list another's module under a name of its own, or make one at run time.
        spec = attributes.get("__spec__")
        if spec and spec.name == name and spec.has_location:
            yield name, os.path.realpath(spec.origin)


def _importer(frame: FrameType) -> FrameType:
    """Return the frame of the code that asked for an import."""
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_IMPORT_MACHINERY):
        frame = frame.f_back
    return frame


def _file_of(frame: FrameType) -> str:
    return os.path.realpath(frame.f_code.co_filename)


def _is_same(mapped: Path, library: Path) -> bool:
    return mapped == library or (mapped.is_file() and filecmp.cmp(mapped, library, shallow=False))
