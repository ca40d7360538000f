"""Run a package's smoke tests on each kind of GPU, after a distro has installed the package.

`gpuwheel recipe` copies this script as gpuwheel_smoke.py, with the gpuwheel_smoke_*.py files that
it imports. Keep them all in one directory. They need pytest, and they do not need gpuwheel.

The exit status is 0 if every device passed, 77 if there is no GPU to test on, and otherwise 1.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import asdict
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from . import devices, origins, verdict
else:  # A distro recipe carries these modules as loose files.
    import gpuwheel_smoke_devices as devices
    import gpuwheel_smoke_origins as origins
    import gpuwheel_smoke_verdict as verdict

_PLUGIN = "gpuwheel_smoke_plugin"
# The exit status that Automake and Debian's autopkgtest read as "skipped".
_SKIPPED = 77
# Where a source tree usually keeps its Python packages.
_SOURCE_DIRECTORIES = (".", "src", "python", "lib")
# These would let the machine choose the tests, or change their outcomes.
_IGNORED_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONOPTIMIZE")


def main() -> int:
    """Test on the devices that the command line asks for, and return the exit status."""
    finders = devices.carried_finders()
    args = _parse_arguments(finders)
    if args.cpu or args.backend == "cpu":
        cpu = devices.Device("CPU", platform.machine())
        chosen = [cpu.simulated_because(devices.why_cpu_is_emulated())]
    else:
        search = devices.search_for_gpus(args.backend, finders)
        if not search.gpus:
            sys.stderr.write(f"{search.why_none}\nNot run: there is no GPU to test on.\n")
            return _SKIPPED
        chosen = devices.one_of_each_kind(search.gpus)

    exit_status = 0
    for device in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            outcome = _test(device, finders, args, Path(scratch))
        sys.stdout.write(f"{device.name}: {outcome.status}: {outcome.reason}\n")
        if outcome.status != "passed":
            exit_status = 1
    return exit_status


def _parse_arguments(finders: devices.Finders) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Test the installed package on each kind of GPU.")
    parser.add_argument(
        "--backend",
        choices=[*finders, "cpu"],
        required=True,
        help="the back end that the package was built for",
    )
    parser.add_argument(
        "--lt",
        choices=["on", "off", "link"],
        required=True,
        help="how the package was built to use cuBLASLt or hipBLASLt",
    )
    parser.add_argument("--cpu", action="store_true", help="hide every GPU, and test on the CPU")
    parser.add_argument("tests", nargs="+", help="the pytest files or directories to run")
    return parser.parse_args()


def _test(
    device: devices.Device, finders: devices.Finders, args: argparse.Namespace, scratch: Path
) -> verdict.SmokeVerdict:
    """Run pytest once, with only this device visible."""
    events = scratch / "events"
    events.touch()
    installation = scratch / "installation"
    _find_installation(args.tests).write(installation)
    job = verdict.PluginJob(
        cell=_describe_cell(args),
        device=asdict(device),
        events=str(events),
        installation=str(installation),
    )
    env = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    env |= devices.visibility_variables(device, finders) | job.as_variables()
    import_path = [str(Path(__file__).absolute().parent)]
    if env.get("PYTHONPATH"):
        import_path.append(env["PYTHONPATH"])
    env["PYTHONPATH"] = os.pathsep.join(import_path)

    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", _PLUGIN, "-p", "no:cacheprovider"]
    command += map(os.path.abspath, args.tests)
    # pytest starts in another directory, so that the sources do not hide the installed package.
    exit_status = subprocess.run(command, env=env, cwd=scratch).returncode
    recorded = verdict.read_events(events)
    device = device.simulated_because(verdict.simulation_seen_in(recorded))
    return verdict.judge(
        recorded, exit_status, [], simulated=device.simulated, why_simulated=device.why_simulated
    )


def _find_installation(tests: list[str]) -> origins.Installation:
    """Find the installed copy of each package that the sources here, or around the tests, have."""
    candidates = []
    for directory in _SOURCE_DIRECTORIES:
        candidates += [file.parent for file in Path(directory).resolve().glob("*/__init__.py")]
    for test in tests:
        path = Path(test).resolve()
        enclosing = [above for above in [path, *path.parents] if (above / "__init__.py").is_file()]
        candidates += enclosing[-1:]

    installation = origins.Installation()
    for source in candidates:
        if origins.is_test_directory(source.name):
            continue
        elsewhere = [entry for entry in sys.path if Path(entry).resolve() != source.parent]
        spec = PathFinder.find_spec(source.name, elsewhere)
        if spec and spec.origin and spec.submodule_search_locations:
            installed = Path(spec.origin).parent
            installation.packages[source.name] = str(installed.parent)
            installation.sources[source.name] = str(source)
            installation.files.extend(os.path.realpath(file) for file in installed.rglob("*"))
    return installation


def _describe_cell(args: argparse.Namespace) -> dict[str, object]:
    """Return the attributes of the fixture `gpuwheel_cell`."""
    return {
        "id": "distro",
        "label": "",
        "os": "linux",
        "arch": platform.machine(),
        "backend": args.backend,
        "lt": args.lt,
        # The distro chose the toolkit and the targets, so the rest is not known here.
        "version": None,
        "targets": [],
        "python": None,
        "axes": {},
        "ops": [],
    }


if __name__ == "__main__":
    sys.exit(main())
