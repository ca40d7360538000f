"""List and read the files of a project's copy, for the modules that search them."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_CODE_SUFFIXES = (
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".cl", ".m", ".mm"),
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl"),
    *(".py", ".pyx", ".rs", ".f90", ".go", ".java", ".js"),
)
_EXAMPLES = re.compile(r"(?i)(example|sample|demo)s?")
_AUXILIARY = re.compile(
    r"(?i)(example|sample|demo|doc|tutorial|script)s?|(unit_?|g|google)?test(s|ing)?|bench\w*|\..+"
)
_HEADER_LENGTH = 4_000


@dataclass(frozen=True)
class ProjectCopy:
    """A project's files. Each is named by its path within the project, with forward slashes."""

    directory: Path

    @functools.cached_property
    def files(self) -> list[str]:
        paths = [path for path in self.directory.rglob("*") if path.is_file()]
        return sorted(path.relative_to(self.directory).as_posix() for path in paths)

    @functools.cached_property
    def code(self) -> list[str]:
        """The source files in the languages that GPU projects use."""
        return [name for name in self.files if name.endswith(_CODE_SUFFIXES)]

    @property
    def cmake_files(self) -> list[str]:
        return [name for name in self.files if name.endswith(("CMakeLists.txt", ".cmake"))]

    def start_of(self, name: str, length: int = _HEADER_LENGTH) -> str:
        """Return the first characters of a file, by default enough to hold its notices."""
        path = self.directory / name
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(length)

    def text_of(self, name: str) -> str:
        return self.start_of(name, -1)

    def texts_matching(self, *patterns: str) -> str:
        """Join the texts of the files that match these glob patterns."""
        paths = [path for pattern in patterns for path in sorted(self.directory.glob(pattern))]
        return "\n".join(self.text_of(str(path.relative_to(self.directory))) for path in paths)

    def is_auxiliary(self, name: str) -> bool:
        """Say whether a file is of the tests, manual or scripts, or of uninstalled examples."""
        directories = PurePosixPath(name).parts[:-1]
        if directories and directories[0] in self._installed_examples:
            directories = directories[1:]
        return any(_AUXILIARY.fullmatch(part) for part in directories)

    @functools.cached_property
    def _installed_examples(self) -> set[str]:
        """The directories of examples from which CMake installs programs."""
        if (self.directory / "pyproject.toml").exists() or (self.directory / "setup.py").exists():
            return set()
        found = set()
        for name in self.cmake_files:
            top = name.partition("/")[0]
            if _EXAMPLES.fullmatch(top) and re.search(
                r"install\s*\(\s*TARGETS", self.text_of(name)
            ):
                found.add(top)
        return found
