"""Turn the names of installed files into globs that the next build will match too.

A recipe outlives the build that its file list came from. So no name in it may hold the project's
version, the toolkit's, the Python's, a GPU target or the architecture.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from gpuwheel import backends

NUMBER = "[0-9]*"
"""Stands for a version. Unlike a bare star, it does not let foo-1.2 match foo-utils."""

_FAMILY_SIZE = 3
# These two stand for the globs while a name is rewritten, so that no rule takes a glob for text.
_NUMBER_MARK = "\x01"
_ANY_MARK = "\x02"
_NEEDS_QUOTING = re.compile(r"[^A-Za-z0-9_./+-]+")
_WORD_START = r"(?<![A-Za-z0-9])"
_NUMBER_START = r"(?<![0-9])(?<![0-9]\.)"


def glob_for(name: str, version: str) -> str:
    """Return a glob that matches a path, and also its like in a build of another version."""
    text = _NEEDS_QUOTING.sub(_ANY_MARK, name)
    for pattern, replacement in _rules(version):
        text = pattern.sub(replacement, text)
    return _with_globs(text)


def literal_glob(name: str) -> str:
    """Return the narrowest glob for a path that no recipe needs to quote."""
    return _with_globs(_NEEDS_QUOTING.sub(_ANY_MARK, name))


def _with_globs(text: str) -> str:
    text = re.sub(f"{_ANY_MARK}+", "*", text).replace(_NUMBER_MARK, NUMBER)
    return text.replace("**", "*")


def matches(glob: str, name: str) -> bool:
    """Say whether a glob matches a path, as a shell would: no star stands for a slash."""
    glob_parts = glob.split("/")
    parts = name.split("/")
    return len(glob_parts) == len(parts) and all(map(fnmatchcase, parts, glob_parts))


def with_families_joined(globs: Iterable[str], others: Collection[str]) -> list[str]:
    """Replace libx-a.so, libx-b.so and libx-c.so by libx-*.so, unless that matches one of `others`.

    Such a family is typically one plug-in for each generation of the processor, so its members
    depend on the architecture and the compiler.
    """
    families: dict[str, set[str]] = defaultdict(set)
    for glob in globs:
        families[re.sub(r"(?<=\w)-[\w.]+\.so$", "-*.so", glob)].add(glob)
    joined = set()
    for family, members in families.items():
        if len(members) >= _FAMILY_SIZE and not any(matches(family, name) for name in others):
            joined.add(family)
        else:
            joined.update(members)
    return sorted(joined)


def respell_version(soname: str, old: str, new: str) -> str:
    """Put a new version where a soname holds the old one, or its first two numbers."""
    for count in (None, 2):
        old_text = ".".join(_release_numbers(old)[:count])
        new_text = ".".join(_release_numbers(new)[:count])
        pattern = rf"{_NUMBER_START}{re.escape(old_text)}(?!\.?[0-9])"
        if _is_telling(old_text) and new_text and re.search(pattern, soname):
            return re.sub(pattern, new_text, soname)
    return soname


def _release_numbers(version: str) -> list[str]:
    match = re.search(r"(?:[0-9]+!)?([0-9]+(?:\.[0-9]+)*)", version)
    return match[1].split(".") if match else []


def _is_telling(version: str) -> bool:
    """Say whether a version is too long to be in a name by chance, as the 1 of libx.so.1 is."""
    return len(version) >= len("1.0")


@functools.cache
def _rules(version: str) -> list[tuple[re.Pattern[str], str]]:
    """List what varies in a name, each with its replacement."""
    labels = set()
    for backend in backends.for_gpus():
        vendor = backend.libraries
        labels.update([backend.name, *vendor.label_prefixes, *vendor.alternative_prefixes])
    label = "|".join(sorted(labels, key=lambda label: (-len(label), label)))
    keeps_label = rf"\g<label>{_NUMBER_MARK}"
    rules = [
        (r"\.(cpython-|pypy|abi)3[\w-]*(?=\.so$)", f".{_ANY_MARK}"),
        (r"(?<=^locale/)[^/]+(?=/LC_MESSAGES/)", _ANY_MARK),
        (rf"{_WORD_START}(x86[_-]64|amd64|aarch64|arm64|ppc64le)(?![A-Za-z0-9])", _ANY_MARK),
        (rf"(?P<label>python|{_WORD_START}(py|cp))3[._]?[0-9]{{1,2}}t?(?![0-9])", keeps_label),
        # As in rocm64, cuda12.8, cu12, gfx90a and sm_80.
        (
            rf"(?P<label>(?:{_WORD_START}|(?<=lib))({label})[_-]?)"
            r"([0-9]{2,4}[a-z]?|[0-9](?=[._][0-9]))([._][0-9]+)*(?![A-Za-z0-9])",
            keeps_label,
        ),
    ]
    numbers = _release_numbers(version)
    if _is_telling(".".join(numbers)):
        rules.append((_NUMBER_START + re.escape(version) + "(?![0-9])(\\.[0-9]+)*", _NUMBER_MARK))
        start = "[._]".join(numbers[:2])
        rules.append((rf"{_NUMBER_START}{start}(?![0-9])([._][0-9]+)*", _NUMBER_MARK))
    # A part of the project may have a version of its own.
    rules.append((rf"{_NUMBER_START}[0-9]+(\.[0-9]+){{2,}}", _NUMBER_MARK))
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]
