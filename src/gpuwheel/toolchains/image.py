"""The image that gpuwheel makes for a toolchain: its Containerfile, and its build context.

The image holds next to nothing. The toolchain is mounted into it, and its links lead there.
"""

import functools
import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuwheel.core.files import digest_of
from gpuwheel.toolchains.model import TOOLCHAIN_PATH, ImageSkeleton, ToolchainTree

if TYPE_CHECKING:
    from jinja2 import Template

# cibuildwheel runs its helpers with this Python, whatever it builds for. Any Python 3 serves.
# gpuwheel does not run it in these images, but its users and its benchmark can.
_UTILITY_PYTHON_HOME = "/opt/python/cp39-cp39"


def python_homes(tree: ToolchainTree) -> list[str]:
    """List the directories in which cibuildwheel expects a container to have a Python."""
    return sorted({_UTILITY_PYTHON_HOME, tree.manylinux_python_home})


@dataclass(frozen=True)
class ToolchainImage:
    """The makings of one toolchain's image."""

    tree: ToolchainTree
    skeleton: ImageSkeleton
    labels: Mapping[str, str]

    def containerfile(self) -> str:
        return _containerfile_template().render(
            description=self.skeleton.description, labels=self.labels, mount=TOOLCHAIN_PATH
        )

    def tag(self) -> str:
        """Return a tag that changes whenever the image's contents would."""
        content = digest_of([self.containerfile(), self.links(), self.files()])
        return f"localhost/gpuwheel:{self.tree.locked.name}-{content[:16]}"

    def build_context(self) -> io.BytesIO:
        """Pack the Containerfile and the root file system. The toolchain must be installed."""
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            _add_file(archive, "Dockerfile", self.containerfile().encode())
            _add_file(archive, "rootfs.tar", self._rootfs())
        context.seek(0)
        return context

    def directories(self) -> list[str]:
        """Return the image's directories, each after its parent, relative to the root."""
        return ["etc", "opt", "opt/python", "usr", "root"]

    def files(self) -> dict[str, str]:
        """Return the text of each file that is written for the image, by its path."""
        return {"etc/passwd": "root:x:0:0::/root:/bin/bash\n", "etc/group": "root:x:0:\n"}

    def links(self) -> dict[str, str]:
        """Return the target of each symbolic link, by its path."""
        links = dict(self.skeleton.links)
        for home in python_homes(self.tree):
            links[home.lstrip("/")] = f"{TOOLCHAIN_PATH}/venv"
        return links

    def _rootfs(self) -> bytes:
        rootfs = io.BytesIO()
        with tarfile.open(fileobj=rootfs, mode="w") as archive:
            if self.skeleton.lib64:
                archive.add(self.skeleton.lib64, "lib64", filter=_owned_by_root)
            for name in self.directories():
                _add_directory(archive, name, 0o755)
            _add_directory(archive, "tmp", 0o1777)
            for name, target in self.links().items():
                _add_symlink(archive, name, target)
            for name, text in self.files().items():
                _add_file(archive, name, text.encode())
        return rootfs.getvalue()


@functools.cache
def _containerfile_template() -> "Template":
    # Jinja is slow to import, and a run that starts no container does not need it.
    from gpuwheel.core.templating import template

    return template(__package__, "Containerfile")


def _add_file(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))


def _add_directory(archive: tarfile.TarFile, name: str, mode: int) -> None:
    entry = tarfile.TarInfo(name)
    entry.type = tarfile.DIRTYPE
    entry.mode = mode
    archive.addfile(entry)


def _add_symlink(archive: tarfile.TarFile, name: str, target: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.type = tarfile.SYMTYPE
    entry.linkname = target
    archive.addfile(entry)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Drop the owner and the date that an entry has on this machine."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry
