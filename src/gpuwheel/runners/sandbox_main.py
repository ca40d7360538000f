"""Make the namespace sandbox, run a command in it, and let nothing in it outlive the command.

Usage: python sandbox_main.py LAYOUT COMMAND...; `sandbox.py` writes the layout, as JSON.

This is a script for Linux that uses only the standard library. It does the little of bubblewrap
that gpuwheel needs, since bubblewrap is not on PyPI and few hosts have it.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys
from pathlib import Path

assert sys.platform == "linux"

# From <sched.h>.
CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
# From <sys/mount.h>.
MS_RDONLY = 1
MS_REMOUNT = 32
MS_BIND = 4096
MS_REC = 16384
MS_UNBINDABLE = 1 << 17
MS_PRIVATE = 1 << 18
# These three have the same bits for statvfs() as for mount().
NOSUID_NODEV_NOEXEC = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC

_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, action: str) -> None:
    """Raise an error that names the action if a call of the C library has failed."""
    if status:
        raise OSError(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def _mount(source: Path | str, target: Path, flags: int, file_system: bytes = b"") -> None:
    status = _libc.mount(
        os.fsencode(source), bytes(target), file_system, ctypes.c_ulong(flags), None
    )
    _check(status, f"mount {source or target}")


def _enter_namespaces() -> None:
    """Move into new mount and process namespaces, keeping the same user and group ids."""
    user = os.geteuid()
    group = os.getegid()
    # Root usually needs no user namespace, and within one it could not read other users' files.
    if user == 0 and _libc.unshare(CLONE_NEWNS | CLONE_NEWPID) == 0:
        return
    _check(_libc.unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID), "make a user namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _bind(source: Path, target: Path) -> None:
    """Show a file or a directory at a path that does not exist yet."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir()
    else:
        target.touch()
    _mount(source, target, MS_BIND | MS_REC)


def _make_read_only(target: Path) -> None:
    # A user may not drop these flags from a mount, so the call must repeat those that are set.
    kept_flags = os.statvfs(target).f_flag & NOSUID_NODEV_NOEXEC
    _mount("", target, MS_REMOUNT | MS_BIND | MS_RDONLY | kept_flags)


def _mirror(directory: Path, root: Path, left_out: set[Path]) -> None:
    """Show all of a host directory under the new root, except for the paths to leave out."""
    for entry in directory.iterdir():
        if entry in left_out:
            continue
        target = root / entry.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # What this user cannot reach, a build cannot either.
            if any(entry in path.parents for path in left_out):
                _mirror(entry, root, left_out)
            elif entry.is_symlink():
                target.symlink_to(entry.readlink())
            else:
                _bind(entry, target)


def _change_root(
    root: Path, mounts: list[tuple[str, str, bool]], hidden: list[str], links: dict[str, str]
) -> None:
    """Put a new file system together in the empty directory `root`, and make it the root."""
    _mount("", Path("/"), MS_REC | MS_PRIVATE)
    _mount("tmpfs", root, 0, b"tmpfs")
    # The new root lies within the host's tree, and must not be mirrored into itself.
    _mount("", root, MS_UNBINDABLE)
    left_out = {Path(path) for path in [*hidden, *links]}
    left_out |= {Path(inner_path) for _, inner_path, _ in mounts}
    _mirror(Path("/"), root, left_out)
    for host_path, inner_path, writable in mounts:
        target = root / inner_path.lstrip("/")
        _bind(Path(host_path), target)
        if not writable:
            _make_read_only(target)
    for inner_path, link_target in links.items():
        link = root / inner_path.lstrip("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(link_target)
    with contextlib.suppress(OSError):  # Some containers refuse this. The host's /proc then stays.
        _mount("proc", root / "proc", NOSUID_NODEV_NOEXEC, b"proc")
    os.chroot(root)


def _continue_as_child() -> None:
    """Fork, and return only in the child. The parent waits, and exits as the child does."""
    child = os.fork()
    if child == 0:
        return
    while True:
        # The first process of a namespace also inherits its orphans, which it must reap.
        ended, wait_status = os.wait()
        if ended == child:
            break
    status = os.waitstatus_to_exitcode(wait_status)
    os._exit(status if status >= 0 else 128 - status)


def _main(layout_json: str, *command: str) -> None:
    layout = json.loads(layout_json)
    # An interrupt is meant for the command, which gets it too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _enter_namespaces()
    # The child is the namespace's first process. When that ends, the kernel ends all the others.
    _continue_as_child()
    _change_root(Path(layout["root"]), layout["mounts"], layout["hidden"], layout["links"])
    os.chdir(layout["directory"])
    _continue_as_child()
    # A program inherits ignored signals, and Python itself ignores the last two.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # The library path so far was for this script's Python.
    os.environ.pop("LD_LIBRARY_PATH", None)
    if "GPUWHEEL_COMMAND_LIBRARY_PATH" in os.environ:
        os.environ["LD_LIBRARY_PATH"] = os.environ.pop("GPUWHEEL_COMMAND_LIBRARY_PATH")
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"error: {error}")
