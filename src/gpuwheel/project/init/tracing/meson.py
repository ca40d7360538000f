"""Follow a meson project, playing the parts of meson's functions and objects."""

import ast
import configparser
import functools
import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing import values
from gpuwheel.project.init.tracing.cmake_conditions import version_key
from gpuwheel.project.init.tracing.evaluator import Evaluator
from gpuwheel.project.init.tracing.expressions import TooManyStepsError
from gpuwheel.project.init.tracing.meson_syntax import parse_meson
from gpuwheel.project.init.tracing.trace import (
    BuildInput,
    NeededDownload,
    Scenario,
    Trace,
    is_file,
    read_script,
)
from gpuwheel.project.init.tracing.values import UNKNOWN, NameScope, OutsideName, as_text, texts_in

_MAKES_TARGET = re.compile(r"(shared_|static_|both_)?librar(y|ies)|shared_module|executable")
_ORDERINGS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_parse = functools.lru_cache(maxsize=500)(parse_meson)


def trace_meson(
    directory: Path, options: Mapping[str, str], scenario: Scenario, trace: Trace
) -> None:
    """Add to the trace what setting up this directory with these -D options would do."""
    reader = _MesonReader(directory, options, scenario, trace)
    try:
        for name in ("meson.options", "meson_options.txt", "meson.build"):
            reader.read(directory / name)
    except (TooManyStepsError, RecursionError):
        trace.unread.setdefault(directory / "meson.build", "it takes too many steps")


class _MesonReader(Evaluator):
    """Meson's objects are external names here, such as "found.cuda" or "feature.auto"."""

    def __init__(
        self, directory: Path, options: Mapping[str, str], scenario: Scenario, trace: Trace
    ) -> None:
        super().__init__(Location(directory / "meson.build"))
        self._top = directory
        self._given = options
        self._options: dict[str, Any] = {}
        self._scenario = scenario
        self._trace = trace
        self._scope = NameScope(self.where.path)
        self._read: set[Path] = set()

    def read(self, path: Path) -> None:
        if path in self._read or not is_file(path):
            return
        self._read.add(path)
        outer = self._scope.path
        self._scope.path = path
        self.run_module(_parse(read_script(path, self._trace)), self._scope)
        self._scope.path = outer

    def external(self, name: str) -> Any:
        return OutsideName(name)

    def note_stop(self, message: str) -> None:
        self._trace.stops[self.where] = message

    def note_value(self, value: Any) -> None:
        for text in texts_in(value, depth=0):
            self._trace.targets.read_flags(text, self.where)
            self._trace.note_path(self._scope.path.parent, text)

    def call_method(
        self, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        if not values.is_known(owner) and not isinstance(owner, list):
            return UNKNOWN
        match (owner, name, arguments):
            case (_, "contains", [item]):
                decision = values.compare(ast.In(), item, owner)
                return UNKNOWN if decision is None else decision
            case (list(), "length", []) if values.is_known(owner):
                return len(owner)
            case (str(), "to_int", []):
                if re.fullmatch(r"[0-9]{1,9}", owner):
                    return int(owner)
                self.fail(f"'{owner}' is not a number")
            case (int(), "to_string", []):
                return str(owner).lower()
            case (str(), "to_lower" | "to_upper", []):
                return owner.lower() if name == "to_lower" else owner.upper()
            case (str(), "format", _):
                for index, argument in enumerate(arguments):
                    owner = owner.replace(f"@{index}@", as_text(argument))
                return values.bounded(owner)
            case (str(), "version_compare", [str() as bound]):
                for sign, ordering in _ORDERINGS.items():
                    if bound.startswith(sign):
                        return ordering(version_key(owner), version_key(bound))
        return super().call_method(owner, name, arguments, keywords)

    def call_external(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        words = texts_in(arguments)
        match (name.split("."), arguments):
            case (["+="], [list() as items, more]):
                return values.bounded(items + (more if isinstance(more, list) else [more]))
            case (["+="], [left, right]):
                return values.arithmetic(ast.Add(), left, right)
            case (["option"], [str() as option]):
                self._declare(option, keywords)
            case (["get_option"], [str() as option]):
                return self._options.get(option, UNKNOWN)
            case (["feature", state, "enabled" | "disabled" | "auto" as asked], []):
                return state == asked
            case (["feature", state, "allowed"], []):
                return state != "disabled"
            case (["project" | "add_languages"], _):
                languages = words[1:] if name == "project" else words
                if "cuda" in map(str.lower, languages):
                    return self._find_toolkit(keywords)
            case (["dependency" | "find_program"], [str() as package, *_]):
                return self._find(name, package, keywords)
            case ([*_, "find_library"], [str() as library]):
                self._trace.note_link(library, certain=self._is_required(keywords))
            case (["found" | "missing" as state, _, "found"], []):
                return state == "found"
            case (["meson", "get_compiler"], ["cuda"]):
                return OutsideName("found.cuda")
            case (["found", "cuda", "version"], []):
                return f"{self._scenario.toolkit.release}.0"
            case (["host_machine" | "build_machine", "system" | "cpu_family" as asked], []):
                return "linux" if asked == "system" else "x86_64"
            case (["import_"], [str() as module]):
                return OutsideName(module)
            case ([*_, "find_installation"], _):
                return OutsideName("python")
            case ([*_, "nvcc_arch_flags"], [_, *wanted]):
                listed = " ".join(texts_in(wanted)) or as_text(UNKNOWN)
                self._trace.targets.read_torch_list(listed.replace(",", " "), self.where)
            case (["subdir"], [str() as directory]):
                self.read(self._scope.path.parent / directory / "meson.build")
            case (["subproject"], [str() as subproject]):
                self._note_wrap(subproject)
            case (["files"], _):
                return words
            case (["error"], _):
                self.fail(" ".join(words))
            case ([*_, function], _) if function == "extension_module":
                self._trace.compiles = self._trace.has_extension = True
            case ([function], _) if _MAKES_TARGET.fullmatch(function):
                self._trace.compiles = True
        return UNKNOWN

    def _declare(self, name: str, keywords: dict[str, Any]) -> None:
        kind = keywords.get("type")
        choices = texts_in(keywords.get("choices"))
        implied = {"boolean": True, "feature": "auto", "combo": "".join(choices[:1])}
        default = keywords.get("value", implied.get(as_text(kind), ""))
        use = self._trace.note_input(BuildInput("meson", name), self.where)
        use.is_declared = True
        use.default = str(default).lower() if kind == "boolean" else ",".join(texts_in(default))
        text = self._given.get(name, use.default)
        if kind == "boolean":
            use.choices = ["true", "false"]
            self._options[name] = text == "true"
        elif kind == "feature":
            use.choices = ["enabled", "disabled"]
            self._options[name] = OutsideName(f"feature.{text}")
        elif kind == "array":
            use.choices = choices
            self._options[name] = [item for item in text.split(",") if item]
        elif kind != "integer":
            use.choices = choices
            self._options[name] = text

    def _is_required(self, keywords: dict[str, Any]) -> bool:
        required = keywords.get("required", True)
        return self.is_certain and required in (True, OutsideName("feature.enabled"))

    def _find_toolkit(self, keywords: dict[str, Any]) -> bool:
        if keywords.get("required") == OutsideName("feature.disabled"):
            return False
        is_there = self._scenario.backend == "cuda"
        if is_there or self._is_required(keywords):
            self._trace.note_gpu("cuda", self.where, certain=self.is_certain)
        if not is_there and self._is_required(keywords):
            self.note_stop("it needs the toolkit")
        return is_there

    def _find(self, function: str, package: str, keywords: dict[str, Any]) -> Any:
        if package.lower() in ("cuda", "nvcc"):
            for module in texts_in(keywords.get("modules")):
                self._trace.note_link(module, certain=self.is_certain)
            return OutsideName("found.cuda" if self._find_toolkit(keywords) else "missing.cuda")
        if function == "dependency" and self._is_required(keywords):
            self._trace.note_link(package, certain=True)
            if not self._note_wrap([*texts_in(keywords.get("fallback")), package][0]):
                self._trace.note_package(package, self.where, certain=True)
        return UNKNOWN

    def _note_wrap(self, name: str) -> bool:
        """Record the download that a subproject's wrap file describes. Say whether it has one."""
        path = self._top / "subprojects" / f"{name}.wrap"
        if not is_file(path):
            return False
        wrap = configparser.ConfigParser(interpolation=None)
        with suppress(configparser.Error):
            wrap.read_string(read_script(path, self._trace))
        keys = dict(wrap[wrap.sections()[0]]) if wrap.sections() else {}
        if is_file(path.parent / keys.get("directory", name) / "meson.build"):
            return True
        for part, label in (("source", name), ("patch", f"{name}-patch")):
            if part == "source" or "patch_url" in keys:
                self._trace.downloads[label] = NeededDownload(
                    name=label,
                    url=keys.get(f"{part}_url", ""),
                    sha256=keys.get(f"{part}_hash", ""),
                    where=Location(path),
                )
        return True
