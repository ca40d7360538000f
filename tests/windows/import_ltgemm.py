"""Install ltgemm's wheel into a new environment, and check that cl.exe made it and that it works.

Usage: python import_ltgemm.py DIRECTORY, where the directory holds the wheel. It needs no GPU.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path


def install_and_check(directory):
    (wheel,) = Path(directory).glob("ltgemm-*-win_amd64.whl")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as environment:
        venv.create(environment, with_pip=True)
        python = Path(environment, "Scripts/python.exe")
        subprocess.run([python, "-I", "-m", "pip", "install", wheel], check=True)
        subprocess.run([python, "-I", __file__, "--installed"], check=True)


def check():
    import numpy as np

    import ltgemm

    built = ltgemm.capabilities()
    print(built)
    assert built["compiler"].startswith("MSVC "), "cl.exe did not make it"
    assert built["backend"] == "cuda"
    assert set(built["ops"]) == {"int_mm", "lt_gemm", "nf4_matmul", "grouped_mm"}
    assert built["why_no_lt"] is None, "it cannot load cuBLASLt from NVIDIA's wheel"

    random = np.random.default_rng(0)
    a = random.integers(-128, 128, (37, 130), dtype=np.int8)
    b = random.integers(-128, 128, (130, 71), dtype=np.int8)
    np.testing.assert_array_equal(ltgemm.int_mm(a, b), a.astype(np.int32) @ b.astype(np.int32))
    print("int_mm is exact on the CPU.")


if __name__ == "__main__":
    if sys.argv[1] == "--installed":
        check()
    else:
        install_and_check(sys.argv[1])
