"""Follow a setup.py, with the modules of the project that it imports.

This module plays the parts of the environment, setuptools, PyTorch and the programs that the script
would start.
"""

import ast
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.version import Version as PackageVersion

from gpuwheel.backends.cuda.targets import only_sms
from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing import values
from gpuwheel.project.init.tracing.evaluator import Evaluator
from gpuwheel.project.init.tracing.expressions import TooManyStepsError
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT, definitions_in
from gpuwheel.project.init.tracing.python_modules import find_module, parse_module
from gpuwheel.project.init.tracing.standard_library import CONSTANTS, call_standard
from gpuwheel.project.init.tracing.trace import (
    TOOLKIT_HOME,
    BuildInput,
    NeededDownload,
    Scenario,
    Trace,
    is_file,
    read_script,
)
from gpuwheel.project.init.tracing.values import (
    UNKNOWN,
    LocalFunction,
    LocalObject,
    NameScope,
    OutsideName,
    ScriptError,
    texts_in,
)

_MAKES_EXTENSION = re.compile(r"(.*\.)?(\w*(?<!Build)Extension|cythonize|intree_extensions)")
_STARTS_PROGRAM = re.compile(r"subprocess\.\w+|os\.(system|popen)|.*\.spawn")
_DOWNLOADS = re.compile(r".*\.(urlretrieve|urlopen|download_url_to_file)|(requests|httpx)\.get")
_BUILD_COMMAND = re.compile(r"(?i)build|bdist_wheel|install")
_SETUP_KEYWORDS = (
    *("setup_requires", "install_requires", "python_requires"),
    *("name", "version", "description", "author", "classifiers", "license", "license_files"),
    *("url", "download_url", "project_urls"),
)
_COMMAND_METHODS = (
    "initialize_options",
    "finalize_options",
    "initialize",
    "run",
    "build_extensions",
    "build_extension",
)
_CUDA_WORD = re.compile(r"(.*/)?nvcc|(-l)?cudart(_static)?|-lcuda|[^ ]+\.cu")
_HIP_WORD = re.compile(r"(.*/)?hipcc|(-l)?amdhip64|[^ ]+\.hip")
_DEFINITION = re.compile(r"-D(\w+)(?::\w+)?=(.*)", re.DOTALL)
# Some scripts import the whole package that they build.
_MOST_MODULES = 150
_PROGRAMS = {"nvcc": "cuda", "hipcc": "rocm"}


@dataclass
class Handover:
    """What a script leaves to CMake or make."""

    environment: dict[str, str]
    programs: set[str] = field(default_factory=set)
    definitions: dict[str, str] = field(default_factory=dict)
    directories: list[str] = field(default_factory=list)
    """The arguments that may name CMake's source directory."""
    passes_cmake_args: bool = False
    passes_environment: bool = False
    """Whether it goes through all environment variables, as it would to make -D options."""


def trace_script(path: Path, scenario: Scenario, trace: Trace) -> Handover:
    """Add to the trace what a build script would do, and what its build commands would."""
    reader = _ScriptReader(path, scenario, trace)
    try:
        reader.load(path, "__main__")
        reader.run_commands()
    except (TooManyStepsError, RecursionError):
        trace.unread.setdefault(path, "it takes too many steps")
    return reader.finish()


class _ScriptReader(Evaluator):
    def __init__(self, path: Path, scenario: Scenario, trace: Trace) -> None:
        super().__init__(Location(path))
        self._scenario = scenario
        self._trace = trace
        self._environment: dict[str, Any] = dict(scenario.environment())
        self._handover = Handover({})
        self._search_path: list[Any] = [str(path.parent)]
        self._modules: dict[Path, NameScope] = {}
        self._compared: dict[str, list[str]] = {}
        self._extensions: Any = UNKNOWN
        self._knows_hip = False
        self._surely_evaluated: dict[str, Location] = {}
        """The definitions of macros that the script is certain to get to, used or not."""
        self._torch_targets_set = Location(path)
        self._externals = CONSTANTS | _pytorch_values(scenario)
        self._externals["sys.platform"] = "win32" if scenario.os == "windows" else "linux"
        self._externals["os.name"] = "nt" if scenario.os == "windows" else "posix"
        self._externals["os.environ"] = self._environment
        self._externals["sys.path"] = self._search_path
        self._externals["sys.argv"] = ["setup.py", "bdist_wheel"]

    def load(self, path: Path, name: str) -> NameScope:
        if path not in self._modules:
            scope = NameScope(path, {"__name__": name, "__file__": str(path)})
            self._modules[path] = scope
            if len(self._modules) > _MOST_MODULES:
                self._trace.unread.setdefault(self.where.path, "it imports too many modules")
            elif path.suffix == ".py":
                module = parse_module(path, self._trace)
                self._compared |= module.compared
                outer = self.where
                self.run_module(module.statements, scope)
                self.where = outer
        return self._modules[path]

    def run_commands(self) -> None:
        """Call the methods that setuptools would, of each class that is a build command."""
        for defined in list(self.classes):
            bases = [base.name for base in defined.ancestors() if isinstance(base, OutsideName)]
            if not any(_BUILD_COMMAND.search(base) for base in bases):
                continue
            command = LocalObject({"extensions": self._extensions}, [defined])
            for name in _COMMAND_METHODS:
                method = self.attribute(command, name)
                if not isinstance(method, LocalFunction) or method.node in self.called:
                    continue
                rounds = (
                    values.items_of(self._extensions) if name == "build_extension" else [UNKNOWN]
                )
                for argument in rounds[:3]:
                    with suppress(ScriptError):
                        self.call_function(method, [argument], {})

    def finish(self) -> Handover:
        trace = self._trace
        environment = {str(key): values.as_text(value) for key, value in self._environment.items()}
        self._handover.environment = environment
        name = "TORCH_CUDA_ARCH_LIST"
        given = self._scenario.environment().get(name)
        if trace.uses_torch and given and environment.get(name) != given:
            trace.targets.read_torch_list(
                environment.get(name) or "native", self._torch_targets_set
            )
        for key, use in trace.inputs.items():
            if key.channel == "env" and not use.choices:
                use.choices = self._compared.get(key.name, [])
        if trace.torch_extensions and not self._knows_hip:
            trace.gpu_signs.pop("rocm", None)
        return self._handover

    def run_import(self, statement: ast.Import | ast.ImportFrom, scope: NameScope) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                module = self._import(alias.name, self._directories())
                top = alias.name.partition(".")[0]
                if not alias.asname:
                    module = self._import(top, self._directories())
                scope.names[alias.asname or top] = module
            return

        directories = self._directories()
        if statement.level:
            directories = list(scope.path.parents)[statement.level - 1 : statement.level]
        module = self._import(statement.module or "__init__", directories)
        for alias in statement.names:
            if alias.name == "*" and isinstance(module, NameScope):
                scope.names.update(module.names | scope.names)
                continue
            submodule = f"{statement.module or ''}.{alias.name}".lstrip(".")
            value = self.attribute(module, alias.name)
            may_be_module = value == UNKNOWN or not statement.module
            if may_be_module and find_module(submodule, directories):
                value = self._import(submodule, directories)
            scope.names[alias.asname or alias.name] = value

    def _directories(self) -> list[Path]:
        return [self._trace.project / text for text in texts_in(self._search_path)]

    def _import(self, name: str, directories: list[Path]) -> Any:
        parts = name.split(".")
        first = find_module(parts[0], directories)
        is_foreign = parts[0] in sys.stdlib_module_names or parts[0] in ("torch", "setuptools")
        if first is None or (is_foreign and directories == self._directories()):
            self._note_import(parts[0])
            return OutsideName(name)

        module = self.load(first, parts[0])
        for count in range(2, len(parts) + 1):
            path = find_module(".".join(parts[:count]), directories)
            if path is None:
                return UNKNOWN
            inner = self.load(path, ".".join(parts[:count]))
            module.names.setdefault(parts[count - 1], inner)
            module = inner
        return module

    def _note_import(self, name: str) -> None:
        if name in sys.stdlib_module_names or name == "__init__":
            return
        is_needed = self.is_certain and not self.open_tries
        if is_needed or name not in self._trace.imports:
            self._trace.imports[name] = (self.where, is_needed)
        self._trace.uses_torch |= name == "torch"

    def note_stop(self, message: str) -> None:
        self._trace.stops[self.where] = message

    def external(self, name: str) -> Any:
        self._knows_hip |= name.startswith("torch.") and bool(re.search(r"\.hip$|ROCM|HIP", name))
        return self._externals.get(name, OutsideName(name))

    def note_value(self, value: Any) -> None:
        trace = self._trace
        if isinstance(value, OutsideName):
            # The class is often picked first and called later, so its name is the sign.
            if value.name.endswith("CUDAExtension"):
                backend = "rocm" if self._scenario.backend == "rocm" else "cuda"
                trace.note_gpu(backend, self.where, certain=self.is_certain)
                trace.torch_extensions.add(self.where)
            if _MAKES_EXTENSION.fullmatch(value.name) and "." in value.name:
                trace.compiles = trace.has_extension = True
        elif isinstance(value, list):
            if "-arch" in value or "-code" in value:
                trace.targets.read_flags(" ".join(map(values.as_text, value)), self.where)
        elif isinstance(value, str | PurePosixPath):
            self._note_text(str(value))
            if self.is_certain:
                for definition in definitions_in(str(value)) or [str(value)]:
                    self._surely_evaluated[definition.partition("=")[0]] = self.where

    def _note_text(self, text: str) -> None:
        trace = self._trace
        if "\n" in text:
            return
        trace.targets.read_flags(text, self.where)
        trace.note_cxx_standard(text, self.where)
        trace.note_path(trace.project, text)
        if not trace.uses_torch:
            for backend, word in (("cuda", _CUDA_WORD), ("rocm", _HIP_WORD)):
                if word.fullmatch(text):
                    trace.note_gpu(backend, self.where, certain=False)
        for library in re.findall(r"(?:^| )-l(\w+)", text):
            trace.note_link(library, certain=self.is_certain)
        definition = _DEFINITION.fullmatch(text)
        if definition and definition[2] and not re.search(r"\{\w*\}|%s", definition[2]):
            name, value = definition.groups()
            old = self._handover.definitions.get(name, value)
            is_open = old != value and not self.is_certain and UNKNOWN_TEXT not in old
            self._handover.definitions[name] = UNKNOWN_TEXT if is_open else value

    def assign(self, target: ast.expr, value: Any, scope: NameScope) -> None:
        if isinstance(target, ast.Subscript) and "TORCH_CUDA_ARCH_LIST" in ast.unparse(target):
            self._torch_targets_set = self.where
        super().assign(target, value, scope)

    def look_up(self, container: Any, key: Any) -> Any:
        if container is self._environment and isinstance(key, str):
            # A variable that the script cannot do without is one that the real build has.
            return self._read_variable(key, UNKNOWN)
        return super().look_up(container, key)

    def compare(self, operation: ast.cmpop, left: Any, right: Any) -> bool | None:
        if right is self._environment and isinstance(left, str):
            self._read_variable(left, None)
        return super().compare(operation, left, right)

    def _read_variable(self, name: Any, default: Any) -> Any:
        if not isinstance(name, str) or not values.is_known(name):
            return UNKNOWN
        self._handover.passes_cmake_args |= name == "CMAKE_ARGS"
        use = self._trace.note_input(BuildInput("env", name), self.where)
        if isinstance(default, str | int):
            use.default = str(default)
        return self._environment.get(name, default)

    def call_method(
        self, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        if owner is self._environment:
            if name in ("get", "pop") and arguments:
                return self._read_variable(arguments[0], [*arguments, None][1])
            if name == "copy":
                return owner
            self._handover.passes_environment |= name in ("items", "keys")
        if isinstance(owner, list) and name in ("read", "readlines"):
            return "".join(texts_in(owner)) if name == "read" else owner
        if isinstance(owner, PurePosixPath):
            if name in ("resolve", "absolute"):
                absolute = self.call_external("os.path.abspath", [owner], {})
                return PurePosixPath(values.as_text(absolute))
            if name in ("open", "read_text"):
                file = self._open(owner)
                return file if name == "open" else self.call_method(file, "read", [], {})
            if name in ("exists", "is_dir", "is_file"):
                return self.call_external("os.path.exists", [owner], {})
        return super().call_method(owner, name, arguments, keywords)

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if callee == UNKNOWN:
            # It may be `self.spawn`, or a class for extensions that was picked at run time.
            self._note_program(texts_in(arguments[:1]) if arguments[:1] != [UNKNOWN] else [])
            self._note_libraries(keywords)
            self._note_macros(keywords)
        return super().call(callee, arguments, keywords)

    def call_external(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        last = name.rpartition(".")[2]
        if name == "os.getenv" and arguments:
            return self._read_variable(arguments[0], [*arguments, keywords.get("default")][1])
        if name in ("sys.exit", "exit", "quit"):
            self.fail(" ".join(texts_in(arguments)))
        elif name == "platform.system":
            return self._scenario.os.title()
        elif name in ("platform.machine", "platform.processor"):
            return self._scenario.processor
        elif name == "map" and len(arguments) == 2:
            return [self.call(arguments[0], [item], {}) for item in values.items_of(arguments[1])]
        elif name == "getattr" and len(arguments) > 1 and isinstance(arguments[1], str):
            return self.attribute(arguments[0], arguments[1])
        elif name == "importlib.util.find_spec" and arguments == ["torch"]:
            return LocalObject()
        elif last in ("which", "find_executable") and arguments[:1] in (["nvcc"], ["hipcc"]):
            is_there = _PROGRAMS[arguments[0]] == self._scenario.backend
            return f"{TOOLKIT_HOME}/bin/{arguments[0]}" if is_there else None
        elif name.startswith("torch.cuda."):
            return _ask_for_gpu(last, self._scenario)
        elif name.startswith("torch.") and last.endswith(("_available", "is_built")):
            return name.startswith("torch.backends.cud")
        elif name in ("open", "io.open", "codecs.open") and arguments:
            return self._open(arguments[0])
        elif last == "setup":
            self._note_setup(name, keywords)
        elif _MAKES_EXTENSION.fullmatch(name):
            return self._make_extension(name, arguments, keywords)
        elif _STARTS_PROGRAM.fullmatch(name):
            return self._start_program(last, texts_in(arguments[:1]))
        elif _DOWNLOADS.fullmatch(name):
            self._note_download("".join(texts_in(arguments[:1])))
        try:
            return call_standard(name, arguments, keywords, self._trace.project)
        except ScriptError as error:
            self.fail(str(error))
            return UNKNOWN

    def _open(self, name: Any) -> Any:
        """Return the lines of a file of requirements. What any other file holds is unknown."""
        path = self._trace.project / values.as_text(name)
        is_of_project = path.is_relative_to(self._trace.project) and is_file(path)
        if is_of_project and re.search(r"requirements.*\.txt$", values.as_text(name)):
            return read_script(path, self._trace).splitlines(keepends=True)
        return UNKNOWN

    def _make_extension(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        self._trace.compiles = self._trace.has_extension = True
        if name.endswith("cythonize"):
            return arguments[0] if arguments else UNKNOWN
        self._note_libraries(keywords)
        self._note_macros(keywords)
        for source in texts_in([*arguments[1:2], keywords.get("sources")]):
            self._trace.note_source(self._trace.project, source)
        if name.startswith("cmake_build_extension"):
            self._handover.programs.add("cmake")
            self._handover.directories += texts_in(keywords.get("source_dir"))
        return LocalObject(dict(zip(("name", "sources"), arguments, strict=False)) | keywords)

    def _note_macros(self, keywords: dict[str, Any]) -> None:
        """Record the macros of an extension.

        A list holds whatever the script may have put into it. So a macro is certain only if the
        script was also certain to reach the place that names it.
        """
        definitions = definitions_in(" ".join(texts_in(keywords.get("extra_compile_args"))))
        for macro in values.items_of(keywords.get("define_macros", [])):
            match macro:
                case [str(name), None]:
                    definitions.append(name)
                case [str(name), value]:
                    definitions.append(f"{name}={values.as_text(value)}")
        for definition in definitions:
            where = self._surely_evaluated.get(definition.partition("=")[0])
            is_certain = self.is_certain and where is not None
            self._trace.note_macro(definition, where or self.where, certain=is_certain)

    def _note_libraries(self, keywords: dict[str, Any]) -> None:
        for library in texts_in(keywords.get("libraries")):
            self._trace.note_link(library, certain=self.is_certain)
            if library == "cuda" and not self._trace.uses_torch:
                self._trace.note_gpu("cuda", self.where, certain=False)

    def _note_setup(self, name: str, keywords: dict[str, Any]) -> None:
        trace = self._trace
        self._extensions = keywords.get("ext_modules", keywords.get(self.OTHER_KEYWORDS, []))
        if values.truth(self._extensions) is not False or "cffi_modules" in keywords:
            trace.compiles = trace.has_extension = True
        for keyword in _SETUP_KEYWORDS:
            trace.setup_arguments[keyword] = texts_in(keywords.get(keyword))
        # The keyword is that of scikit-build-core's plug-in for setuptools.
        if name.startswith("skbuild") or "cmake_source_dir" in keywords:
            self._handover.programs.add("cmake")
            self._handover.passes_cmake_args = True
            self._handover.directories += texts_in(keywords.get("cmake_source_dir"))

    def _note_program(self, words: list[str]) -> str:
        """Record the program that a command starts, and return its name."""
        if len(words) == 1:
            words = words[0].split()
        program = words[0].rpartition("/")[2] if words else ""
        if program in ("cmake", "make", "nvcc", "hipcc") and not {"--version", "-V"} & set(words):
            self._handover.programs.add(program)
            self._trace.compiles |= len(words) > 1 or program == "make"
            if program == "cmake":
                self._handover.directories += words[1:]
                for word in words:
                    self._note_text(word)
        elif program in ("wget", "curl") or words[:2] == ["git", "clone"]:
            self._note_download(next((word for word in words if "://" in word), ""))
        return program

    def _start_program(self, function: str, words: list[str]) -> Any:
        program = self._note_program(words)
        if program in _PROGRAMS and _PROGRAMS[program] != self._scenario.backend:
            self.fail(f"it needs {program}")
        elif program == "nvcc" and re.search(r"--version|-V\b", " ".join(words)):
            release = self._scenario.toolkit.release
            output = f"nvcc: NVIDIA\nCuda compilation tools, release {release}, V{release}.0\n"
            if function in ("check_output", "getoutput"):
                return output
            return LocalObject({"stdout": output, "returncode": 0})
        return UNKNOWN

    def _note_download(self, url: str) -> None:
        if not values.is_known(url):
            url = ""
        name = url.rpartition("/")[2] or "file"
        self._trace.downloads.setdefault(name, NeededDownload(name=name, url=url, where=self.where))


def _pytorch_values(scenario: Scenario) -> dict[str, Any]:
    is_cuda = scenario.backend == "cuda"
    is_rocm = scenario.backend == "rocm"
    helpers = "torch.utils.cpp_extension"
    version = PackageVersion(f"{scenario.torch.release}.0")
    return {
        "torch.__version__": version,
        "torch.version.__version__": version,
        # A CPU cell is built against the PyTorch on PyPI, which is one for CUDA.
        "torch.version.cuda": None if is_rocm else str(scenario.toolkit.release),
        "torch.version.hip": f"{scenario.toolkit.release}.0" if is_rocm else None,
        f"{helpers}.CUDA_HOME": TOOLKIT_HOME if is_cuda else None,
        f"{helpers}.ROCM_HOME": TOOLKIT_HOME if is_rocm else None,
        f"{helpers}.HIP_HOME": TOOLKIT_HOME if is_rocm else None,
        f"{helpers}.IS_HIP_EXTENSION": is_rocm,
        f"{helpers}.IS_WINDOWS": scenario.os == "windows",
        f"{helpers}.SYCL_HOME": None,
        "torch.version.xpu": None,
    }


def _ask_for_gpu(function: str, scenario: Scenario) -> Any:
    """Answer as a machine would that has one GPU, of the cell's first target."""
    has_gpu = scenario.sees_gpu and bool(scenario.targets)
    answers: dict[str, Any] = {"is_available": has_gpu, "device_count": int(has_gpu)}
    for sm in only_sms(scenario.targets)[:1]:
        major, minor = divmod(sm.number, 10)
        answers["get_device_capability"] = (major, minor)
        answers["get_device_properties"] = LocalObject({"major": major, "minor": minor})
    return answers.get(function, UNKNOWN)
