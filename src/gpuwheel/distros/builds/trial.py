"""Install a build's packages in a fresh container, and see that what they hold starts.

Each library is loaded with all its symbols bound, each top-level module is imported, and each
program is started with `--help`. None of that needs a GPU, and none of it shows that one works.
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

from gpuwheel.binaries.facts import DISTRO_SITE_PACKAGES, ArtifactContents, Library
from gpuwheel.core.findings import Finding
from gpuwheel.core.process import CommandError, Log
from gpuwheel.core.text import first_few
from gpuwheel.distros.base import PackageBuild
from gpuwheel.runners.base import DirectoryCopy, Runner, RunRequest
from gpuwheel.wheelhouse.records import LoadStatus, RecordedLoad

_PROGRAM = re.compile(r"usr/s?bin/[^/]+")
_SHARED_LIBRARY = re.compile(r".*\.so(\.[0-9]+)*")
_IN_PYTHON_PACKAGE = re.compile(rf"{DISTRO_SITE_PACKAGES}/(?P<name>\w+)/.+")
_TOP_LEVEL_MODULE = re.compile(
    rf"{DISTRO_SITE_PACKAGES}/(?P<name>\w+)(?:/__init__)?(?:\.py|\.(?:cpython-[\w-]+|abi3)\.so)"
)
# The driver's libraries come with a GPU, and no build machine has them.
_LACKS_DRIVER = re.compile(r"lib(cuda|nvidia-ml)\.so\S*: cannot open shared object file")
_CANNOT_START = re.compile(
    r"error while loading shared libraries|symbol lookup error|^(ImportError|ModuleNotFoundError)",
    re.MULTILINE,
)
_NOT_FOUND_STATUS = 127
_CAVEAT = (
    "They were installed beside the build's own dependencies, so this does not show that they "
    "require all that they need."
)

Json = Mapping[str, Any]


@dataclass(frozen=True)
class TrialProblem:
    """A library, a module or a program that was not shown to start."""

    subject: str
    cause: str
    is_fault: bool
    """Whether the package is to blame. Otherwise this machine may be, for want of a GPU."""


def try_packages(
    build: PackageBuild,
    contents: ArtifactContents,
    *,
    container: RunRequest,
    runner: Runner,
    work: Path,
    log: Log,
) -> tuple[RecordedLoad, list[Finding]]:
    """Return an account of the trial, and its findings. `work` is as the build left it."""
    job = _describe_job(build, contents)
    directory = work / "trial"
    directory.mkdir()
    (directory / "job.json").write_text(json.dumps(job))
    for package, name in ("build.loading", "probe_main.py"), ("distros.builds", "trial_main.py"):
        shutil.copyfile(str(resources.files(f"gpuwheel.{package}") / name), directory / name)

    script = f"""
    exec 2>&1; cd /work
    {build.recipe.distro.install_script(build)}
    cd /work/trial
    python3 probe_main.py job.json > loads.json
    python3 trial_main.py job.json > starts.json
    """
    request = replace(
        container,
        command=["bash", "-ec", script],
        copy_in=(DirectoryCopy(work, "/work"),),
        copy_out=(DirectoryCopy(directory, "/work/trial"),),
    )
    lines: list[str] = []

    def log_and_keep(line: str) -> None:
        lines.append(line)
        log(line)

    try:
        runner.stream(request, log_and_keep)
    except CommandError:
        reason = f"The packages cannot be installed: {' '.join(' '.join(lines[-5:]).split())}"
        finding = Finding("error", "load-failed", reason, build.cell.id)
        return RecordedLoad(status=LoadStatus.FAILED, reason=reason), [finding]

    loads = json.loads((directory / "loads.json").read_text("utf-8"))
    starts = json.loads((directory / "starts.json").read_text("utf-8"))
    return judge_trial(job, loads, starts, build.cell.id)


def _describe_job(build: PackageBuild, contents: ArtifactContents) -> dict[str, Any]:
    """List what to try, in the form that both scripts read."""
    libraries = [
        library for library in contents.host_libraries if _SHARED_LIBRARY.fullmatch(library.name)
    ]
    modules = [_TOP_LEVEL_MODULE.fullmatch(name) for name in contents.file_names]
    # That one is the recipe's own, and runs the smoke tests.
    test_runner = f"usr/bin/{build.recipe.package.name}-test"
    programs = [
        f"/{name}"
        for name in contents.file_names
        if _PROGRAM.fullmatch(name) and not _SHARED_LIBRARY.fullmatch(name) and name != test_runner
    ]
    return {
        "libraries": [_describe_library(library, libraries) for library in libraries],
        "modules": sorted({match["name"] for match in modules if match}),
        "programs": programs,
        # These serve the load of a wheel, which is not installed into a system.
        "allowed": [],
        "system_libraries": [],
        "stubs": [],
        "site": "/nonexistent",
    }


def _describe_library(library: Library, libraries: list[Library]) -> dict[str, Any]:
    """Name a library, and what it may rely on having been loaded before it."""
    in_package = _IN_PYTHON_PACKAGE.fullmatch(library.path)
    links_pytorch = any(name.startswith(("libtorch", "libc10")) for name in library.needed)
    return {
        "path": f"/{library.path}",
        "needed": [],
        "packages": [in_package["name"]] if in_package else [],
        "frameworks": ["torch"] if links_pytorch else [],
        "helpers": [f"/{other.path}" for other in libraries if other is not library],
    }


def judge_trial(
    job: Json, loads: Json, starts: Json, cell_id: str
) -> tuple[RecordedLoad, list[Finding]]:
    """Turn what the two scripts printed into an account and its findings."""
    paths = [library["path"] for library in job["libraries"]]
    problems = [
        *_load_problems(dict(zip(paths, loads["results"], strict=True))),
        *_import_problems(starts["modules"]),
        *_program_problems(starts["programs"]),
    ]
    subjects_by_cause: dict[tuple[str, bool], list[str]] = {}
    for problem in problems:
        subjects_by_cause.setdefault((problem.cause, problem.is_fault), []).append(problem.subject)

    findings = []
    for (cause, is_fault), subjects in subjects_by_cause.items():
        if is_fault:
            message = f"Once installed, {first_few(subjects)} cannot start: {cause}."
            findings.append(Finding("error", "load-failed", message, cell_id))
        else:
            message = f"Not shown to start here: {first_few(subjects)}: {cause}."
            findings.append(Finding("warning", "not-loaded", message, cell_id))

    if any(problem.is_fault for problem in problems):
        status = LoadStatus.FAILED
    elif problems:
        status = LoadStatus.NOT_LOADED
    else:
        status = LoadStatus.LOADED
    left_out = {problem.subject for problem in problems}
    account = RecordedLoad(
        status=status,
        reason=" ".join(finding.message for finding in findings),
        glibc=loads["glibc"],
        python=loads["python"],
        libraries=[path.removeprefix("/") for path in paths if path not in left_out],
        modules=[name for name in starts["modules"] if name not in left_out],
        programs=[path.removeprefix("/") for path in starts["programs"] if path not in left_out],
        caveats=[_CAVEAT],
    )
    return account, findings


def _load_problems(results: Mapping[str, Json]) -> Iterator[TrialProblem]:
    for path, result in results.items():
        if "error" in result:
            cause = result["error"].removeprefix(f"{path}: ")
            yield TrialProblem(path, cause, is_fault=not _LACKS_DRIVER.search(cause))
        elif "ending" in result:
            cause = f"loading it ended the process, with {result['ending']}"
            yield TrialProblem(path, cause, is_fault=False)


def _import_problems(results: Mapping[str, Json]) -> Iterator[TrialProblem]:
    """Blame the package for an import that lacks something. Any other failure may be the GPU's."""
    for name, result in results.items():
        if result["status"] != 0:
            cause = _last_words(result)
            is_lacking = cause.startswith(("ImportError", "ModuleNotFoundError", "OSError"))
            yield TrialProblem(name, cause, is_fault=is_lacking and not _LACKS_DRIVER.search(cause))


def _program_problems(results: Mapping[str, Json]) -> Iterator[TrialProblem]:
    """Report the programs that did not start. Many that do start answer `--help` with an error."""
    for path, result in results.items():
        status = result["status"]
        if status == _NOT_FOUND_STATUS or (status and _CANNOT_START.search(result["output"])):
            cause = _last_words(result).removeprefix(f"{path}: ")
            yield TrialProblem(path, cause, is_fault=not _LACKS_DRIVER.search(cause))
        elif status is None or status < 0:
            yield TrialProblem(path, _last_words(result), is_fault=False)


def _last_words(result: Json) -> str:
    """Say how a process ended."""
    status = result["status"]
    if status is None:
        return "it did not end in time"
    if status < 0:
        return f"signal {-status} ended it"
    last_line: str = result["output"].strip().rpartition("\n")[2]
    return last_line.rstrip(".") or f"its exit status was {status}"
