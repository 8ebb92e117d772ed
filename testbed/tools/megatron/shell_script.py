"""Follows a launch script's assignments and branches, to find the commands that it would run. Nothing is run."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from stepwire.testbed.tools.megatron.shell_words import TooLongError, Words, all_hold, any_holds, source_of, unknown
from stepwire.testbed.tools.simulators.formats.text import TextFile

_MAX_CHARACTERS = 2**20
_MAX_STATEMENTS = 100_000
_ONLY_PRINT = ("echo", "printf")


class Command(NamedTuple):
    line: int
    text: str


def _line(node: Node) -> int:
    return node.start_point[0] + 1


def _first_error(node: Node) -> Node:
    inner = next((child for child in node.children if child.has_error), None)
    return _first_error(inner) if inner else node


class ShellScript:
    def __init__(self, file: TextFile, given: Mapping[str, str], notes: list[str]) -> None:
        """`given` variables keep their values, whatever the script assigns."""
        self._file = file
        self._given = given
        self._notes = notes
        self._words = Words({"@": "", "*": "", **given})
        self._functions: dict[str, Node] = {}
        self._statements = 0
        self.commands: list[Command] = []
        try:
            self._read(file)
        except (RecursionError, TooLongError):
            raise file.error(1, "the script is too long or too deeply nested; import its log instead") from None
        if self._words.tested_unset:
            names = ", ".join(f"${name}" for name in self._words.tested_unset)
            notes.append(f"Assumed: the script's tests find these unset: {names}. `--var NAME=VALUE` sets one.")

    @property
    def variables(self) -> Mapping[str, str]:
        return self._words.variables

    def _read(self, file: TextFile) -> None:
        if len(file.text) > _MAX_CHARACTERS:
            raise file.error(
                1, "it has no list of Megatron's arguments, and is over 1 MiB; give a script, or a whole log"
            )
        root = Parser(Language(tree_sitter_bash.language())).parse(f"{file.text}\n".encode()).root_node
        if root.has_error:
            problem = "this cannot be read as a shell script, and has no list of Megatron's arguments"
            raise file.error(_line(_first_error(root)), f"{problem}; give a whole script, or its log")
        self._follow(root)

    def _follow_each(self, nodes: Iterable[Node]) -> bool | None:
        results = [self._follow(node) for node in nodes if node.is_named and node.type != "comment"]
        return results[-1] if results else None

    def _follow(self, node: Node) -> bool | None:
        """Returns whether the statement succeeds, where that is known."""
        self._statements += 1
        if self._statements > _MAX_STATEMENTS:
            raise TooLongError
        match node.type:
            case "variable_assignment":
                self._assign(node)
            case "command":
                return self._command(node)
            case "heredoc_body":
                self.commands.append(Command(_line(node), self._words.text(node)))
            case "test_command":
                return self._words.holds(node)
            case "negated_command":
                inner = self._follow_each(node.children)
                return None if inner is None else not inner
            case "list":
                return self._list(node)
            case "if_statement":
                self._branch(node)
            case "case_statement":
                self._case(node)
            case "function_definition":
                self._functions[source_of(node.named_children[0])] = node.named_children[-1]
            case "for_statement":
                self._assign_text(source_of(node.named_children[0]), unknown(f"${source_of(node.named_children[0])}"))
                self._follow(node.named_children[-1])
            case "unset_command":
                for name in node.named_children:
                    self._words.variables.pop(source_of(name), None)
            case _:
                self._follow_each(node.children)
        return None

    def _assign_text(self, name: str, text: str) -> None:
        self._words.variables[name] = self._given.get(name, text)

    def _assign(self, node: Node) -> None:
        name, sign, *value = node.children
        text = "".join(map(self._words.text, value))
        if sign.type == "+=":
            between = " " if value and value[0].type == "array" else ""
            text = self.variables.get(source_of(name), "") + between + text
        self._assign_text(source_of(name), text)

    def _command(self, node: Node) -> bool | None:
        self._follow_each(child for child in node.children if child.type == "variable_assignment")
        words = [self._words.text(child) for child in node.children if child.type != "variable_assignment"]
        program, *arguments = words or [""]
        if program in self._functions:
            outer = {name: value for name, value in self.variables.items() if name.isdecimal() or name in "@*"}
            self._words.variables |= {str(number): word for number, word in enumerate(arguments, 1)}
            self._words.variables |= dict.fromkeys("@*", " ".join(arguments))
            self._follow(self._functions[program])
            self._words.variables |= outer
        elif program in ("source", ".") and arguments:
            self._source(node, arguments[0])
        elif program not in _ONLY_PRINT:
            self.commands.append(Command(_line(node), " ".join(words)))
        return {"true": True, "false": False}.get(program)

    def _source(self, node: Node, name: str) -> None:
        """A folder that the script works out for itself is taken to be the script's own."""
        path = self._file.path.parent / Path(name.rpartition("\0/")[2].replace("\0", ""))
        if path.suffix in (".sh", ".env") and path.is_file():
            self._read(TextFile(path))
        else:
            self._notes.append(f"Ignored: `{source_of(node)}`, which names no .sh or .env file beside the script.")

    def _list(self, node: Node) -> bool | None:
        left, sign, right = (child for child in node.children if child.type != "comment")
        first = self._follow(left)
        is_and = sign.type == "&&"
        if first is None and left.type == "test_command" and right.type != "test_command":
            first = self._assumed_false(node)
        if first is not None and first != is_and:
            return first
        if first is None and not is_and and right.type != "test_command":  # an ordinary command succeeds
            return None
        return (all_hold if is_and else any_holds)([first, self._follow(right)])

    def _assumed_false(self, node: Node) -> bool:
        if any(sign in source_of(node) for sign in ("--", "=")):
            self._notes.append(f"Assumed: the test on line {_line(node)} fails. It depends on files or commands.")
        return False

    def _branch(self, node: Node) -> bool:
        """Follows an `if` or an `elif`. Returns whether its own branch was taken."""
        then = next(number for number, child in enumerate(node.children) if child.type == "then")
        others = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
        holds = self._follow_each(node.children[:then])
        if holds is None:
            holds = self._assumed_false(node)
        if holds:
            self._follow_each(child for child in node.children[then:] if child not in others)
            return True
        for other in others:
            if other.type == "else_clause":
                self._follow(other)
            elif self._branch(other):
                break
        return False

    def _case(self, node: Node) -> None:
        value = self._words.for_a_test(node.named_children[0])
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            if any(fnmatchcase(value, self._words.text(pattern).strip("\"'")) for pattern in patterns):
                self._follow_each(child for child in item.children if child not in patterns)
                return
