"""Compare a wheel's tags with its binaries, where the ordinary audit does not.

That audit is made for GPU libraries on Linux and Windows. These rules add pure wheels and macOS.
"""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuwheel.binaries.archives.zip import zip_members
from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.binaries.mach_o import MachOSlice, read_mach_o
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError
from gpuwheel.core.findings import Finding, severity_of
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.core.wheel_names import WheelName

MachOFiles = Mapping[str, list[MachOSlice]]
"""The slices of each of a wheel's macOS binaries, by its path."""

_MACOS_TAG = re.compile(r"macosx_(?P<major>[0-9]+)_(?P<minor>[0-9]+)_(?P<processor>.+)")
_PROCESSORS_BY_TAG = {
    "arm64": ("arm64",),
    "x86_64": ("x86_64",),
    "universal2": ("arm64", "x86_64"),
    "intel": ("x86_64",),
}
# No Mac with an Arm processor runs anything older, whatever a tag allows.
_FIRST_MACOS_ON_ARM = (11, 0)
_SYSTEM_DIRECTORIES = ("/usr/lib/", "/System/")
_LIBRARY_NAME = re.compile(r"\.(so(\.[0-9.]+)?|pyd|dll|dylib)$", re.IGNORECASE)
_MACOS_EXTENSION = re.compile(r"\.(?:cpython-(?P<python>[0-9]+t?)-darwin|abi3)\.so$")


def check_platforms(contents: ArtifactContents) -> Iterator[Finding]:
    """Apply every rule of this module to a valid wheel, or raise CorruptError."""
    name = WheelName.parse(contents.path.name)
    mach_o = _read_mach_o_files(contents)
    yield from _check_wheel_file(name, contents)
    if "any" in name.platforms:
        yield from _check_pure(contents, mach_o)
    elif not (contents.libraries or contents.unread):
        message = (
            f"It is tagged {name.platform}, but holds no binary. Check that its extension was "
            "compiled, or tag it any."
        )
        yield Finding("warning", "platform-tag-wrong", message)
    elif any(tag.startswith("macosx_") for tag in name.platforms):
        # Several tags are often contradicted by the same file.
        findings = [found for tag in name.platforms for found in _check_tag(tag, contents, mach_o)]
        findings.sort(key=lambda finding: finding.severity != "error")
        yield from findings[:1]
        yield from _check_extension_names(name, mach_o)
        yield from _check_install_names(mach_o)


def _read_mach_o_files(contents: ArtifactContents) -> MachOFiles:
    paths = {file.path for file in contents.unread if file.kind == "Mach-O"}
    files = {}
    for member in zip_members(contents.path):
        if member.name not in paths or member.open is None:
            continue
        with tempfile.TemporaryFile() as copy:
            copy.writelines(member.open())
            try:
                slices = read_mach_o(FileRegion.whole(copy))
            except CorruptError as error:
                raise CorruptError(f"{member.name}: {error}") from None
        if slices:
            files[member.name] = slices
    return files


def _check_wheel_file(name: WheelName, contents: ArtifactContents) -> Iterator[Finding]:
    """Warn of a wheel that was given other tags by renaming it. Installers go by its name."""
    stated = contents.distribution.tags if contents.distribution else ()
    written = {str(tag) for tag in name.tags} | {name.tag.lower()}
    if not written.intersection(tag.lower() for tag in stated):
        message = (
            f"Its WHEEL file has the tags {first_few(stated) or '(none)'}, so it seems to have "
            "been renamed. `python -m wheel tags` changes both."
        )
        yield Finding("warning", "platform-tag-wrong", message)


def _check_pure(contents: ArtifactContents, mach_o: MachOFiles) -> Iterator[Finding]:
    """Report the libraries in a wheel for every platform. Launchers and other programs may stay."""
    if any(library.code for library in contents.host_libraries):
        return  # The ordinary audit reports a GPU library.
    systems = {
        library.path: library.os.title()
        for library in contents.host_libraries
        if _LIBRARY_NAME.search(library.path)
    }
    for path, slices in mach_o.items():
        if any(each.is_library for each in slices):
            systems[path] = "macOS"
    if systems:
        served = sorted(set(systems.values()))
        message = (
            f"It is tagged any, but holds {first_few(sorted(systems))}, for {comma_list(served)}. "
            "Build it without them, or give it a platform tag."
        )
        # A wheel with libraries for several systems means to choose among them.
        yield Finding(severity_of(firm=len(served) == 1), "platform-tag-wrong", message)


def _check_tag(tag: str, contents: ArtifactContents, mach_o: MachOFiles) -> Iterator[Finding]:
    parsed = _MACOS_TAG.fullmatch(tag)
    if not parsed:
        return
    if not mach_o and contents.host_libraries:
        example = contents.host_libraries[0]
        message = f"It is tagged {tag}, but {example.path} is for {example.os} {example.machine}."
        yield Finding("error", "platform-tag-wrong", message)
    elif parsed["processor"] not in _PROCESSORS_BY_TAG:
        yield Finding("warning", "not-judged", f"Its binaries were not compared with {tag}.")
    for processor in _PROCESSORS_BY_TAG.get(parsed["processor"], ()):
        yield from _check_processor(tag, processor, mach_o)
        promised = (int(parsed["major"]), int(parsed["minor"]))
        if processor == "arm64":
            promised = max(promised, _FIRST_MACOS_ON_ARM)
        yield from _check_deployment_target(tag, processor, promised, mach_o)


def _check_processor(tag: str, processor: str, mach_o: MachOFiles) -> Iterator[Finding]:
    """Report the binaries that lack a processor.

    That is an error for an extension module, or if no binary has the processor. Any other file
    may be a helper that is meant for another machine.
    """
    lacking = [
        path
        for path, slices in mach_o.items()
        if processor not in [each.processor for each in slices]
    ]
    if not lacking:
        return
    extensions = [path for path in lacking if path.endswith(".so")]
    message = (
        f"It is tagged {tag}, but there is no {processor} code in "
        f"{first_few(extensions or lacking)}."
    )
    is_certain = bool(extensions) or len(lacking) == len(mach_o)
    yield Finding(severity_of(firm=is_certain), "platform-tag-wrong", message)


def _check_deployment_target(
    tag: str, processor: str, promised: tuple[int, int], mach_o: MachOFiles
) -> Iterator[Finding]:
    """Warn of a binary that was built for a newer macOS than the tag allows.

    macOS loads it all the same, and fails only if it uses something that the older one lacks.
    """
    targets = [
        (each.oldest_macos, path)
        for path, slices in mach_o.items()
        for each in slices
        if each.processor == processor and each.oldest_macos
    ]
    if not targets:
        return
    (major, minor), path = max(targets)
    # From macOS 11 on, a tag names a major version alone.
    if (major, minor if major < _FIRST_MACOS_ON_ARM[0] else 0) > promised:
        message = (
            f"It is tagged {tag}, but {path} was built for macOS {major}.{minor} and later. Set "
            "MACOSX_DEPLOYMENT_TARGET for all that it holds, or tag it as newer."
        )
        yield Finding("warning", "platform-tag-wrong", message)


def _check_extension_names(name: WheelName, mach_o: MachOFiles) -> Iterator[Finding]:
    """Report a module that has no file which the wheel's Python would import."""
    pythons_by_module: dict[str, set[str | None]] = {}
    for path in mach_o:
        suffix = _MACOS_EXTENSION.search(path)
        if suffix:
            pythons_by_module.setdefault(path[: suffix.start()], set()).add(suffix["python"])
    for module, pythons in sorted(pythons_by_module.items()):
        if None in pythons or f"{module}.so" in mach_o:
            continue
        abis = sorted(f"cp{python}" for python in pythons)
        if name.abi == "none":
            is_served = len(abis) > 1 or name.python in abis
        else:
            is_served = set(name.abi.split(".")) <= set(abis)
        if not is_served:
            message = (
                f"It is tagged {name.python}-{name.abi}, but only {comma_list(abis)} can import "
                f"{module}."
            )
            yield Finding("error", "python-abi-wrong", message)
            return


def _check_install_names(mach_o: MachOFiles) -> Iterator[Finding]:
    """Report the libraries that are linked by a path which only the build machine need have."""
    outside = {
        needed: path
        for path, slices in mach_o.items()
        for each in slices
        for needed in each.needed
        if needed.startswith("/") and not needed.startswith(_SYSTEM_DIRECTORIES)
    }
    if outside:
        needed, path = min(outside.items())
        message = (
            f"{path} links {needed}, which is no part of macOS. Copy it into the wheel with "
            "`delocate-wheel`."
        )
        yield Finding("error", "library-missing", message)


def what_was_not_judged(path: Path) -> str:
    """Name what the audit of a wheel's platform leaves open, for the note that says so."""
    platforms = WheelName.parse(path.name).platforms
    if all(tag == "any" for tag in platforms):
        return "its Python code"
    if any(tag.startswith("macosx_") for tag in platforms):
        return "the symbols, @rpath libraries, signatures and Metal code of its macOS binaries"
    if all(re.match(r"win|(many|musl)?linux", tag) for tag in platforms):
        return "which GPUs and operations its libraries serve"
    return f"its binaries for {platforms[0]}"
