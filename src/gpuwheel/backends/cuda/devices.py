"""How smoke tests find NVIDIA's GPUs, and how a container is given them."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.backends.base.devices import DeviceAccess, Devices
from gpuwheel.backends.cuda import finder as cuda_finder

# The kernel driver has a directory here for each GPU, whatever this process's cgroup allows.
_KERNELS_GPUS = Path("/proc/driver/nvidia/gpus")


class CudaDevices(Devices):
    """NVIDIA's GPUs, which reach a container through NVIDIA's container toolkit."""

    finder = Path(__file__).with_name("finder.py")
    smoke_modes = ("jit", "sanitizer")
    large_packages = ("nvidia-*", "cuda-toolkit")
    optional_packages = ("nvidia-*",)
    grant_variables = cuda_finder.GRANT_VARIABLES
    # NVIDIA's images set this to "all", which counts wherever NVIDIA's runtime is the default.
    variables_to_withhold = (("NVIDIA_VISIBLE_DEVICES", "void"),)
    mounts_driver = True
    container_tip = (
        "Install NVIDIA's container toolkit. For Podman, also run "
        "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, with toolkit 1.15 or later."
    )

    def container_access(self, selectors: Sequence[str]) -> list[DeviceAccess]:
        """Ask the toolkit's hook, and then CDI under each name that a specification may use."""
        uuids = ",".join(selectors)
        # Should a specification be out of date, the tests find no GPU, and not somebody else's.
        only_these = ("CUDA_VISIBLE_DEVICES", uuids)
        by_hook = DeviceAccess(
            hook_devices=tuple(selectors),
            variables=(
                only_these,
                ("NVIDIA_VISIBLE_DEVICES", uuids),
                # These are the driver's CUDA library and NVML.
                ("NVIDIA_DRIVER_CAPABILITIES", "compute,utility"),
            ),
        )
        ways = [by_hook]
        for names in _cdi_names(selectors):
            devices = tuple(f"nvidia.com/gpu={name}" for name in names)
            variables = (only_these, *self.variables_to_withhold)
            ways.append(DeviceAccess(cdi_devices=devices, variables=variables))
        return ways


def _cdi_names(selectors: Sequence[str]) -> list[Sequence[str]]:
    """List the ways in which a CDI specification may name these GPUs.

    Before toolkit 1.15 it has indices and no UUIDs by default, and under WSL it has only "all".
    """
    spellings: list[Sequence[str]] = [selectors]
    try:
        within_reach = cuda_finder.selectors_in_pci_order()
    except RuntimeError:
        return spellings
    # The specification counts the machine's whole GPUs, of which a job's cgroup may hide some.
    sees_every_gpu = len(within_reach) >= len(list(_KERNELS_GPUS.glob("*")))
    has_mig = any(selector.startswith("MIG-") for selector in [*within_reach, *selectors])
    if has_mig or not sees_every_gpu:
        return spellings
    indices = [within_reach.index(selector) for selector in selectors]
    spellings.append([str(index) for index in indices])
    spellings.append([f"gpu{index}" for index in indices])
    if len(indices) == len(within_reach):
        spellings.append(["all"])
    return spellings
