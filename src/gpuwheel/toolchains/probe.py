"""Ask a toolchain that gpuwheel did not put together what it really is.

The caller runs `script_for(cell)` with any Python 3, where the build would run, and hands what it
prints to `facts_of`.
"""

import re
from collections.abc import Mapping

from gpuwheel import backends
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains import images_torch

# A back end's `probe_script` follows this, and may use its imports and functions.
_COMMON_SCRIPT = r"""
import os, platform, re, shlex, shutil, subprocess

def first_match(pattern, text):
    return (re.findall(pattern, text, re.DOTALL) or [""])[0]

def version_text(command):
    words = [command] if os.path.exists(command) else shlex.split(command, posix=os.name != "nt")
    program = shutil.which(words[0])
    if not program:
        return ""
    return subprocess.run([program, *words[1:], "--version"], capture_output=True, text=True).stdout

print("compiler:", version_text(os.environ.get("CC", "cc")).partition("\n")[0])
print("python:", platform.python_version())
"""


def script_for(cell: Cell) -> str:
    """Return a Python script that prints a line "name: value" for each fact of the toolchain."""
    backend = backends.get(cell.backend)
    script = _COMMON_SCRIPT + backend.toolkit.probe_script + backend.libraries.probe_script()
    return script + images_torch.PROBE_SCRIPT if cell.uses_images_torch else script


def facts_of(cell: Cell, printed: str) -> dict[str, str]:
    """Read the script's output, for the build record. What it could not learn is left out."""
    backend = backends.get(cell.backend)
    names = ["compiler", *backend.toolkit.probed_versions, "python"]
    names += backend.libraries.probed_facts()
    names += images_torch.PROBED_FACTS
    lines = lines_of(printed)
    return {name: lines[name] for name in names if name in lines}


def lines_of(printed: str) -> dict[str, str]:
    """Return each value that the script has printed, by its name."""
    return dict(re.findall(r"^(\w+): +(\S.*?)\s*$", printed, re.MULTILINE))


def version_of(facts: Mapping[str, str]) -> Version | None:
    """Return the major and minor version of the toolkit that the facts describe, if of any."""
    for backend in backends.every():
        for name in backend.toolkit.probed_versions:
            if facts.get(name):
                match = re.match(r"[0-9]+\.[0-9]+", facts[name])
                return Version(match[0]) if match else None
    return None


def check_version(cell: Cell, facts: Mapping[str, str]) -> None:
    """Raise an error unless the toolchain has the version of the toolkit that the cell names."""
    backend = backends.get(cell.backend)
    toolkit = backend.title
    kind = cell.keys["toolchain"]
    if cell.version and not backend.toolkit.probed_versions:
        raise GpuwheelError(f"gpuwheel cannot tell which {toolkit} the toolchain {kind} has")
    actual = version_of(facts)
    if cell.version and not actual:
        raise GpuwheelError(f"the toolchain {kind} has no {toolkit} compiler on its PATH")
    if actual != cell.version:
        raise GpuwheelError(
            f"toolkit-mismatch: the toolchain {kind} has {toolkit} {actual}, not {cell.version}",
            tip="Change the cell's version or its toolchain.",
        )
