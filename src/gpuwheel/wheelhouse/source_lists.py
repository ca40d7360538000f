"""Read and hash the `source_files` of build records once for all the cells that share them.

The cells of a project all list the same files, and in a large project that list is nearly all of
each record.
"""

import functools
import hashlib
import json
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any

_START = b'\n  "source_files": {\n'
_END = b"\n  }"

# The last few lists that were parsed, each after the text that it came from.
_RECENT: deque[tuple[bytes, dict[str, str]]] = deque(maxlen=4)


def parse_record(text: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the JSON of a record with no `source_files`, and those, which must not be modified.

    Raise ValueError unless the record is sound and is laid out as gpuwheel writes it.
    """
    start = text.index(_START) + len(_START)
    members, files = _parse_members(text, start)
    # Where this mark turns up shows whether that really was the record's own list.
    mark = uuid.uuid4().hex
    others = json.loads(text[:start] + f'"{mark}": ""'.encode() + text[start + len(members) :])
    if not isinstance(others, dict) or others.pop("source_files", None) != {mark: ""}:
        raise ValueError("the list of files is elsewhere")
    return others, files


def _parse_members(text: bytes, start: int) -> tuple[bytes, dict[str, str]]:
    """Return what stands between the list's braces, as it is and parsed."""
    for members, files in list(_RECENT):
        if text.startswith(members, start) and text.startswith(_END, start + len(members)):
            return members, files
    members = text[start : text.index(_END, start)]
    files = json.loads(b"{" + members + b"}")
    if not all(isinstance(digest, str) for digest in files.values()):
        raise ValueError("a digest is not text")
    _RECENT.appendleft((members, files))
    return members, files


def digest_of_source_list(files: Mapping[str, str]) -> str:
    """Return a digest of a list of files. It depends on their order."""
    return _digest_of_texts((*files, *files.values()))


@functools.lru_cache(maxsize=4)
def _digest_of_texts(texts: tuple[str, ...]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()
