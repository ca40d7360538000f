"""Make an installed CUDA wheel run by its PTX, as it will on a GPU that is newer than its SASS.

CUDA_FORCE_PTX_JIT would do that to cuBLAS and PyTorch too, whose own PTX is for the newest GPUs
alone. So the wheel's SASS is relabelled instead, in the installed copy, as being for a compute
capability that no supported GPU has. The driver then finds only the PTX usable.
"""

import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

# A fatbin's header has a magic number, a version, its own size, and the size of the entries.
_FATBIN_HEADER_SIZE = 16
_FATBIN_START = struct.pack("<IHH", 0xBA55ED50, 1, _FATBIN_HEADER_SIZE)
# An entry's header has its kind, a version, its own size and the size of the code, and further on
# the compute capability.
_ENTRY_START = struct.Struct("<HHIQ")
_CAPABILITY_OFFSET = 28
_SMALLEST_ENTRY_HEADER = _CAPABILITY_OFFSET + 4
_PTX = 1
_SASS = 2
_OBSOLETE_CAPABILITY = 30

_NVIDIA_LIBRARY = re.compile(
    r"(lib)?(cu(blas|dart|dnn|fft|rand|solver|sparse|tensor)|nccl|nvrtc).*"
)


def hide_sass(files: Iterable[Path]) -> bool:
    """Relabel the SASS in an artifact's installed files, and return whether they hold any PTX."""
    has_ptx = False
    for path in _own_files(files):
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            for kind, offset in _fatbin_entries(data):
                if kind == _PTX:
                    has_ptx = True
                elif kind == _SASS:
                    struct.pack_into("<I", data, offset + _CAPABILITY_OFFSET, _OBSOLETE_CAPABILITY)
    return has_ptx


def variables(cache: Path) -> dict[str, str]:
    """Return the variables under which the driver compiles PTX, and keeps the output in `cache`."""
    return {
        "CUDA_CACHE_PATH": str(cache),
        "CUDA_CACHE_DISABLE": "0",
        "CUDA_CACHE_MAXSIZE": str(2**32 - 1),
        "CUDA_DISABLE_PTX_JIT": "0",
    }


def driver_compiled(cache: Path) -> bool:
    """Tell whether the driver compiled any PTX. Its index file alone does not show that."""
    return any(path.name != "index" and path.is_file() for path in cache.rglob("*"))


def _own_files(files: Iterable[Path]) -> Iterator[Path]:
    """Yield the files, but for empty ones and NVIDIA's own libraries."""
    for path in files:
        if path.is_file() and path.stat().st_size and not _NVIDIA_LIBRARY.fullmatch(path.name):
            yield path


def _fatbin_entries(data: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Yield the kind and the offset of each entry of each fatbin in a file."""
    offset = data.find(_FATBIN_START, 0)
    while 0 <= offset <= len(data) - _FATBIN_HEADER_SIZE:
        (entries_size,) = struct.unpack_from("<Q", data, offset + len(_FATBIN_START))
        offset += _FATBIN_HEADER_SIZE
        end = min(offset + entries_size, len(data))
        while offset + _SMALLEST_ENTRY_HEADER <= end:
            kind, _version, header_size, code_size = _ENTRY_START.unpack_from(data, offset)
            if header_size < _SMALLEST_ENTRY_HEADER or offset + header_size + code_size > end:
                break
            yield kind, offset
            offset += header_size + code_size
        offset = data.find(_FATBIN_START, offset)
