"""How ROCm is obtained, and how a build finds it."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from gpuwheel.backends.base.toolkit import LibrarySigns, ToolkitSetup
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Os
from gpuwheel.core.process import capture
from gpuwheel.core.versions import Version

_AMD_IMAGE = "docker.io/rocm/dev-almalinux-8"
# From this release on, the tag of AMD's image with all libraries ends in "full", not "complete".
_FIRST_FULL_IMAGE = Version("7.14")
_HOME_VARIABLES = ("ROCM_PATH", "HIP_PATH", "CMAKE_PREFIX_PATH")
# The libraries whose Debian packages are not simply libhip<name>-dev. hipcc brings the first three.
_DEBIAN_PACKAGES = {
    "runtime": (),
    "rtc": (),
    "jitlink": (),
    "blas": ("libhipblas-dev", "librocblas-dev"),
    "cudnn": ("libmiopen-dev",),
    "nccl": ("librccl-dev",),
    "nvtx": ("libroctx-dev",),
    # These are NVIDIA's alone.
    **dict.fromkeys(["cufile", "cupti", "npp", "nvfatbin", "nvjpeg"], ()),
    **dict.fromkeys(["cuxxfilt", "nvml", "opencl", "profiler", "sanitizer"], ()),
}


class RocmToolkitSetup(ToolkitSetup):
    """ROCm comes from an image, Debian, AMD's wheels or the host."""

    compiler_name = "hipcc"
    home_variables = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
    compiler_variables = ("HIPCXX",)
    program_directories = ("bin", "llvm/bin", "lib/llvm/bin")
    probe_script = r"""
def rocm_file(name):
    path = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), name)
    return open(path).read() if os.path.exists(path) else ""

header = rocm_file("include/hip/hip_version.h")
hip = ".".join(first_match(r"_MAJOR (\d+).*?_MINOR (\d+).*?_PATCH (\d+)", header))
print("rocm:", rocm_file(".info/version").strip())
print("hip:", hip or version_text("hipconfig").strip())
"""
    # Distros ship no version of ROCm as a whole, so there HIP's version stands for it.
    probed_versions = ("rocm", "hip")
    debian_patterns = (
        *("hip*", "roc*"),
        *("libamd-comgr*", "libamdhip*", "libhip*", "libhsa*", "libmiopen*", "librccl*", "libroc*"),
    )
    image_search_path = ("/opt/rocm/bin",)
    system_variables = ("HIPCXX", "HIP_PATH", "ROCM_PATH")
    windows_installer = "the HIP SDK"

    def default_toolchain(self, os: Os, toolkit_version: Version | None) -> str:
        """Use AMD's own image, or on Windows the HIP SDK that the host has."""
        if os == "windows":
            return "system"
        is_recent = toolkit_version and toolkit_version.release >= _FIRST_FULL_IMAGE
        return f"image:{_AMD_IMAGE}:{toolkit_version}-{'full' if is_recent else 'complete'}"

    def variables(self, home: Path, programs: Path, host_compiler: str) -> dict[str, str]:
        return dict.fromkeys(_HOME_VARIABLES, str(home))

    def library_signs(self) -> dict[str, LibrarySigns]:
        rows = load_table(__package__, "signs")
        return {name: LibrarySigns(**row) for name, row in rows.items()}

    def why_not_from_conda(self, version: Version | None) -> str:
        return (
            'ROCm cannot be built with `toolchain = "conda"`, since conda-forge has no HIP '
            "compiler. Use `debian:` or `image:`, or on Windows `system`."
        )

    def debian_packages(self, libraries: Sequence[str], *, with_lt: bool) -> list[str]:
        packages = ["hipcc"]
        for name in libraries:
            packages += _DEBIAN_PACKAGES.get(name, [f"libhip{name}-dev"])
        if with_lt and "blas" in libraries:
            packages.append("libhipblaslt-dev")
        return packages

    def debian_variables(self, installed: Collection[str]) -> dict[str, str]:
        """Name the clang that hipcc depends on, which Debian installs only with its version."""
        clangs = [name for name in installed if re.fullmatch(r"clang-[0-9]+", name)]
        if not clangs:
            return {}
        return {"HIPCXX": f"/usr/bin/clang++{max(clangs).removeprefix('clang')}"}

    def records_debian_package(self, name: str) -> bool:
        """Record each library's own version, since Debian mixes releases of ROCm."""
        return bool(re.fullmatch(r"hipcc|lib(amdhip64|hip[a-z]+|roc[a-z]+)-dev", name))

    def home_in_wheels(self, python: Path) -> Path:
        # AMD's own program must be asked where there is one: it unpacks the headers on first use.
        sdk = shutil.which("rocm-sdk", path=python.parent)
        if sdk:
            return Path(capture([sdk, "path", "--root"]).strip())
        return super().home_in_wheels(python)

    def windows_install_places(self, version: Version) -> list[str | Path | None]:
        # The installer sets one variable for each version, and one for the latest.
        return [
            os.environ.get(f"HIP_PATH_{version.major}{version.minor}"),
            Path(os.environ.get("PROGRAMFILES", ""), f"AMD/ROCm/{version.release}"),
            os.environ.get("HIP_PATH"),
        ]

    def windows_variables(self, home: Path, msvc_variables: Mapping[str, str]) -> dict[str, str]:
        """Let HIP's clang compile everything, since CMake refuses it beside cl.exe."""
        tools = home / "lib/llvm/bin"
        if not tools.is_dir():
            tools = home / "bin"
        return {
            **dict.fromkeys(_HOME_VARIABLES, str(home)),
            "CC": str(tools / "clang.exe"),
            "CXX": str(tools / "clang++.exe"),
            "HIPCXX": str(tools / "clang++.exe"),
            "HIP_PLATFORM": "amd",
        }

    def windows_compiler(self, toolset: str) -> str:
        return f"the HIP SDK's clang, on {toolset}"
