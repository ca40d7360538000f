"""Follow the statements of a Python syntax tree, taking both ways where a condition is unknown.

The tree is never compiled or executed. All that lies outside it is answered by a subclass.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from gpuwheel.core.errors import Location
from gpuwheel.project.init.tracing import values
from gpuwheel.project.init.tracing.expressions import ExpressionEvaluator
from gpuwheel.project.init.tracing.values import (
    UNKNOWN,
    LocalFunction,
    LocalObject,
    NameScope,
    ScriptError,
)

_Flow = Literal["next", "break", "continue", "return", "error"]

_DEEPEST_CALL = 12


class Evaluator(ExpressionEvaluator):
    """The statements of Python, on top of its expressions."""

    def __init__(self, where: Location) -> None:
        super().__init__(where)
        self.classes: list[LocalObject] = []
        self.called: set[ast.AST] = set()
        self.open_tries = 0
        """How many `try` statements would catch an exception here."""
        self._calls: list[ast.AST] = []
        self._returned: list[Any] = []
        self._possible_skips = 0
        """How often a branch that could not be decided would have left a round of a loop."""

    def run_import(self, statement: ast.Import | ast.ImportFrom, scope: NameScope) -> None:
        """Bind the names that an import gives."""

    def note_stop(self, message: str) -> None:
        """Learn that the script would end here with an error."""

    def fail(self, message: str) -> None:
        if self.open_tries or not self.is_certain:
            raise ScriptError(message)
        # Reading goes on, since the error may come of something that was misjudged.
        self.note_stop(message)

    def run_module(self, statements: Sequence[ast.stmt], scope: NameScope) -> None:
        was_certain = self.is_certain
        for statement in statements:
            self._attempt([statement], scope)
            self.is_certain = was_certain

    def call_function(
        self, function: LocalFunction, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        node = function.node
        if node in self._calls or len(self._calls) >= _DEEPEST_CALL:
            return UNKNOWN
        self.called.add(node)
        scope = NameScope(function.scope.path, parent=function.scope)
        self._bind_parameters(node.args, [*function.owner, *arguments], keywords, scope)
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body, scope)

        outer = (self._returned, self.is_certain, self.where)
        returned: list[Any] = []
        self._returned = returned
        self._calls.append(node)
        try:
            if self._run(node.body, scope) != "return":
                returned.append(None)
        except ScriptError:
            if not returned:
                raise
        finally:
            self._calls.pop()
            self._returned, self.is_certain, self.where = outer
        result = returned[0] if returned else UNKNOWN
        for other in returned[1:]:
            result = values.one_of(result, other)
        return scope.names.get(self.YIELDED, result)

    def _bind_parameters(
        self, spec: ast.arguments, arguments: list[Any], keywords: dict[str, Any], scope: NameScope
    ) -> None:
        positional = [*spec.posonlyargs, *spec.args]
        defaults = [
            *zip(reversed(positional), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        bound: dict[str, Any] = {each.arg: UNKNOWN for each in [*positional, *spec.kwonlyargs]}
        for parameter, default in defaults:
            if default:
                bound[parameter.arg] = self.evaluate(default, scope)
        bound.update(zip([each.arg for each in positional], arguments, strict=False))
        if spec.vararg:
            bound[spec.vararg.arg] = tuple(arguments[len(positional) :])
        if spec.kwarg:
            bound[spec.kwarg.arg] = {key: keywords[key] for key in keywords if key not in bound}
        scope.names.update(bound | keywords)

    def _attempt(self, statements: Sequence[ast.stmt], scope: NameScope) -> _Flow:
        try:
            return self._run(statements, scope)
        except ScriptError:
            return "error"

    def _run(self, statements: Sequence[ast.stmt], scope: NameScope) -> _Flow:
        for statement in statements:
            self.where = Location(scope.path, statement.lineno)
            flow = self._run_statement(statement, scope)
            if flow != "next":
                return flow
        return "next"

    def _run_statement(self, statement: ast.stmt, scope: NameScope) -> _Flow:
        match statement:
            case ast.Expr(value) if not isinstance(value, ast.Constant):
                self.evaluate(value, scope)
            case ast.Assign(targets, value):
                result = self.evaluate(value, scope)
                for target in targets:
                    self.assign(target, result, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value, scope), scope)
            case ast.AugAssign(target, operation, value):
                self._run_augmented(target, operation, value, scope)
            case ast.If(test, body, otherwise):
                return self._run_if(
                    values.truth(self.evaluate(test, scope)), body, otherwise, scope
                )
            case ast.For():
                return self._run_for(statement, scope)
            case ast.While(_, body):
                self._run_if(None, body, [], scope)
            case ast.With(items, body):
                for item in items:
                    entered = self.evaluate(item.context_expr, scope)
                    if item.optional_vars:
                        self.assign(item.optional_vars, entered, scope)
                return self._run(body, scope)
            case ast.Match(_, cases):
                for case in cases:
                    self._run_if(None, case.body, [], scope)
            case ast.Try():
                return self._run_try(statement, scope)
            case ast.FunctionDef():
                scope.names[statement.name] = LocalFunction(statement, scope)
            case ast.ClassDef():
                self._define_class(statement, scope)
            case ast.Import() | ast.ImportFrom():
                self.run_import(statement, scope)
            case ast.Global(names):
                scope.global_names.update(names)
            case ast.Return(value):
                result = self.evaluate(value, scope) if value else None
                self._returned.append(result)
                return "return"
            case ast.Raise(ast.Call(_, [message_node, *_])):
                self._fail_with(message_node, scope)
            case ast.Raise():
                self.fail("")
            case ast.Assert(test, message):
                if values.truth(self.evaluate(test, scope)) is False:
                    self._fail_with(message, scope)
            case ast.Break():
                return "break"
            case ast.Continue():
                return "continue"
        return "next"

    def _fail_with(self, message: ast.expr | None, scope: NameScope) -> None:
        with self.quietly():
            text = values.as_text(self.evaluate(message, scope)) if message else ""
        self.fail(text)

    def _run_augmented(
        self, target: ast.expr, operation: ast.operator, value: ast.expr, scope: NameScope
    ) -> None:
        old = self.evaluate(target, scope)
        operand = self.evaluate(value, scope)
        if isinstance(old, list) and isinstance(operation, ast.Add):
            values.call_method(old, "extend", [operand], {})
        else:
            self.assign(target, self.noted(values.arithmetic(operation, old, operand)), scope)

    def _run_if(
        self,
        decision: bool | None,
        body: Sequence[ast.stmt],
        otherwise: Sequence[ast.stmt],
        scope: NameScope,
    ) -> _Flow:
        if decision is not None:
            return self._run(body if decision else otherwise, scope)

        was_certain = self.is_certain
        before = scope.names
        flows = []
        outcomes = []
        for branch in (body, otherwise):
            self.is_certain = False
            scope.names = dict(before)
            flows.append(self._attempt(branch, scope))
            if flows[-1] not in ("error", "return"):
                outcomes.append(scope.names)
        scope.names = before
        if outcomes:
            for name, value in (outcomes[0] | outcomes[-1]).items():
                before[name] = values.one_of(outcomes[0].get(name, value), value)

        # A branch that ends in an error is a guard, which a working build gets past.
        survivors = {flow for flow in flows if flow != "error"}
        self.is_certain = was_certain and len(survivors) < 2
        if len(survivors) > 1 and survivors & {"break", "continue"}:
            self._possible_skips += 1
        return survivors.pop() if len(survivors) == 1 else "next"

    def _run_for(self, loop: ast.For, scope: NameScope) -> _Flow:
        was_certain = self.is_certain
        for item in values.items_of(self.evaluate(loop.iter, scope)):
            self.assign(loop.target, item, scope)
            skips = self._possible_skips
            flow = self._run_if(True if item != UNKNOWN else None, loop.body, [], scope)
            if skips != self._possible_skips:
                continue
            if flow == "return":
                return flow
            if flow == "break":
                break
        else:
            if self._run(loop.orelse, scope) == "return":
                return "return"
        self.is_certain = was_certain and not self._returned
        return "next"

    def _run_try(self, statement: ast.Try, scope: NameScope) -> _Flow:
        """Take a `try` to succeed, unless its body is known to raise."""
        was_certain = self.is_certain
        self.open_tries += len(statement.handlers)
        flow = self._attempt(statement.body, scope)
        self.open_tries -= len(statement.handlers)
        if flow == "error":
            self.is_certain = was_certain
            flow = self._run(statement.handlers[0].body if statement.handlers else [], scope)
        elif flow == "next":
            flow = self._run(statement.orelse, scope)
        self._run(statement.finalbody, scope)
        return flow

    def _define_class(self, statement: ast.ClassDef, scope: NameScope) -> None:
        with self.quietly():
            bases = [self.evaluate(base, scope) for base in statement.bases]
        inner = NameScope(scope.path, parent=scope)
        self._attempt(statement.body, inner)
        for name, value in inner.names.items():
            if isinstance(value, LocalFunction):
                # A method does not see the names of its class.
                inner.names[name] = replace(value, scope=scope)
        defined = LocalObject(inner.names, bases, is_class=True)
        scope.names[statement.name] = defined
        self.classes.append(defined)
