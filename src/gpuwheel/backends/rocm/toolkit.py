"""How ROCm is obtained, and how a build finds it."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.backends.base.toolkit import LibrarySigns, ToolkitSetup, admits_release
from gpuwheel.backends.rocm import images, tables
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.process import capture
from gpuwheel.core.versions import Version

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_LLVM = "lib/llvm"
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
# ROCm's own files among all that Debian has under /usr.
_DEBIAN_FILES = (
    *("bin/hip*", "bin/roc*"),
    *("include/amd_comgr", "include/hip*", "include/hsa", "include/miopen", "include/rccl"),
    *("include/roc*", "include/thrust"),
    *("lib/*/libamd*.so*", "lib/*/libhip*", "lib/*/libhsa*", "lib/*/libMIOpen*"),
    *("lib/*/librccl*", "lib/*/libroc*"),
)
# AMD's images, and those in which PyTorch is built.
_VERSION_IN_IMAGE = re.compile(
    r"(rocm/dev-[\w.-]+:|(pytorch/\w+-builder|rocm/pytorch):rocm)(?P<version>[0-9]+\.[0-9]+)"
)
_CLANG_PLACES = ("bin/amd{}", "llvm/bin/{}", "llvm/bin/amd{}", "lib/llvm/bin/{}")


class RocmToolkitSetup(ToolkitSetup):
    """ROCm comes from an image, Debian, AMD's wheels or the host."""

    compiler_name = "hipcc"
    home_variables = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
    compiler_variables = ("HIPCXX",)
    usual_home = "/opt/rocm"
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
    debian_runtime = "libamdhip64-dev"
    image_search_path = ("/opt/rocm/bin",)
    system_variables = ("HIPCXX", "HIP_PATH", "ROCM_PATH")
    windows_installer = "the HIP SDK"

    def default_toolchain(self, os: Os, toolkit_version: Version | None) -> str:
        """Use AMD's own image, or on Windows the HIP SDK that the host has."""
        if os == "windows":
            return "system"
        image = images.image_of(toolkit_version) if toolkit_version else None
        return f"image:{image or ''}"

    def why_no_default_toolchain(self, os: Os, arch: Arch, version: Version) -> str | None:
        if os == "windows":
            return None
        if arch != "x86_64":
            return f"AMD has no image of ROCm for {arch}. Name another `toolchain`."
        if not images.image_of(version):
            return (
                f"AMD has no image of ROCm {version} that gpuwheel knows of. Name a `toolchain`, "
                'such as "debian:trixie" for ROCm 5.7, or an `image:` of your own.'
            )
        return None

    def variables(self, home: Path, programs: Path, host_compiler: str) -> dict[str, str]:
        """Describe AMD's wheels, whose clang does not find the device libraries by itself."""
        return {
            **dict.fromkeys(_HOME_VARIABLES, str(home)),
            "HIP_PLATFORM": "amd",
            "HIP_CLANG_PATH": str(home / _LLVM / "bin"),
            "HIP_DEVICE_LIB_PATH": str(home / _LLVM / "amdgcn/bitcode"),
            "HIPCXX": str(home / _LLVM / "bin/clang++"),
        }

    def library_signs(self) -> dict[str, LibrarySigns]:
        rows = load_table(__package__, "signs")
        return {name: LibrarySigns(**row) for name, row in rows.items()}

    def why_not_from_conda(self, version: Version | None) -> str:
        return (
            'ROCm cannot be built with `toolchain = "conda"`, since gpuwheel has no set-up for '
            "conda-forge's HIP. Use `debian:` or `image:`, or on Windows `system`."
        )

    def why_not_from_suite(
        self, version: Version, suite: str, arch: Arch, packages: Sequence[str]
    ) -> str | None:
        suites = tables.release_table()["debian-suites"]
        row = suites.get(suite)
        if row is None:
            return None
        if row.get("rocm") != str(version.release):
            others = [name for name in suites if suites[name].get("rocm") == str(version.release)]
            remedy = f"`debian:{others[-1]}`" if others else "an `image:`"
            has = f"ROCm {row['rocm']}, not {version.release}" if "rocm" in row else "no ROCm"
            return f"Debian {suite} has {has}, as far as gpuwheel knows. Use {remedy}."
        lacking = [*row.get("lacks", ()), *row.get(f"lacks-on-{arch}", ())]
        for package in packages:
            if package in lacking:
                is_lt = package == "libhipblaslt-dev" and "libhipblas-dev" not in lacking
                remedy = 'Set `hipblaslt = "off"`' if is_lt else "Name other `libraries`"
                return (
                    f"Debian {suite} has no {package} for {arch}, as far as gpuwheel knows. "
                    f"{remedy}, or use another toolchain."
                )
        return None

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

    def debian_layout(self, usr: Path) -> dict[str, str]:
        """Give the programs, headers and libraries the places that they have in /opt/rocm.

        CMake's packages and HIP's version file stay out. They work only from Debian's own places,
        and are found there.
        """
        places = {}
        for pattern in _DEBIAN_FILES:
            for path in sorted(usr.glob(pattern)):
                in_usr = path.relative_to(usr)
                places[f"{in_usr.parts[0]}/{path.name}"] = f"/usr/{in_usr}"
        for compiler in sorted(usr.glob("bin/clang++-[0-9]*")):
            version = compiler.name.removeprefix("clang++")
            for name in ("clang", "clang++"):
                for place in _CLANG_PLACES:
                    places[place.format(name)] = f"/usr/bin/{name}{version}"
        return places

    def records_debian_package(self, name: str) -> bool:
        """Record each library's own version, since Debian mixes releases of ROCm."""
        return bool(re.fullmatch(r"hipcc|lib(amdhip64|hip[a-z]+|roc[a-z]+)-dev", name))

    def why_not_on_pypi(self, requirements: Sequence["Requirement"]) -> str | None:
        for requirement in requirements:
            if re.fullmatch(r"rocm([-_]sdk[-_].*)?", requirement.name.lower()):
                return (
                    f"PyPI does not have AMD's {requirement.name}. "
                    "Name AMD's index with `index` under [project]."
                )
        return None

    def why_not_from_wheels(
        self, version: Version, requirements: Sequence["Requirement"]
    ) -> str | None:
        for requirement in requirements:
            is_the_sdk = requirement.name.lower() == "rocm"
            if is_the_sdk and not admits_release(requirement.specifier, version.release):
                return (
                    f"The toolchain's {requirement} rules out ROCm {version.release}. "
                    "Change the cell's version or its toolchain."
                )
        return None

    def why_not_from_image(self, version: Version, reference: str) -> str | None:
        named = _VERSION_IN_IMAGE.search(reference)
        if named and Version(named["version"]) != version.release:
            return (
                f"The image {reference} has ROCm {named['version']}, not {version.release}. "
                "Change the cell's version or its toolchain."
            )
        return None

    def home_in_wheels(self, python: Path) -> Path:
        # AMD's own program must be asked where there is one: it unpacks the headers on first use.
        sdk = shutil.which("rocm-sdk", path=python.parent)
        if sdk:
            return Path(capture([sdk, "path", "--root"]).strip())
        return super().home_in_wheels(python)

    def use_host_compiler(self, home: Path, sysroot: Path, gcc_directory: Path) -> None:
        """Give clang a configuration file, which reaches it however a build finds it.

        Left alone it takes the headers of the machine, and gpuwheel's own image has none.
        """
        options = [f"--sysroot={sysroot}", f"--gcc-install-dir={gcc_directory}"]
        clang = home / _LLVM / "bin/clang++"
        # AMD's wheels link their programs to each other, and clang looks beside its real file.
        for directory in {clang.parent.resolve(), clang.resolve().parent}:
            # clang reads this one in addition to a clang++.cfg of AMD's.
            with (directory / "x86_64-unknown-linux-gnu.cfg").open("a", encoding="utf-8") as file:
                file.writelines(f"\n{option}\n" for option in options)

    def accepted_msvc(self, version: Version) -> range:
        """Accept the toolsets whose C++ library HIP's clang can compile.

        From 14.51 on, its <cmath> defines functions that HIP's headers define too. From 14.43 on,
        it refuses clang 17, which ROCm 5 has.
        """
        return range(1920, 1943 if version.major < 6 else 1951)

    def windows_install_places(self, version: Version) -> list[str | Path | None]:
        # The installer sets one variable for each version, and one for the latest.
        return [
            os.environ.get(f"HIP_PATH_{version.major}{version.minor}"),
            Path(os.environ.get("PROGRAMFILES", ""), f"AMD/ROCm/{version.release}"),
            os.environ.get("HIP_PATH"),
        ]

    def windows_variables(self, home: Path, msvc_variables: Mapping[str, str]) -> dict[str, str]:
        """Let HIP's clang compile everything, since CMake refuses it beside cl.exe."""
        tools = _windows_clang_directory(home)
        return {
            **dict.fromkeys(_HOME_VARIABLES, str(home)),
            "CC": str(tools / "clang.exe"),
            "CXX": str(tools / "clang++.exe"),
            "HIPCXX": str(tools / "clang++.exe"),
            "HIP_PLATFORM": "amd",
        }

    def windows_torch_variables(self, home: Path, variables: Mapping[str, str]) -> dict[str, str]:
        """Use clang-cl, since PyTorch gives the host compiler options in cl.exe's spelling.

        It is named without its directory, because PyTorch does not quote that for Ninja.
        """
        tools = _windows_clang_directory(home)
        return {
            **dict.fromkeys(("CC", "CXX", "HIPCXX"), "clang-cl"),
            "HIP_CLANG_PATH": str(tools),
            "PATH": os.pathsep.join([str(tools), variables["PATH"]]),
        }

    def windows_compiler(self, toolset: str) -> str:
        return f"the HIP SDK's clang, on {toolset}"


def _windows_clang_directory(home: Path) -> Path:
    """Find clang, which AMD's wheels keep apart and the HIP SDK has among its other programs."""
    in_wheels = home / _LLVM / "bin"
    return in_wheels if in_wheels.is_dir() else home / "bin"
