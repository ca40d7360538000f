"""Find the AMD GPUs that this process has been granted, and tell hardware from an emulator.

On Linux the kernel's compute driver, KFD, lists the GPUs, so no ROCm need be installed. Windows and
WSL have no KFD, and there the HIP runtime is asked.

gpuwheel copies this file into smoke-test kits and distro recipes, so it runs on Python 3.10 and
imports only the standard library. Run as a script, it prints what a HIP runtime says as JSON.
"""

import contextlib
import ctypes
import errno
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

GRANT_VARIABLES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
"""The variables that limit a process to some GPUs: ROCr's, and then HIP's by their precedence."""

HIP_SELECTOR_PREFIX = "HIP:"
"""What marks a selector as an index in HIP's list of GPUs. Any other is one in the kernel's."""

_TOPOLOGY_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_RENDER_NODES = Path("/dev/dri")
# The kernel driver's node on ordinary Linux, and under WSL.
_KERNEL_NODES = ("/dev/kfd", "/dev/dxg")
_TIMEOUT_SECONDS = 120
_HIP_MAJOR_VERSIONS = range(12, 4, -1)
_HIP_ERROR_NO_DEVICE = 100
# Each layout of hipDeviceProp_t starts with the name. The rest differs, so there is room to spare.
_PROPERTIES_BYTES = 1 << 14
_NAME_BYTES = 256
_UUID_BYTES = 16


@dataclass(frozen=True, kw_only=True)
class _AmdGpu:
    """One GPU, granted or not."""

    name: str
    arch: str
    driver: str
    selector: str
    uuid: str
    """The name by which a variable can grant it, as in "GPU-5c1e0a7b9d3f2468", if it has one."""
    render_node: Path | None = None
    why_simulated: str = ""


def find_gpus(nodes: Path = _TOPOLOGY_NODES) -> list[dict[str, Any]]:
    """Describe each granted AMD GPU, or raise RuntimeError with the reason why there is none."""
    present = _ask_kernel(nodes)
    if present:
        granted = _apply_grant("ROCR_VISIBLE_DEVICES", present, _rocr_index)
    else:
        # Where ROCr lies beneath HIP, it has applied its variable to this list already.
        present = _ask_hip(_runtime_candidates())
        granted = present
    hip_variable = _hip_grant_variable()
    if hip_variable:
        granted = _apply_grant(hip_variable, granted, _hip_index)
    if not granted:
        raise RuntimeError(f"no AMD GPU is granted by {_describe_grant()}")

    emulator = _why_process_is_emulated()
    descriptions = []
    for gpu in granted:
        why_simulated = emulator or gpu.why_simulated
        descriptions.append(
            {
                "name": gpu.name,
                "arch": gpu.arch,
                "driver": gpu.driver,
                "selector": gpu.selector,
                "simulated": bool(why_simulated),
                "why_simulated": why_simulated,
            }
        )
    return descriptions


def visibility_variables(selector: str | None) -> dict[str, str]:
    """Return the variables under which a process sees only that GPU, or for None, no GPU."""
    if selector is None:
        # Windows takes a variable with no value for one that is not set.
        nothing = "-1" if sys.platform == "win32" else ""
        names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        return dict.fromkeys(names, nothing)
    if selector.startswith(HIP_SELECTOR_PREFIX):
        index = selector.removeprefix(HIP_SELECTOR_PREFIX)
        return {"HIP_VISIBLE_DEVICES": index, "CUDA_VISIBLE_DEVICES": index}
    # HIP applies its own variables to the GPUs that ROCR_VISIBLE_DEVICES leaves.
    return {
        "ROCR_VISIBLE_DEVICES": selector,
        "HIP_VISIBLE_DEVICES": "0",
        "CUDA_VISIBLE_DEVICES": "0",
    }


def why_simulated() -> str:
    """Say what has taken the hardware's place in this process, which has run tests, or give ""."""
    reasons = [_why_process_is_emulated()]
    # The tests may have set HSA_OVERRIDE_GFX_VERSION.
    with contextlib.suppress(RuntimeError):
        reasons += [gpu["why_simulated"] for gpu in find_gpus()]
    runtimes = [file for file in _mapped_files() if Path(file).name.startswith("libamdhip64")]
    if runtimes and not _has_kernel_node_open():
        # Either the tests never started the runtime, or it is a stand-in.
        with contextlib.suppress(RuntimeError):
            reasons += [gpu.why_simulated for gpu in _ask_hip(runtimes)]
    return next(filter(None, reasons), "")


def render_nodes(selectors: Sequence[str], nodes: Path = _TOPOLOGY_NODES) -> list[Path]:
    """Return the device nodes by which the kernel lets a process use these GPUs."""
    chosen = [gpu for gpu in _ask_kernel(nodes) if gpu.selector in selectors]
    return [gpu.render_node for gpu in chosen if gpu.render_node]


def _apply_grant(
    variable: str, gpus: list[_AmdGpu], index_of: Callable[[str, list[_AmdGpu]], int | None]
) -> list[_AmdGpu]:
    """Keep the GPUs that a variable lists, in its order. An entry that names none ends the list."""
    if variable not in os.environ:
        return gpus
    granted = []
    for entry in os.environ[variable].split(","):
        index = index_of(entry, gpus)
        if index is None or index >= len(gpus):
            break
        if gpus[index] not in granted:
            granted.append(gpus[index])
        elif variable == "ROCR_VISIBLE_DEVICES":
            break  # HIP passes over a repeated entry, and ROCr stops at it.
    return granted


def _rocr_index(entry: str, gpus: list[_AmdGpu]) -> int | None:
    """Read an entry as ROCr does: an index, or the start of exactly one UUID in either case."""
    entry = entry.strip().upper()
    if re.fullmatch(r"[0-9]+", entry):
        return int(entry)
    matches = [index for index, gpu in enumerate(gpus) if gpu.uuid.upper().startswith(entry)]
    return matches[0] if len(entry) > len("GPU-") and len(matches) == 1 else None


def _hip_index(entry: str, gpus: list[_AmdGpu]) -> int | None:
    """Read an entry as HIP does: a plain index, or the start of a UUID, whose first match wins."""
    if re.fullmatch(r"0|[1-9][0-9]*", entry):
        return int(entry)
    matches = [index for index, gpu in enumerate(gpus) if gpu.uuid.startswith(entry)]
    return matches[0] if entry.startswith("GPU-") and matches else None


def _hip_grant_variable() -> str | None:
    """Name the variable that chooses among the GPUs that ROCr leaves, if one does.

    HIP itself leaves GPU_DEVICE_ORDINAL to OpenCL, but whoever sets it means it as a grant.
    """
    rocr_grant = os.environ.get("ROCR_VISIBLE_DEVICES")
    for variable in GRANT_VARIABLES[1:]:
        if variable not in os.environ:
            continue
        # Slurm repeats ROCr's grant in the other two, and its indices must count only once.
        is_written_by_slurm = variable != "HIP_VISIBLE_DEVICES" and sys.platform != "win32"
        if is_written_by_slurm and os.environ[variable] == rocr_grant:
            return None
        return variable
    return None


def _describe_grant() -> str:
    names = [name for name in ("ROCR_VISIBLE_DEVICES", _hip_grant_variable()) if name]
    return " and ".join(f"{name}='{os.environ[name]}'" for name in names if name in os.environ)


def _ask_kernel(nodes: Path) -> list[_AmdGpu]:
    """List the GPUs that KFD lets this process use, in the order in which ROCr numbers them."""
    if os.environ.get("HSA_MODEL_TOPOLOGY"):
        nodes = Path(os.environ["HSA_MODEL_TOPOLOGY"], "nodes")
    gpus: list[_AmdGpu] = []
    cpu_count = 0
    for file in sorted(nodes.glob("*/properties"), key=lambda path: int(path.parent.name)):
        try:
            with file.open() as stream:
                properties = dict(re.findall(r"^(\w+) ([0-9]+)$", stream.read(), re.MULTILINE))
                is_from_kernel = _is_in_sysfs(stream.fileno())
        except OSError:
            continue  # A job's or a container's cgroup denies it. ROCr skips such a GPU too.
        version = int(properties.get("gfx_target_version", 0))
        if not version:
            cpu_count += 1
            continue
        render_node = _RENDER_NODES / f"renderD{properties.get('drm_render_minor')}"
        if is_from_kernel and not _is_within_reach(render_node):
            continue

        arch = _gfx_name(version // 10000, version // 100 % 100, version % 100)
        unique_id = int(properties.get("unique_id", 0))
        gpu = _AmdGpu(
            name=f"AMD {arch}",
            arch=arch,
            driver=platform.release(),  # amdgpu is a part of the kernel.
            selector=str(len(gpus)),
            uuid=f"GPU-{unique_id:016x}" if unique_id else "",
            render_node=render_node,
            why_simulated="" if is_from_kernel else "the list of GPUs is not the kernel's own",
        )
        gpus.append(_apply_override(gpu, node_number=cpu_count + len(gpus)))
    return gpus


def _is_within_reach(render_node: Path) -> bool:
    """Tell whether ROCr counts a GPU. A container sees all in sysfs, but lacks others' nodes."""
    try:
        os.close(os.open(render_node, os.O_RDWR))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EPERM):
            return False
        raise RuntimeError(f"{render_node} cannot be opened: {error.strerror}") from None
    return True


def _apply_override(gpu: _AmdGpu, node_number: int) -> _AmdGpu:
    """Give a GPU the architecture that ROCr is told to take it for.

    It then runs that architecture's code, which shows nothing about a GPU that really has it.
    """
    for variable in (f"HSA_OVERRIDE_GFX_VERSION_{node_number}", "HSA_OVERRIDE_GFX_VERSION"):
        match = re.fullmatch(r"([0-9]+)\.([0-9]+)\.([0-9]+)", os.environ.get(variable, ""))
        if not match:
            continue
        arch = _gfx_name(*map(int, match.groups()))
        if arch == gpu.arch:
            return gpu
        reason = f"{variable} makes a {gpu.arch} pass for a {arch}"
        return replace(gpu, name=f"{gpu.name} as {arch}", arch=arch, why_simulated=reason)
    return gpu


def _gfx_name(major: int, minor: int, stepping: int) -> str:
    """Turn the numbers of an architecture into its name, as 9, 0 and 10 into "gfx90a"."""
    return f"gfx{major}{minor:x}{stepping:x}"


def _is_in_sysfs(descriptor: int) -> bool:
    """Tell whether an open file is the kernel's. An emulator redirects the path to its own file."""
    if sys.platform == "linux":
        device = os.fstat(descriptor).st_dev
        mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - sysfs "
        with contextlib.suppress(OSError):
            mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
            return bool(re.search(mount, mounts, re.MULTILINE))
    return False


def _why_process_is_emulated() -> str:
    """Name the emulator of AMD's that serves this process, even where there is a real GPU too."""
    if any(Path(file).name.startswith("librocjitsu") for file in _mapped_files()):
        return "AMD's emulator rocjitsu is loaded"
    if os.environ.get("HSA_MODEL_TOPOLOGY"):
        return "HSA_MODEL_TOPOLOGY selects a model of a GPU"
    if os.environ.get("HSA_ENABLE_DTIF") == "1":
        return "HSA_ENABLE_DTIF selects a simulator"
    return ""


def _mapped_files() -> list[str]:
    """Return the files that this process has in its memory. Only Linux tells."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return []
    return sorted(set(re.findall(r" (/.*)", maps)))


def _has_kernel_node_open() -> bool:
    """Tell whether this process talks to a GPU's kernel driver, as a real runtime does."""
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()) in _KERNEL_NODES:
                return True
    return False


def _runtime_candidates() -> list[str]:
    """List the names and the paths under which a HIP runtime may be found, best first."""
    if sys.platform == "win32":
        names = [f"amdhip64_{major}.dll" for major in _HIP_MAJOR_VERSIONS] + ["amdhip64.dll"]
        subdirectory = "bin"
        directories = [Path(entry) for entry in os.get_exec_path() if entry]
    else:
        names = [f"libamdhip64.so.{major}" for major in _HIP_MAJOR_VERSIONS] + ["libamdhip64.so"]
        subdirectory = "lib"
        directories = [Path("/opt/rocm/lib")]
    homes = [os.environ[name] for name in ("HIP_PATH", "ROCM_PATH") if os.environ.get(name)]
    directories = [*(Path(home, subdirectory) for home in homes), *directories]
    for entry in filter(None, sys.path):
        # AMD's wheels and PyTorch's bring a runtime of their own.
        directories += [Path(entry, "_rocm_sdk_core", subdirectory), Path(entry, "torch/lib")]
    paths = [str(directory.absolute() / name) for directory in directories for name in names]
    return [*names, *filter(os.path.isfile, paths)]


def _ask_hip(candidates: Sequence[str]) -> list[_AmdGpu]:
    """List all GPUs of the first runtime that has any, or raise RuntimeError.

    Each runtime is loaded in a subprocess, so that one that crashes or hangs does no further harm.
    """
    env = {name: value for name, value in os.environ.items() if name not in GRANT_VARIABLES[1:]}
    complaints = []
    while candidates:
        command = [sys.executable, "-I", __file__, *candidates]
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
            raise RuntimeError("the HIP runtime hangs") from None
        # A runtime may print lines of its own.
        reports = [json.loads(line) for line in re.findall(r"^gpuwheel: (.*)", probe.stdout, re.M)]
        if not reports:
            break
        if "gpus" in reports[-1]:
            return [_AmdGpu(**fields) for fields in reports[-1]["gpus"]]
        complaints.append(reports[-1].get("error", "the HIP runtime crashed"))
        candidates = candidates[candidates.index(reports[0]["runtime"]) + 1 :]

    if sys.platform != "win32" and not Path("/dev/dxg").exists():
        raise RuntimeError("there is no AMD GPU with the amdgpu driver")
    raise RuntimeError(complaints[0] if complaints else "there is no HIP runtime to ask for GPUs")


def _describe_gpus_of(runtime: ctypes.CDLL) -> list[_AmdGpu]:
    """Describe each GPU that a loaded HIP runtime lists, or raise RuntimeError."""
    count = ctypes.c_int()
    status = runtime.hipGetDeviceCount(ctypes.byref(count))
    if status == _HIP_ERROR_NO_DEVICE or not (status or count.value):
        raise RuntimeError("the HIP runtime found no GPU")
    if status:
        raise RuntimeError(f"hipGetDeviceCount failed with error {status}")
    version = ctypes.c_int()
    if hasattr(runtime, "hipDriverGetVersion"):
        runtime.hipDriverGetVersion(ctypes.byref(version))
    # From HIP 6 on, the plain name stands for an older layout, which has no UUID.
    has_uuid = hasattr(runtime, "hipGetDevicePropertiesR0600")
    function = "hipGetDevicePropertiesR0600" if has_uuid else "hipGetDeviceProperties"

    gpus = []
    for index in range(count.value):
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        status = getattr(runtime, function)(properties, index)
        # gcnArchName is the one later field that holds such a text, as in "gfx90a:xnack-".
        match = re.search(rb"gfx[0-9a-f]{3,}", properties.raw[_NAME_BYTES:])
        if status or not match:
            raise RuntimeError(f"{function} gave no architecture, with status {status}")
        arch = match[0].decode()
        uuid = properties.raw[_NAME_BYTES:][:_UUID_BYTES].decode(errors="replace")
        gpus.append(
            _AmdGpu(
                name=properties.value.decode(errors="replace") or f"AMD {arch}",
                arch=arch,
                driver=f"HIP {version.value // 10**7}.{version.value // 10**5 % 100}",
                selector=f"{HIP_SELECTOR_PREFIX}{index}",
                uuid=f"GPU-{uuid}" if has_uuid else "",
                why_simulated=_why_runtime_is_simulated(),
            )
        )
    return gpus


def _why_runtime_is_simulated() -> str:
    """Say why the GPUs that HIP has just listed to this process are not real, or give ""."""
    if sys.platform == "win32":
        is_wine = hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
        return "this is Wine, and not Windows" if is_wine else ""
    if not _has_kernel_node_open():
        return "the HIP runtime answers without a kernel driver"
    if os.environ.get("HSA_OVERRIDE_GFX_VERSION"):
        return "HSA_OVERRIDE_GFX_VERSION hides the GPU's own architecture"
    return ""


def _report(**fields: object) -> None:
    """Send one line to `_ask_hip` at once, since a crash may follow."""
    sys.stdout.write(f"\ngpuwheel: {json.dumps(fields)}\n")
    sys.stdout.flush()


def _probe(candidates: Sequence[str]) -> None:
    """Report on the first of these runtimes that can be loaded."""
    for candidate in candidates:
        try:
            runtime = ctypes.CDLL(candidate)
        except OSError:
            continue
        _report(runtime=candidate)
        try:
            _report(gpus=[asdict(gpu) for gpu in _describe_gpus_of(runtime)])
        except (RuntimeError, AttributeError) as error:
            _report(error=str(error))
        return


if __name__ == "__main__":
    _probe(sys.argv[1:])
