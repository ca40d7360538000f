"""Find and parse the Python files that a build script is made of."""

import ast
import functools
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.project.init.tracing.trace import Trace, is_file


@dataclass(frozen=True)
class ParsedModule:
    """A module's statements, and a hint about the variables that it reads."""

    statements: list[ast.stmt]
    compared: dict[str, list[str]]
    """For each text that may name an environment variable, the texts that it is compared with."""


def find_module(name: str, directories: Iterable[Path]) -> Path | None:
    """Return the file of a dotted name, or its directory if it is a namespace package."""
    places = [directory.joinpath(*name.split(".")) for directory in directories]
    for place in places:
        for candidate in (place / "__init__.py", Path(f"{place}.py")):
            if is_file(candidate):
                return candidate
    for place in places:
        if is_file(next(place.glob("*.py"), place)):
            return place
    return None


def parse_module(path: Path, trace: Trace) -> ParsedModule:
    """Parse a file in the encoding that it declares. A failure is recorded in the trace."""
    trace.scripts.add(path)
    try:
        return _parse(path.read_bytes())
    except OSError as error:
        trace.unread[path] = error.strerror or "it cannot be read"
    except (SyntaxError, ValueError, MemoryError) as error:
        trace.unread[path] = f"this Python cannot parse it: {error}"
    return ParsedModule([], {})


@functools.lru_cache(maxsize=500)
def _parse(source: bytes) -> ParsedModule:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)

    variables_behind: dict[str, list[str]] = defaultdict(list)
    comparisons = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            comparisons.append(node)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            variables_behind[node.targets[0].id] += _texts(node.value)[:1]

    compared: dict[str, list[str]] = defaultdict(list)
    for comparison in comparisons:
        sides = [comparison.left, comparison.comparators[0]]
        if isinstance(comparison.left, ast.Constant):
            sides.reverse()
        subject, choices = sides
        variables = _texts(subject)[:1]
        for inner in ast.walk(subject):
            if isinstance(inner, ast.Name):
                variables += variables_behind.get(inner.id, [])
        for variable in variables:
            compared[variable] += _texts(choices)
    return ParsedModule(tree.body, dict(compared))


def _texts(tree: ast.AST) -> list[str]:
    """Return the string literals in an expression, in the order in which they are written."""
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    constants.sort(key=lambda node: (node.lineno, node.col_offset))
    return [node.value for node in constants if isinstance(node.value, str)]
