"""How the CUDA toolkit is obtained, and how a build finds it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.backends.base.toolkit import LibrarySigns, ToolkitRelease, ToolkitSetup
from gpuwheel.backends.cuda import tables, toolkit_wheels
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Arch
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_FIRST_MAJOR_ON_CONDA = 12
_TARGET_DIRECTORIES: dict[Arch, str] = {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}
# NVIDIA's earlier wheels lack the static runtime, which nvcc links by default.
_FIRST_FOR_CROSS_BUILDS = Version("12.9")
# These parts have no wheel. They are headers, or a stub that a cross build makes anew.
_SAME_FOR_ANY_PROCESSOR = ("cub", "profiler", "nvml")
# The wheels of these require others, in any version unless those are named too.
_LIBRARIES_USED_BY = {
    "cudnn": ("blas",),
    "fft": ("jitlink",),
    "solver": ("blas", "jitlink", "sparse"),
    "sparse": ("jitlink",),
}
# NVIDIA's images, and those in which PyTorch is built.
_VERSION_IN_IMAGE = re.compile(
    r"(nvidia/cuda:|pytorch/\w+-builder:cuda|pytorch/pytorch:.*-cuda)(?P<version>[0-9]+\.[0-9]+)"
)
_IMAGE_WITHOUT_NVCC = re.compile(r"(nvidia/cuda|pytorch/pytorch):[^@]*-(runtime|base)\b")
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT")


class CudaToolkitSetup(ToolkitSetup):
    """CUDA comes from conda-forge, NVIDIA's wheels, an image or the host."""

    compiler_name = "nvcc"
    home_variables = (*_HOME_VARIABLES, "CUDA_ROOT")
    compiler_variables = ("CUDACXX", "CUDAHOSTCXX")
    usual_home = "/usr/local/cuda"
    probe_script = r"""
print("nvcc:", first_match(r", V([0-9.]+)", version_text(os.environ.get("CUDACXX", "nvcc"))))
"""
    probed_versions = ("nvcc",)
    system_variables = ("CUDACXX", "CUDAHOSTCXX", *_HOME_VARIABLES)
    windows_installer = "CUDA"
    # These are CUDA_ERROR_STUB_LIBRARY and NVML_ERROR_DRIVER_NOT_LOADED.
    driver_stubs: Mapping[str, int] = {"libcuda.so": 34, "libnvidia-ml.so": 9}

    def newest_host_compilers(self, version: Version) -> dict[str, int]:
        release = tables.releases().get(version)
        return {"gcc": release.gcc, "clang": release.clang} if release else {}

    def variables(self, home: Path, programs: Path, host_compiler: str) -> dict[str, str]:
        return {
            **dict.fromkeys(_HOME_VARIABLES, str(home)),
            "CUDACXX": str(programs / "nvcc"),
            "CUDAHOSTCXX": host_compiler,
            "NVCC_CCBIN": host_compiler,
        }

    def library_signs(self) -> dict[str, LibrarySigns]:
        rows = load_table(__package__, "signs")
        return {name: LibrarySigns(**row) for name, row in rows.items()}

    def static_conda_package(self, library: str) -> str | None:
        package = tables.cuda_libraries()[library].conda
        return f"{package.removesuffix('-dev')}-static" if package.startswith("lib") else None

    def why_not_from_conda(self, version: Version | None) -> str | None:
        if version and version.major < _FIRST_MAJOR_ON_CONDA:
            return (
                f'CUDA {version} cannot be built with `toolchain = "conda"`, since conda-forge has '
                f"nvcc only from {_FIRST_MAJOR_ON_CONDA}.0 on. Use `image:`."
            )
        return None

    def why_not_with_libraries(
        self, version: Version, libraries: Sequence[str], *, on_windows_host: bool
    ) -> str | None:
        for name in libraries:
            library = tables.cuda_libraries()[name]
            if library.first_release and version.release < library.first_release:
                return (
                    f"CUDA {version.release} has no {name}, which came with "
                    f"{library.first_release}. Use a newer toolkit, or other `libraries`."
                )
            if library.is_linux_only and on_windows_host:
                return (
                    f"NVIDIA has no {name} for Windows. Give the Windows cells other `libraries` "
                    "by an [[override]]."
                )
        return None

    def why_not_with_glibc(self, version: Version, specs: Sequence[str], glibc: str) -> str | None:
        if Version(glibc) >= Version("2.28"):
            return None
        for name, first in tables.library_table()["needs-glibc-2-28"].items():
            package = tables.cuda_libraries()[name].conda
            if package in specs and version.release >= Version(first):
                return (
                    f"conda-forge's {package} needs glibc 2.28 from CUDA {first} on, and the "
                    f'toolchain has {glibc}. Set `platform = "manylinux_2_28"` under [wheel].'
                )
        return None

    def conda_specs(
        self, version: Version, libraries: Sequence[str], *, on_windows_host: bool
    ) -> list[str]:
        names_nvcc = len(version) > 2 and not _names_a_release(version)
        specs = [
            f"cuda-version {version.release}.*",
            f"cuda-nvcc {version if names_nvcc else version.release}.*",
            "cuda-cuobjdump",
        ]
        # On Windows the driver's import library comes with the runtime's.
        if not on_windows_host:
            specs.append("cuda-driver-dev")
        for name in sorted({"runtime", *libraries}):
            specs.append(tables.cuda_libraries()[name].conda)
        return specs

    def conda_release(self, version: Version) -> ToolkitRelease | None:
        if not _names_a_release(version):
            return None
        manifests = ("cuda-compiler", "cuda-libraries-dev")
        return ToolkitRelease(title="CUDA", version=str(version), manifests=manifests)

    def conda_layout(self, arch: Arch) -> dict[str, str]:
        target = f"targets/{_TARGET_DIRECTORIES[arch]}"
        return {
            "nvvm": "nvvm",
            "targets": "targets",
            "include": f"{target}/include",
            "lib64": f"{target}/lib",
            "lib": f"{target}/lib",
            "extras/CUPTI/include": f"{target}/include",
            "extras/CUPTI/lib64": f"{target}/lib",
        }

    def conda_guests(self, arch: Arch) -> dict[str, str]:
        target = f"targets/{_TARGET_DIRECTORIES[arch]}"
        guests = {}
        for name in ("cudnn", "nccl"):
            guests[f"include/{name}*"] = f"{target}/include"
            guests[f"lib/lib{name}*"] = f"{target}/lib"
        return guests

    def owns_conda_package(self, name: str) -> bool:
        return name.startswith("cuda-")

    def conda_compiler_links(self, arch: Arch) -> list[str]:
        # nvcc says that this directory is its root, and CMake then looks for nvcc there.
        return [f"targets/{_TARGET_DIRECTORIES[arch]}/bin/nvcc"]

    def conda_facts(self, versions: Mapping[str, str]) -> dict[str, str]:
        return {"nvcc": versions["cuda-nvcc"]} if "cuda-nvcc" in versions else {}

    def why_not_cross(
        self, version: Version, libraries: Sequence[str], conda_specs: Sequence[str]
    ) -> str | None:
        if version.release < _FIRST_FOR_CROSS_BUILDS:
            return (
                f"A cross build needs CUDA {_FIRST_FOR_CROSS_BUILDS} or later, "
                "since NVIDIA's earlier wheels lack the static runtime."
            )
        lacking = [
            name
            for name in libraries
            if name not in _SAME_FOR_ANY_PROCESSOR
            and not tables.cuda_libraries()[name].has_wheel(version.major, "linux")
        ]
        static = {self.static_conda_package(name) for name in tables.cuda_libraries()}
        lacking += [name for name in conda_specs if name in static]
        if lacking:
            return f"A cross build takes NVIDIA's wheels, and none has {comma_list(lacking)}."
        return None

    def cross_wheels(self, version: Version, libraries: Sequence[str]) -> dict[str, str]:
        names = {"runtime", *libraries}.difference(_SAME_FOR_ANY_PROCESSOR)
        for name in libraries:
            names.update(_LIBRARIES_USED_BY.get(name, ()))
        release = version if _names_a_release(version) else version.release
        wheels = {}
        for name in sorted(names):
            library = tables.cuda_libraries()[name]
            if library.is_separate:
                wheels[name] = library.wheel_name(version.major)
            else:
                # The extras of cuda-toolkit pin each library as one release has it.
                extra = toolkit_wheels.EXTRAS_BY_LIBRARY.get(name, name)
                wheels[name] = f"cuda-toolkit[{extra}]=={release}.*"
        return wheels

    def cross_links(self, host: Arch, target: Arch) -> dict[str, str]:
        for_target = f"targets/{_TARGET_DIRECTORIES[target]}"
        return {
            f"{for_target}/bin/nvcc": "bin/nvcc",
            f"{for_target}/nvvm": "nvvm",
            f"{for_target}/lib/cmake": f"targets/{_TARGET_DIRECTORIES[host]}/lib/cmake",
        }

    def why_not_from_debian(self) -> str:
        return (
            "CUDA cannot be built with a `debian:` toolchain, since Debian proper has no CUDA. "
            "Use `conda`, `pip:` or `image:`."
        )

    def why_not_from_wheels(
        self, version: Version, requirements: Sequence["Requirement"]
    ) -> str | None:
        return toolkit_wheels.why_no_nvcc(version.release, requirements)

    def why_not_from_image(self, version: Version, reference: str) -> str | None:
        named = _VERSION_IN_IMAGE.search(reference)
        if named and Version(named["version"]) != version.release:
            return (
                f"The image {reference} has CUDA {named['version']}, not {version.release}. "
                "Change the cell's version or its toolchain."
            )
        if _IMAGE_WITHOUT_NVCC.search(reference):
            return f"The image {reference} has no nvcc. Use the one with `devel` in its tag."
        return None

    def accepted_msvc(self, version: Version) -> range | None:
        release = tables.releases().get(version)
        return release.msvc if release else None

    def windows_install_places(self, version: Version) -> list[str | Path | None]:
        # The installer sets one variable for each version, and one for the latest.
        program_files = Path(os.environ.get("PROGRAMFILES", ""))
        return [
            os.environ.get(f"CUDA_PATH_V{version.major}_{version.minor}"),
            program_files / f"NVIDIA GPU Computing Toolkit/CUDA/v{version.release}",
            os.environ.get("CUDA_PATH"),
        ]

    def windows_variables(self, home: Path, msvc_variables: Mapping[str, str]) -> dict[str, str]:
        # Windows ignores the case of names, and Python gives them all in capitals.
        variables = {name.upper(): str(home) for name in _HOME_VARIABLES}
        variables["CUDACXX"] = str(home / "bin/nvcc.exe")
        # conda's packages keep CCCL and the import libraries in other places than the installer.
        # From CUDA 13 on, CCCL has a directory of its own in both, which only nvcc knows by itself.
        headers = ("include", "include/cccl", "include/targets/x64", "include/targets/x64/cccl")
        search_paths = {"INCLUDE": headers, "LIB": ("lib/x64", "lib")}
        for name, directories in search_paths.items():
            paths = [str(home / directory) for directory in directories]
            variables[name] = os.pathsep.join([*paths, msvc_variables.get(name, "")])
        return variables

    def windows_wheels(self, version: Version, libraries: Sequence[str]) -> list[str]:
        return toolkit_wheels.windows_requirements(version, libraries)


def _names_a_release(version: Version) -> bool:
    """Tell 12.8.1, a release of the toolkit, from 12.8.93, the version of that release's nvcc."""
    return len(version) > 2 and version[2] < 10
