"""Read a project's files as they are needed, and find the one that an #include means."""

import functools
import logging
import posixpath
import re
from collections import defaultdict
from pathlib import Path

from gpuwheel.guards import headers
from gpuwheel.guards.files import TEMPLATE_SUFFIXES, ProjectFiles
from gpuwheel.guards.sources import Include, SourceFile, parse_source, read_source

logger = logging.getLogger(__name__)


class SourceTree:
    """All the files of a project. Each is parsed when it is first needed, and only once."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self.unreadable: dict[Path, str] = {}
        """The files that could not be read, each with the reason. They are taken for empty."""
        self._paths = set(files.everything)
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in files.everything:
            self._paths_by_name[path.rpartition("/")[2]].append(path)
        self.read = functools.cache(self._read)
        self.build_may_define = functools.cache(self._build_may_define)
        self._find_header = functools.cache(self._search_for_header)

    @functools.cached_property
    def text_of_build_files(self) -> str:
        """All the project's files such as CMakeLists.txt, one after the other."""
        return "\n".join(self._text_of(name) for name in self.files.build_files)

    @functools.cached_property
    def words_in_build_files(self) -> frozenset[str]:
        """Every word in those files. The build may define any of them."""
        words = set(re.findall(r"\w+", self.text_of_build_files))
        # The option -DFOO has the word DFOO.
        return frozenset(words | {word.removeprefix("D") for word in words})

    def _build_may_define(self, name: str) -> bool:
        """Say whether a build file has a name, or any Python module that a setup.py may use."""
        return name in self.words_in_build_files or name in self._text_of_modules

    @functools.cached_property
    def _text_of_modules(self) -> str:
        return "\n".join(self._text_of(name) for name in self.files.modules)

    def _text_of(self, name: str) -> str:
        try:
            return Path(name).read_text("latin-1")
        except OSError as error:
            self.unreadable[Path(name)] = str(error.strerror)
            return ""

    def named(self, file_name: str) -> list[str]:
        """Return the paths of the files with this name, or else those of its templates."""
        for suffix in ("", *TEMPLATE_SUFFIXES):
            if file_name + suffix in self._paths_by_name:
                return self._paths_by_name[file_name + suffix]
        return []

    def resolve(self, include: Include, includer: SourceFile) -> SourceFile | None:
        """Return the project's file that an #include means.

        Return None for a header from outside the project, and where several files could be meant.
        """
        path = self._find_header(include.name, include.quoted, includer.directory)
        return self.read(path) if path else None

    def _read(self, name: str) -> SourceFile:
        path = Path(name)
        try:
            return read_source(path)
        except OSError as error:
            self.unreadable[path] = str(error.strerror)
            return parse_source(path, "")

    def _search_for_header(self, name: str, quoted: bool, directory: str) -> str | None:
        """Find the header that a file in `directory` includes.

        This takes the nearest file whose path ends in the header's name, so that it needs no
        include path.
        """
        if quoted:
            beside = posixpath.normpath(f"{directory}/{name}")
            if beside in self._paths:
                return beside

        within, _, file_name = f"/{posixpath.normpath(name)}".rpartition("/")
        by_shared_depth: dict[int, list[str]] = defaultdict(list)
        for path in self.named(file_name):
            if path.rpartition("/")[0].endswith(within):
                shared = posixpath.commonprefix([path, f"{directory}/"])
                by_shared_depth[shared.count("/")].append(path)
        if not by_shared_depth or headers.is_system_or_toolkit_header(name):
            return None

        nearest = by_shared_depth[max(by_shared_depth)]
        if len(nearest) > 1:
            logger.debug("Not following %s from %s: several files are as near", name, directory)
            return None
        return nearest[0]
