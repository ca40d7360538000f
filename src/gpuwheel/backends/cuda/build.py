"""How a build is told its CUDA targets, and which of NVIDIA's wheels its wheel then needs."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuwheel.backends.base.build import BuildSupport, LibraryUse, VendorWheel, dll_patterns
from gpuwheel.backends.base.targets import Dialect, Target
from gpuwheel.backends.cuda import packages, symbol_history, tables
from gpuwheel.backends.cuda.tables import CudaLibrary
from gpuwheel.backends.cuda.targets import only_sms
from gpuwheel.core.platforms import Os
from gpuwheel.core.versions import Version

logger = logging.getLogger(__name__)


class CudaBuildSupport(BuildSupport):
    """A CUDA wheel bundles nothing of NVIDIA's, and requires NVIDIA's wheels instead."""

    target_variables: Mapping[str, Dialect] = {"CUDAARCHS": "cmake"}
    pytorch_target_variables: Mapping[str, Dialect] = {"TORCH_CUDA_ARCH_LIST": "torch"}
    device_flags = Path(__file__).with_name("device_flags.py")

    def pytorch_properties(self, chip: Target) -> dict[str, str | int]:
        (sm,) = only_sms([chip])
        return {"major": sm.major, "minor": sm.number % 10}

    def never_bundled(self) -> list[str]:
        stems = tables.driver_stems()
        for library in tables.all_libraries().values():
            stems += library.stems
        return list(dict.fromkeys(stems))

    def never_bundled_dlls(self) -> list[str]:
        patterns = [f"{stem}.dll" for stem in tables.library_table()["driver"]["windows"]]
        for library in tables.all_libraries().values():
            if not library.is_linux_only:
                forms = ["{}64_*.dll", "{}_*.dll"]
                if not library.is_numbered_by_toolkit:
                    forms.append("{}.dll")
                patterns += dll_patterns(library.stems, forms)
        return list(dict.fromkeys(patterns))

    def vendor_wheels(
        self,
        toolkit: Version,
        *,
        named: Iterable[str],
        linked: Iterable[str | LibraryUse],
        opened: Iterable[str] = (),
        os: Os = "linux",
    ) -> list[VendorWheel]:
        uses: dict[str, list[LibraryUse]] = {name: [] for name in named}
        for item in linked:
            use = LibraryUse(item) if isinstance(item, str) else item
            library = _library_for(use.file_name, toolkit)
            if library:
                uses.setdefault(library.name, []).append(use)
        opened_by_library: dict[str, list[str]] = {}
        for file_name in opened:
            library = _library_for(file_name, toolkit)
            if library:
                opened_by_library.setdefault(library.name, []).append(file_name)
        for name, file_names in opened_by_library.items():
            uses[name] = uses.get(name) or _uses_if_of_one_version(file_names)

        wheels = []
        for name in sorted(uses):
            library = tables.all_libraries()[name]
            if library.has_wheel(toolkit.major, os):
                wheel = VendorWheel(
                    requirement=_requirement(library, toolkit, uses[name]),
                    library_directories=library.installed_at(toolkit.major),
                    has_floor=bool(_symbol_bounds(library, toolkit, uses[name])),
                )
                wheels.append(wheel)
        return wheels

    def possible_requirements(self, toolkit: Version, named: Iterable[str]) -> list[str]:
        requirements = []
        for name in sorted({"runtime", *named}):
            library = tables.all_libraries()[name]
            if not library.has_wheel(toolkit.major, "linux"):
                continue
            package = library.wheel_name(toolkit.major)
            for file_name, history in symbol_history.histories_of(package).items():
                use = LibraryUse(file_name)
                requirements.append(_requirement(library, toolkit, [use]))
                for version, symbol in history.one_symbol_for_each_floor().items():
                    if not (library.follows_toolkit and version.release[:2] > toolkit.release):
                        use = LibraryUse(file_name, frozenset([symbol]))
                        requirements.append(_requirement(library, toolkit, [use]))
            requirements.append(_requirement(library, toolkit, []))
        return list(dict.fromkeys(requirements))

    def foreseen_uses(self, toolkit: Version, named: Iterable[str]) -> list[LibraryUse]:
        """Foresee nvJitLink's symbols, since its header puts the release into each one's name."""
        if "jitlink" not in named:
            return []
        symbol = f"__nvJitLinkCreate_{toolkit.major}_{toolkit.minor}"
        return [LibraryUse(f"libnvJitLink.so.{toolkit.major}", frozenset([symbol]))]


def _uses_if_of_one_version(file_names: list[str]) -> list[LibraryUse]:
    """Let opened names bound a version only if they agree, since code may try one after another."""
    by_number = {packages.file_number(file_name): file_name for file_name in file_names}
    by_number.pop(None, None)
    return [LibraryUse(name) for name in by_number.values()] if len(by_number) == 1 else []


def _library_for(file_name: str, toolkit: Version) -> CudaLibrary | None:
    """Return the library whose wheel for this toolkit has the file. Its number may be left out."""
    suppliers = {package.name for package in packages.packages_of(file_name)}
    for library in tables.cuda_libraries_of(file_name):
        is_supplier = library.wheel_name(toolkit.major) in suppliers
        is_unnumbered = packages.file_number(file_name) is None
        is_beyond_tables = library.is_numbered_by_toolkit and toolkit.major > max(library.majors)
        if library.has_wheel(toolkit.major, "linux") and (
            is_supplier or is_unnumbered or is_beyond_tables
        ):
            return library
    return None


def _requirement(library: CudaLibrary, toolkit: Version, uses: list[LibraryUse]) -> str:
    """Require the versions of a library's wheel that have every file and symbol that is used.

    The bounds are no tighter than that, so that they can be met beside PyTorch's exact pins.
    """
    name = library.wheel_name(toolkit.major)
    bounds = SpecifierSet(library.requirement(toolkit.major).removeprefix(name))
    for use in uses:
        for package in packages.packages_of(use.file_name):
            if package.name == name:
                bounds &= package.versions
    bounds &= _symbol_bounds(library, toolkit, uses)
    return name + packages.simplified(bounds)


def _symbol_bounds(library: CudaLibrary, toolkit: Version, uses: list[LibraryUse]) -> SpecifierSet:
    """Exclude the versions of a library's wheel that lack an imported symbol."""
    name = library.wheel_name(toolkit.major)
    bounds = SpecifierSet()
    for use in uses:
        history = symbol_history.history_of(name, use.file_name)
        if history is None:
            continue
        floor = history.floor(use.symbols | use.unbound_symbols)
        # A DLL has functions that no Linux wheel has, such as those for Direct3D.
        is_covered = library.follows_toolkit and toolkit.release <= floor.newest_known.release[:2]
        may_be_newer = not is_covered and ".so" in use.file_name
        if may_be_newer and floor.unknown & use.symbols:
            logger.debug("no known %s has %s", name, min(floor.unknown & use.symbols))
            bounds &= f">{floor.newest_known}"
            continue
        if floor.version:
            logger.debug("%s needs %s %s or later", floor.symbol, name, floor.version)
            bounds &= f">={floor.version}"
        bounds &= history.without_later(floor)
    return bounds
