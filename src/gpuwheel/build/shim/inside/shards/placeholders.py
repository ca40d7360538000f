"""Write the files that stand for a compiler's output during the first pass, and recognise them.

Each holds the id of the note that says how to make the real file. The id stays in it when the build
copies it, strips it or puts it into a static library.
"""

from __future__ import annotations

import os
import re
import shlex
import struct

ARCHIVE = b"!<arch>\n"
THIN_ARCHIVE = b"!<thin>\n"

MARK = "gpuwheel-placeholder-"
_MARKED_ID = re.compile(MARK.encode() + rb"([0-9a-f]{32})")
# No placeholder comes near this, even as a shared library. Real libraries can be gigabytes.
_LARGEST_BYTES = 2**24
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_ELF_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SHT_PROGBITS, _SHT_STRTAB, _SHT_NOTE = 1, 3, 7


def placeholder_id(path: str) -> str | None:
    """Return the first id in a file, or None if no placeholder has gone into it."""
    return id_in(_start_of(path))


def id_in(content: bytes) -> str | None:
    match = _MARKED_ID.search(content)
    return match[1].decode() if match else None


def holds_placeholder(path: str) -> bool:
    """Tell whether a file is or may hold a placeholder. A thin archive only names its objects."""
    content = _start_of(path)
    return content.startswith(THIN_ARCHIVE) or id_in(content) is not None


def is_program(path: str) -> bool:
    """Tell whether a file is still the script that `write_program` has written."""
    return _start_of(path).startswith(f"#!/bin/sh\n# {MARK}".encode())


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_LARGEST_BYTES)
    except OSError:
        return b""


def write_object(path: str, note_id: str, arch: str) -> None:
    """Write an ELF object without code, which ar, strip, objcopy and linkers all take."""
    if path.endswith(".ptx"):
        replace_file(path, f"// {MARK}{note_id}\n".encode())
        return

    # A linker keeps a note even with --gc-sections, and so does strip.
    mark = f"{MARK}{note_id}".encode().ljust(56, b"\0")
    note = struct.pack("<III", 4, len(mark), 1) + b"gpw\0" + mark
    names = b"\0.note.gpuwheel\0.note.GNU-stack\0.shstrtab\0".ljust(48, b"\0")
    sections = [
        (b".note.gpuwheel", _SHT_NOTE, note),
        (b".note.GNU-stack", _SHT_PROGBITS, b""),  # Without it, ld warns of an executable stack.
        (b".shstrtab", _SHT_STRTAB, names),
    ]
    body = b""
    headers = bytes(_SECTION_HEADER.size)
    for name, kind, content in sections:
        offset = _ELF_HEADER.size + len(body)
        headers += _SECTION_HEADER.pack(
            names.index(name), kind, 0, 0, offset, len(content), 0, 0, 4, 0
        )
        body += content
    replace_file(path, _elf_header(arch, len(body), len(sections)) + body + headers)


def _elf_header(arch: str, body_bytes: int, sections: int) -> bytes:
    """Return the header of a 64-bit relocatable file whose last section holds the names."""
    kind = (b"\x7fELF\x02\x01\x01", 1, _ELF_MACHINES[arch], 1)
    offsets = (0, 0, _ELF_HEADER.size + body_bytes, 0)
    sizes = (_ELF_HEADER.size, 0, 0, _SECTION_HEADER.size, sections + 1, sections)
    return _ELF_HEADER.pack(*kind, *offsets, *sizes)


def write_program(path: str, note_id: str, command: list[str]) -> None:
    """Write a script that runs a command to make itself the real program, and then runs that."""
    lines = [
        "#!/bin/sh",
        f"# {MARK}{note_id}",
        f'{shlex.join(command)} "$0" >&2 && exec "$0" "$@"',
    ]
    replace_file(path, os.fsencode("\n".join(lines) + "\n"), mode=0o755)


def replace_file(path: str, content: bytes, mode: int = 0o644) -> None:
    """Write a file in one step, since other processes of the build may be reading it."""
    partial = f"{path}.{os.getpid()}.partial"
    with open(partial, "wb") as file:
        file.write(content)
    os.chmod(partial, mode)
    os.replace(partial, path)
