"""The macros that a toolkit's compilers and headers define, for `gpuwheel guards`.

`guards` evaluates a project's `#if` conditions without running a compiler, so a back end must say
what its compiler would have defined. It should claim only what is certain. A macro that it calls
unknown makes a condition undecided, which is a warning, whereas a wrong claim can fail a build.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from gpuwheel.backends.base.targets import Target
from gpuwheel.core.compilers import Compiler
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

Language = Literal["c", "c++", "gpu", "header"]
"""What a file is compiled as.

"gpu" is the back end's own language, such as CUDA or HIP. "header" is for a header that nothing in
the project includes, and that may therefore end up in a file of any language.
"""


class Presence(enum.Enum):
    """What is known of a macro whose value is not known."""

    UNDEFINED = enum.auto()
    DEFINED = enum.auto()
    UNKNOWN = enum.auto()
    """It may or may not be defined."""


MacroValue = int | range | Presence
"""A macro's exact value, the range that its value lies in, or only whether it is defined."""


@dataclass(frozen=True)
class VersionMacro:
    """A macro such as CUDA_VERSION, which exists only once a header has defined it."""

    header: str
    """The header to suggest to someone who tests the macro without including one."""
    defined_by: tuple[str, ...]
    """Glob patterns for all the headers that are known to define it, directly or not."""


@dataclass(frozen=True)
class RemovedMacro:
    """A macro that later releases of a toolkit no longer define."""

    since: Version
    """The first release without it."""
    advice: str
    successor: str | None = None
    """The macro that means the same. A guard that also tests it is right as it is."""


def read_version_macros(table: Mapping[str, Any]) -> dict[str, VersionMacro]:
    """Read the [version-macros] table of a back end's headers.toml."""
    return {name: VersionMacro(row["header"], tuple(row["by"])) for name, row in table.items()}


class Macros:
    """What one back end's compilers and headers define. By default they define nothing.

    Every macro that a back end names here counts as undefined in the cells of the other back ends.
    `toolkit` is always a release such as 12.8, without a patch version.
    """

    device_suffixes: ClassVar[tuple[str, ...]] = ()
    """The suffixes of the source files that its cells compile as the language "gpu"."""
    compiler_macro_names: ClassVar[tuple[str, ...]] = ()
    """The macros that identify its compiler, such as __CUDACC__."""
    device_macro_pattern: ClassVar[str] = ""
    """A regular expression for the macros that depend on the target, such as __CUDA_ARCH__."""
    target_macro_pattern: ClassVar[str] = ""
    """A regular expression for those of them that are defined for only some targets."""
    customary_macros: ClassVar[tuple[str, ...]] = ()
    """The macros that builds for this back end usually define, and builds for others do not."""
    removed_macros: ClassVar[Mapping[str, RemovedMacro]] = {}
    """The macros that its compiler or its headers have ceased to define."""

    def compiler_macros(self, language: Language, toolkit: Version) -> Mapping[str, MacroValue]:
        """Return the values of `compiler_macro_names`. Those that are left out are undefined."""
        return {}

    def device_macro(
        self, name: str, language: Language, target: Target | None, toolkit: Version
    ) -> MacroValue:
        """Return the value of a macro that matches `device_macro_pattern`.

        `target` is None when the compiler is making host code.
        """
        return Presence.UNKNOWN

    def translated_macros(self, toolkit: Version) -> Mapping[str, MacroValue]:
        """Return what another back end's macros come to, in sources translated from it."""
        return {}

    def compiler_for(self, language: Language, named: Compiler | None, os: Os) -> Compiler | None:
        """Return the compiler that preprocesses a file, or None if it cannot be known.

        `named` is the host compiler that the matrix names, if it names one.
        """
        return named or Compiler("gcc" if os == "linux" else "msvc")

    def newest_gcc(self, toolkit: Version) -> int | None:
        """Return the newest major version of gcc that the toolkit accepts, if it has a limit."""
        return None

    def accepted_msvc(self, toolkit: Version) -> range | None:
        """Return the values of _MSC_VER that the toolkit accepts, if it has limits."""
        return None

    def version_macros(self) -> Mapping[str, VersionMacro]:
        """Return the macros by which the toolkit's headers state their version."""
        return {}

    def version_value(self, name: str, toolkit: Version) -> MacroValue:
        """Return the value that one of `version_macros` has once its header is included."""
        return Presence.DEFINED

    def implicit_version_value(self, name: str, toolkit: Version) -> MacroValue:
        """Return the value that one of `version_macros` has at the start of a "gpu" file.

        It is undefined, unless the compiler includes some of the toolkit's headers unasked.
        """
        return Presence.UNDEFINED

    def fully_known_headers(self) -> tuple[str, ...]:
        """Return the toolkit's headers that define no version macro but those that list them.

        Any other header from outside the project is assumed to be able to define them all.
        """
        return ()
