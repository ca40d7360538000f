"""List the preprocessor passes of a cell, and the macros with which each one starts."""

import functools
import re
from dataclasses import dataclass

from gpuwheel import backends
from gpuwheel.backends.base.macros import Language, Macros, MacroValue, Presence
from gpuwheel.backends.base.targets import Target, sort_targets
from gpuwheel.core.compilers import Compiler
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.guards import headers
from gpuwheel.guards.lexing import is_name, tokenize
from gpuwheel.guards.macros import (
    UNDEFINED,
    UNKNOWN,
    Macro,
    awaiting_header,
    defined_as,
    macro_with_value,
)
from gpuwheel.matrix.cell import Cell

_OS_MACROS: dict[Os, tuple[str, ...]] = {
    "linux": ("__linux__", "__linux", "__gnu_linux__", "__unix__", "__unix", "__ELF__", "__LP64__"),
    "windows": ("_WIN32", "_WIN64"),
}
_GNU_ARCH_MACROS: dict[Arch, tuple[str, ...]] = {
    "x86_64": ("__x86_64__", "__x86_64", "__amd64__"),
    "aarch64": ("__aarch64__",),
}
_MSVC_ARCH_MACROS: dict[Arch, tuple[str, ...]] = {
    "x86_64": ("_M_X64", "_M_AMD64"),
    "aarch64": ("_M_ARM64",),
}
_MINGW_MACROS = ("__MINGW32__", "__MINGW64__")
# These belong to systems, processors and compilers that no cell has.
_NEVER_DEFINED = (
    *("__APPLE__", "__MACH__", "__ANDROID__", "__FreeBSD__", "__NetBSD__", "__OpenBSD__"),
    *("__CYGWIN__", "__EMSCRIPTEN__", "_AIX", "__sun"),
    *("__i386__", "_M_IX86", "__arm__", "_M_ARM", "__powerpc__", "__powerpc64__"),
    *("__s390x__", "__riscv"),
    *("__INTEL_COMPILER", "__CUDACC_RTC__"),
)

# What is assumed where neither the matrix nor the toolkit narrows a version down.
_ANY_MSC_VER = range(1910, 2000)
_ANY_CPLUSPLUS = range(199_711, 210_000)
_OLDEST_GCC = 8
_NEWEST_GCC = 99
_CLANGS_GNUC = 4  # Every clang claims to be gcc 4.2.


@dataclass(frozen=True, eq=False)
class CompilerPass:
    """One run of the preprocessor over a file: for one cell, one language and one target."""

    cell: Cell
    language: Language
    target: Target | None = None
    """The target that device code is being compiled for, or None for host code."""

    def macro(self, name: str) -> Macro:
        """Return a macro as it is before the first line of a file."""
        if name in self.predefined:
            return self.predefined[name]

        # Device macros cannot be listed in advance, because they are named after targets.
        owners = _backends_with_device_macro(name)
        if not owners:
            return UNKNOWN
        toolkit = self.cell.version
        if self.cell.backend not in owners or toolkit is None:
            return UNDEFINED
        value = self._toolkit_macros.device_macro(name, self.language, self.target, toolkit)
        return macro_with_value(value)

    def accepts(self, name: str, macro: Macro) -> bool:
        """Say whether what the build does to a macro counts, given what else is known of it."""
        if name in self.cell.settings.defines:
            return False
        toolkit = self.cell.version
        if toolkit and name in self._toolkit_macros.translated_macros(toolkit):
            return self.language == "gpu" or not name.startswith("_")
        if self.macro(name).status == "unknown":
            return True
        # A real command line overrides the compiler, but its silence or an assumption does not.
        return macro.status == "defined" and not macro.assumption

    def version_macro(self, name: str) -> Macro | None:
        """Return a version macro as its header defines it, or None if it is another toolkit's."""
        toolkit = self.cell.version
        if toolkit is None or name not in headers.version_macros_of(self.cell.backend):
            return None
        return macro_with_value(self._toolkit_macros.version_value(name, toolkit))

    @functools.cached_property
    def predefined(self) -> dict[str, Macro]:
        """The macros that the compiler and the build are known to define, or to leave undefined."""
        values = self._platform_values() | self._compiler_values() | self._language_values()
        macros = {name: macro_with_value(value) for name, value in values.items()}
        for name in headers.version_macros():
            macros[name] = self._version_macro_before_includes(name)
        for name, text in self.cell.settings.defines.items():
            macros[name] = defined_as(text) if text else UNDEFINED
        return macros

    @property
    def _toolkit_macros(self) -> Macros:
        return backends.get(self.cell.backend).macros

    @property
    def _is_msvc_like(self) -> bool:
        """Whether the compiler is MSVC, or a clang that passes for it."""
        compiler = self.cell.compiler
        is_mingw = compiler is not None and compiler.family == "gcc"
        return self.cell.os == "windows" and not is_mingw

    def _platform_values(self) -> dict[str, MacroValue]:
        """Return the macros of every operating system and processor."""
        cell = self.cell
        every_name = [*_NEVER_DEFINED, *_MINGW_MACROS]
        for names in (*_OS_MACROS.values(), *_GNU_ARCH_MACROS.values()):
            every_name += names
        for names in _MSVC_ARCH_MACROS.values():
            every_name += names
        values: dict[str, MacroValue] = dict.fromkeys(every_name, Presence.UNDEFINED)

        values |= dict.fromkeys(_OS_MACROS[cell.os], 1)
        if cell.os != "windows":
            values |= dict.fromkeys(_GNU_ARCH_MACROS[cell.arch], 1)
            return values

        # clang-cl defines gcc's names for the processor as well as MSVC's, and MSVC does not.
        values |= dict.fromkeys(_GNU_ARCH_MACROS[cell.arch], Presence.UNKNOWN)
        if self._is_msvc_like:
            values |= dict.fromkeys(_MSVC_ARCH_MACROS[cell.arch], Presence.DEFINED)
        else:
            values |= dict.fromkeys(_MINGW_MACROS, 1)
        return values

    def _compiler_values(self) -> dict[str, MacroValue]:
        """Return the macros by which gcc, clang and MSVC identify themselves."""
        cell = self.cell
        compiler = self._toolkit_macros.compiler_for(self.language, cell.compiler, cell.os)
        names = ["__clang__", "__clang_major__", "__GNUC__", "_MSC_VER", "_MSC_FULL_VER"]
        values: dict[str, MacroValue] = dict.fromkeys(names, Presence.UNDEFINED)

        if compiler is None:
            values["__clang__"] = Presence.UNKNOWN
            values["__clang_major__"] = Presence.UNKNOWN
        elif compiler.family == "clang":
            version = compiler.version
            values["__clang__"] = 1
            values["__clang_major__"] = version.major if version else Presence.DEFINED

        if self._is_msvc_like:
            values["_MSC_VER"] = self._msc_ver(compiler)
            values["_MSC_FULL_VER"] = Presence.DEFINED
        else:
            values["__GNUC__"] = self._gnuc(compiler)
        return values

    def _msc_ver(self, compiler: Compiler | None) -> MacroValue:
        if compiler and compiler.msc_ver:
            return compiler.msc_ver
        toolkit = self.cell.version
        accepted = self._toolkit_macros.accepted_msvc(toolkit) if toolkit else None
        return accepted or _ANY_MSC_VER

    def _gnuc(self, compiler: Compiler | None) -> MacroValue:
        if compiler and compiler.family == "clang":
            return _CLANGS_GNUC
        if compiler and compiler.family == "gcc":
            if compiler.version:
                return compiler.version.major
            toolkit = self.cell.version
            newest = self._toolkit_macros.newest_gcc(toolkit) if toolkit else None
            return range(_OLDEST_GCC, (newest or _NEWEST_GCC) + 1)
        return range(_CLANGS_GNUC, _NEWEST_GCC + 1)

    def _language_values(self) -> dict[str, MacroValue]:
        """Return the macros that tell C, C++ and each back end's language apart."""
        values: dict[str, MacroValue] = {}
        if self.language in ("c++", "gpu"):
            values = {"__cplusplus": _ANY_CPLUSPLUS, "true": 1, "false": 0}
        elif self.language == "c":
            values = {"__cplusplus": Presence.UNDEFINED}

        for backend in backends.every():
            values |= dict.fromkeys(backend.macros.compiler_macro_names, Presence.UNDEFINED)
        if self.cell.version:
            values.update(self._toolkit_macros.compiler_macros(self.language, self.cell.version))
        return values

    def _version_macro_before_includes(self, name: str) -> Macro:
        toolkit = self.cell.version
        if toolkit is None or name not in headers.version_macros_of(self.cell.backend):
            return UNDEFINED
        if self.language == "header":
            return UNKNOWN  # Whatever includes this header may have included the toolkit's first.
        if self.language == "gpu":
            value = self._toolkit_macros.implicit_version_value(name, toolkit)
            if value is not Presence.UNDEFINED:
                return macro_with_value(value)
        return awaiting_header(headers.version_macros()[name].header)


def passes_of(cell: Cell) -> list[CompilerPass]:
    """Return one pass for each host language, and those of the back end's own language.

    A file in that language is preprocessed once for its host code, and once for each target.
    """
    passes = [CompilerPass(cell, "c"), CompilerPass(cell, "c++"), CompilerPass(cell, "header")]
    if backends.get(cell.backend).has_gpu:
        passes.append(CompilerPass(cell, "gpu"))
        # SASS and PTX for the same architecture come from one pass.
        targets = [
            target.machine_code() for target in cell.targets if target.backend == cell.backend
        ]
        passes += [CompilerPass(cell, "gpu", target) for target in sort_targets(targets)]
    return passes


def mentions_device_macro(text: str) -> bool:
    """Say whether the text of a condition has a macro that depends on the target."""
    return any(pattern.search(text) for pattern in _device_macro_patterns().values())


def names_a_target(macro_name: str) -> bool:
    """Say whether a macro is defined for only some targets, as __gfx90a__ is."""
    patterns = [backend.macros.target_macro_pattern for backend in backends.every()]
    return any(pattern and re.fullmatch(pattern, macro_name) for pattern in patterns)


def device_macros_in(text: str, backend: str) -> list[str]:
    """Return the macros in a text that only this back end's device code has."""
    names = [token for token in tokenize(text) if is_name(token)]
    return [name for name in names if backend in _backends_with_device_macro(name)]


def tests_only_the_platform(text: str) -> bool:
    """Say whether a condition's macros all name a system, a processor or a host compiler."""
    platform = {"defined", "__clang__", "__clang_major__", "__GNUC__", "_MSC_VER", "_MSC_FULL_VER"}
    platform.update(_NEVER_DEFINED, _MINGW_MACROS)
    platform.update(*_OS_MACROS.values(), *_GNU_ARCH_MACROS.values(), *_MSVC_ARCH_MACROS.values())
    return all(token in platform for token in tokenize(text) if is_name(token))


@functools.cache
def _backends_with_device_macro(name: str) -> list[str]:
    patterns = _device_macro_patterns()
    return [backend for backend, pattern in patterns.items() if pattern.fullmatch(name)]


@functools.cache
def _device_macro_patterns() -> dict[str, re.Pattern[str]]:
    return {
        backend.name: re.compile(backend.macros.device_macro_pattern)
        for backend in backends.every()
        if backend.macros.device_macro_pattern
    }
