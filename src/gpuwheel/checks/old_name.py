"""Find the code that asks for a distribution's metadata by a name that `[wheel] name` replaces.

`importlib.metadata.version("mylib")` raises in a wheel that is called mylib-cu12, and a wheel
cannot have two names. Many packages set their `__version__` in that way.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import first_few
from gpuwheel.core.wheel_names import WheelName

_USES_METADATA = re.compile(r"importlib[._]metadata|from importlib import .*metadata|pkg_resources")
_LOOK_UP = re.compile(
    r"""^[^#\n]*?(?:version|metadata|distribution|from_name|requires?|files)\(\s*"""
    r"""(?:distribution_name\s*=\s*)?"""
    r"""(?:["'](?P<name>[\w.-]+)["']|(?P<variable>__name__|__package__))\s*\)""",
    re.MULTILINE,
)
_LARGEST_SOURCE_BYTES = 1_000_000


def check_old_name(wheel: Path, cell_id: str, declared_name: str) -> Iterator[Finding]:
    """Warn if a renamed wheel's Python files look its metadata up under the project's name.

    Where the project declares no name, those of the wheel's top-level modules stand in for it.
    """
    new_name = WheelName.parse(wheel.name).project
    places = []
    with zipfile.ZipFile(wheel) as archive:
        sources = [
            member
            for member in archive.infolist()
            if member.filename.endswith(".py") and member.file_size <= _LARGEST_SOURCE_BYTES
        ]
        old_names = {canonicalize_name(declared_name)}
        if not declared_name:
            tops = {re.split(r"[/.]", path)[0] for path in archive.namelist()}
            old_names = {canonicalize_name(top) for top in tops}
        for member in sources:
            text = archive.read(member).decode(errors="replace")
            if _handles_other_names(text, new_name):
                continue
            for line, name in _look_ups(member.filename, text):
                if canonicalize_name(name) in old_names - {new_name}:
                    places.append(f"{member.filename}:{line}")
    if places:
        message = (
            "The wheel is renamed, so its metadata will not be found under the project's own name "
            f"at {first_few(places)}. Get the name from "
            "`importlib.metadata.packages_distributions()`, or have the build write the version "
            "into the package."
        )
        yield Finding("warning", "old-name-used", message, cell_id)


def _handles_other_names(text: str, new_name: str) -> bool:
    return "packages_distributions" in text or new_name in text.lower().replace("_", "-")


def _look_ups(path: str, text: str) -> Iterator[tuple[int, str]]:
    """Yield the line of each look-up of a distribution in a module, and the name that it uses."""
    if not _USES_METADATA.search(text):
        return
    package = path.rpartition("/")[0]
    module = package if path.endswith("/__init__.py") else path.removesuffix(".py")
    variables = {"__name__": module, "__package__": package}
    for call in _LOOK_UP.finditer(text):
        name = call["name"] or variables[call["variable"]].replace("/", ".")
        yield text.count("\n", 0, call.start()) + 1, name
