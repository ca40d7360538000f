"""Settle each part of a first matrix, by tracing the build in one scenario after another."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.errors import Location
from gpuwheel.core.versions import Version
from gpuwheel.project.init import versions
from gpuwheel.project.init.backend_choice import BackendSurvey, drop_unproven_cuda, find_backends
from gpuwheel.project.init.downloads import empty_submodules, find_downloads
from gpuwheel.project.init.layout import find_build, find_sources
from gpuwheel.project.init.libraries import used_libraries
from gpuwheel.project.init.remarks import Remarks, quoted
from gpuwheel.project.init.requirements import (
    DeclaredNeeds,
    conda_packages,
    declared_needs,
    missing_build_requires,
)
from gpuwheel.project.init.routes import PROBES, find_route
from gpuwheel.project.init.sources import SourceFacts
from gpuwheel.project.init.targets import (
    choose_cuda_targets,
    choose_rocm_targets,
    respelt,
)
from gpuwheel.project.init.tracing.build import Tracer
from gpuwheel.project.init.tracing.trace import NeededDownload, Scenario, Trace
from gpuwheel.project.init.versions import InitOptions, VersionPair
from gpuwheel.project.pyproject import Pyproject


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What a project's files say about its build."""

    directory: Path
    source_root: Path
    pyproject: Pyproject
    is_archive: bool
    has_extension: bool
    """Whether it has a Python extension, as opposed to only a library that it loads with ctypes."""
    lacks_device_code: bool
    declared: DeclaredNeeds
    backends: dict[str, BackendSurvey]
    torch: tuple[Version, ...]
    """The PyTorch versions of its first cells. Empty if it is not built against PyTorch."""
    build_requires: list[str]
    conda: list[str]
    downloads: list[NeededDownload]


def survey_project(top: Path, options: InitOptions, remarks: Remarks) -> Survey:
    """Work out what a first matrix needs to say of the project in a directory."""
    newest = pytorch.releases()[max(pytorch.releases())]
    first = Scenario(
        backend="cuda",
        toolkit=max(options.cuda, default=newest.pypi_cuda),
        torch=max(options.torch, default=newest.version),
        targets=PROBES["cuda"],
    )
    tracer = find_build(top, first, remarks)
    found = find_backends(tracer, first, options, remarks)

    traces = [each.trace for each in found.values()]
    root, sources = find_sources(tracer, traces, remarks)
    drop_unproven_cuda(found, sources, options, remarks)
    gpu_builds = {name: each for name, each in found.items() if backends.get(name).has_gpu}

    declared = declared_needs(tracer.pyproject, traces[0])
    compiles = bool(gpu_builds) or any(trace.compiles for trace in traces)
    names_torch = any(trace.uses_torch for trace in traces) or declared.builds_with("torch")
    has_torch_axis = compiles and names_torch and not tracer.is_archive
    releases = _torch_releases(declared, options, remarks) if has_torch_axis else []
    if not options.torch:
        scenario = next(iter(found.values())).scenario
        releases = _accepting_its_cxx(releases, tracer, scenario, remarks)
    chosen_torch = [tuple(options.torch)]
    for name, each in gpu_builds.items():
        pairs = _choose_versions(tracer, each, declared, releases, options, remarks)
        chosen_torch.append(pairs[0].torch)
        if name == "rocm" and not options.rocm:
            # PyTorch for ROCm is not on PyPI, so `lock` would fail for those who cannot get it.
            cannot_be_locked = names_torch or options.rocm_toolchain is None
            each.is_offered_only = cannot_be_locked and len(gpu_builds) > 1
            each.toolchain = "" if names_torch else options.rocm_toolchain or ""
            if each.toolchain:
                remarks.guessed(
                    "The ROCm cell uses Debian's ROCm, which this machine can lock without a "
                    "registry. For wheels that suit AMD's own ROCm, remove its `toolchain`."
                )
        _choose_targets(tracer, each, pairs, Remarks() if each.is_offered_only else remarks)
        each.libraries = used_libraries(name, each.trace, sources)
    chosen_torch += [(release.version,) for release in releases]

    traces = [each.trace for each in found.values() if not each.is_offered_only]
    _remark_on_obstacles(traces, remarks)
    build_requires = missing_build_requires(traces, declared, remarks)
    if has_torch_axis and not any(chosen_torch):
        build_requires.append(f"torch{declared.bounds_on('torch')}")
    has_extension = has_torch_axis or any(trace.has_extension for trace in traces)
    has_extension |= compiles and "Python.h" in sources.headers
    return Survey(
        directory=tracer.directory,
        source_root=root,
        pyproject=tracer.pyproject,
        is_archive=tracer.is_archive,
        has_extension=has_extension and not tracer.is_archive,
        lacks_device_code=bool(gpu_builds) and _lacks_device_code(traces, sources, remarks),
        declared=declared,
        backends=found,
        torch=next(filter(None, chosen_torch), ()),
        build_requires=build_requires,
        conda=conda_packages(traces, declared, remarks),
        downloads=find_downloads(traces, remarks) + empty_submodules(traces, root, remarks),
    )


def _torch_releases(
    declared: DeclaredNeeds, options: InitOptions, remarks: Remarks
) -> list[pytorch.PytorchRelease]:
    if options.torch:
        release = pytorch.release_of(max(options.torch))
        return [release] if release else []
    releases = versions.torch_releases(declared)
    if not releases:
        remarks.unknown(
            f"The project requires torch{declared.bounds_on('torch')}, and gpuwheel knows no such "
            "release. Set `cuda` to the version that this PyTorch is built with."
        )
    return releases


def _accepting_its_cxx(
    releases: list[pytorch.PytorchRelease], tracer: Tracer, scenario: Scenario, remarks: Remarks
) -> list[pytorch.PytorchRelease]:
    """Leave out the newest releases if their headers refuse the C++ that the project asks for."""
    standard = 0
    where = None
    for index, release in enumerate(releases):
        named = tracer.trace(replace(scenario, torch=release.version)).cxx_standards
        if not named or max(named) >= release.oldest_cxx:
            if index:
                message = f"The project asks for C++{standard}, which PyTorch refuses after"
                remarks.guessed(f"{message} {release.version}.", where)
            return releases[index:]
        standard = max(named)
        where = named[standard]
    return releases


def _choose_versions(
    tracer: Tracer,
    found: BackendSurvey,
    declared: DeclaredNeeds,
    releases: list[pytorch.PytorchRelease],
    options: InitOptions,
    remarks: Remarks,
) -> list[VersionPair]:
    backend = found.scenario.backend
    asked = {"cuda": options.cuda, "rocm": options.rocm}[backend]

    def stops_of(pair: VersionPair) -> dict[Location, str]:
        return tracer.trace(_with_versions(found.scenario, pair)).stops

    if asked:
        pairs = [VersionPair(each, versions.torch_for(backend, each, releases)) for each in asked]
    elif backend == "cuda":
        pairs = versions.choose_cuda(declared, releases, stops_of, remarks)
    elif releases:
        pairs = [VersionPair(releases[0].toolkits[backend][-1], (releases[0].version,))]
    else:
        pairs = [VersionPair(versions.DEFAULT_ROCM)]
    if options.torch:
        pairs = [replace(pair, torch=tuple(options.torch)) for pair in pairs]
    return pairs


def _with_versions(scenario: Scenario, pair: VersionPair) -> Scenario:
    return replace(scenario, toolkit=pair.toolkit, torch=max(pair.torch, default=scenario.torch))


def _choose_targets(
    tracer: Tracer, found: BackendSurvey, pairs: Sequence[VersionPair], remarks: Remarks
) -> None:
    found.route = find_route(tracer, _with_versions(found.scenario, pairs[-1]), remarks)
    for pair in pairs:
        scenario = _with_versions(found.scenario, pair)
        if scenario.backend == "cuda":
            choice = choose_cuda_targets(tracer, scenario, found.route, remarks)
            found.route = respelt(tracer, scenario, found.route, choice)
        else:
            choice = choose_rocm_targets(tracer, scenario, found.route)
        found.cells[pair] = choice
        found.trace = tracer.trace(found.route.applied(scenario, choice.targets))


def _remark_on_obstacles(traces: Sequence[Trace], remarks: Remarks) -> None:
    for trace in traces:
        for path, reason in trace.unread.items():
            remarks.unknown(
                f"This file could not be followed, since {reason}. Compare the matrix with it.",
                Location(path),
            )
        for where, message in trace.stops.items():
            error = quoted(message) if message else "an error"
            remarks.unknown(
                f"The build may stop here, with {error}. Check whether the matrix must set "
                "something for it.",
                where,
            )


def _lacks_device_code(traces: Sequence[Trace], sources: SourceFacts, remarks: Remarks) -> bool:
    """Say whether the project uses a GPU and compiles no kernel for it."""
    named = sorted(
        text for trace in traces for _, text in trace.texts if re.fullmatch(r"[\w./-]*\w\.cu", text)
    )
    if named and not sources.device_file:
        remarks.unknown(
            f"The build names {named[0]}, but the project has no .cu file. Unless the build makes "
            "it, start from a checkout that is complete."
        )
        return False
    if sources.device_file:
        has_kernels = sources.has_kernels or any(trace.uses_torch for trace in traces)
    else:
        has_kernels = any(trace.has_device_code or trace.unread for trace in traces)
    if has_kernels or not any(trace.gpu_signs for trace in traces):
        return False
    remarks.guessed("The project seems to compile no kernel, so `device-code` is false.")
    return True
