"""A toolchain's image, rearranged so that a GPU vendor's container toolkit can add its driver.

NVIDIA's toolkit mounts programs such as nvidia-smi into /usr/bin. It mounts libraries into
/usr/lib64, or with CDI wherever the host has them, and then runs the host's ldconfig.
"""

import posixpath
from dataclasses import dataclass

from gpuwheel.toolchains.image import ToolchainImage
from gpuwheel.toolchains.model import TOOLCHAIN_PATH

_PROGRAMS = "usr/bin"


@dataclass(frozen=True)
class DriverReadyImage(ToolchainImage):
    """An image with room for a driver's files. Its toolchain must be installed."""

    def links(self) -> dict[str, str]:
        """Make /usr/bin a directory of links, since the toolchain's own is mounted read-only."""
        links = super().links()
        programs = links.pop(_PROGRAMS)
        on_disk = self.tree.root / posixpath.relpath(programs, TOOLCHAIN_PATH)
        for program in sorted(on_disk.iterdir()):
            links[f"{_PROGRAMS}/{program.name}"] = f"{programs}/{program.name}"
        links["bin"] = f"/{_PROGRAMS}"
        # The toolkit's hooks work from outside, where an absolute link leads to the host's files.
        return {
            name: posixpath.relpath(target, posixpath.dirname(f"/{name}"))
            for name, target in links.items()
        }

    def directories(self) -> list[str]:
        return [*super().directories(), _PROGRAMS, "etc/ld.so.conf.d"]

    def files(self) -> dict[str, str]:
        """Add what older hooks look for before they tell the loader where the driver is."""
        return super().files() | {
            "etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",
            "etc/ld.so.cache": "",
        }
