"""Lay out a cross toolchain, and name the variables by which a build finds its parts."""

import os
from pathlib import Path

from gpuwheel.toolchains import conda
from gpuwheel.toolchains.linux_cross import emulation, toolkit
from gpuwheel.toolchains.linux_cross.packages import CrossPackages, emulator_files, target_files
from gpuwheel.toolchains.model import ToolchainTree

_CMAKE_TOOLCHAIN = "toolchain.cmake"
_MESON_CROSS_FILE = "meson.ini"


def meson_cross_file(tree: ToolchainTree) -> Path:
    return tree.home / "cross" / _MESON_CROSS_FILE


def variables(tree: ToolchainTree) -> dict[str, str]:
    """Return what a cross build needs besides the variables that name its compilers."""
    for_host = tree.prefix / f"bin/{tree.host_triple}"
    pkg_config_directories = [tree.target_prefix / name / "pkgconfig" for name in ("lib", "share")]
    return {
        "CMAKE_TOOLCHAIN_FILE": str(tree.home / "cross" / _CMAKE_TOOLCHAIN),
        "PKG_CONFIG_LIBDIR": ":".join(map(str, pkg_config_directories)),
        "GPUWHEEL_TOOLCHAIN": str(tree.target_prefix),
        "CC_FOR_BUILD": f"{for_host}-gcc",
        "CXX_FOR_BUILD": f"{for_host}-g++",
    }


def install_python(tree: ToolchainTree) -> Path:
    """Install the emulator and the target's prefix, and return a Python that runs from the disk."""
    pins = tree.locked.sections[CrossPackages.section]
    request = tree.request
    for directory, files, platform in (
        ("emulator", emulator_files(pins), request.platform),
        (tree.target_prefix.name, target_files(pins), request.target_platform),
    ):
        conda.install_files(files, platform, tree.root / directory, tree.home / directory)
    emulation.prepare(tree)
    python = tree.on_disk(tree.target_prefix / "bin/python").resolve()
    python = tree.on_disk(tree.target_prefix / "bin" / python.name)
    emulation.emulate(python, tree, seen_at=tree.root)
    return python


def python_binary(tree: ToolchainTree) -> Path:
    """Return the target's Python itself, and not the script that starts it under the emulator."""
    name = tree.on_disk(tree.target_prefix / "bin/python").resolve().name
    return emulation.binary_behind(tree.target_prefix / "bin" / name)


def arrange(tree: ToolchainTree, python: Path) -> None:
    """Make the installed tree work at its home. `python` is what `install_python` returned."""
    for program in (python, *emulation.target_programs(tree.root / "venv")):
        emulation.emulate(program, tree, seen_at=tree.home)
    _give_tools_plain_names(tree)
    _point_gcc_at_target(tree)
    if tree.request.toolkit_version:
        toolkit.add_target(tree)

    # Jinja is slow to import, and only an installation needs it here.
    from gpuwheel.core.templating import template

    files = {
        _CMAKE_TOOLCHAIN: tree.root / "cross" / _CMAKE_TOOLCHAIN,
        _MESON_CROSS_FILE: tree.on_disk(meson_cross_file(tree)),
        "auditwheel.sh": tree.on_disk(tree.prefix / "bin/auditwheel"),
    }
    for name, path in files.items():
        text = template(__package__, name).render(tree=tree, runner=emulation.runner_of(tree))
        _replace(path, text)
    files["auditwheel.sh"].chmod(0o755)


def _give_tools_plain_names(tree: ToolchainTree) -> None:
    """Let `gcc`, `strip`, `python3-config` and the like mean the target's, as on an Arm host."""
    tools = tree.on_disk(tree.prefix / "bin")
    targets = {
        path.name.removeprefix(f"{tree.triple}-"): path for path in tools.glob(f"{tree.triple}-*")
    }
    # These two are one program for all targets, and the prefixed names are links to them.
    targets.pop("clang", None)
    targets.pop("clang++", None)
    for path in tree.on_disk(tree.target_prefix / "bin").glob("python3*-config"):
        targets[path.name] = path
    for name, target in targets.items():
        (tools / name).unlink(missing_ok=True)
        (tools / name).symlink_to(os.path.relpath(target, tools))


def _point_gcc_at_target(tree: ToolchainTree) -> None:
    """Have gcc look in the target's prefix as a native one looks in its own.

    The RPATH that it writes is how a test program, and later auditwheel, finds a library there.
    """
    target = tree.target_prefix
    additions = {
        "cpp_options": f"-idirafter {target}/include",
        "cc1_options": f"-idirafter {target}/include",
        "link_libgcc": f"-L{target}/lib -rpath-link {target}/lib",
    }
    for specs in tree.on_disk(tree.prefix).glob(f"lib/gcc/{tree.triple}/*/specs"):
        text = specs.read_text("utf-8").replace(f" {tree.prefix}/lib", f" {target}/lib")
        text += "".join(f"\n*{name}:\n+ {options}\n" for name, options in additions.items())
        _replace(specs, text)


def _replace(path: Path, text: str) -> None:
    # The old file may be a hard link into the cache of downloads, which must stay as it is.
    path.unlink(missing_ok=True)
    path.write_text(text, "utf-8")
