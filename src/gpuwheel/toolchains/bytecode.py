"""Write a toolchain's .pyc files. A build cannot write there, so each would compile them anew."""

import contextlib

from gpuwheel.core.process import CommandError, capture
from gpuwheel.toolchains.model import ToolchainTree

# What build front ends and back ends, auditwheel, PyTorch and our own scripts import. Compiling the
# whole standard library would take five times as long, for modules that no build uses.
_IMPORT_USUAL_MODULES = """
for name in '''
    __future__ argparse asyncio bz2 concurrent.futures.thread configparser csv ctypes.util
    dataclasses decimal difflib email.generator email.message email.parser email.policy
    encodings.cp437 encodings.idna encodings.utf_8_sig fcntl filecmp fileinput fractions glob
    graphlib gzip hashlib html.parser http.client importlib.abc importlib.metadata importlib.readers
    importlib.resources json locale logging.handlers lzma multiprocessing.pool optparse pdb pickle
    pkgutil platform plistlib pprint py_compile pydoc runpy secrets shlex shutil socketserver
    statistics subprocess sysconfig tarfile tempfile timeit tomllib unittest.mock urllib.request
    uuid venv xml.etree.ElementTree zipfile
'''.split():
    try:
        __import__(name)
    except ImportError:
        pass
__import__("sysconfig").get_config_vars()
"""


def compile_packages(tree: ToolchainTree) -> None:
    """Compile the packages of a toolchain that is being installed."""
    python = tree.on_disk(tree.base_python)
    directories = {path.resolve() for path in tree.root.glob("*/lib/python3.*/site-packages")}
    if tree.request.cross_arch:
        # The files are the same for any processor, and the emulator would be slow to make them.
        directories |= {path.parent for path in tree.root.glob("target/lib/python3.*/os.py")}
    with contextlib.suppress(CommandError):  # Some packages hold files for another Python.
        capture([python, "-I", "-m", "compileall", "-qq", "-j0", *directories])


def refresh_standard_library(tree: ToolchainTree) -> None:
    """Have Python rewrite the .pyc files of its most used modules, once for each toolchain.

    Those in conda's package name other modification times than their sources get, so Python
    ignores them. This also serves a toolchain that an earlier gpuwheel has installed.
    """
    marker = tree.root / "bytecode-refreshed"
    if tree.request.on_windows_host or marker.exists():
        return
    # Without this a build is only slower, as with a cache that the user cannot write to.
    with contextlib.suppress(CommandError, OSError):
        capture([tree.on_disk(tree.base_python), "-I", "-S", "-c", _IMPORT_USUAL_MODULES])
        marker.touch()
