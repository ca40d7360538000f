"""`torch = "image"`: build with the Python and the PyTorch that the toolchain's image has.

The toolchain's environment holds the other build requirements, and its `python` is a script that
starts the image's Python with those on its path. So installing the toolchain needs no container.
"""

import re
import shlex
from collections.abc import Mapping

from gpuwheel import backends
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains.model import ToolchainTree

PATH_VARIABLE = "GPUWHEEL_IMAGE_PATH"
"""Holds the image's own PATH, on which its Python is looked for."""

PROBED_FACTS = ("torch", "torch_cxx11_abi", "torch_toolkit")

# This follows the common script of `probe`.
PROBE_SCRIPT = r"""
import importlib.metadata, sys, sysconfig

print("executable:", sys.executable)
print("free_threaded:", "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "")
try:
    import torch
    print("torch:", importlib.metadata.version("torch"))
    print("torch_cxx11_abi:", str(bool(torch._C._GLIBCXX_USE_CXX11_ABI)).lower())
    builds = {"cuda": torch.version.cuda, "rocm": getattr(torch.version, "hip", None)}
    print("torch_toolkit:", next((n + " " + v for n, v in builds.items() if v), "cpu"))
except Exception as error:
    print("torch_error:", " ".join(repr(error).split()))
"""

# `setup` runs on the host, where the variable is not set and the toolchain's own Python serves.
_LAUNCHER = """\
#!/bin/sh
if [ -z "${variable}" ]; then exec {own_python} "$@"; fi
python=$(PATH=${variable}; command -v python3 || command -v python) || {{
  echo 'torch = "image" needs a Python in the image, and there is none on its PATH' >&2
  exit 127
}}
export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{site_packages}
exec "$python" "$@"
"""


def install_launcher(tree: ToolchainTree) -> None:
    """Put the script in the place of the environment's Python. Its other names are links to it."""
    python = tree.on_disk(tree.python)
    own_python = python.rename(python.with_name("toolchains-python"))
    site_packages = tree.home / f"venv/lib/python{tree.request.python}/site-packages"
    script = _LAUNCHER.format(
        variable=PATH_VARIABLE,
        own_python=shlex.quote(str(tree.program(own_python.name))),
        site_packages=shlex.quote(str(site_packages)),
    )
    python.write_text(script, "utf-8")
    python.chmod(0o755)


def check_image(cell: Cell, python: str, probed: Mapping[str, str]) -> None:
    """Raise an error unless the image has this version of Python, and a PyTorch for the cell."""
    image = (cell.toolchain or "").removeprefix("image:")
    if "torch_error" in probed:
        raise GpuwheelError(
            f"{probed['executable']} of {image} cannot import PyTorch: {probed['torch_error']}",
            tip="Name an image that has one, or give `torch` a version.",
        )
    actual = re.sub(r"(\d+\.\d+).*", r"\1", probed["python"]) + probed.get("free_threaded", "")
    if actual != python:
        raise GpuwheelError(
            f"{image} has Python {actual}, and the build requirements are locked for {python}",
            tip=f'Set `python = "{actual}"` in the [[build]] block.',
        )
    backend, _, version = probed["torch_toolkit"].partition(" ")
    if cell.version and not (
        backend == cell.backend and version.startswith(f"{cell.version.major}.")
    ):
        built_for = f"{backends.get(backend).title} {version}".strip()
        raise GpuwheelError(
            f"the PyTorch of {image} is built for {built_for}, and the cell is for "
            f"{backends.get(cell.backend).title} {cell.version}",
            tip="Change the cell's toolkit or its image.",
        )
