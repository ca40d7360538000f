"""The macros that HIP's clang and ROCm's headers define."""

import re
from collections.abc import Mapping

from gpuwheel.backends.base.macros import (
    Language,
    Macros,
    MacroValue,
    Presence,
    RemovedMacro,
    VersionMacro,
    read_version_macros,
)
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.rocm.targets import Gfx
from gpuwheel.core.compilers import Compiler
from gpuwheel.core.package_data import load_table
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

# HIP's version is known to equal ROCm's only up to this release.
_LAST_WITH_KNOWN_HIP_VERSION = Version("7.2")

_WAVEFRONT_SIZE = RemovedMacro(
    Version("7.2"), "Use `warpSize` in device code, and the device's properties on the host."
)
_REMOVED_MACROS = {
    "__AMDGCN_WAVEFRONT_SIZE": _WAVEFRONT_SIZE,
    "__AMDGCN_WAVEFRONT_SIZE__": _WAVEFRONT_SIZE,
    "__HIP_PLATFORM_HCC__": RemovedMacro(
        Version("6.0"), "Test __HIP_PLATFORM_AMD__.", successor="__HIP_PLATFORM_AMD__"
    ),
}


class RocmMacros(Macros):
    """What HIP's clang and ROCm's headers define.

    Less is certain here than for CUDA, because hipcc compiles .cpp files as HIP too, and the matrix
    does not say which compiler a project's build gives them to.
    """

    device_suffixes = (".cu", ".hip")
    compiler_macro_names = ("__HIP__", "__HIPCC__", "__HIP_PLATFORM_AMD__")
    device_macro_pattern = r"__HIP_DEVICE_COMPILE__|__(?:gfx|GFX)[0-9]\w*__|__AMDGCN\w*"
    target_macro_pattern = r"__(?:gfx|GFX)[0-9]\w*__"
    # HIP's headers need the first, and PyTorch defines the second for every extension.
    customary_macros = ("__HIP_PLATFORM_AMD__", "USE_ROCM")
    removed_macros = _REMOVED_MACROS

    def compiler_macros(self, language: Language, toolkit: Version) -> Mapping[str, MacroValue]:
        # It is the build that defines the platform, and it may do so for C files too.
        macros: dict[str, MacroValue] = {"__HIP_PLATFORM_AMD__": Presence.UNKNOWN}
        if language == "gpu":
            macros |= {"__HIP__": 1, "__HIPCC__": 1}
        elif language != "c":
            macros |= {"__HIP__": Presence.UNKNOWN, "__HIPCC__": Presence.UNKNOWN}
        return macros

    def device_macro(
        self, name: str, language: Language, target: Target | None, toolkit: Version
    ) -> MacroValue:
        if name in _REMOVED_MACROS and toolkit >= _REMOVED_MACROS[name].since:
            return Presence.UNDEFINED
        # The size of a wavefront depends on the compiler's options and version.
        if language in ("header", "c++") or "WAVEFRONT" in name:
            return Presence.UNKNOWN
        if not isinstance(target, Gfx):
            return Presence.UNDEFINED
        if name in _macros_defined_for(target):
            return 1
        if name.startswith("__AMDGCN"):
            return Presence.UNKNOWN
        return Presence.UNDEFINED

    def translated_macros(self, toolkit: Version) -> Mapping[str, MacroValue]:
        # PyTorch's hipify renames these to __HIPCC__ and TORCH_HIP_VERSION.
        return {"__CUDACC__": 1, "CUDA_VERSION": toolkit.major * 100 + toolkit.minor}

    def compiler_for(self, language: Language, named: Compiler | None, os: Os) -> Compiler | None:
        # HIP is always compiled by clang. Host files may go to it or to the system's compiler.
        # The HIP SDK for Windows has only clang.
        if language == "gpu" or (named is None and os == "windows"):
            return Compiler("clang")
        return named

    def version_macros(self) -> Mapping[str, VersionMacro]:
        return read_version_macros(load_table(__package__, "headers")["version-macros"])

    def version_value(self, name: str, toolkit: Version) -> MacroValue:
        known: dict[str, MacroValue] = {
            "ROCM_VERSION_MAJOR": toolkit.major,
            "ROCM_VERSION_MINOR": toolkit.minor,
        }
        if toolkit <= _LAST_WITH_KNOWN_HIP_VERSION:
            # The last five digits of HIP_VERSION are a patch number.
            without_patch = toolkit.major * 10_000_000 + toolkit.minor * 100_000
            known["HIP_VERSION"] = range(without_patch, without_patch + 100_000)
            known["HIP_VERSION_MAJOR"] = toolkit.major
            known["HIP_VERSION_MINOR"] = toolkit.minor
        return known.get(name, Presence.DEFINED)

    def implicit_version_value(self, name: str, toolkit: Version) -> MacroValue:
        # clang may include HIP's version header unasked.
        return Presence.UNKNOWN if name.startswith("HIP_") else Presence.UNDEFINED

    def fully_known_headers(self) -> tuple[str, ...]:
        return tuple(load_table(__package__, "headers")["fully-known"])


def _macros_defined_for(target: Gfx) -> list[str]:
    """Return the macros that are 1 in a target's device code, such as __gfx90a__ and __GFX9__."""
    names = ["__HIP_DEVICE_COMPILE__", "__AMDGCN__", f"__{target.processor.replace('-', '_')}__"]
    generation = re.match(r"gfx(1[0-9]|[0-9])", target.processor)
    if generation:
        names.append(f"__GFX{generation[1]}__")
    return names
