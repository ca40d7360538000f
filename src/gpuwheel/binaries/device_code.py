"""Find the device code in the sections of a library, whether that is an ELF or a PE file.

Compilers put fatbins and offload bundles back to back in sections that are meant for them. Some
projects also embed them in ordinary data and load them by hand, so data sections are searched too.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal, assert_never

from gpuwheel.binaries import cubin, fatbin, limits, offload_bundle, vendors
from gpuwheel.binaries.facts import DeviceCode, DeviceModule
from gpuwheel.binaries.fatbin import Fatbin
from gpuwheel.binaries.offload_bundle import OffloadBundle
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError

SectionRole = Literal["code", "relocatable", "data"]
"""What a section holds: loadable modules, relocatable objects, or anything at all."""

MAGICS = (fatbin.MAGIC, offload_bundle.MAGIC, offload_bundle.COMPRESSED_MAGIC)
HEADER_BYTES = 32
"""This much is enough to recognise any container of device code."""

MOST_LINKED_FATBINS = 1000
"""A library has one linked fatbin for each device link, so hardly ever more than a few."""

_MOST_UNKNOWN_KEPT = 20
# Data that only looks like a header is rare and can be slow to refute, so few are tolerated.
_COST_OF_FALSE_HEADER = limits.IMAGES // 32
# Each text costs a pass over the data, which would slow the reading of the largest wheels.
_MOST_SEARCHED_FOR_VENDOR_TEXTS = 8 * limits.MIB
# clang's new offloading driver leaves this in an object file, for any vendor's GPUs.
_UNLINKED_SECTION = ".llvm.offloading"


@dataclass(frozen=True)
class SectionToScan:
    role: SectionRole
    region: FileRegion


def role_of(section_name: str) -> SectionRole | None:
    """Return the role of a section that is meant for device code, and None for any other."""
    if section_name in fatbin.CODE_SECTIONS or section_name in vendors.offload_bundle_sections():
        return "code"
    if section_name in fatbin.RELOCATABLE_SECTIONS:
        return "relocatable"
    return None


class DeviceCodeScanner:
    """Collect the device code of one file. Call `scan`, and then `device_code`.

    The scanner also searches data sections for the given texts, so that they are read only once.
    """

    def __init__(self, texts: Collection[str] = ()) -> None:
        self.found_texts: set[str] = set()
        self._texts_by_bytes = {text.encode(): text for text in texts if text}
        self._vendor_texts: set[str] = set()
        self._modules_by_offset: dict[int, DeviceModule] = {}
        self._relocatable: list[tuple[DeviceModule, Fatbin]] = []
        self._largest_fatbin: Fatbin | None = None
        self._unknown: set[str] = set()
        self._work_done = 0

    def scan(self, sections: Iterable[SectionToScan], file_size: int) -> None:
        """Read the device code in these sections."""
        bytes_scanned = 0
        for section in sections:
            # A crafted file could list the same bytes as thousands of sections.
            bytes_scanned += section.region.size
            limits.check(bytes_scanned, 2 * file_size, "overlapping sections")
            match section.role:
                case "code" | "relocatable":
                    self._read_back_to_back(section)
                case "data":
                    self._search_data(section.region)
                case _:
                    assert_never(section.role)

    def note_unreadable(self, section_names: Iterable[str]) -> None:
        """Record the sections whose presence means device code that cannot be read here."""
        meanings = {
            _UNLINKED_SECTION: "device code that is not linked yet",
            **vendors.unreadable_sections(),
        }
        self._unknown.update(meanings[name] for name in section_names if name in meanings)

    def device_code(self, linked_offsets: Collection[int] = ()) -> DeviceCode:
        """Return all that was found.

        `linked_offsets` says where in the file the fatbins are that were linked from relocatable
        objects, according to their wrappers.
        """
        # The largest fatbin is the likeliest to be the project's own, and not a static library's.
        return DeviceCode(
            modules=self._modules(linked_offsets),
            relocatable=self._relocatable_objects(),
            unknown=tuple(sorted(self._unknown)[:_MOST_UNKNOWN_KEPT]),
            cuda_version=self._largest_fatbin.cuda_version() if self._largest_fatbin else None,
            vendor_texts=frozenset(self._vendor_texts),
        )

    def _modules(self, linked_offsets: Collection[int]) -> tuple[DeviceModule, ...]:
        """Return the loadable modules, with those marked that came from relocatable objects."""
        modules = dict(self._modules_by_offset)
        if not self._relocatable:
            return tuple(modules.values())

        linked = modules.keys() & set(linked_offsets)
        if not linked:
            # No wrapper says which module it is, so it may be any that has no PTX of its own.
            for offset, module in modules.items():
                if not module.embedded and not any(target.needs_jit for target in module.targets):
                    linked.add(offset)
        if not linked:
            # The link made no machine code, so a driver always has to link the objects itself.
            return (*modules.values(), DeviceModule((), linked=True))
        for offset in linked:
            modules[offset] = replace(modules[offset], linked=True)
        return tuple(modules.values())

    def _relocatable_objects(self) -> tuple[DeviceModule, ...]:
        """Return the relocatable objects, with their symbols if those can make a difference.

        Symbols matter only when a driver has to drop some of the objects and keep others, which
        cannot happen if all have the same targets.
        """
        target_sets = {frozenset(module.targets) for module, _ in self._relocatable}
        bytes_left = limits.TABLE_BYTES
        objects = []
        for module, container in self._relocatable:
            if len(target_sets) > 1 and bytes_left >= 0:
                sample = container.smallest_cubin()
                bytes_left -= len(sample)
                objects.append(replace(module, symbols=cubin.symbols_of(sample)))
            else:
                objects.append(module)
        return tuple(objects)

    def _read_back_to_back(self, section: SectionToScan) -> None:
        """Step through containers by their sizes. A search could hit a magic inside a payload."""
        region = section.region
        offset = region.skip_zeros(0)
        while offset < region.size:
            rest = region.rest(offset, "device code")
            if not rest.peek(0, HEADER_BYTES).startswith(MAGICS):
                self._unknown.add("a section of device code in an unknown format")
                self._search_data(rest)
                return
            size = self._read_container(rest, section.role)
            offset = region.skip_zeros(offset + size)

    def _search_data(self, region: FileRegion) -> None:
        """Search ordinary data for containers of device code, and for the texts."""
        needles = {*MAGICS, *self._texts_by_bytes}
        if region.size <= _MOST_SEARCHED_FOR_VENDOR_TEXTS:
            needles.update(vendors.vendor_texts())
        container_end = 0
        for offset, needle in region.search(list(needles)):
            if offset < container_end:
                continue
            if needle in self._texts_by_bytes:
                self.found_texts.add(self._texts_by_bytes[needle])
            if needle in vendors.vendor_texts():
                self._vendor_texts.add(needle.decode())
            if needle not in MAGICS:
                continue
            self._count_work(1)
            rest = region.rest(offset, "device code")
            if not _is_plausible(rest.peek(0, HEADER_BYTES)):
                continue
            try:
                container_end = offset + self._read_container(rest, "data")
            except CorruptError:
                self._count_work(_COST_OF_FALSE_HEADER)

    def _read_container(self, region: FileRegion, role: SectionRole) -> int:
        """Record the fatbin or offload bundle at the start of a region, and return its size."""
        container: Fatbin | OffloadBundle
        is_stub = False
        if region.peek(0, len(fatbin.MAGIC)) == fatbin.MAGIC:
            container = fatbin.read_fatbin(region)
            largest_size = self._largest_fatbin.size if self._largest_fatbin else 0
            if container.size > largest_size and container.shows_cuda_version:
                self._largest_fatbin = container
            is_stub = role != "relocatable" and container.is_stub()
        else:
            container = offload_bundle.read_offload_bundle(region)
        self._count_work(1 + len(container.images) + len(container.unknown))
        self._unknown.update(container.unknown)

        module = DeviceModule(
            tuple(container.images), embedded=role == "data", is_stub=is_stub, offset=region.start
        )
        if role == "relocatable" and isinstance(container, Fatbin):
            if container.images:
                self._relocatable.append((module, container))
        else:
            self._modules_by_offset[region.start] = module
        return container.size

    def _count_work(self, amount: int) -> None:
        self._work_done += amount
        limits.check(self._work_done, limits.IMAGES, "the pieces of device code")


def _is_plausible(head: bytes) -> bool:
    if head.startswith(fatbin.MAGIC):
        return fatbin.is_plausible(head)
    return offload_bundle.is_plausible(head)
