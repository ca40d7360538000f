"""Launch each kernel of cases/kernel_states.cu on a real GPU, and print what it did as JSON.

It needs only Python and a GPU: python3 launch_kernels.py FOLDER KERNEL...
A trap spoils the whole context, so each launch has a process of its own.
"""

import ctypes
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ELEMENTS = 256


def launch(path, name):
    """Return "works" if the kernel stores 42, "nothing" if it stores nothing, or else "fails"."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    out = (ctypes.c_int * ELEMENTS)()
    size = ctypes.c_size_t(ctypes.sizeof(out))
    assert not cuda.cuInit(0)
    assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context)
    assert not cuda.cuMemAlloc_v2(ctypes.byref(memory), size)
    assert not cuda.cuMemcpyHtoD_v2(memory, out, size)
    assert not cuda.cuModuleLoadData(ctypes.byref(module), path.read_bytes())
    assert not cuda.cuModuleGetFunction(ctypes.byref(kernel), module, name.encode())

    count = ctypes.c_int(1)
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(memory), ctypes.addressof(count))
    assert not cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
    if cuda.cuCtxSynchronize():
        return "fails"
    assert not cuda.cuMemcpyDtoH_v2(out, memory, size)
    assert out[0] == 42 or not any(out)
    return "works" if out[0] else "nothing"


def in_a_process(path, name):
    done = subprocess.run([sys.executable, __file__, path, name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()[-1]  # What the kernel prints comes first.


def outcomes(folder, names):
    with ThreadPoolExecutor(4) as pool:
        futures = {
            path.name: {name: pool.submit(in_a_process, path, name) for name in names}
            for path in sorted(folder.glob("*.fatbin"))
        }
        return {
            file: {name: future.result() for name, future in by_name.items()}
            for file, by_name in futures.items()
        }


if __name__ == "__main__":
    given = Path(sys.argv[1])
    if given.is_dir():
        print(json.dumps(outcomes(given, sys.argv[2:]), indent=1))
    else:
        outcome = launch(given, sys.argv[2])
        ctypes.CDLL(None).fflush(None)
        print(f"\n{outcome}")
