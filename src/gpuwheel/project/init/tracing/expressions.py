"""Work out the value of a Python expression, as far as it can be known."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing import values
from gpuwheel.project.init.tracing.values import (
    UNKNOWN,
    LocalFunction,
    LocalObject,
    NameScope,
    OutsideName,
    ScriptError,
)

_MOST_STEPS = 150_000
# Texts that are passed to these are for people, and do not reach a compiler.
_MESSAGE_FUNCTIONS = {"print", "warn", "warning", "info", "debug", "message", "error"}


class TooManyStepsError(Exception):
    """The script is too long to follow, or never ends."""


class ExpressionEvaluator(ABC):
    """The expressions of Python. A subclass says what lies outside the project."""

    YIELDED = "<yielded>"
    """The name under which a call collects what it yields."""
    OTHER_KEYWORDS = "**"
    """The keyword by which a call is told that it has others, which are unknown."""

    def __init__(self, where: Location) -> None:
        self.where = where
        """The statement that is being read."""
        self.is_certain = True
        """Whether that statement is certain to run."""
        self._is_quiet = False
        self._steps_left = _MOST_STEPS

    @abstractmethod
    def external(self, name: str) -> Any:
        """Return the value of a dotted name from outside the project."""

    @abstractmethod
    def call_external(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Return what a function from outside the project would."""

    @abstractmethod
    def call_function(
        self, function: LocalFunction, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Return what a function of the project would."""

    @abstractmethod
    def note_value(self, value: Any) -> None:
        """Learn of a value that the script makes or uses."""

    @abstractmethod
    def fail(self, message: str) -> None:
        """Raise an exception in the script."""

    def call_method(
        self, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Return what a method of plain data would."""
        return values.call_method(owner, name, arguments, keywords)

    def look_up(self, container: Any, key: Any) -> Any:
        return values.subscript(container, key)

    def compare(self, operation: ast.cmpop, left: Any, right: Any) -> bool | None:
        return values.compare(operation, left, right)

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """Keep values from being noted, where the script only tests or prints them."""
        was_quiet = self._is_quiet
        self._is_quiet = True
        try:
            yield
        finally:
            self._is_quiet = was_quiet

    def noted(self, value: Any) -> Any:
        if not self._is_quiet:
            self.note_value(value)
        return value

    def evaluate(self, node: ast.expr, scope: NameScope) -> Any:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooManyStepsError
        match node:
            case ast.Constant(value):
                return self.noted(value.decode("latin-1") if isinstance(value, bytes) else value)
            case ast.Name(name):
                value = self._read_name(name, scope)
                return self.noted(value) if isinstance(value, OutsideName) else value
            case ast.Attribute(owner, name):
                value = self.attribute(self.evaluate(owner, scope), name)
                return self.noted(value) if isinstance(value, OutsideName) else value
            case ast.Call():
                return self._evaluate_call(node, scope)
            case ast.JoinedStr(parts):
                with self.quietly():
                    texts = [values.as_text(self.evaluate(part, scope)) for part in parts]
                return self.noted(values.bounded("".join(texts)))
            case ast.FormattedValue(value) | ast.Starred(value):
                return self.evaluate(value, scope)
            case ast.List(elements) | ast.Set(elements):
                return self.noted(self._evaluate_all(elements, scope))
            case ast.Tuple(elements):
                return tuple(self._evaluate_all(elements, scope))
            case ast.Dict():
                return self._evaluate_dictionary(node, scope)
            case ast.BinOp(left, operation, right):
                operands = self._evaluate_all([left, right], scope)
                return self.noted(values.arithmetic(operation, *operands))
            case ast.UnaryOp(ast.Not(), operand):
                decision = values.truth(self.evaluate(operand, scope))
                return UNKNOWN if decision is None else not decision
            case ast.UnaryOp(ast.USub(), operand):
                return values.arithmetic(ast.Sub(), 0, self.evaluate(operand, scope))
            case ast.BoolOp():
                return self._evaluate_boolean(node, scope)
            case ast.Compare():
                return self._evaluate_comparison(node, scope)
            case ast.IfExp():
                return self._evaluate_conditional(node, scope)
            case ast.Subscript(container, key):
                return self.look_up(self.evaluate(container, scope), self.evaluate(key, scope))
            case ast.Slice(lower, upper, step):
                return slice(
                    *(part and self.evaluate(part, scope) for part in (lower, upper, step))
                )
            case ast.ListComp(element, loops) | ast.SetComp(element, loops):
                return self._comprehend(element, loops, NameScope(scope.path, parent=scope))
            case ast.GeneratorExp(element, loops):
                return self._comprehend(element, loops, NameScope(scope.path, parent=scope))
            case ast.DictComp(key, value, loops):
                pair = ast.Tuple([key, value])
                pairs = self._comprehend(pair, loops, NameScope(scope.path, parent=scope))
                return self.call_external("dict", [pairs], {})
            case ast.NamedExpr(target, value):
                result = self.evaluate(value, scope)
                self.assign(target, result, scope)
                return result
            case ast.Lambda():
                return LocalFunction(node, scope)
            case ast.Yield(ast.expr() as value):
                scope.names.setdefault(self.YIELDED, []).append(self.evaluate(value, scope))
        return UNKNOWN

    def assign(self, target: ast.expr, value: Any, scope: NameScope) -> None:
        match target:
            case ast.Name(name):
                owner = scope.module if name in scope.global_names else scope
                owner.names[name] = value
            case ast.Tuple(elements) | ast.List(elements):
                items = values.items_of(value)
                if len(items) != len(elements):
                    items = [UNKNOWN] * len(elements)
                for element, item in zip(elements, items, strict=True):
                    self.assign(element, item, scope)
            case ast.Starred(inner):
                self.assign(inner, UNKNOWN, scope)
            case ast.Attribute(owner_node, name):
                holder = self.evaluate(owner_node, scope)
                if isinstance(holder, LocalObject):
                    old = value if self.is_certain else holder.attributes.get(name, value)
                    holder.attributes[name] = values.one_of(old, value)
            case ast.Subscript(container_node, key):
                container = self.evaluate(container_node, scope)
                if isinstance(container, dict | list):
                    with suppress(*values.MISUSE):
                        container[self.evaluate(key, scope)] = value

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, OutsideName):
            return self.external(f"{owner.name}.{name}") if owner.name else UNKNOWN
        if isinstance(owner, NameScope):
            return owner.names.get(name, UNKNOWN)
        if not isinstance(owner, LocalObject):
            return values.data_attribute(owner, name)

        found = owner.find(name)
        if not isinstance(found, LocalFunction) or isinstance(found.node, ast.Lambda):
            return found
        decorators = {ast.unparse(each).rpartition(".")[2] for each in found.node.decorator_list}
        if "staticmethod" in decorators or (owner.is_class and "classmethod" not in decorators):
            return found
        method = replace(found, owner=(owner,))
        if decorators & {"property", "cached_property"}:
            return self.call_function(method, [], {})
        return method

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, LocalFunction):
            return self.call_function(callee, arguments, keywords)
        if isinstance(callee, OutsideName):
            return self.noted(self.call_external(callee.name, arguments, keywords))
        if not isinstance(callee, LocalObject) or not callee.is_class:
            return UNKNOWN

        instance = LocalObject(dict(keywords), [callee])
        for base in callee.ancestors():
            if isinstance(base, OutsideName) and base.name.endswith("Extension"):
                self.call_external(base.name, arguments, keywords)
        self.call(self.attribute(instance, "__init__"), arguments, keywords)
        return instance

    def _read_name(self, name: str, scope: NameScope) -> Any:
        current: NameScope | None = scope
        while current:
            if name in current.names:
                return current.names[name]
            current = current.parent
        return self.external(name)

    def _evaluate_all(self, nodes: Sequence[ast.expr], scope: NameScope) -> list[Any]:
        results = []
        for node in nodes:
            value = self.evaluate(node, scope)
            results += values.items_of(value) if isinstance(node, ast.Starred) else [value]
        return results

    def _evaluate_dictionary(self, node: ast.Dict, scope: NameScope) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value_node in zip(node.keys, node.values, strict=True):
            value = self.evaluate(value_node, scope)
            with suppress(*values.MISUSE), self.quietly():
                result.update({self.evaluate(key, scope): value} if key else value)
        return result

    def _evaluate_call(self, node: ast.Call, scope: NameScope) -> Any:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name in _MESSAGE_FUNCTIONS and not self._is_quiet:
            with self.quietly():
                return self._evaluate_call(node, scope)

        arguments = self._evaluate_all(node.args, scope)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, scope)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif isinstance(value, dict):
                keywords.update({key: item for key, item in value.items() if isinstance(key, str)})
            else:
                keywords[self.OTHER_KEYWORDS] = UNKNOWN

        if not isinstance(node.func, ast.Attribute):
            return self.call(self.evaluate(node.func, scope), arguments, keywords)
        owner = self.evaluate(node.func.value, scope)
        if isinstance(owner, LocalObject | NameScope) or (
            isinstance(owner, OutsideName) and owner.name
        ):
            return self.call(self.noted(self.attribute(owner, name)), arguments, keywords)
        return self.noted(self.call_method(owner, name, arguments, keywords))

    def _evaluate_boolean(self, node: ast.BoolOp, scope: NameScope) -> Any:
        deciding = isinstance(node.op, ast.Or)
        has_unknown = False
        value: Any = UNKNOWN
        for operand in node.values:
            value = self.evaluate(operand, scope)
            decision = values.truth(value)
            if decision is deciding:
                return UNKNOWN if has_unknown and isinstance(value, str) else value
            has_unknown |= decision is None
        return UNKNOWN if has_unknown else value

    def _evaluate_comparison(self, node: ast.Compare, scope: NameScope) -> Any:
        operands = []
        for operand in [node.left, *node.comparators]:
            if isinstance(operand, ast.Constant):
                operands.append(operand.value)
            else:
                operands.append(self.evaluate(operand, scope))
        decisions = list(map(self.compare, node.ops, operands, operands[1:]))
        if False in decisions:
            return False
        return UNKNOWN if None in decisions else True

    def _evaluate_conditional(self, node: ast.IfExp, scope: NameScope) -> Any:
        decision = values.truth(self.evaluate(node.test, scope))
        if decision is not None:
            return self.evaluate(node.body if decision else node.orelse, scope)
        was_certain = self.is_certain
        self.is_certain = False
        try:
            return values.one_of(self.evaluate(node.body, scope), self.evaluate(node.orelse, scope))
        except ScriptError:
            return UNKNOWN
        finally:
            self.is_certain = was_certain

    def _comprehend(
        self, element: ast.expr, loops: Sequence[ast.comprehension], scope: NameScope
    ) -> list[Any]:
        if not loops:
            return [self.evaluate(element, scope)]
        results = []
        for item in values.items_of(self.evaluate(loops[0].iter, scope)):
            self.assign(loops[0].target, item, scope)
            decisions = [values.truth(self.evaluate(test, scope)) for test in loops[0].ifs]
            if False not in decisions:
                results += self._comprehend(element, loops[1:], scope)
        return results
