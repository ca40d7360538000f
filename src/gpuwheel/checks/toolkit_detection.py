"""Work out which toolkit a file claims to be for, and which toolkit its bytes show.

A claim is a label such as cu128 in the name of a library or a wheel. The bytes show a toolkit
through the device code and through the libraries that are linked.
"""

import functools
import re
from dataclasses import dataclass

from gpuwheel import backends
from gpuwheel.backends.base.backend import Backend
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.checks.wheel_identity import wheel_name_of
from gpuwheel.core.versions import Version


@dataclass(frozen=True)
class ToolkitId:
    """A back end, with as much of its toolkit's version as is known."""

    backend: str
    version: Version | None = None
    """This may be only a major version."""

    def __str__(self) -> str:
        title = backends.get(self.backend).title
        return f"{title} {self.version}" if self.version else title

    @property
    def release(self) -> Version | None:
        """The version, if its minor number is known too."""
        return self.version if self.version and len(self.version) > 1 else None

    def major_only(self) -> "ToolkitId":
        if self.version is None:
            return self
        return ToolkitId(self.backend, Version(str(self.version.major)))

    def differs_from(self, other: "ToolkitId") -> bool:
        """Say whether the two contradict each other. CUDA 12 does not differ from CUDA 12.8."""
        if self.backend != other.backend:
            return True
        if self.version and other.version and not (self.release and other.release):
            vendor = backends.get(self.backend).libraries
            if vendor.shares_runtime(self.version.major, other.version.major):
                return False
        known_in_both = zip(self.version or (), other.version or (), strict=False)
        return any(ours != theirs for ours, theirs in known_in_both)


def wheel_label(contents: ArtifactContents) -> str:
    """Return a wheel's local version, such as "cu128.nolt", or "" if the artifact has none."""
    if contents.kind != "wheel":
        return ""
    return wheel_name_of(contents).version.partition("+")[2].lower()


def labelled_toolkit(contents: ArtifactContents) -> ToolkitId | None:
    """Return the toolkit that a wheel's local version names."""
    label = wheel_label(contents)
    for backend in backends.every():
        if not backend.has_gpu and backend.name in label.split("."):
            return ToolkitId(backend.name)
    return toolkit_in_name(label)


def claimed_toolkit(contents: ArtifactContents, library: Library) -> ToolkitId | None:
    """Return the toolkit named by a library's file, or else by its wheel's label or project."""
    toolkit = None
    if not library.is_vendor_library:
        toolkit = toolkit_in_name(library.name.partition(".")[0], of_library=True)
    toolkit = toolkit or labelled_toolkit(contents)
    if toolkit is None and contents.kind == "wheel":
        toolkit = toolkit_in_name(wheel_name_of(contents).distribution)
    return toolkit


@functools.cache
def _backends_by_label_prefix() -> dict[str, Backend]:
    by_prefix = {}
    for backend in backends.for_gpus():
        for prefix in (backend.name, *backend.libraries.label_prefixes):
            by_prefix[prefix] = backend
    return by_prefix


def toolkit_in_name(name: str, *, of_library: bool = False) -> ToolkitId | None:
    """Find a label such as cu128, cuda12x, cuda12_8, rocm6.4 or rocm714 in a name.

    In the name of a library, a number that stands apart, as in kernels_cuda_128, is as likely a
    block size. So it counts only if it is a major version, as in kernels_cuda_12.
    """
    prefixes = "|".join(_backends_by_label_prefix())
    match = re.search(
        rf"(?<![a-z])(?P<prefix>{prefixes})(?P<separator>[-_]?)"
        r"(?P<digits>[0-9]{1,4})(?:[._](?P<minor>[0-9]{1,2})(?![0-9]))?",
        name.lower(),
    )
    if not match:
        return None
    backend = _backends_by_label_prefix()[match["prefix"]]
    version = backend.libraries.version_in_label(match["digits"], match["minor"] or "")
    if not version or not backend.targets.is_plausible_toolkit(version):
        return None
    if of_library and match["separator"] and int(match["digits"]) != version.major:
        return None
    return ToolkitId(backend.name, version)


@functools.lru_cache(maxsize=1024)
def toolkit_of_needed_library(file_name: str) -> ToolkitId | None:
    """Return the toolkit that linking this library gives away: CUDA 12 for libcudart.so.12."""
    for backend in backends.for_gpus():
        majors = backend.libraries.toolkit_majors_of(file_name)
        if majors is not None:
            version = Version(str(majors[0])) if len(majors) == 1 else None
            return ToolkitId(backend.name, version)
    return None


def detected_toolkit(library: Library) -> ToolkitId | None:
    """Return the toolkit that built a library, from the most exact sign that its bytes give."""
    # Only NVIDIA's fatbins record the release that compiled them.
    if library.code.cuda_version:
        return ToolkitId("cuda", library.code.cuda_version)

    without_version = []
    for needed in library.needed:
        toolkit = toolkit_of_needed_library(needed)
        if toolkit and toolkit.version:
            return toolkit
        if toolkit:
            without_version.append(toolkit)
    without_version += [ToolkitId(backend) for backend in sorted(library.code.backends)]
    return without_version[0] if without_version else None
