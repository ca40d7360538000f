"""What a build is told of its targets, and what its wheel needs afterwards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.backends.base.targets import Dialect, Target
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

DLL_NAME_FORMS = ("{}.dll", "{}64_*.dll", "{}_*.dll", "lib{}.dll")
"""How a stem appears in a DLL's name: cublas64_13.dll, amdhip64_6.dll, libhipblaslt.dll."""


def dll_patterns(stems: Iterable[str], forms: Sequence[str]) -> list[str]:
    """Write each stem in each form, leaving out what a stem's own final * already covers."""
    patterns = []
    for stem in stems:
        for form in forms:
            prefix = form.partition("{}")[0]
            patterns.append(f"{prefix}{stem}.dll" if stem.endswith("*") else form.format(stem))
    return list(dict.fromkeys(patterns))


@dataclass(frozen=True, kw_only=True)
class VendorWheel:
    """A wheel from the GPU vendor that provides toolkit libraries at run time."""

    requirement: str
    """What a built wheel's metadata requires, as in "nvidia-cublas>=13,<14"."""
    library_directories: tuple[str, ...]
    """Where its libraries are installed, relative to site-packages. These go into RPATHs."""
    has_floor: bool = False
    """Whether an imported symbol narrows the requirement."""


@dataclass(frozen=True)
class LibraryUse:
    """A library that one binary links, and what the binary imports from it."""

    file_name: str
    symbols: frozenset[str] = frozenset()
    unbound_symbols: frozenset[str] = frozenset()
    """Its imports that name no library, as ELF's unversioned ones. Some may be this library's."""


class BuildSupport:
    """A back end's part in building a wheel. The defaults suit one that has no toolkit."""

    target_variables: Mapping[str, Dialect] = {}
    """The environment variables that tell CMake the targets, each with the dialect of its value."""
    pytorch_target_variables: Mapping[str, Dialect] = {}
    """The same for PyTorch's extension builder."""
    cmake_target_variables: Mapping[str, Dialect] = {}
    """The same for those of CMake's cache variables that it takes from no environment."""

    device_flags: Path | None = None
    """The module by which the compiler shim reads and writes a device compiler's targets.

    It may use only the standard library, and defines:

        COMPILER             the name of the vendor's compiler
        FLAG_VARIABLES       the variables from which that compiler takes further options
        builds_device_code   whether a call of any compiler needs targets
        is_for_one_target    whether a call's output can hold only one target
        named_targets        the targets that a call names, spelt as `Target` spells them
        with_targets         a call's arguments, with other targets
        spell_link_flags     gcc's link options, as the vendor's compiler takes them
    """

    def pytorch_properties(self, chip: Target) -> dict[str, str | int]:
        """Return what torch.cuda.get_device_properties says of a processor's architecture."""
        return {}

    def target_environment(self, spell: Callable[[Dialect], str]) -> dict[str, str]:
        """Return all the variables that tell a wheel's build its targets.

        `spell` writes the cell's targets in a dialect. PyTorch's variables are set for every
        project, so a target that PyTorch cannot spell must not be an error here.
        """
        variables = {name: spell(dialect) for name, dialect in self.target_variables.items()}
        for name, dialect in self.pytorch_target_variables.items():
            variables[name] = spell("torch_unchecked" if dialect == "torch" else dialect)
        return variables

    def never_bundled(self) -> list[str]:
        """Return patterns for the libraries that auditwheel and delvewheel must leave out.

        A pattern matches the stem of a file name, as "cublas" does in libcublas.so.13 and in
        cublas64_13.dll. These libraries come from the driver or from the vendor's own packages.
        """
        return []

    def never_bundled_dlls(self) -> list[str]:
        """Return the same libraries as patterns for the names of DLLs.

        They go on a command line, which Windows limits to 8,191 characters, so keep them few.
        """
        return dll_patterns(self.never_bundled(), DLL_NAME_FORMS)

    def vendor_wheels(
        self,
        toolkit: Version,
        *,
        named: Iterable[str],
        linked: Iterable[str | LibraryUse],
        opened: Iterable[str] = (),
        os: Os = "linux",
    ) -> list[VendorWheel]:
        """Return the vendor's wheels in which a built wheel is to find the vendor's libraries.

        `named` is what the matrix lists under `libraries`. `linked` is the libraries that the
        wheel's binaries need, and `opened` the file names that its code mentions. Both may hold
        libraries that are not the vendor's.
        """
        return []

    def possible_requirements(self, toolkit: Version, named: Iterable[str]) -> list[str]:
        """Return a requirement for each floor that these libraries and the runtime could get."""
        return []

    def foreseen_uses(self, toolkit: Version, named: Iterable[str]) -> list[LibraryUse]:
        """Return what any code that is built against these libraries is sure to import."""
        return []
