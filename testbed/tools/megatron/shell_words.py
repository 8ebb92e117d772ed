"""Expands a shell script's words and works out its tests, without running anything.

An array is its items with blanks between them. Text that only running the script would give is marked as unknown.
"""

import ast
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from tree_sitter import Node

_MARK = "\0"
_UNKNOWN = re.compile(f"{_MARK}([^{_MARK}]*){_MARK}")
_UNSET = re.compile(rf"{_MARK}\$(\w+){_MARK}")
_MAX_CHARACTERS = 2**20
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS = {name: getattr(operator, name[1:]) for name in ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")}
_EXPRESSIONS = ("test_command", "binary_expression", "unary_expression", "parenthesized_expression")


class TooLongError(Exception):
    pass


def source_of(node: Node) -> str:
    return (node.text or b"").decode()


def unknown(what: str) -> str:
    return _MARK + "".join(what.split()) + _MARK


def unknown_in(text: str) -> str | None:
    """The first variable or command that leaves this text unknown."""
    found = _UNKNOWN.search(text)
    return found[1] if found else None


def shown(text: str) -> str:
    return text.replace(_MARK, "")


def _number(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        return int(_ARITHMETIC[type(node.op)](_number(node.left), _number(node.right)))
    raise ValueError


def _split(tokens: Sequence[str], *separators: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token in separators:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _holds(tokens: Sequence[str]) -> bool | None:
    match tokens:
        case ["!", *rest]:
            inner = _holds(rest)
            return None if inner is None else not inner
        case _ if unknown_in("".join(tokens)):
            return None
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [left, "=" | "==" | "!=" as sign, right]:
            return fnmatchcase(left, right) != (sign == "!=")
        case [left, sign, right] if sign in _COMPARISONS:
            is_numeric = all(re.fullmatch(r"-?\d{1,18}", each) for each in (left, right))
            return is_numeric and _COMPARISONS[sign](int(left), int(right))
    return None


def all_hold(results: Sequence[bool | None]) -> bool | None:
    return False if False in results else (None if None in results else True)


def any_holds(results: Sequence[bool | None]) -> bool | None:
    return True if True in results else (None if None in results else False)


class Words:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self.tested_unset: dict[str, None] = {}

    def text(self, node: Node) -> str:
        text = self._expanded(node)
        if len(text) > _MAX_CHARACTERS:
            raise TooLongError
        return text

    def _expanded(self, node: Node) -> str:
        source = source_of(node)
        match node.type:
            case "comment" | '"':
                return ""
            case "raw_string":
                return source[1:-1]
            case "array":
                return " ".join(map(self.text, node.named_children))
            case "simple_expansion":
                return self._value(source[1:])
            case "expansion":
                return self._braced(node)
            case "arithmetic_expansion":
                return self._calculated(self._joined(node).lstrip("$").replace("[", "(").replace("]", ")"))
            case "command_substitution":
                program, _, rest = self._joined(node).strip("$()` ").partition(" ")
                return self._calculated(rest) if program == "expr" else unknown(source)
        return self._joined(node)

    def _joined(self, node: Node) -> str:
        """A node's own text, with its children expanded."""

        def plain(text: bytes) -> str:
            return re.sub(r"\\(.)", lambda escaped: escaped[1].strip("\n"), text.decode(), flags=re.DOTALL)

        source = node.text or b""
        pieces = []
        done = 0
        for child in node.children:
            pieces += [plain(source[done : child.start_byte - node.start_byte]), self.text(child)]
            done = child.end_byte - node.start_byte
        return "".join([*pieces, plain(source[done:])])

    def _value(self, name: str) -> str:
        return self.variables.get(name, unknown(f"${name}"))

    def _braced(self, node: Node) -> str:
        inside = self._joined(node)[2:-1]
        found = re.fullmatch(r"(\w+|[@*])(?:\[([@*]|\d{1,6})\])?(?:(:?)([-=+?])(.*))?", inside, re.DOTALL)
        if found is None:
            return unknown(source_of(node))
        name, index, colon, sign, other = found.groups()
        value = self._value(name)
        if index and index.isdecimal():
            value = "".join(value.split()[int(index) : int(index) + 1])
        is_set = not _UNSET.fullmatch(value) and bool(value or not colon)
        if sign == "+":
            return other if is_set else ""
        if is_set or sign in (None, "?"):
            return value
        if sign == "=":
            self.variables[name] = other
        return other

    def _calculated(self, expression: str) -> str:
        if not unknown_in(expression):
            expression = re.sub(r"[A-Za-z_]\w*", lambda name: self._value(name[0]), expression)
        if missing := unknown_in(expression):
            return unknown(missing)
        try:
            return str(_number(ast.parse(expression.strip(), mode="eval").body))
        except (SyntaxError, ValueError, ZeroDivisionError):
            return unknown(expression)

    def for_a_test(self, node: Node) -> str:
        """As the shell has it, a variable that is not set is empty."""
        text = self.text(node)
        self.tested_unset |= dict.fromkeys(_UNSET.findall(text))
        return _UNSET.sub("", text)

    def _tokens(self, node: Node) -> Iterator[str]:
        if node.type in _EXPRESSIONS:
            for child in node.children:
                yield from self._tokens(child)
        elif node.type not in ("[", "]", "[[", "]]"):
            yield self.for_a_test(node)

    def holds(self, test: Node) -> bool | None:
        """None if that depends on files or commands."""
        alternatives = _split(list(self._tokens(test)), "||", "-o")
        return any_holds([all_hold(list(map(_holds, _split(each, "&&", "-a")))) for each in alternatives])
