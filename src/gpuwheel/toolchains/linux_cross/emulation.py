"""Run the target's programs under qemu-user, with no root and no binfmt_misc.

The kernel cannot start such a program. So each one that a build may start gives way to a script
of its name, which starts the emulator.
"""

import os
import shlex
from pathlib import Path

from gpuwheel.toolchains.model import ToolchainTree

BUILD_CPU = "neoverse-n1"
"""The processor that a build sees: the oldest kind of Arm server that has NVIDIA GPUs.

A project that asks what the processor can do must not learn of SVE, which its users may lack.
"""

_ELF_MAGIC = b"\x7fELF"
_MACHINE_OFFSET = 18
_EM_AARCH64 = 183
_SYSTEM_DIRECTORY = "cross/system"
# A program from PyPI, such as its CMake, counts on these as on glibc.
_MANYLINUX_LIBRARIES = ("libatomic.so.1", "libgcc_s.so.1", "libstdc++.so.6", "libz.so.1")
_RUNNER = "cross/run"


def emulator_of(tree: ToolchainTree) -> Path:
    """Return the path of qemu-user."""
    return tree.home / f"emulator/bin/qemu-execve-{tree.request.target_arch}"


def runner_of(tree: ToolchainTree) -> Path:
    """Return the script that runs any program, under the emulator if it is the target's."""
    return tree.home / _RUNNER


def binary_behind(program: Path) -> Path:
    """Return where the binary lies once a script has taken its place.

    It stays in its directory, from which it finds its libraries.
    """
    return program.with_name(f".{program.name}.emulated")


def prepare(tree: ToolchainTree) -> None:
    """Give the emulator the target's system libraries, and write the script of `runner_of`."""
    # qemu looks for every absolute path in this directory first. The whole sysroot would not do,
    # since its /etc and /usr would hide the build's own.
    system = tree.root / _SYSTEM_DIRECTORY / "lib64"
    system.mkdir(parents=True)
    system.with_name("lib").symlink_to(system.name)
    libraries = list(tree.on_disk(tree.sysroot / "lib64").iterdir())
    libraries += [tree.on_disk(tree.target_prefix / "lib" / name) for name in _MANYLINUX_LIBRARIES]
    for library in libraries:
        (system / library.name).symlink_to(os.path.relpath(library, system))

    read_machine = shlex.join([str(tree.prefix / "bin/od"), "-An", "-tu1", "-N1"])
    _write_script(
        tree.root / _RUNNER,
        "# Runs a program: under the emulator if its ELF header says aarch64, and else directly.",
        f'case $({read_machine} -j{_MACHINE_OFFSET} -- "$1" 2>/dev/null) in',
        f'  *{_EM_AARCH64}) exec {_emulator_command(tree, tree.home)} "$@"',
        "esac",
        'exec "$@"',
    )


def emulate(program: Path, tree: ToolchainTree, *, seen_at: Path) -> None:
    """Put a script in the place of one of the target's programs, given by its path on disk.

    The script works while the toolchain's directory is at `seen_at`, and may be written again for
    another. The program is told that it is the script, so that it can start itself again.
    """
    binary = binary_behind(program)
    if not binary.exists():
        program.rename(binary)
    seen_binary = shlex.quote(str(seen_at / binary.relative_to(tree.root)))
    _write_script(
        program,
        "# Runs a program for Arm under the emulator.",
        f'exec {_emulator_command(tree, seen_at)} -0 "$0" {seen_binary} "$@"',
    )


def target_programs(directory: Path) -> list[Path]:
    """List the target's programs in a directory tree, as a wheel of CMake or Ninja has them."""
    programs = []
    for path in directory.rglob("*"):
        if ".so" in path.name or path.is_symlink() or not path.is_file():
            continue
        if os.access(path, os.X_OK):
            with path.open("rb") as file:
                header = file.read(_MACHINE_OFFSET + 1)
            if header.startswith(_ELF_MAGIC) and header[-1] == _EM_AARCH64:
                programs.append(path)
    return programs


def _emulator_command(tree: ToolchainTree, seen_at: Path) -> str:
    emulator = seen_at / emulator_of(tree).relative_to(tree.home)
    return shlex.join([str(emulator), "-cpu", BUILD_CPU, "-L", str(seen_at / _SYSTEM_DIRECTORY)])


def _write_script(path: Path, *lines: str) -> None:
    path.write_text("\n".join(["#!/bin/sh", *lines, ""]), "utf-8")
    path.chmod(0o755)
