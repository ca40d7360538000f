"""Trace a whole build, by the readers that its build back end calls for."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import Location
from gpuwheel.matrix.values import as_list
from gpuwheel.project.init.tracing.cmake import trace_cmake
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT
from gpuwheel.project.init.tracing.meson import trace_meson
from gpuwheel.project.init.tracing.setup_script import Handover, trace_script
from gpuwheel.project.init.tracing.trace import Scenario, Trace, is_file, read_script
from gpuwheel.project.pyproject import Pyproject

logger = logging.getLogger(__name__)

# The scripts that setuptools, hatchling, PDM and Poetry run.
_SCRIPTS = ("setup.py", "hatch_build.py", "pdm_build.py")
_DEFINITION = re.compile(r"-D\s*([\w-]+)(?::\w+)?=(.*)")


@dataclass(frozen=True, kw_only=True)
class Tracer:
    """The build of one project, which can be traced in any scenario."""

    directory: Path
    pyproject: Pyproject
    is_archive: bool
    cmake_directories: Sequence[Path]
    """The directories that have a CMakeLists.txt, the likeliest top one first."""
    _traces: dict[str, Trace] = field(default_factory=dict, init=False)

    def trace(self, scenario: Scenario) -> Trace:
        """Return the trace of a scenario. Callers share it, so none may change it."""
        key = repr(scenario)
        if key not in self._traces:
            self._traces[key] = self._trace_anew(scenario)
        return self._traces[key]

    def _trace_anew(self, scenario: Scenario) -> Trace:
        trace = Trace(self.directory)
        try:
            self._trace_back_end(scenario, trace)
        except RecursionError:
            trace.unread[self.directory] = "its build files are nested too deeply"
        logger.debug(
            "With %s %s and %s, the build stops at %s and names the targets %s",
            scenario.backend,
            scenario.toolkit,
            {key.name: value for key, value in scenario.values.items()},
            [f"{where}: {message}" for where, message in trace.stops.items()],
            sorted(map(str, trace.targets.targets)),
        )
        return trace

    def _trace_back_end(self, scenario: Scenario, trace: Trace) -> None:
        back_end = self.pyproject.build_backend
        if self.is_archive:
            definitions = scenario.values_of("cmake")
            trace_cmake(self.directory, definitions, scenario.environment(), scenario, trace)
        elif back_end.startswith("mesonpy"):
            stated = _definitions(self.pyproject.table("tool", "meson-python", "args").get("setup"))
            trace_meson(self.directory, stated | scenario.values_of("meson"), scenario, trace)
        elif back_end.startswith("scikit_build_core.build") or self._wraps_scikit_build():
            self._trace_scikit_build(scenario, trace)
        else:
            self._trace_scripts(scenario, trace)

    def _wraps_scikit_build(self) -> bool:
        has_settings = bool(self.pyproject.table("tool", "scikit-build"))
        return has_settings and not is_file(self.directory / "setup.py")

    def _trace_scikit_build(self, scenario: Scenario, trace: Trace) -> None:
        settings = self.pyproject.table("tool", "scikit-build", "cmake")
        environment = scenario.environment()
        definitions = {"SKBUILD": "2", "SKBUILD_STATE": "wheel", "SKBUILD_PROJECT_NAME": "project"}
        for name, value in self.pyproject.table("tool", "scikit-build", "cmake", "define").items():
            if isinstance(value, dict):
                value = environment.get(str(value.get("env")), value.get("default", ""))
            if value != "":
                definitions[name] = ";".join(map(str, as_list(value)))
        definitions |= _definitions(settings.get("args")) | scenario.values_of("cmake")
        source = Path(os.path.normpath(self.directory / str(settings.get("source-dir", "."))))
        trace_cmake(source, definitions, environment, scenario, trace)

    def _trace_scripts(self, scenario: Scenario, trace: Trace) -> None:
        tools = self.pyproject.table("tool")
        declares_extension = "ext-modules" in self.pyproject.table("tool", "setuptools")
        if declares_extension or "maturin" in self.pyproject.build_backend:
            trace.compiles = trace.has_extension = True
        poetry_script = self.pyproject.table("tool", "poetry").get("build", "")
        if isinstance(poetry_script, dict):
            poetry_script = poetry_script.get("script", "")
        for name in [*_SCRIPTS, str(poetry_script)]:
            if not is_file(self.directory / name):
                continue
            handover = trace_script(self.directory / name, scenario, trace)
            if "scikit-build" in tools:
                handover.programs.add("cmake")
                handover.passes_cmake_args = True
            if "cmake" in handover.programs:
                self._trace_handover(handover, scenario, trace)
            elif "make" in handover.programs:
                self._read_makefiles(trace)

    def _trace_handover(self, handover: Handover, scenario: Scenario, trace: Trace) -> None:
        """Go on into the CMake project that a script configures."""
        named = [Path(os.path.normpath(self.directory / text)) for text in handover.directories]
        candidates = [*named, *self.cmake_directories]
        source = next((path for path in candidates if is_file(path / "CMakeLists.txt")), None)
        if source is None:
            return
        definitions = dict(handover.definitions)
        if handover.passes_cmake_args:
            definitions |= scenario.values_of("cmake")
        trace_cmake(source, definitions, handover.environment, scenario, trace)

        if not handover.passes_cmake_args:
            # A matrix can reach CMake's variables only as far as the script lets it.
            for key in [key for key in trace.inputs if key.channel == "cmake"]:
                use = trace.inputs.pop(key)
                if handover.passes_environment:
                    trace.inputs.setdefault(replace(key, channel="env"), use)

    def _read_makefiles(self, trace: Trace) -> None:
        """Search the makefiles for nvcc and its flags. Their logic is not followed."""
        for path in sorted([*self.directory.glob("Makefile"), *self.directory.glob("*/Makefile")]):
            for number, line in enumerate(read_script(path, trace).splitlines(), start=1):
                code = line.partition("#")[0]
                where = Location(path, number)
                trace.targets.read_flags(re.sub(r"\$[({]\w+[)}]", UNKNOWN_TEXT, code), where)
                if "nvcc" in code:
                    trace.note_gpu("cuda", where, certain=False)


def _definitions(arguments: Any) -> dict[str, str]:
    matches = [_DEFINITION.fullmatch(str(argument)) for argument in as_list(arguments or [])]
    return {match[1]: match[2] for match in matches if match}
