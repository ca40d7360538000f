"""Ask for a CUDA toolkit as NVIDIA's wheels, through the extras of its package `cuda-toolkit`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuwheel.backends.base.toolkit import admits_release
from gpuwheel.backends.cuda import tables
from gpuwheel.core.versions import Version

if TYPE_CHECKING:
    from packaging.requirements import Requirement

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


def why_no_nvcc(release: Version, requirements: Sequence["Requirement"]) -> str | None:
    """Explain why NVIDIA's wheels do not give this release's nvcc. Others' wheels may hold any."""
    by_name = {item.name.lower().replace("_", "-"): item for item in requirements}
    if not all(name == "cuda-toolkit" or name.startswith("nvidia-") for name in by_name):
        return None
    if release.major < _FIRST_MAJOR_WITH_NVCC:
        return (
            f"NVIDIA's wheels have nvcc only from CUDA {_FIRST_MAJOR_WITH_NVCC}.0 on. "
            f"For CUDA {release}, use `conda` or `image:`."
        )
    source = by_name.get("nvidia-cuda-nvcc") or by_name.get("cuda-toolkit")
    if source is None or (len(by_name) == 1 and _is_toolkit_without_nvcc(source)):
        return (
            "None of the toolchain's wheels has nvcc. "
            f'Write it like "pip:cuda-toolkit[{",".join(_COMPILER_EXTRAS)}]=={release}.*".'
        )
    if not admits_release(source.specifier, release):
        return (
            f"The toolchain's {source} rules out CUDA {release}. "
            "Change the cell's version or its toolchain."
        )
    return None


def _is_toolkit_without_nvcc(requirement: "Requirement") -> bool:
    return "toolkit" in requirement.name.lower() and not requirement.extras & {"nvcc", "all"}
