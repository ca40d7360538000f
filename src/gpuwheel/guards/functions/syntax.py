"""Parse the body of a C, C++, CUDA or HIP function, and take its expressions apart."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from gpuwheel.guards.functions import conventions

LITERALS = {
    *("number_literal", "string_literal", "concatenated_string", "char_literal"),
    *("raw_string_literal", "true", "false", "null"),
}

_CPLUSPLUS = Language(tree_sitter_cpp.language())
# CUDA and HIP differ from C++ in these two things only, as far as statements go.
_LAUNCH = re.compile(r"<<<[^;]*?>>>")
_MEMORY_SPACE = re.compile(r"\b__(?:shared|device|host|constant|restrict|forceinline)__\b")
# A macro that stands for a whole statement often has no semicolon, which would join it to the next.
_LONE_MACRO = re.compile(
    r"(?m)(?<=[;{}])(\s*\n[ \t]*[A-Z][A-Z0-9_]{3,}(?:\([^()\n]*\))?)[ \t]*$(?!\s*[{=.,;<(])"
)
_CHOICES = ("if_statement", "switch_statement", "catch_clause", "conditional_expression")
_CONSTANT = re.compile(r"-?\d|[A-Z_][A-Z0-9_]*\b|__\w+__$|nullptr$")
_TYPE_OF_RESULT = re.compile(r"Tensor|OK|Ok|\w+_t|(make_)?(tuple|pair)|vector|string|optional")
_HINTS = re.compile(r"(?i)\w*likely|__builtin_expect|static_cast<bool>|bool")


@dataclass(frozen=True)
class Call:
    """A call of a function or a macro, or a macro that stands alone."""

    name: str
    """Without its scopes, its object and its template arguments. It is empty for a lambda."""
    arguments: tuple[Node, ...]
    is_method: bool = False

    @property
    def has_text(self) -> bool:
        """Whether a string literal is among its arguments."""
        return any('"' in text_of(argument) for argument in self.arguments)

    @property
    def only_gives_a_message(self) -> bool:
        """Whether it passes a text, or else only constants, and so probably no data."""
        return self.has_text or all(_CONSTANT.match(text_of(each)) for each in self.arguments)

    @property
    def has_output(self) -> bool:
        """Whether it is given the address of a variable."""
        return any(text_of(argument).startswith("&") for argument in self.arguments)

    @property
    def kind(self) -> conventions.CallKind:
        kind = conventions.kind_of_call(self.name)
        # A function's name alone says little: log_softmax(x) logs nothing.
        is_doubtful = kind in ("report", "throw", "abort") and not conventions.is_standard(
            self.name
        )
        if is_doubtful and not self.name.isupper() and not self.only_gives_a_message:
            return "other"
        # SUCCEED_OR_DIE(call()) checks what the call returns.
        takes_call = self.arguments and self.arguments[0].type == "call_expression"
        if is_doubtful and kind != "report" and takes_call and not self.has_text:
            return "check"
        return kind


@functools.lru_cache(maxsize=2000)
def parse_body(body: str) -> Node | None:
    """Return the block that a body is, with rows counted from its first line."""
    code = _LAUNCH.sub(lambda launch: ".launch" + "\n" * launch[0].count("\n"), body)
    code = _LONE_MACRO.sub(r"\1;", _MEMORY_SPACE.sub("", code))
    root = Parser(_CPLUSPLUS).parse(f"void f() {code}".encode(errors="replace")).root_node
    if root.named_child_count != 1:
        return None
    return root.named_children[0].child_by_field_name("body")


def text_of(node: Node | None) -> str:
    """Return a node's text with its spaces evened out."""
    if node is None or node.text is None:
        return ""
    return " ".join(node.text.decode(errors="replace").split())


def unwrapped(node: Node) -> Node:
    """Take off the brackets, the casts and the hints to the optimiser around an expression."""
    while True:
        inner: Node | None = None
        if node.type in ("parenthesized_expression", "condition_clause"):
            inner = node.named_children[-1] if node.named_child_count else None
        elif node.type == "cast_expression":
            inner = node.child_by_field_name("value")
        elif node.type == "call_expression":
            function = text_of(node.child_by_field_name("function"))
            arguments = _arguments_of(node)
            if arguments and (_HINTS.fullmatch(function) or function.startswith("static_cast")):
                inner = arguments[0]
        if inner is None:
            return node
        node = inner


def constant_truth(node: Node | None) -> bool | None:
    """Return the truth of a condition such as `false` or `0 && "why"`, or None if it can vary."""
    if node is None:
        return None
    node = unwrapped(node)
    operator = text_of(node.child_by_field_name("operator"))
    if node.type in ("true", "string_literal", "concatenated_string"):
        return True
    if node.type == "false":
        return False
    if node.type == "number_literal":
        return text_of(node).rstrip("uUlL") != "0"
    if node.type == "unary_expression" and operator == "!":
        inner = constant_truth(node.child_by_field_name("argument"))
        return None if inner is None else not inner
    if node.type == "binary_expression" and operator == "&&":
        sides = [constant_truth(node.child_by_field_name(side)) for side in ("left", "right")]
        if False in sides:
            return False
    return None


def as_call(node: Node) -> Call | None:
    """Read an expression as a call, leaving off what is streamed into it, as in `LOG(x) << y`."""
    node = unwrapped(node)
    while (
        node.type == "binary_expression" and text_of(node.child_by_field_name("operator")) == "<<"
    ):
        node = node.named_children[0]
    if node.type in ("identifier", "type_identifier", "qualified_identifier"):
        return Call(_last_name(node), ())
    function = node.child_by_field_name("function")
    if node.type != "call_expression" or function is None:
        return None
    return Call(_last_name(function), _arguments_of(node), function.type == "field_expression")


def is_plain_value(node: Node) -> bool:
    """Recognise a literal, a name, or an object that is made from nothing, such as `Tensor()`."""
    if node.type in LITERALS or node.type in ("identifier", "qualified_identifier"):
        return True
    if node.type == "unary_expression":
        return node.named_children[0].type == "number_literal"
    if node.type == "compound_literal_expression":
        return is_plain_value(node.named_children[-1])
    if node.type == "initializer_list":
        return all(is_plain_value(each) for each in node.named_children)
    call = as_call(node) if node.type == "call_expression" else None
    if call is None or call.is_method:
        return text_of(node) == "*this"
    has_data = any(each.type == "identifier" or not is_plain_value(each) for each in call.arguments)
    return bool(_TYPE_OF_RESULT.fullmatch(call.name)) and not has_data


def runs_only_sometimes(block: Node, row: int) -> bool:
    """Say whether what stands in a row of a block depends on a condition at run time."""
    for node in descendants(block):
        if not node.start_point.row <= row <= node.end_point.row:
            continue
        if node.type in _CHOICES and constant_truth(node.child_by_field_name("condition")) is None:
            return True
        call = as_call(node) if node.type == "call_expression" else None
        if call and call.arguments and call.kind in ("check", "assertion"):
            return constant_truth(call.arguments[0]) is None
    return False


def calls_in(node: Node) -> Iterator[Call]:
    """Yield every call within a node, other than those in the body of a lambda."""
    for inner in descendants(node):
        if inner.type == "call_expression" and unwrapped(inner) == inner:
            call = as_call(inner)
            if call:
                yield call


def descendants(node: Node) -> Iterator[Node]:
    """Yield a node and all within it, but for the insides of lambdas."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if node.type != "lambda_expression":
            pending += node.named_children


def _arguments_of(call: Node) -> tuple[Node, ...]:
    arguments = call.child_by_field_name("arguments")
    return tuple(arguments.named_children) if arguments else ()


def _last_name(node: Node) -> str:
    while inner := node.child_by_field_name("field") or node.child_by_field_name("name"):
        node = inner
    name = text_of(node).removeprefix("template ").partition("<")[0]
    return name if name.isidentifier() else ""
