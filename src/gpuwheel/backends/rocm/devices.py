"""How smoke tests find AMD's GPUs, and how a container is given them."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.backends.base.devices import DeviceAccess, Devices
from gpuwheel.backends.rocm import finder as rocm_finder


class RocmDevices(Devices):
    """AMD's GPUs, which reach a container as plain device nodes."""

    finder = Path(__file__).with_name("finder.py")
    large_packages = ("rocm-sdk-*",)
    # It is an sdist, whose setup.py chooses the wheels for the GPU of the machine that builds it.
    machine_specific_packages = ("rocm",)
    grant_variables = rocm_finder.GRANT_VARIABLES
    container_tip = (
        "A container needs /dev/kfd, which WSL and emulators lack. There, use --on local."
    )

    def container_access(self, selectors: Sequence[str]) -> list[DeviceAccess]:
        """Ask for the compute driver's node, these GPUs' render nodes, and the groups of all.

        The container's ROCm then lists just these GPUs, so it is given no variable to choose by.
        """
        render_nodes = rocm_finder.render_nodes(selectors)
        if not render_nodes:
            return []
        nodes = [Path("/dev/kfd"), *render_nodes]
        groups = {node.stat().st_gid for node in nodes if node.exists()}
        paths = tuple(node.as_posix() for node in nodes)
        return [DeviceAccess(nodes=paths, groups=tuple(sorted(groups)), unconfined=True)]
