"""What CMake's commands mean for a GPU build: languages, packages, targets, macros, downloads."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing.cmake_conditions import version_key
from gpuwheel.project.init.tracing.cmake_text import split_list
from gpuwheel.project.init.tracing.cmake_variables import CmakeVariables
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT, definitions_in
from gpuwheel.project.init.tracing.trace import TOOLKIT_HOME, NeededDownload, Scenario, Trace

_BACKEND_OF_LANGUAGE = {"CUDA": "cuda", "HIP": "rocm"}
_BACKEND_OF_PACKAGE = {"cuda": "cuda", "cudatoolkit": "cuda", "hip": "rocm"}
_MAKES_TARGET = re.compile(
    r"(cuda_|hip_|python3?_|swig_)?add_(library|executable)|(pybind11|nanobind)_add_module"
)
_MAKES_EXTENSION = re.compile(r"python3?_add_library|swig_add_library|\w+_add_module")
_TAKES_FLAGS = re.compile(r"\w*_compile_options|add_(definitions|custom_\w+)|set_\w*propert\w+")
_TAKES_PATHS = re.compile(r"\w*include_directories|target_sources|configure_file|install")
_PKG_CONFIG_KEYWORDS = (
    *("REQUIRED", "QUIET", "IMPORTED_TARGET", "GLOBAL"),
    *("NO_CMAKE_PATH", "NO_CMAKE_ENVIRONMENT_PATH"),
)
_SCOPES = ("PUBLIC", "PRIVATE", "INTERFACE")
_FETCHES = re.compile(r"cpm(add|find)package|externalproject_add|rapids_cpm_find")
# This stands for CMake's list of all that a toolkit compiles.
_ALL_ARCHITECTURES = "75-real;80-real;86-real;87-real;89-real;90-real;100-real;120"
_CPM_SHORTHAND = re.compile(r"gh:([\w.-]+)/([\w.-]+)(?:@([^#]+))?(?:#(.+))?")


@dataclass
class _CmakeTarget:
    architectures: str
    where: Location
    has_device_code: bool


class CmakeEffects:
    """Record in a trace what the commands of one configuration would do."""

    def __init__(self, variables: CmakeVariables, scenario: Scenario, trace: Trace) -> None:
        self._variables = variables
        self._scenario = scenario
        self._trace = trace
        self._language = "HIP" if scenario.backend == "rocm" else "CUDA"
        self._is_language_enabled = False
        self._targets: dict[str, _CmakeTarget] = {}
        self._programs: set[str] = set()
        self._declared: dict[str, NeededDownload] = {}

    def apply(self, command: str, arguments: Sequence[str]) -> bool:
        """Record a command's effect. Say whether the project's own definition can be skipped."""
        match [command, *arguments]:
            case ["project", name, *words]:
                self._start_project(name)
                self._enable_languages(words)
            case ["enable_language", *words]:
                self._enable_languages(words)
            case ["check_language", language]:
                is_there = _BACKEND_OF_LANGUAGE.get(language) == self._scenario.backend
                self._variables.set(f"CMAKE_{language}_COMPILER", "compiler" if is_there else "")
            case ["find_package", name, *words]:
                self._find_package(name, words)
            case ["pkg_check_modules", _, *words] if "REQUIRED" in words:
                self._note_pkg_config_modules(words)
            case ["target_link_libraries" | "link_libraries", *libraries]:
                self._link(libraries)
            case ["cuda_select_nvcc_arch_flags", output, *wanted]:
                self._select_architectures(command, " ".join(wanted) or "Auto")
                self._variables.set(output, UNKNOWN_TEXT)
                return True
            case ["file", "DOWNLOAD", url, *words]:
                self._fetch(self._download(url.rpartition("/")[2], ["URL", url, *words]))
            case ["fetchcontent_declare" | "cpmdeclarepackage", name, *words]:
                self._declared.setdefault(name.lower(), self._download(name, words))
            case ["fetchcontent_makeavailable" | "fetchcontent_populate", *names]:
                for name in names:
                    self._fetch(self._declared.get(name.lower()))
            case [_, name, *_] if _FETCHES.fullmatch(command):
                self._fetch(self._download(name, arguments))
                return True
            case [_, name, *sources] if _MAKES_TARGET.fullmatch(command):
                self._add_target(command, name, sources)
                return True
            case ["target_sources", name, *sources] if name in self._targets:
                self._targets[name].has_device_code |= self._note_sources(sources)
            case ["set_target_properties" | "set_property", *_]:
                self._set_properties(command, arguments)

        self._note_definitions(command, arguments)
        if _TAKES_FLAGS.fullmatch(command):
            self.note_value(";".join(arguments))
        elif _TAKES_PATHS.fullmatch(command):
            self._note_paths(arguments)
        return False

    def note_value(self, value: str) -> None:
        """Look for the compiler's flags in a variable's new value."""
        self._trace.note_cxx_standard(value, self._where)
        if not re.search(r"arch[= ;]|code[= ;]|architecture[= ;]|amdgpu", value):
            return
        words = re.sub(r"\$<[^;]*>:|[;>]", " ", value)
        self._trace.targets.read_flags(words, self._where)

    def note_macros(self, definitions: Sequence[str], *, are_known: bool) -> None:
        """Record macros. `are_known` is false if they come from a list that is partly unknown."""
        is_certain = are_known and self._variables.is_certain
        for definition in definitions:
            self._trace.note_macro(definition, self._where, certain=is_certain)

    def output_of(self, arguments: Sequence[str]) -> str:
        """Return what an `execute_process` prints, which is known only of the toolkit's version."""
        asks_hip = re.search(r"\bhipconfig(\.exe)? --version\b", " ".join(arguments))
        if asks_hip and self._scenario.backend == "rocm":
            return f"{self._scenario.toolkit.release}.0"
        return UNKNOWN_TEXT

    def _note_definitions(self, command: str, arguments: Sequence[str]) -> None:
        if command.startswith("target_") and self._programs.intersection(arguments[:1]):
            return  # What is defined for a program, such as a test, says nothing of the libraries.
        text = ";".join(arguments)
        if command.endswith("_compile_definitions") or "COMPILE_DEFINITIONS" in arguments:
            words = arguments[1:] if command.startswith("target_") else arguments
            if "COMPILE_DEFINITIONS" in words:
                words = words[words.index("COMPILE_DEFINITIONS") + 1 :]
            items = split_list(re.sub(r"\$<[^;]*>:|>", "", ";".join(words)))
            definitions = [item.removeprefix("-D") for item in items if item not in _SCOPES]
        elif command.endswith("_compile_options") or command == "add_definitions":
            definitions = definitions_in(text)
        else:
            return
        # A property may be of a few files only, and a generator expression may come to nothing.
        is_partial = command.startswith("set_") or re.search(r"\$<(?!\$?<?COMPILE_LANG)", text)
        self.note_macros(definitions, are_known=UNKNOWN_TEXT not in arguments and not is_partial)

    def finish(self) -> None:
        """Record the architectures that the targets were left with."""
        variables = self._variables
        if self._trace.uses_torch and self._scenario.backend == "cuda":
            # PyTorch's package replaces CMake's list by its own.
            name = "TORCH_CUDA_ARCH_LIST"
            chosen = variables.cache.get(name) or variables.environment.get(name, "")
            if chosen != self._scenario.environment()[name]:
                self._trace.targets.read_torch_list(chosen, self._where)
        targets = list(self._targets.values())
        on_device = [target for target in targets if target.has_device_code]
        if self._is_language_enabled:
            for target in on_device or targets:
                self._trace.targets.read_cmake_list(target.architectures, target.where)

    @property
    def _where(self) -> Location:
        return self._variables.where

    def _start_project(self, name: str) -> None:
        variables = self._variables
        directory = variables.value("CMAKE_CURRENT_SOURCE_DIR")
        is_top = directory == variables.value("CMAKE_SOURCE_DIR")
        variables.set("PROJECT_NAME", name)
        variables.set("PROJECT_SOURCE_DIR", directory)
        variables.set("PROJECT_IS_TOP_LEVEL", "ON" if is_top else "OFF")
        variables.cache[f"{name}_SOURCE_DIR"] = directory
        variables.cache.setdefault("CMAKE_PROJECT_NAME", name)

    def _enable_languages(self, words: Sequence[str]) -> None:
        variables = self._variables
        for language, backend in _BACKEND_OF_LANGUAGE.items():
            if language not in words:
                continue
            self._need_toolkit(backend)
            if backend != self._scenario.backend:
                continue
            self._is_language_enabled = True
            self._trace.has_device_code = True
            variables.cache[f"CMAKE_{language}_COMPILER"] = "compiler"
            if backend == "cuda":
                variables.cache["CMAKE_CUDA_COMPILER_ID"] = "NVIDIA"
                variables.cache["CMAKE_CUDA_COMPILER_VERSION"] = f"{self._scenario.toolkit}.0"
                variables.cache["CMAKE_CUDA_ARCHITECTURES_ALL"] = _ALL_ARCHITECTURES
                variables.cache["CMAKE_CUDA_ARCHITECTURES_ALL_MAJOR"] = _ALL_ARCHITECTURES
                variables.cache["CMAKE_CUDA_ARCHITECTURES_NATIVE"] = UNKNOWN_TEXT
                from_environment = variables.environment.get("CUDAARCHS", "")
                variables.cache.setdefault("CMAKE_CUDA_ARCHITECTURES", from_environment)
            variables.variable(f"CMAKE_{language}_ARCHITECTURES")

    def _need_toolkit(self, backend: str) -> None:
        is_certain = self._variables.is_certain
        self._trace.note_gpu(backend, self._where, certain=is_certain)
        if is_certain and backend != self._scenario.backend:
            self._trace.stops[self._where] = "it needs the toolkit"

    def _find_package(self, name: str, words: Sequence[str]) -> None:
        variables = self._variables
        is_required = "REQUIRED" in words
        backend = _BACKEND_OF_PACKAGE.get(name.lower())
        if backend:
            if is_required:
                self._need_toolkit(backend)
            self._find_toolkit(name, backend, words)
        elif is_required:
            self._trace.note_link(name, certain=variables.is_certain)
            self._trace.note_package(name, self._where, certain=variables.is_certain)
            variables.set(f"{name}_FOUND", "TRUE")
            variables.set(f"{name.upper()}_FOUND", "TRUE")
        if name == "Torch":
            self._trace.uses_torch = True
            if self._scenario.backend == "cuda":
                self._trace.note_link("nvrtc", certain=True)  # PyTorch's CMake package links it.
            listed = variables.local.get("TORCH_CUDA_ARCH_LIST")
            if listed:
                variables.cache["TORCH_CUDA_ARCH_LIST"] = listed
        if name in ("Torch", "pybind11", "nanobind") or "Development.Module" in words:
            self._trace.has_extension = True

    def _note_pkg_config_modules(self, words: Sequence[str]) -> None:
        """Record the modules among a command's words."""
        for word in words:
            name = re.split(r"[<>= ]", word)[0]
            if re.fullmatch(r"[A-Za-z][\w.+-]*", name) and name not in _PKG_CONFIG_KEYWORDS:
                self._trace.note_package(name, self._where, certain=self._variables.is_certain)

    def _find_toolkit(self, name: str, backend: str, words: Sequence[str]) -> None:
        variables = self._variables
        toolkit = self._scenario.toolkit
        is_there = backend == self._scenario.backend
        oldest = words[0] if words and words[0][:1].isdigit() else "0"
        if is_there and version_key(str(toolkit)) < version_key(oldest)[:2]:
            is_there = False
            self._trace.stops[self._where] = f"it needs {name} {oldest} or later"
        for prefix in (name, name.upper()):
            variables.set(f"{prefix}_FOUND", "TRUE" if is_there else "FALSE")
        if is_there:
            variables.set(f"{name}_VERSION", f"{toolkit}")
            variables.set(f"{name}_VERSION_STRING", f"{toolkit}")
            variables.set(f"{name}_VERSION_MAJOR", str(toolkit.major))
            variables.set(f"{name}_VERSION_MINOR", str(toolkit.minor))
            variables.set("CUDA_TOOLKIT_ROOT_DIR", TOOLKIT_HOME)
            for library in ("cublas", "cufft", "curand", "cusparse", "cusolver", "nppc", "cupti"):
                for spelt, ending in itertools.product((library, library.upper()), ("Y", "IES")):
                    variables.set(f"CUDA_{spelt}_LIBRAR{ending}", f"CUDA::{library}")

    def _select_architectures(self, command: str, wanted: str) -> None:
        self._trace.targets.read_torch_list(wanted, self._where)
        # CMake's own version of this function reads only one digit before the dot.
        is_replaced = command in self._variables.commands or self._trace.uses_torch
        if not is_replaced and re.search(r"[0-9]{2}\.|[0-9]a", wanted):
            self._trace.stops[self._where] = "Unknown CUDA Architecture Name"

    def _link(self, libraries: Sequence[str]) -> None:
        for library in libraries:
            self._trace.note_link(library, certain=self._variables.is_certain)
            if library.startswith("CUDA::"):
                self._need_toolkit("cuda")
            elif library in ("hip::device", "hip::host"):
                self._need_toolkit("rocm")

    def _add_target(self, command: str, name: str, sources: Sequence[str]) -> None:
        self._variables.targets.add(name)
        if command.endswith("executable"):
            self._programs.add(name)
        if {"IMPORTED", "ALIAS", "INTERFACE"} & set(sources):
            return
        self._trace.compiles = True
        self._trace.has_extension |= bool(_MAKES_EXTENSION.fullmatch(command))
        if command.startswith("cuda_"):
            self._need_toolkit("cuda")
            self.note_value(";".join(sources))
        self._targets[name] = _CmakeTarget(
            architectures=self._variables.value(f"CMAKE_{self._language}_ARCHITECTURES"),
            where=self._where,
            has_device_code=self._note_sources(sources),
        )

    def _note_sources(self, sources: Sequence[str]) -> bool:
        """Record a target's sources, and say whether any is compiled for the GPU."""
        self._note_paths(sources)
        for source in sources:
            self._trace.note_source(self._variables.path("."), source)
        has_device_code = any(source.endswith((".cu", ".hip")) for source in sources)
        if has_device_code and self._is_language_enabled:
            is_certain = self._variables.is_certain and UNKNOWN_TEXT not in sources
            self._trace.note_gpu(self._scenario.backend, self._where, certain=is_certain)
        return has_device_code

    def _note_paths(self, arguments: Sequence[str]) -> None:
        directory = self._variables.path(".")
        for argument in arguments:
            for item in split_list(argument):
                self._trace.note_path(directory, re.sub(r"^\$<\w+:|>$", "", item))

    def _set_properties(self, command: str, arguments: Sequence[str]) -> None:
        wanted = f"{self._language}_ARCHITECTURES"
        if wanted not in arguments:
            return
        index = arguments.index(wanted)
        values = arguments[index + 1 :]
        # set_target_properties takes pairs, so an unquoted list gives it only its first item.
        value = ";".join(values if command == "set_property" else values[:1])
        for name in arguments[:index]:
            target = self._targets.get(name)
            if target:
                target.architectures = value
                target.where = self._where
                target.has_device_code |= value != "OFF"

    def _download(self, name: str, words: Sequence[str]) -> NeededDownload:
        options = dict(itertools.pairwise(words))
        name = options.get("NAME", name)
        url = options.get("URL", "")
        repository = options.get("GIT_REPOSITORY", "").removesuffix(".git")
        if "GITHUB_REPOSITORY" in options:
            repository = f"https://github.com/{options['GITHUB_REPOSITORY']}"
        tag = options.get("GIT_TAG") or f"v{options.get('VERSION', UNKNOWN_TEXT)}"
        shorthand = _CPM_SHORTHAND.fullmatch(name)
        if shorthand:
            owner, name, version, commit = shorthand.groups()
            repository = f"https://github.com/{owner}/{name}"
            tag = commit or f"v{version or UNKNOWN_TEXT}"
        if not url and repository.startswith("https://github.com/"):
            url = f"{repository}/archive/{tag}.tar.gz"
        stated = options.get("URL_HASH") or options.get("EXPECTED_HASH", "")
        digest = re.fullmatch(r"(?i)sha256=([0-9a-f]{64})", stated)
        is_local = "SOURCE_DIR" in options and not url and not repository
        is_local |= bool(url) and "://" not in url and UNKNOWN_TEXT not in url
        return NeededDownload(
            name="" if is_local else name,
            url="" if UNKNOWN_TEXT in url else url,
            sha256=digest[1].lower() if digest else "",
            where=self._where,
        )

    def _fetch(self, download: NeededDownload | None) -> None:
        if download and download.name:
            self._trace.downloads.setdefault(download.name, download)
