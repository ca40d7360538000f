"""Follow the statements of one body, to tell whether it does any real work.

Checking arguments, logging, allocating and declaring variables are not work, since a stub often
does those too. Whatever is not understood is taken for work, so that no real function is ever
called a stub for being unusual.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from tree_sitter import Node

from gpuwheel.guards.functions import conventions
from gpuwheel.guards.functions.syntax import (
    LITERALS,
    Call,
    as_call,
    calls_in,
    constant_truth,
    is_plain_value,
    parse_body,
    text_of,
    unwrapped,
)

Failure = Literal["throws", "aborts", "errs"]

_DEEPEST_MACRO = 4
_HAS_NO_EFFECT = {
    *("alias_declaration", "type_definition", "using_declaration", "namespace_alias_definition"),
    *("struct_specifier", "class_specifier", "enum_specifier", "union_specifier", "comment"),
    *("break_statement", "continue_statement", "attribute_declaration"),
}
_LOOPS = {"for_statement", "for_range_loop", "while_statement", "do_statement"}
_TRAP_INSTRUCTION = re.compile(r'[^"]*"\s*(trap|brkpt|s_trap \d+|ud2|int3|int \$3)\s*(\\n)?\s*"')
_VARIABLE = re.compile(r"[a-z_][a-z0-9_]*")
_LASTS_BETWEEN_CALLS = re.compile(r"(static|thread_local) (?!const)")
_ASSEMBLY = re.compile(r"(__)?asm(__)?\b")
_TESTS_FOR_EMPTY = re.compile(r"[=<]= ?(0|nullptr|NULL)\b|empty\(|!\w+(\.(numel|size)\(|\s*[|)])")


@dataclass(frozen=True)
class Behaviour:
    """What a function comes to."""

    kind: Literal["works", "idles"] | Failure
    """One that "errs" returns an error. One that "idles" returns without having done any work."""
    returned: str = ""
    """The expression that it returns in the end, or the constant that this is known to hold."""
    row: int | None = None
    """Where it ends, in lines from the start of its body."""
    is_empty: bool = False
    can_return_early: bool = False
    """Whether some path does work and returns before the end."""
    possible_failure: "Behaviour | None" = None
    """How it ends on another path, if that one fails."""


class Definitions(Protocol):
    """What the project itself says of the names that a body uses."""

    def expansion_of(self, call: Call) -> str | None:
        """Return the statements that a macro stands for, if that is known."""

    def failure_of(self, call: Call) -> Failure | None:
        """Say how a function fails, if it is known to do nothing else."""


def behaviour_of(body: str, parameter_list: str, definitions: Definitions) -> Behaviour:
    """Say what a body, from its opening brace to its closing one, comes to."""
    block = parse_body(body)
    if block is None:
        return Behaviour("works")
    if not block.named_children:
        return Behaviour("idles", is_empty=True)
    follower = _Follower(definitions, parameters=re.findall(r"\w+", parameter_list))
    try:
        ending = follower.follow(block) or Behaviour("idles")
    except RecursionError:
        return Behaviour("works")  # No stub has hundreds of `else if`s.
    if follower.can_succeed or (ending.kind == "idles" and follower.has_worked):
        return Behaviour("works", ending.returned, can_return_early=follower.can_succeed)
    return replace(ending, possible_failure=follower.possible_failure)


@dataclass
class _Follower:
    """One walk through a body. Its methods return a Behaviour where every path has ended."""

    definitions: Definitions
    parameters: list[str]
    has_worked: bool = False
    can_succeed: bool = False
    """Whether some path does work and then returns early."""
    locals: dict[str, str | None] = field(default_factory=dict)
    """Each local variable's constant. It is empty if it has none, and None if it was computed."""
    possible_failure: Behaviour | None = None
    """The last failure on a path that is only sometimes taken."""
    macro_depth: int = 0

    def follow(self, node: Node) -> Behaviour | None:
        kind = node.type
        if kind in _HAS_NO_EFFECT:
            return None
        match kind:
            case "compound_statement" | "else_clause" | "attributed_statement" | "case_statement":
                value = node.child_by_field_name("value")
                return self._follow_all([each for each in node.named_children if each != value])
            case "throw_statement":
                return self._end("throws", node)
            case "return_statement" | "co_return_statement":
                return self._follow_return(node)
            case "if_statement":
                return self._follow_if(node)
            case "try_statement":
                return self._follow_try(node)
            case "declaration":
                self._follow_declaration(node)
                return None
            case "static_assert_declaration":
                # One that always fails is the compiler's to report, when it is instantiated.
                self.has_worked |= "false" in text_of(node.child_by_field_name("condition"))
                return None
            case "expression_statement" | "ERROR" if node.named_child_count <= 1:
                return self._follow_all_expressions(node.named_children)
            case "do_statement" if constant_truth(node.child_by_field_name("condition")) is False:
                return self.follow(node.named_children[0])
            case _ if kind in _LOOPS or kind == "switch_statement":
                self._follow_loop_or_switch(node)
                return None
        self.has_worked = True
        self.can_succeed |= kind in ("goto_statement", "ERROR") or "return" in text_of(node)
        return None

    def _follow_all(self, statements: Sequence[Node]) -> Behaviour | None:
        for statement in statements:
            if ending := self.follow(statement):
                return ending
        return None

    def _end(self, kind: Literal["idles"] | Failure, node: Node, returned: str = "") -> Behaviour:
        return Behaviour(kind, returned, node.start_point.row)

    def _follow_maybe(self, node: Node, condition: Node | None) -> Behaviour | None:
        """Follow a statement that runs only sometimes."""
        had_worked = self.has_worked
        before = dict(self.locals)
        self.has_worked = False
        ending = self.follow(node)
        if ending and ending.kind == "idles":
            # A table gives its answer by where it returns.
            is_answer = ending.returned not in ("", *self.parameters, *self.locals)
            is_shortcut = bool(_TESTS_FOR_EMPTY.search(text_of(condition)))
            self.can_succeed |= self.has_worked or ((had_worked or is_answer) and not is_shortcut)
        elif ending:
            self.possible_failure = ending
        # What is done on the way to an error only cleans up, or writes the message.
        self.has_worked = had_worked or (self.has_worked and not ending)
        for name, value in before.items():
            if self.locals[name] != value:
                self.locals[name] = value if ending else None
        return ending

    def _follow_if(self, node: Node) -> Behaviour | None:
        condition = node.child_by_field_name("condition")
        branches = [node.child_by_field_name(name) for name in ("consequence", "alternative")]
        truth = constant_truth(condition)
        if truth is not None:
            taken = branches[0 if truth else 1]
            return self.follow(taken) if taken else None

        self._follow_operand(condition)
        first, second = [branch and self._follow_maybe(branch, condition) for branch in branches]
        if not first or not second:
            return None
        return first if first.kind == "idles" else second

    def _follow_try(self, node: Node) -> Behaviour | None:
        body, *handlers = node.named_children
        ending = self.follow(body)
        recovers = False
        for handler in handlers:
            if ending and ending.kind == "throws":
                recovers |= not self._follow_maybe(handler.named_children[-1], None)
        return None if recovers else ending

    def _follow_loop_or_switch(self, node: Node) -> None:
        self.has_worked |= node.type in ("while_statement", "do_statement")  # To wait is work too.
        body = node.child_by_field_name("body")
        for part in node.named_children:
            if part != body:
                self._follow_operand(part)
        if body:
            is_switch = node.type == "switch_statement"
            for statement in body.named_children if is_switch else [body]:
                self._follow_maybe(statement, None)
                # A macro in the place of a case has that case's `return` in it.
                self.can_succeed |= is_switch and statement.type != "case_statement"

    def _follow_return(self, node: Node) -> Behaviour:
        if not node.named_children:
            return self._end("idles", node)
        value = unwrapped(node.named_children[0])
        returned = text_of(value)
        if returned in self.locals:
            self.has_worked |= self.locals[returned] is None
            returned = self.locals[returned] or returned
        elif _VARIABLE.fullmatch(returned) and returned not in self.parameters:
            self.has_worked |= value.type == "identifier"  # It fetches a member or a global.
        call = as_call(value) if value.type == "call_expression" else None
        # `Status::Invalid("why")` is an error, whereas `mean_error(a, b)` is a result.
        is_constant = call is None and "(" not in returned
        is_constant |= call is not None and call.only_gives_a_message and call.kind != "check"
        if is_constant and self._names_an_error(returned):
            return self._end("errs", node, returned)

        if not is_plain_value(value):
            ending = self._follow_call(call, node) if call else None
            if ending:
                return ending
            if call and call.kind == "report" and call.has_text:
                return self._end("errs", node, returned)
            self.has_worked = True
        return self._end("idles", node, returned)

    def _names_an_error(self, text: str) -> bool:
        is_variable = text in self.locals or text in self.parameters
        return not is_variable and conventions.is_error_value(text)

    def _follow_declaration(self, node: Node) -> None:
        if text_of(node).startswith("extern "):
            return
        # Macros in a row, with nothing between them, look like a type and a name.
        self.has_worked |= node.has_error or text_of(node).rstrip("; ").replace(" ", "").isupper()
        type_name = text_of(node.child_by_field_name("type")).partition("<")[0].rpartition("::")[2]
        for declarator in node.children_by_field_name("declarator"):
            value = declarator.child_by_field_name("value")
            self._follow_operand(value)
            held = None if _LASTS_BETWEEN_CALLS.match(text_of(node)) else _held_after(value)
            # The parser takes `Type name(argument);` for the declaration of a function.
            has_arguments = value is not None and value.type == "argument_list"
            if has_arguments or declarator.type == "function_declarator":
                self.has_worked |= not conventions.only_prepares(type_name)
                held = None
            name = re.match(r"[*\s]*(\w+)", text_of(declarator))  # A reference is no variable.
            if name:
                self.locals[name[1]] = held

    def _follow_operand(self, node: Node | None) -> None:
        """Follow an expression that is computed for its value."""
        if node is None or self.has_worked:
            return
        for call in calls_in(node):
            only_looks = conventions.only_prepares(call.name)
            only_looks |= conventions.asks_a_question(call.name)
            self.has_worked |= call.has_output or not only_looks

    def _follow_expression(self, node: Node) -> Behaviour | None:
        if _ASSEMBLY.match(text_of(node)):
            if _TRAP_INSTRUCTION.match(text_of(node)):
                return self._end("aborts", node)
            self.has_worked = True
            return None
        if node.type == "comma_expression":
            return self._follow_all_expressions(node.named_children)
        inner = unwrapped(node)
        if inner != node and is_plain_value(inner):
            return None  # As in `(void)unused`.
        if inner.type == "assignment_expression":
            self._follow_assignment(inner)
            return None
        if call := as_call(inner):
            return self._follow_call(call, node)
        if inner.type not in LITERALS:
            self.has_worked = True
        return None

    def _follow_all_expressions(self, expressions: Sequence[Node]) -> Behaviour | None:
        endings = [self._follow_expression(expression) for expression in expressions]
        return next(filter(None, endings), None)

    def _follow_assignment(self, node: Node) -> None:
        target = text_of(node.child_by_field_name("left"))
        value = node.child_by_field_name("right")
        if target in self.locals:
            is_plain = text_of(node.child_by_field_name("operator")) == "="
            self.locals[target] = _held_after(value) if is_plain else None
            self._follow_operand(value)
        elif target not in ("errno", "std::ignore"):
            self.has_worked = True

    def _follow_call(self, call: Call, node: Node) -> Behaviour | None:
        kind = call.kind
        arguments = call.arguments
        if kind == "nothing":
            return None
        if kind in ("check", "assertion"):
            return self._follow_check(call, node) or self._failure_in_macro(call, node)
        if kind == "report" and arguments and text_of(arguments[0]).lower().endswith("fatal"):
            return self._end("aborts", node)  # As in LOG(FATAL).
        if kind == "scope" and arguments and arguments[-1].type == "lambda_expression":
            return self._follow_lambda(arguments[-1])

        if any(";" in text_of(argument) for argument in arguments):
            self.has_worked = self.can_succeed = True  # It is given statements, and will run them.
            return None

        expansion = None if call.is_method else self.definitions.expansion_of(call)
        if expansion is not None:
            had_worked = self.has_worked
            self.has_worked = False
            ending = self._follow_expansion(expansion, node)
            # A macro may end in a call that is not understood. Its name then says more.
            is_settled = ending or not self.has_worked or kind == "other"
            self.has_worked = had_worked or (self.has_worked and kind == "other")
            if is_settled:
                return ending
        if kind == "abort" and not call.is_method:
            return self._end("aborts", node)
        # After real work, a name such as CUDA_POST_ERROR() is likelier to be that of a check.
        if kind == "throw" and not call.is_method and (call.has_text or not self.has_worked):
            return self._end("throws", node)
        # Looking a function up is slow, and a stub calls its helper before any work.
        failure = None if self.has_worked else self.definitions.failure_of(call)
        # An error that is not passed on ends nothing.
        if failure and (failure != "errs" or node.type == "return_statement"):
            return self._end(failure, node)
        self.has_worked |= kind != "report"
        for argument in arguments:
            self._follow_operand(argument)
        return None

    def _failure_in_macro(self, call: Call, node: Node) -> Behaviour | None:
        """Recognise a macro that is named as a check, and yet takes only a message."""
        takes_message = call.arguments and text_of(call.arguments[0]).startswith('"')
        expansion = self.definitions.expansion_of(call) if takes_message else None
        return None if expansion is None else self._follow_expansion(expansion, node)

    def _follow_check(self, call: Call, node: Node) -> Behaviour | None:
        # TORCH_CHECK_WITH and its like take the kind of exception first.
        arguments = call.arguments[1:] if call.name.endswith("_WITH") else call.arguments
        if not arguments:
            self.has_worked |= not call.name.isupper()
            return None
        condition = arguments[0]
        is_error = is_plain_value(condition) and self._names_an_error(text_of(condition))
        truth = constant_truth(condition)
        if condition.type == "identifier":  # As in assert(HAS_TENSOR_CORES).
            value = self.definitions.expansion_of(Call(text_of(condition), ()))
            truth = False if value and value.strip() in ("0", "false") else None
        is_false = truth is False and conventions.wants_truth(call.name)
        # A function such as check_leaks(false) may well take a flag, and no condition.
        takes_condition = call.name.isupper() or call.kind == "assertion" or call.has_text
        if is_error or (is_false and takes_condition):
            aborts = call.kind == "assertion" and not call.name.startswith(("TORCH_", "AT_"))
            return self._end("aborts" if aborts else "throws", node)
        # CUDA_CHECK(cudaMemcpy(...)) does what it checks.
        for inner in calls_in(condition):
            only_asks = conventions.asks_a_question(inner.name)
            only_asks |= inner.is_method and conventions.only_prepares(inner.name)
            self.has_worked |= inner.has_output or not only_asks
        return None

    def _follow_lambda(self, node: Node) -> Behaviour | None:
        body = node.child_by_field_name("body")
        ending = self.follow(body) if body else None
        return ending if ending and ending.kind in ("throws", "aborts") else None

    def _follow_expansion(self, statements: str, node: Node) -> Behaviour | None:
        block = parse_body(f"{{ {statements}; }}")
        if block is None or self.macro_depth >= _DEEPEST_MACRO:
            self.has_worked = True
            return None
        self.macro_depth += 1
        ending = self.follow(block)
        self.macro_depth -= 1
        return ending and Behaviour(ending.kind, ending.returned, node.start_point.row)


def _held_after(value: Node | None) -> str | None:
    """Return what `_Follower.locals` keeps of a variable that is given this value."""
    if value is None:
        return ""
    value = unwrapped(value)
    if is_plain_value(value) and not text_of(value).islower():
        return text_of(value)
    if value.type in LITERALS:
        return text_of(value)
    call = as_call(value) if value.type == "call_expression" else None
    is_allocated = call and re.search(r"(?i)empty|zeros|alloc", call.name)
    return "" if is_allocated else None
