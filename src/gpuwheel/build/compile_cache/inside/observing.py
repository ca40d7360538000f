"""Work out, from the files that a compile read, the state that `direct.Manifest` keeps of it."""

from __future__ import annotations

import hashlib
import os
import re

from gpuwheel.build.compile_cache.inside.header_search import (
    PRECOMPILED_SUFFIXES,
    HeaderSearch,
    by_parent,
)
from gpuwheel.build.compile_cache.inside.invocation import Invocation, digest_of_file

_DATE_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_DEFINITION = re.compile(rb"define[ \t]+(\w+)")
# Macros can carry a header's name from anywhere to an #include or a __has_include, so whatever
# looks like such a name counts.
_NAME_PATTERNS = (
    re.compile(rb"<([\w./+-]+)>"),
    re.compile(rb'"([\w./+-]+)"'),
    re.compile(rb"\(([\w/+-]+\.\w+)\)"),
    re.compile(rb'__has_include\w*\s*\(\s*[<"]([^>"\n]+)'),
    re.compile(rb'include[ \t]*[<"]([^>"\n]+)'),
)
# The first asks for a name that a macro puts together. The others read a file with no line marker.
_UNLISTED_READS = (
    re.compile(rb"__has_include(?:_next)?\s*\(\s*\w+\s*\("),
    re.compile(rb"#\s*embed\b"),
    re.compile(rb"__has_embed\s*\("),
)
# nvcc's last step includes these, in a text that nvcc itself has written.
_HEADERS_OF_NVCC = {"crt/host_runtime.h", "fatbinary_section.h"}


class UnseenInputError(Exception):
    """The compile may depend on something that the compile cache cannot see."""


class ObservedFiles:
    """The files that one compile reads, and the other files that it could have found."""

    def __init__(self, invocation: Invocation, headers: list[str], search_path: list[str]) -> None:
        self._invocation = invocation
        self.digests: dict[str, str] = {}
        self.uses_date = False
        self.macros: set[bytes] = set()
        """The names that the flags or the files may define."""
        self.is_complete = bool(search_path)
        """Whether the same files, and the same outcome of the search, mean the same result."""
        self._names = set(_HEADERS_OF_NVCC) if invocation.is_nvcc else set()
        self._sizes: set[int] = set()

        self._scan(os.fsencode(" ".join(invocation.command.arguments)))
        for flag in invocation.macro_flags:
            self.macros.add(os.fsencode(re.split("[=(]", flag[2:])[0]))
        for path in [invocation.source, *headers]:
            self._read(path)
        for path in invocation.named_files():
            if path not in self.digests:
                self.digests[path] = digest_of_file(path)
        self._add_names_of(headers, search_path)

        # A name in quotes is looked for beside the file that includes it, and one that a flag gives
        # in the working directory. "/" stands for names that are absolute.
        neighbours = {os.path.dirname(path) or "." for path in [invocation.source, *headers]}
        if any(word.startswith(("-include", "-imacros", "--pre-inc")) for word in invocation.words):
            neighbours.add(".")
        directories = [*search_path, *sorted(neighbours), "/"]
        self.directories = list(dict.fromkeys(map(invocation.portable, directories)))
        self.names = by_parent(self._names)
        self.search = HeaderSearch(self.names)
        self.unmarked = self._files_with_no_line_marker()
        """Files that the compiler reads, although the preprocessed text does not name them."""

    def have_changed(self) -> bool:
        return any(digest_of_file(path) != digest for path, digest in self.digests.items())

    def _read(self, path: str) -> None:
        with open(path, "rb") as file:
            data = file.read()
        self.digests[path] = hashlib.sha256(data).hexdigest()
        self._sizes.add(len(data))
        self._scan(data)

    def _scan(self, data: bytes) -> None:
        if _DATE_MACRO.search(data):
            self.uses_date = True
        if any(pattern.search(data) for pattern in _UNLISTED_READS):
            self.is_complete = False
        if not self._invocation.is_nvcc:
            self.macros.update(_DEFINITION.findall(data))
        for pattern in _NAME_PATTERNS:
            self._names.update(map(os.fsdecode, set(pattern.findall(data))))

    def _add_names_of(self, headers: list[str], search_path: list[str]) -> None:
        """Add each name under which a header can have been found, however a macro spelt it."""
        real_paths = map(os.path.realpath, search_path)
        prefixes = {os.path.join(directory, "") for directory in [*search_path, *real_paths]}
        if "." in search_path:
            prefixes.add("")
        for header in headers:
            self._names.add(os.path.basename(header))
            for prefix in prefixes:
                if header.startswith(prefix):
                    self._names.add(header.removeprefix(prefix))

    def _files_with_no_line_marker(self) -> list[str]:
        """Find precompiled headers, nvcc's own headers, and copies that `#pragma once` skipped."""
        known_digests = set(self.digests.values())
        unmarked = []
        for directory in self.directories:
            for name in self.search.found_in(directory):
                path = os.path.join(directory, name)
                if path in self.digests:
                    continue
                if name.endswith(PRECOMPILED_SUFFIXES) and os.path.isdir(path):
                    raise UnseenInputError("the compiler chooses among precompiled headers")
                if name.endswith(PRECOMPILED_SUFFIXES) or name in _HEADERS_OF_NVCC:
                    self.digests[path] = digest_of_file(path)
                    unmarked.append(path)
                elif self._may_be_a_copy(path) and digest_of_file(path) in known_digests:
                    self.digests[path] = digest_of_file(path)
        return unmarked

    def _may_be_a_copy(self, path: str) -> bool:
        return os.path.getsize(path) in self._sizes
