"""Find the NVIDIA GPUs that this process has been granted, by asking the driver.

The driver itself applies CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER. Each GPU is then named by its
UUID, which means the same under any order, in a job's cgroup and in a container.

gpuwheel copies this file into smoke-test kits and distro recipes, so it runs on Python 3.10 and
imports only the standard library. Run as a script, it prints the GPUs as JSON.
"""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

GRANT_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
"""The variables that limit a process to some GPUs: the driver's, and the container toolkit's."""

_TIMEOUT_SECONDS = 120
# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR in cuda.h.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_NO_GPU = "the NVIDIA driver found no GPU"
_KNOWN_ERRORS = {
    34: "the NVIDIA driver is a stub",  # CUDA_ERROR_STUB_LIBRARY
    100: _NO_GPU,  # CUDA_ERROR_NO_DEVICE
    101: "the NVIDIA driver refuses CUDA_VISIBLE_DEVICES",  # CUDA_ERROR_INVALID_DEVICE
}
# How the kernel driver's nodes begin on ordinary Linux, under WSL, and on Jetson.
_KERNEL_NODES = ("/dev/nvidia", "/dev/dxg", "/dev/nvgpu", "/dev/nvhost", "/dev/nvmap")
# An entry of NVIDIA_VISIBLE_DEVICES: a GPU's index, a MIG instance's, or a UUID.
_TOOLKIT_ENTRY = re.compile(r"[0-9]+(:[0-9]+)?|(GPU|MIG)-[0-9a-fA-F-]+")


def find_gpus() -> list[dict[str, Any]]:
    """Describe each granted NVIDIA GPU, or raise RuntimeError with the reason why there is none."""
    try:
        gpus = _probe(os.environ)
    except RuntimeError as error:
        if str(error) != _NO_GPU or "CUDA_VISIBLE_DEVICES" not in os.environ:
            raise
        raise RuntimeError(f"{error} under {_setting('CUDA_VISIBLE_DEVICES')}") from None
    granted = _apply_toolkit_grant(gpus)
    if not granted:
        grant = " and ".join(_setting(name) for name in GRANT_VARIABLES if name in os.environ)
        raise RuntimeError(f"no NVIDIA GPU is granted by {grant}")
    return granted


def visibility_variables(selector: str | None) -> dict[str, str]:
    """Return the variables under which a process sees only that GPU, or for None, no GPU."""
    # Windows takes a variable with no value for one that is not set.
    nothing = "-1" if sys.platform == "win32" else ""
    return {"CUDA_VISIBLE_DEVICES": selector or nothing}


def why_simulated() -> str:
    """Say what has taken the hardware's place in this process, which has run tests, or give ""."""
    libraries = [file for file in _mapped_files() if file.name.startswith("libcuda")]
    for library in libraries:
        # This simulator replaces the runtime library, and leaves the real driver in place.
        with contextlib.suppress(OSError):
            if library.name.startswith("libcudart") and b"GPGPU-Sim" in library.read_bytes():
                return f"{library} is the simulator GPGPU-Sim"
    if (libraries or os.environ.get("LD_PRELOAD")) and not _has_kernel_node_open():
        # Either the tests never started the driver, or it is a stand-in.
        drivers = [str(file) for file in libraries if file.name.startswith("libcuda.")]
        with contextlib.suppress(RuntimeError):
            return str(_probe(os.environ, *drivers[:1])[0]["why_simulated"])
    return ""


def selectors_in_pci_order() -> list[str]:
    """List every GPU within reach, granted or not, as nvidia-smi numbers them."""
    env = {name: value for name, value in os.environ.items() if name not in GRANT_VARIABLES}
    return [gpu["selector"] for gpu in _probe(env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})]


def _setting(variable: str) -> str:
    return f"{variable}='{os.environ[variable]}'"


def _apply_toolkit_grant(gpus: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the GPUs that NVIDIA_VISIBLE_DEVICES lists. The driver does not read that variable."""
    grant = os.environ.get("NVIDIA_VISIBLE_DEVICES", "all").strip()
    if grant in ("", "none"):
        return []
    entries = [entry.strip().rpartition("/gpu=")[2] for entry in grant.split(",")]
    # In a container that has its GPUs already, the toolkit may leave "void" or a path there.
    if not all(_TOOLKIT_ENTRY.fullmatch(entry) for entry in entries):
        return gpus

    if any(entry[0].isdigit() for entry in entries):
        within_reach = selectors_in_pci_order()
        if len(within_reach) <= len(entries):
            return gpus  # A container or a cgroup has applied it, and the indices are the host's.
        by_index = {str(index): selector for index, selector in enumerate(within_reach)}
        entries = [by_index.get(entry, entry) for entry in entries]
    prefixes = tuple(entry.lower() for entry in entries)
    return [gpu for gpu in gpus if gpu["selector"].lower().startswith(prefixes)]


def _probe(env: Mapping[str, str], *library: str) -> list[dict[str, Any]]:
    """Return the GPUs that the driver, or the given library, lists under these variables.

    The driver is loaded in a subprocess, so that one that crashes or hangs does no further harm.
    """
    command = [sys.executable, "-I", __file__, *library]
    try:
        probe = subprocess.run(
            command,
            env=env,
            input="",
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError("the NVIDIA driver hangs") from None
    # A library that stands in for the driver may print lines of its own.
    answers = re.findall(r"^gpuwheel: (.*)", probe.stdout, re.MULTILINE)
    if probe.returncode or not answers:
        complaints = probe.stderr.strip().splitlines()
        raise RuntimeError(complaints[-1] if complaints else "the NVIDIA driver crashed")
    gpus: list[dict[str, Any]] = json.loads(answers[-1])
    if not gpus:
        raise RuntimeError(_NO_GPU)
    return gpus


class _CudaDriver:
    """The CUDA driver API. Any failure ends the process, with a message for `_probe`."""

    def __init__(self, library: str) -> None:
        try:
            self._library = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        except OSError:
            raise SystemExit("there is no NVIDIA driver") from None
        if sys.platform == "linux":
            # Look functions up as a linked program does, for which a preloaded library comes first.
            self._library = ctypes.CDLL(None)

    def has(self, function: str) -> bool:
        """Tell whether the driver has a function."""
        return hasattr(self._library, function)

    def call(self, function: str, *arguments: object) -> None:
        """Call a function, and exit unless it succeeds."""
        status = getattr(self._library, function)(*arguments)
        if status:
            raise SystemExit(_KNOWN_ERRORS.get(status, f"{function} failed with error {status}"))

    def get_int(self, function: str, *arguments: object) -> int:
        """Call a function that stores an int through its first parameter, and return the int."""
        value = ctypes.c_int()
        self.call(function, ctypes.byref(value), *arguments)
        return value.value


def _ask_driver(library: str) -> list[dict[str, Any]]:
    """Load the driver into this process and describe each GPU that it lists."""
    driver = _CudaDriver(library)
    driver.call("cuInit", 0)
    # This comes before NVML is started, since that opens the kernel driver's nodes too.
    why_no_hardware = _why_driver_is_simulated()
    version = _nvml_driver_version() or f"for CUDA {driver.get_int('cuDriverGetVersion') // 1000}"
    # Only the second version, from CUDA 11.4 on, gives a MIG instance's own UUID.
    get_uuid = "cuDeviceGetUuid_v2" if driver.has("cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    gpus = []
    for index in range(driver.get_int("cuDeviceGetCount")):
        device = driver.get_int("cuDeviceGet", index)
        name = ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), device)
        identity = ctypes.create_string_buffer(16)
        driver.call(get_uuid, identity, device)
        major = driver.get_int("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = driver.get_int("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        # CUDA_VISIBLE_DEVICES names a slice of a multi-instance GPU by another prefix.
        prefix = "MIG" if b" MIG " in name.value else "GPU"
        reason = why_no_hardware
        if b"ZLUDA" in name.value:
            reason = "ZLUDA translates CUDA for another vendor's GPU"
        gpus.append(
            {
                "name": name.value.decode(errors="replace"),
                "arch": f"sm_{major}{minor}",
                "driver": version,
                "selector": f"{prefix}-{uuid.UUID(bytes=identity.raw)}",
                "simulated": bool(reason),
                "why_simulated": reason,
            }
        )
    return gpus


def _why_driver_is_simulated() -> str:
    """Say why the driver that this process has just started has no GPU behind it, or give ""."""
    if sys.platform == "win32":
        is_wine = hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
        return "this is Wine, and not Windows" if is_wine else ""
    return "" if _has_kernel_node_open() else "the driver library answers without a kernel driver"


def _has_kernel_node_open() -> bool:
    """Tell whether this process talks to NVIDIA's kernel driver.

    That the nodes exist is not enough, since a stand-in may be loaded beside a real GPU.
    """
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).startswith(_KERNEL_NODES):
                return True
    return False


def _mapped_files() -> list[Path]:
    """Return the files that this process has in its memory. Only Linux tells."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return []
    return sorted({Path(file) for file in re.findall(r" (/.*)", maps)})


def _nvml_driver_version() -> str | None:
    """Return the driver's own version, as in "580.65.06", which only NVML knows."""
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return None
    version = ctypes.create_string_buffer(96)
    failed = nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version))
    return None if failed else version.value.decode()


if __name__ == "__main__":
    usual_library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    found = _ask_driver(sys.argv[1] if sys.argv[1:] else usual_library)
    sys.stdout.write(f"\ngpuwheel: {json.dumps(found)}\n")
