"""CMake's variables, cache and environment, as far as they can be known."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing.cmake_syntax import CmakeArgument
from gpuwheel.project.init.tracing.cmake_text import split_list
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT
from gpuwheel.project.init.tracing.trace import LONGEST_TEXT, BuildInput, Scenario, Trace

_EVERYWHERE = {"CMAKE_SIZEOF_VOID_P": "8", "CMAKE_VERSION": "4.0.0", "CMAKE_GENERATOR": "Ninja"}
_BY_OS = {
    "linux": {
        "UNIX": "1",
        "LINUX": "1",
        "CMAKE_HOST_UNIX": "1",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_HOST_SYSTEM_NAME": "Linux",
        "CMAKE_C_COMPILER_ID": "GNU",
        "CMAKE_CXX_COMPILER_ID": "GNU",
        "CMAKE_COMPILER_IS_GNUCXX": "1",
    },
    "windows": {
        "WIN32": "1",
        "MSVC": "1",
        "CMAKE_HOST_WIN32": "1",
        "CMAKE_SYSTEM_NAME": "Windows",
        "CMAKE_HOST_SYSTEM_NAME": "Windows",
        "CMAKE_C_COMPILER_ID": "MSVC",
        "CMAKE_CXX_COMPILER_ID": "MSVC",
    },
}
# Variables that CMake or a package defines, with a value that depends on the machine.
_SET_ELSEWHERE = re.compile(
    r"\w+_(FOUND|VERSION\w*|(BINARY|SOURCE|INCLUDE|LIBRARY)_DIRS?|LIBRAR(Y|IES)|EXECUTABLE)"
    r"|CMAKE_(C|CXX)_COMPILER|CMAKE_INSTALL_\w+"
)
_INNERMOST_REFERENCE = re.compile(r"(?<!\\)\$(ENV|CACHE)?\{([^${}]*)\}")
_DEEPEST_REFERENCE = 5
_ESCAPES = {"n": "\n", "t": "\t", "\n": "", ";": "\\;"}


def either(first: str, second: str) -> str:
    """Return a value that is unknown, and still has the items of both that it may be."""
    if first == second:
        return first
    return ";".join(dict.fromkeys([*split_list(first), *split_list(second), UNKNOWN_TEXT]))


class CmakeVariables:
    """The state of one configuration. It records each variable that could be set from outside."""

    def __init__(
        self,
        top: Path,
        definitions: Mapping[str, str],
        environment: Mapping[str, str],
        scenario: Scenario,
        trace: Trace,
    ) -> None:
        self.local = {
            **_EVERYWHERE,
            **_BY_OS[scenario.os],
            "CMAKE_SYSTEM_PROCESSOR": scenario.processor,
            "CMAKE_HOST_SYSTEM_PROCESSOR": scenario.processor,
            "CMAKE_SOURCE_DIR": str(top),
        }
        self.cache = {"CMAKE_BUILD_TYPE": "Release", **definitions}
        self.environment = dict(environment)
        self.commands: set[str] = set()
        self.targets: set[str] = set()
        self.where = Location(top / "CMakeLists.txt")
        """The command that is being read."""
        self.is_certain = True
        """Whether that command is certain to run."""
        self._for_parents: list[dict[str, str]] = []
        self._unknown_prefixes: tuple[str, ...] = ()
        self._trace = trace

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Give a function or a subdirectory its own copy of the variables."""
        outer = self.local
        self.local = dict(outer)
        self._for_parents.append({})
        yield
        outer.update(self._for_parents.pop())
        self.local = outer

    def variable(self, name: str) -> str | None:
        if name in self.local:
            return self.local[name]
        if name not in self.cache:
            is_unknown = UNKNOWN_TEXT in name or name.startswith(self._unknown_prefixes)
            if is_unknown or _SET_ELSEWHERE.fullmatch(name):
                return UNKNOWN_TEXT
        if name.isidentifier():
            self._trace.note_input(BuildInput("cmake", name), self.where)
        return self.cache.get(name)

    def value(self, name: str) -> str:
        return self.variable(name) or ""

    def set(self, name: str, value: str) -> None:
        if len(value) > LONGEST_TEXT:
            value = UNKNOWN_TEXT
        if name.startswith("ENV{"):
            self.environment[name[4:-1]] = value
        else:
            self.local[name] = value

    def set_in_parent(self, name: str, value: str) -> None:
        pending = self._for_parents[-1]
        pending[name] = value if self.is_certain else either(pending.get(name, value), value)

    def set_unknown_family(self, prefix: str) -> None:
        """Take every variable that starts with this word for set, to an unknown value."""
        if f"{prefix}_" not in self._unknown_prefixes:
            self._unknown_prefixes += (f"{prefix}_",)

    def declare(self, name: str, default: str, *, force: bool = False) -> None:
        """Make a cache entry, which keeps a value that was given unless it is forced."""
        if force:
            old = self.cache.get(name, default)
            self.cache[name] = default if self.is_certain else either(old, default)
            self.local.pop(name, None)
            return
        self.cache.setdefault(name, default)
        use = self._trace.note_input(BuildInput("cmake", name), self.where)
        if not use.is_declared:
            use.where = self.where
            use.default = default
            use.is_declared = True

    def merge(self, outcomes: Sequence[Mapping[str, str]]) -> None:
        """Take the variables from the branches of an `if` that could not be decided."""
        if not outcomes:
            return
        first = outcomes[0]
        second = outcomes[-1]
        for name in first.keys() | second.keys():
            cached = self.cache.get(name, "")
            self.set(name, either(first.get(name, cached), second.get(name, cached)))

    def expand(self, arguments: Sequence[CmakeArgument]) -> list[CmakeArgument]:
        """Replace the references in a command's arguments, and split the unquoted lists."""
        words = []
        for argument in arguments:
            text = argument.text
            if argument.is_literal:
                words.append(argument)
                continue
            for _ in range(_DEEPEST_REFERENCE):
                if "{" in text and len(text) < LONGEST_TEXT:
                    text = _INNERMOST_REFERENCE.sub(self._referenced, text)
            if "\\" in argument.text:
                text = re.sub(r"(?s)\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text)
            if argument.is_quoted:
                words.append(CmakeArgument(text, is_quoted=True))
            else:
                words += [CmakeArgument(item) for item in split_list(text)]
        return words

    def path(self, text: str) -> Path:
        """Resolve a path against the current source directory."""
        return Path(os.path.normpath(Path(self.value("CMAKE_CURRENT_SOURCE_DIR"), text)))

    def holds(self, test: str, operand: str) -> bool | None:
        if UNKNOWN_TEXT in operand:
            return None
        if test == "DEFINED" and operand.startswith("ENV{"):
            return self._from_environment(operand[4:-1]) is not None
        if test == "DEFINED":
            value = self.variable(operand.removeprefix("CACHE{").removesuffix("}"))
            return None if value == UNKNOWN_TEXT else value is not None
        if test in ("EXISTS", "IS_DIRECTORY"):
            top = Path(self.local["CMAKE_SOURCE_DIR"])
            is_of_project = operand.startswith(str(top.parent.parent))
            return os.path.exists(operand) if is_of_project else None  # noqa: PTH110
        if test == "TARGET":
            # A name with colons is of a package, which may define it.
            return operand in self.targets or (None if "::" in operand else False)
        if test == "COMMAND":
            return operand.lower() in self.commands or None
        return True if test == "POLICY" else None

    def note_comparison(self, name: str, value: str) -> None:
        use = self._trace.inputs.get(BuildInput("cmake", name))
        if use:
            use.choices += [choice for choice in split_list(value) if choice not in use.choices]

    def note_match(self, match: re.Match[str]) -> None:
        for number, text in enumerate([match[0], *match.groups()]):
            self.local[f"CMAKE_MATCH_{number}"] = text or ""

    def _referenced(self, reference: re.Match[str]) -> str:
        if reference[1] == "ENV":
            return self._from_environment(reference[2]) or ""
        return self.value(reference[2])

    def _from_environment(self, name: str) -> str | None:
        self._trace.note_input(BuildInput("env", name), self.where)
        return self.environment.get(name)
