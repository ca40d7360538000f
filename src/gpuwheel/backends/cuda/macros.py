"""The macros that nvcc and CUDA's headers define."""

import re
from collections.abc import Mapping

from gpuwheel.backends.base.macros import (
    Language,
    Macros,
    MacroValue,
    Presence,
    VersionMacro,
    read_version_macros,
)
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.cuda import tables
from gpuwheel.backends.cuda.targets import Sm
from gpuwheel.core.package_data import load_table
from gpuwheel.core.versions import Version

# These macros are defined only for targets with one of these suffixes, such as sm_90a.
_SUFFIX_MACROS = {"__CUDA_ARCH_SPECIFIC__": ("a",), "__CUDA_ARCH_FAMILY_SPECIFIC__": ("a", "f")}
_FIRST_WITH_SUFFIX_MACROS = Version("12.9")


class CudaMacros(Macros):
    """What nvcc, which compiles only .cu files, and CUDA's headers define."""

    device_suffixes = (".cu",)
    compiler_macro_names = (
        "__CUDACC__",
        "__NVCC__",
        "__CUDACC_VER_MAJOR__",
        "__CUDACC_VER_MINOR__",
    )
    device_macro_pattern = r"__CUDA_ARCH\w*"
    target_macro_pattern = r"__CUDA_ARCH_(FEAT_\w+|(FAMILY_)?SPECIFIC__)"

    def compiler_macros(self, language: Language, toolkit: Version) -> Mapping[str, MacroValue]:
        if language == "gpu":
            return {
                "__CUDACC__": 1,
                "__NVCC__": 1,
                "__CUDACC_VER_MAJOR__": toolkit.major,
                "__CUDACC_VER_MINOR__": toolkit.minor,
            }
        if language == "header":
            return dict.fromkeys(self.compiler_macro_names, Presence.UNKNOWN)
        return {}

    def device_macro(
        self, name: str, language: Language, target: Target | None, toolkit: Version
    ) -> MacroValue:
        # __CUDA_ARCH_LIST__ is a list of all the targets, and is defined for host code too.
        if language == "header" or name == "__CUDA_ARCH_LIST__":
            return Presence.UNKNOWN
        if not isinstance(target, Sm):
            return Presence.UNDEFINED

        arch_value = target.number * 10
        if name == "__CUDA_ARCH__":
            return arch_value
        if name in _SUFFIX_MACROS:
            if toolkit >= _FIRST_WITH_SUFFIX_MACROS and target.suffix in _SUFFIX_MACROS[name]:
                return arch_value
            return Presence.UNDEFINED
        if re.fullmatch(r"__CUDA_ARCH_FEAT_SM[0-9]+_ALL", name):
            if target.suffix == "a" and name == f"__CUDA_ARCH_FEAT_SM{target.number}_ALL":
                return 1
            return Presence.UNDEFINED
        return Presence.UNKNOWN

    def newest_gcc(self, toolkit: Version) -> int | None:
        release = tables.releases().get(toolkit)
        return release.gcc if release else None

    def accepted_msvc(self, toolkit: Version) -> range | None:
        release = tables.releases().get(toolkit)
        return release.msvc if release else None

    def version_macros(self) -> Mapping[str, VersionMacro]:
        return read_version_macros(load_table(__package__, "headers")["version-macros"])

    def version_value(self, name: str, toolkit: Version) -> MacroValue:
        if name in ("CUDA_VERSION", "CUDART_VERSION"):
            return toolkit.major * 1000 + toolkit.minor * 10
        # cuBLAS shares only its major version with the toolkit.
        if name == "CUBLAS_VER_MAJOR":
            return toolkit.major
        if name == "CUBLAS_VERSION":
            return range(toolkit.major * 10_000, (toolkit.major + 1) * 10_000)
        return Presence.DEFINED

    def implicit_version_value(self, name: str, toolkit: Version) -> MacroValue:
        # nvcc includes cuda_runtime.h unasked.
        if name == "CUDART_VERSION":
            return self.version_value(name, toolkit)
        return Presence.UNDEFINED

    def fully_known_headers(self) -> tuple[str, ...]:
        return tuple(load_table(__package__, "headers")["fully-known"])
