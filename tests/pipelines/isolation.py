"""Keep a pipeline's jobs from the network and from this machine's files. It needs root.

Steps that are meant for a hosted runner delete system directories to free its disk.
"""

import contextlib
import ctypes
import os
from pathlib import Path

from helpers import run

_CLONE_NEWNET = 0x40000000

# The arguments are the directories that stay writable, then "--" and the command. /run is hidden
# because a daemon's socket can be reached from any network namespace.
_MAKE_READ_ONLY = """
mount_points=$(findmnt --list --noheadings --output=TARGET | grep -Ev '^/(proc|dev|sys|run)(/|$)')
while [ "$1" != -- ]; do mount --bind "$1" "$1"; writable="$writable:$1:"; shift; done
shift
echo "$mount_points" | while read -r point; do
  case "$writable" in *":$point:"*) continue ;; esac
  # Another test's container may have ended since the list was made.
  mount -o remount,bind,ro "$point" || ! mountpoint -q "$point"
done
mount -t tmpfs tmpfs /run
cd "$PWD"
exec "$@"
"""


@contextlib.contextmanager
def only_loopback():
    """Move this thread into a network that has only 127.0.0.1, for the length of the block.

    The threads and programs that it starts meanwhile are there too, and so reach each other.
    """
    libc = ctypes.CDLL(None, use_errno=True)

    def check(status):
        if status:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    with Path("/proc/thread-self/ns/net").open() as former:
        check(libc.unshare(_CLONE_NEWNET))
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            check(libc.setns(former.fileno(), _CLONE_NEWNET))


def confined(command, writable):
    """Return a command that can write only to these directories, and leaves no process behind."""
    namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*namespaces, "sh", "-ec", _MAKE_READ_ONLY, "sh", *writable, "--", *command]
