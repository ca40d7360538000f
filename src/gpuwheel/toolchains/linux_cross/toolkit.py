"""Give the host's toolkit the target's headers and libraries, laid out as in a native one."""

import os
import shutil
from pathlib import Path

from gpuwheel.core.files import remove_tree
from gpuwheel.core.process import Command, capture
from gpuwheel.toolchains.linux_cross.packages import TOOLKIT_WHEELS_DIRECTORY
from gpuwheel.toolchains.model import ToolchainTree


def add_target(tree: ToolchainTree) -> None:
    """Fill the target's directory of the toolkit from the vendor's unpacked wheels."""
    toolkit = tree.toolkit
    prefix = tree.on_disk(tree.prefix)
    for_host = toolkit.conda_layout(tree.request.arch)
    for_target = toolkit.conda_layout(tree.request.target_arch)
    headers = prefix / for_target["include"]
    libraries = prefix / for_target["lib"]

    # The compiler's own headers are the same for every processor, and match its exact version.
    shutil.copytree(prefix / for_host["include"], headers, symlinks=True, copy_function=os.link)
    libraries.mkdir(parents=True)
    wheels = tree.root / TOOLKIT_WHEELS_DIRECTORY
    for name, destination in {"include": headers, "lib": libraries}.items():
        for directory in sorted(wheels.glob(f"lib/*/site-packages/*/*/{name}")):
            _move_new_files(directory, destination)
    remove_tree(wheels)
    for library in sorted(libraries.glob("*.so.*")):
        # A linker looks for libcudart.so, and the wheel has only libcudart.so.13.
        link = library.with_name(library.name.partition(".so")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)

    for name, target in toolkit.cross_links(tree.request.arch, tree.request.target_arch).items():
        link = prefix / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(prefix / target, link.parent))
    (libraries / "stubs").mkdir(exist_ok=True)
    for name, status in toolkit.driver_stubs.items():
        hosts_stub = prefix / for_host["lib"] / "stubs" / name
        if hosts_stub.exists():
            _compile_stub(hosts_stub, libraries / "stubs" / name, status, tree)


def _move_new_files(source: Path, destination: Path) -> None:
    for path in sorted(source.rglob("*")):
        target = destination / path.relative_to(source)
        if path.is_file() and path.suffix not in (".py", ".pyc") and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)


def _compile_stub(hosts_stub: Path, stub: Path, status: int, tree: ToolchainTree) -> None:
    """Make the target's stub of a driver library, which no wheel has, after the host's.

    It has the same name and functions, and each returns the status that says there is no driver.
    """
    # The readers bring in every decompressor, which only an installation needs.
    from gpuwheel.binaries.library import read_library
    from gpuwheel.binaries.region import FileRegion

    with hosts_stub.open("rb") as file:
        library = read_library(hosts_stub.name, "elf", FileRegion.whole(file))
        functions = sorted(name for name in library.exports if not name.startswith("_"))
    source = "".join(f"int {name}(void) {{ return {status}; }}\n" for name in functions)
    tools = tree.on_disk(tree.prefix) / "bin"
    options = ["-Wall", "-Werror", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{library.soname}"]
    command: Command = [tools / f"{tree.triple}-gcc", *options, "-x", "c", "-", "-o", stub]
    capture(command, env={"PATH": str(tools)}, stdin=source)
