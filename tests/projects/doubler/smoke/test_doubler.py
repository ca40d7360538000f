import ctypes
import os
import subprocess
from pathlib import Path


def test_program():
    assert subprocess.check_output(["double", "21"]) == b"42\n"


def test_library():
    library = ctypes.CDLL(str(Path(os.environ["GPUWHEEL_PREFIX"], "lib/libdoubler.so")))
    assert library.twice(4) == 8
