"""Megatron's arguments, under the names that its log gives them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stepwire.errors import InputError
from stepwire.testbed.tools.megatron.shell_script import ShellScript
from stepwire.testbed.tools.megatron.shell_words import shown, unknown_in
from stepwire.testbed.tools.simulators.formats.text import TextFile

_LISTED = re.compile(r"(?<![\w.-])([a-z][a-z_0-9]*) +\.{2,} +(.*?)\s*$")
_OPENING = re.compile(r"([a-z][a-z -]*?[ _]size) ?: *(\d+)")
_PADDED = re.compile(r"padded vocab .*new size: (\d+)")
_FLAG = re.compile(r"--([A-Za-z][\w-]*)(?:=(.*))?")
_SHAPES_THE_MODEL = re.compile(r"--(num-layers|hidden-size)\b")
_OTHER_NAMES = {"fp8_format": "fp8", "tensor_parallel_size": "tensor_model_parallel_size"}
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)  # within a text that another shell will run
_OFF = ("None", "False", "[]", "")


class Argument(NamedTuple):
    value: str
    line: int


class Arguments:
    """Remembers which were asked for, so that the rest can be listed as ignored."""

    def __init__(self, file: TextFile, found: Mapping[str, list[Argument]], is_log: bool) -> None:
        self.file = file
        self.is_log = is_log
        self.environment: Mapping[str, str] = {}  # a script's variables
        self._found = found
        self._asked: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def label(self, name: str) -> str:
        return name if self.is_log else f"--{name.replace('_', '-')}"

    def line(self, name: str) -> int:
        return self._found[name][-1].line if name in self else 1

    def error(self, name: str, problem: str) -> InputError:
        return self.file.error(self.line(name), f"{self.label(name)} {problem}")

    def peek(self, name: str) -> str:
        return self._found[name][-1].value if name in self else ""

    def text(self, name: str) -> str | None:
        """None if it is absent or off."""
        self._asked.add(name)
        value = self.peek(name)
        if missing := unknown_in(value):
            fix = f"give it with --var {missing[1:]}=VALUE" if re.fullmatch(r"\$\w+", missing) else "write its value"
            raise self.error(name, f"depends on {missing}, which only running the script would give; {fix}")
        if other := next((each for each in self._found.get(name, ()) if each.value != value), None):
            raise self.error(name, f"is {value} here, and {other.value} on line {other.line}; give the log of one job")
        return None if value in _OFF else value

    def is_on(self, name: str) -> bool:
        if self.is_log:
            return self.text(name) is not None
        self._asked.add(name)
        return self.peek(name) not in _OFF

    def number(self, name: str, least: int = 1) -> int | None:
        value = self.text(name)
        if value is None:
            return None
        return self.file.whole(self.line(name), value.strip("[]"), self.label(name), least)

    def needed(self, name: str) -> int:
        if (value := self.number(name)) is None:
            raise self.error(name, "is missing; give the whole script or log, with any files that it sources")
        return value

    def not_used(self, name: str) -> None:
        """List it as ignored, although it was asked for."""
        self._asked.discard(name)

    def unasked(self) -> Iterator[tuple[str, str]]:
        return ((name, shown(self.peek(name))) for name in self._found if name not in self._asked)


def logged_arguments(file: TextFile) -> Arguments:
    """From the list of arguments, and from the lines that state the sizes. A log may have none of them."""
    found: defaultdict[str, list[Argument]] = defaultdict(list)
    for number, line in enumerate(file.lines, 1):
        if " .." in line and (listed := _LISTED.search(line)):
            found[listed[1]].append(Argument(listed[2], number))
        elif "using world size" in line:
            for name, value in _OPENING.findall(line.partition("using ")[2]):
                found[re.sub("[ -]", "_", name)].append(Argument(value, number))
        elif "padded vocab" in line and (padded := _PADDED.search(line)):
            found["padded_vocab_size"] = [Argument(padded[1], number)]
    return Arguments(file, dict(found), is_log=True)


def _flags(file: TextFile, command: str) -> dict[str, list[Argument]]:
    """As for argparse, the last of a repeated flag counts."""
    values: dict[str, list[str]] = {}
    lines: dict[str, int] = {}
    name = ""
    for word in (each.strip("\"';") for each in _COMMENT.sub("", command).split()):
        if flag := _FLAG.fullmatch(word):
            name = flag[1].replace("-", "_")
            name = _OTHER_NAMES.get(name, name)
            values[name] = [flag[2].strip("\"'")] if flag[2] else []
            lines[name] = file.line_of(f"--{flag[1]}")
        elif word.endswith(".py") or re.fullmatch(r"\d?[|>&].*|<.*", word):
            name = ""
        elif name and word:
            values[name].append(word)
    # A variable that is not set stands for nothing, unless it is a flag's only value.
    known = {name: [word for word in words if not unknown_in(word)] or words for name, words in values.items()}
    return {name: [Argument(" ".join(words) or "True", lines[name])] for name, words in known.items()}


def _training_command(file: TextFile, script: ShellScript) -> str:
    commands = [command for command in script.commands if _SHAPES_THE_MODEL.search(command.text)]
    if not commands:  # a file that only sets the flags, for another to use
        texts = [text for text in script.variables.values() if re.search(r"(^|\s)--\w", text)]
        if any(map(_SHAPES_THE_MODEL.search, texts)):
            return " ".join(texts)
        raise file.error(1, "no --num-layers or --hidden-size was found; give Megatron's launch script, or its log")
    if other := next((each for each in commands if each.text != commands[0].text), None):
        raise file.error(other.line, f"this starts a second job, after that on line {commands[0].line}; keep one")
    return commands[0].text


def read_arguments(file: TextFile, variables: Mapping[str, str], notes: list[str]) -> Arguments:
    logged = logged_arguments(file)
    if "hidden_size" in logged:
        return logged
    script = ShellScript(file, variables, notes)
    command = _training_command(file, script)
    arguments = Arguments(file, _flags(file, command), is_log=False)
    arguments.environment = script.variables
    unset = {shown(word): None for word in command.split() if re.fullmatch(r"\0[^\0]*(ARGS|OPT\w*)\0", word, re.I)}
    if unset:
        notes.append(f"Assumed: {', '.join(unset)} adds no flags. `--var NAME=VALUE` sets a variable.")
    return arguments
