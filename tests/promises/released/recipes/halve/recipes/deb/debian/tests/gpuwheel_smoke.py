"""Run this package's smoke tests on each kind of GPU. Written by `gpuwheel recipe`."""

import argparse
import contextlib
import ctypes
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Generator
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
import pytest

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_KERNEL_DEVICES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvgpu", "/dev/nvhost-gpu")
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Device:
    name: str
    arch: str
    driver: str | None = None
    selector: str = ""
    """What the vendor's *_VISIBLE_DEVICES must be for a process to see this GPU alone."""
    simulated: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.arch.startswith(("sm_", "gfx"))

    def alone(self) -> dict[str, str]:
        """The variables by which a process sees no other GPU."""
        if self.arch.startswith("sm_"):
            return {"CUDA_VISIBLE_DEVICES": self.selector}
        # The last two choose again among what the first leaves.
        again = dict.fromkeys(["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"], "0" * self.is_gpu)
        return {"ROCR_VISIBLE_DEVICES": self.selector, **again}

    @property
    def sm(self) -> int:
        """An NVIDIA GPU's compute capability, as in 90. It is 0 for anything else."""
        return int(self.arch[3:]) if self.arch.startswith("sm_") else 0


def find_nvidia_gpus() -> tuple[list[Device], str]:
    """The NVIDIA GPUs, or why there are none. A broken driver takes down only a subprocess."""
    command = [sys.executable, "-I", __file__]
    try:
        done = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return [], "the NVIDIA driver hangs"
    if done.returncode:
        return [], (done.stderr.strip().splitlines() or ["the NVIDIA driver crashed"])[-1]
    gpus = [Device(**fields) for fields in json.loads(done.stdout)]
    return gpus, "" if gpus else "the NVIDIA driver found no GPU"


def find_amd_gpus(
    nodes: Path = Path("/sys/class/kfd/kfd/topology/nodes"),
) -> tuple[list[Device], str]:
    """From the kernel's own list, in the order in which the runtime counts them."""
    gpus: list[Device] = []
    for file in sorted(nodes.glob("*/properties"), key=lambda path: int(path.parent.name)):
        # A container may see nodes that it has no access to, and the runtime skips those too.
        with contextlib.suppress(OSError):
            facts = dict(line.partition(" ")[::2] for line in file.read_text().splitlines())
            if version := int(facts.get("gfx_target_version", 0)):
                arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
                gpus.append(Device(f"AMD {arch}", arch, platform.release(), str(len(gpus))))
    # A scheduler grants GPUs by this variable. One that is given by its UUID cannot be told here.
    if re.fullmatch(r"[0-9,]*", granted := os.environ.get("ROCR_VISIBLE_DEVICES", "all")):
        gpus = [gpu for gpu in gpus if gpu.selector in granted.split(",")]
    return gpus, "" if gpus else "there is no AMD GPU with the amdgpu driver"


def under_wine() -> bool:
    return sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


def ask_driver() -> list[Device]:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise SystemExit("there is no NVIDIA driver") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            known = {34: "the NVIDIA driver is a stub", 100: "the NVIDIA driver found no GPU"}
            raise SystemExit(known.get(status, f"{function} failed with error {status}"))

    def number(function: str, *arguments: object) -> int:
        value = ctypes.c_int()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    call("cuInit", 0)
    version = _driver_version() or f"for CUDA {number('cuDriverGetVersion') // 1000}"
    # A library that answers with no kernel driver behind it is a stand-in.
    on_linux = sys.platform == "linux"
    real = any(Path(node).exists() for node in _KERNEL_DEVICES) if on_linux else not under_wine()
    gpus = []
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceGetUuid_v2", identity, device)
        major, minor = (number("cuDeviceGetAttribute", a, device) for a in _CAPABILITY_ATTRIBUTES)
        kind = "MIG" if b" MIG " in name.value else "GPU"
        selector = f"{kind}-{uuid.UUID(bytes=identity.raw)}"
        gpus.append(Device(name.value.decode(), f"sm_{major}{minor}", version, selector, not real))
    return gpus


def _driver_version() -> str | None:
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return None
    version = ctypes.create_string_buffer(96)
    failed = nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version))
    return None if failed else version.value.decode()


_LOGGER = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)
_API_TRACE = 16


@contextlib.contextmanager
def cublaslt_calls(cuda_version: str) -> Iterator[list[str]]:
    """The functions that are called in the block. The process must have loaded the library."""
    major = cuda_version.partition(".")[0]
    lt = ctypes.CDLL(
        f"cublasLt64_{major}" if sys.platform == "win32" else f"libcublasLt.so.{major}"
    )
    calls: list[str] = []
    logger = _LOGGER(lambda level, function, message: calls.append(function.decode()))
    lt.cublasLtLoggerSetCallback(logger)
    lt.cublasLtLoggerSetMask(_API_TRACE)
    try:
        yield calls
    finally:
        lt.cublasLtLoggerSetMask(0)
        lt.cublasLtLoggerSetCallback(None)


JOB_VARIABLE = "GPUWHEEL_SMOKE_JOB"
_GPU_LIBRARY = re.compile(r"lib(cu(?!rl|ps)|nv|hip|roc|amd|hsa).*\.so.*")
_job: dict[str, Any] = {}
_routes: dict[str, list[dict[str, str | None]]] = {}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpuwheel_op(name): the promised operation that this tests")
    _job.update(json.loads(os.environ[JOB_VARIABLE]))
    vars(config)["gpuwheel_cell"] = SimpleNamespace(**_job["cell"])
    vars(config)["gpuwheel_device"] = Device(**_job["device"])


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    elsewhere = set(_job["declared"]) - set(_job["cell"]["ops"])
    for item in items:
        for name in elsewhere.intersection(_operations_of(item)):
            item.add_marker(pytest.mark.skip(f"{name} is not promised here"))


def _operations_of(item: pytest.Item) -> list[str]:
    return [name for mark in item.iter_markers("gpuwheel_op") for name in mark.args]


@pytest.fixture(scope="session")
def gpuwheel_cell() -> SimpleNamespace:
    """The cell whose wheel is installed: id, os, backend, version, lt, targets, ops and so on."""
    return SimpleNamespace(**_job["cell"])


@pytest.fixture(scope="session")
def gpuwheel_device() -> Device:
    """The device under test: name, arch, sm and driver. No other GPU is visible."""
    return Device(**_job["device"])


@pytest.fixture
def gpuwheel_route(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Record the route that a call took. Any but the promised one makes the run degraded."""
    routes = _routes.setdefault(request.node.nodeid, [])

    def record(used: str, *, promised: str | None = None, reason: str = "") -> None:
        if (route := {"used": used, "promised": promised, "reason": reason}) not in routes:
            routes.append(route)

    return record


@pytest.fixture(scope="session")
def gpuwheel_lt_calls() -> Callable[[str], AbstractContextManager[list[str]]]:
    """Given the CUDA version, a block that lists the cuBLASLt functions that are called in it."""
    return cublaslt_calls


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" or not report.passed:
        crash = getattr(report.longrepr, "reprcrash", None)
        _write(
            test=item.nodeid,
            outcome=report.outcome,
            seconds=round(report.duration, 3),
            ops=_operations_of(item),
            routes=_routes.get(item.nodeid, []),
            message=crash.message if crash else report.longreprtext,
        )
    return report


def pytest_sessionfinish() -> None:
    maps = Path("/proc/self/maps")
    lines = maps.read_text(errors="replace").splitlines() if maps.exists() else []
    names = {line.rpartition("/")[2] for line in lines}
    bundled = _job.get("bundled", ())
    if sys.platform == "win32":
        names.update(filter(ctypes.windll.kernel32.GetModuleHandleW, bundled))
    _write(libraries=sorted(n for n in names if n in bundled or _GPU_LIBRARY.fullmatch(n)))


def _write(**event: object) -> None:
    """A line at a time, so that a crash loses nothing that came before it."""
    with Path(_job["events"]).open("a", encoding="utf-8") as file:
        file.write(json.dumps(event) + "\n")


Event = dict[str, Any]
# pytest's exit status when all went well, and when it found no test.
_CLEAN_EXITS = (0, 5)


def judge(
    events: list[Event], exit_status: int | None, ops: list[str], *, simulated: bool
) -> Event:
    """`exit_status` is None where pytest had to be stopped."""
    tests = [event for event in events if "test" in event]
    finished = [event for event in events if "libraries" in event]
    status, reason = _status(tests, simulated)
    if status != "failed" and (exit_status not in _CLEAN_EXITS or not finished):
        ending = "hung" if exit_status is None else f"ended early, with exit status {exit_status}"
        status, reason = "failed", f"pytest {ending}, after {len(tests)} tests"
    by_op = {op: [test for test in tests if op in test["ops"]] for op in ops}
    return {
        "status": status,
        "reason": reason,
        "libraries": sorted({name for event in finished for name in event["libraries"]}),
        "tests": dict(Counter(test["outcome"] for test in tests)),
        "cases": [
            {
                "name": test["test"],
                "outcome": test["outcome"],
                "seconds": test["seconds"],
                "message": test["message"][:500],
            }
            for test in tests
        ],
        "ops": {
            op: {
                "status": _status(own, simulated)[0],
                "routes": sorted({route["used"] for test in own for route in test["routes"]}),
            }
            for op, own in by_op.items()
        },
    }


def _status(tests: list[Event], simulated: bool) -> tuple[str, str]:
    if failed := [test for test in tests if test["outcome"] == "failed"]:
        message = " ".join(failed[0]["message"].split())[:200]
        return (
            "failed",
            f"{len(failed)} of {len(tests)} failed, first {failed[0]['test']}: {message}",
        )
    if not (passed := [test for test in tests if test["outcome"] == "passed"]):
        return "not-run", "every test was skipped" if tests else "there was no test"
    for route in (route for test in passed for route in test["routes"]):
        if route["promised"] not in (None, route["used"]):
            why = f" ({route['reason']})" if route["reason"] else ""
            return "degraded", f"ran by {route['used']}, not {route['promised']}{why}"
    if simulated:
        return "simulated", f"{len(passed)} tests passed, but not on hardware"
    return "passed", f"{len(passed)} tests"


_SKIPPED = 77


def _devices(backend: str) -> list[Device]:
    try:
        found = ask_driver() if backend == "cuda" else find_amd_gpus()[0]
    except SystemExit as why:
        sys.stderr.write(f"{why}\n")
        return []
    return list({gpu.name: gpu for gpu in found}.values())


def _test(device: Device, args: argparse.Namespace, events: Path) -> bool:
    # The distro chose the toolkit and the targets, so neither is known here.
    cell = {"id": "distro", "label": "", "os": "linux", "arch": platform.machine(), "version": None}
    cell |= {"backend": args.backend, "lt": args.lt}
    unknown: dict[str, object] = {"targets": [], "python": None, "axes": {}, "ops": []}
    job = {"cell": cell | unknown, "device": asdict(device), "events": str(events), "declared": []}
    env = os.environ | device.alone() | {JOB_VARIABLE: json.dumps(job)}
    env["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parent), env.get("PYTHONPATH")])
    )
    events.write_text("")
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", Path(__file__).stem]
    command += ["-p", "no:cacheprovider", *map(os.path.abspath, args.tests)]
    # From elsewhere, so that the sources do not hide the installed package.
    status = subprocess.run(command, env=env, cwd=events.parent).returncode
    happened = [json.loads(line) for line in events.read_text("utf-8").splitlines()]
    outcome = judge(happened, status, [], simulated=device.simulated)
    sys.stdout.write(f"{device.name}: {outcome['status']}: {outcome['reason']}\n")
    return bool(outcome["status"] == "passed")


def run_standalone() -> int:
    parser = argparse.ArgumentParser(description="Test the installed package on each kind of GPU.")
    parser.add_argument("--backend", choices=["cuda", "rocm", "cpu"], required=True)
    parser.add_argument("--lt", choices=["on", "off", "link"], required=True)
    parser.add_argument("--cpu", action="store_true", help="hide every GPU, and test on the CPU")
    parser.add_argument("tests", nargs="+")
    args = parser.parse_args()
    on_cpu = args.cpu or args.backend == "cpu"
    if not (devices := [Device("CPU", platform.machine())] if on_cpu else _devices(args.backend)):
        sys.stderr.write("Not run: there is no GPU to test on.\n")
        return _SKIPPED
    with tempfile.TemporaryDirectory() as scratch:
        passed = [_test(device, args, Path(scratch, "events")) for device in devices]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(run_standalone())
