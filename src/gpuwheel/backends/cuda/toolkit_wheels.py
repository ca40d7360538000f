"""Ask for a CUDA toolkit as NVIDIA's wheels, through the extras of its package `cuda-toolkit`."""

from collections.abc import Sequence

from gpuwheel.backends.cuda import tables
from gpuwheel.core.versions import Version

# Before that, the compiler's wheel had ptxas and no nvcc.
_FIRST_MAJOR_WITH_NVCC = 13
# crt and nvvm must be named. Early wheels of nvcc take any version of them, even a far newer one.
_COMPILER_EXTRAS = ("cccl", "crt", "cudart", "nvcc", "nvvm")
EXTRAS_BY_LIBRARY = {
    "runtime": "cudart",
    "blas": "cublas",
    "cub": "cccl",
    "cupti": "cupti",
    "cuxxfilt": "cuxxfilt",
    "fft": "cufft",
    "jitlink": "nvjitlink",
    "npp": "npp",
    "nvfatbin": "nvfatbin",
    "nvjpeg": "nvjpeg",
    "nvml": "nvml",
    "nvtx": "nvtx",
    "opencl": "opencl",
    "profiler": "profiler",
    "rand": "curand",
    "rtc": "nvrtc",
    "sanitizer": "sanitizer",
    "solver": "cusolver",
    "sparse": "cusparse",
}


def windows_requirements(version: Version, libraries: Sequence[str]) -> list[str]:
    """List the requirements for nvcc and these libraries, or none if the wheels lack any of it."""
    is_known = version.release in tables.releases()
    if version.major < _FIRST_MAJOR_WITH_NVCC or not is_known:
        return []
    if not set(libraries) <= set(EXTRAS_BY_LIBRARY):
        return []
    extras = {*_COMPILER_EXTRAS, *(EXTRAS_BY_LIBRARY[name] for name in libraries)}
    toolkit = f"cuda-toolkit[{','.join(sorted(extras))}]"
    # 13.0.1 is a release of the toolkit, and 13.0.88 the version of that release's nvcc.
    if len(version) > 2 and version[2] >= 10:
        return [f"{toolkit}=={version.release}.*", f"nvidia-cuda-nvcc=={version}"]
    return [f"{toolkit}=={version}.*"]
