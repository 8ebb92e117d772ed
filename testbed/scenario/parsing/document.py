"""YAML as plain data that remembers where each value came from.

Every scalar stays text until a setting reads it. So a GPU called `no` or `007` keeps its name.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from stepwire.errors import InputError
from stepwire.tabular import decoded

Key = tuple[str | int, ...]
MAX_BYTES = 4 * 2**20
MAX_VALUES = 500_000  # with aliases expanded
MAX_DEPTH = 32
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
# What word processors and web pages put in place of spaces and quotation marks.
_TYPOGRAPHY = str.maketrans({"\xa0": " ", "\u202f": " ", "\u201c": '"', "\u201d": '"'})


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


class CommandLineOverrides(dict[str, Any]):
    """Overrides whose errors speak of `--set`."""


@dataclass
class Document:
    origin: str
    data: Any = None
    places: dict[Key, str] = field(default_factory=dict)

    def message(self, key: Key, problem: str) -> str:
        """An error message: the nearest known file and line for the key, the key, and the problem."""
        known = (key[:length] for length in range(len(key), -1, -1))
        place = next((self.places[start] for start in known if start in self.places), self.origin)
        return ": ".join(filter(None, (place, dotted(key), problem)))

    def error(self, key: Key, problem: str) -> InputError:
        return InputError(self.message(key, problem), key)

    def override(self, path: str, value: object, given_by: str) -> None:
        """Set `a.b`, or `a.2.b` in a list. Text is read as YAML."""
        origin = f"{given_by} {path}"
        key: Key = ()
        parts = path.replace("[", ".").replace("]", "").split(".")
        parent = self.data
        for depth, part in enumerate(parts, 1):
            step: str | int = part
            if isinstance(parent, list):
                if not part.isdecimal() or int(part) >= len(parent):
                    raise InputError(f"{origin}: {dotted(key)} is a list; give a position from 0 to {len(parent) - 1}")
                step = int(part)
            elif not isinstance(parent, dict):
                raise InputError(f"{origin}: {dotted(key)} has no keys inside it; set it whole")
            key += (step,)
            if depth == len(parts):
                parent[step] = parse_yaml(value, origin).data if isinstance(value, str) else value
            elif isinstance(parent, dict) and parent.get(step) is None:
                parent[step] = {}
                self.places[key] = given_by
            parent = parent[step]
        self.places = {old: place for old, place in self.places.items() if old[: len(key)] != key} | {key: given_by}


def read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name a scenario file") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: the file is larger than {MAX_BYTES >> 20} MiB; name a scenario file")
    return parse_yaml(decoded(raw), str(path))


def _check_limits(text: str, origin: str) -> None:
    """Check depth and length while the text is parsed, so that an oversized document is never built."""
    depth = 0
    values = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if isinstance(event, yaml.NodeEvent):
            values += 1
        if depth > MAX_DEPTH + 1:
            raise InputError(f"{origin}: it is nested more than {MAX_DEPTH} deep; flatten it")
        if values > 2 * MAX_VALUES:  # keys count too
            raise InputError(f"{origin}: it has over {MAX_VALUES:,} values; use fewer")


def parse_yaml(text: str, origin: str) -> Document:
    document = Document(origin)
    try:
        text = text.translate(_TYPOGRAPHY).replace("\t", "  ")
        _check_limits(text, origin)
        node = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own
            raise InputError(f"{origin}: it is nested more than {MAX_DEPTH} deep; flatten it") from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        what = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{origin}:{line}: not valid YAML ({what}); check indentation, colons and brackets") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{origin}: this is not a text file; name a scenario in YAML") from None
    if node is not None:
        document.places[()] = f"{origin}:{node.start_mark.line + 1}"
        document.data = _Converter(document).convert(node, (), depth=0)
    return document


class _Converter:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = 0

    def convert(self, node: yaml.Node, key: Key, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
            raise self._document.error(key[:2], f"with its aliases expanded it is over {limits}; use fewer")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._locate((*key, index), item)
            return [self.convert(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        return None if node.tag == _NULL else node.value

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for merged in (value for name, value in node.value if name.tag == _MERGE):
            for source in reversed(merged.value) if isinstance(merged, yaml.SequenceNode) else (merged,):
                if not isinstance(source, yaml.MappingNode):
                    raise self._document.error(key, "<< merges mappings only; give it an alias of one")
                result |= self.convert(source, key, depth + 1)
        lines: dict[str, int] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self._document.error(key, "a key must be a plain word; check the brackets")
            if name.tag != _MERGE:
                inner = (*key, name.value)
                self._locate(inner, name)
                if name.value in lines:
                    raise self._document.error(inner, f"given twice, first on line {lines[name.value]}; keep one")
                lines[name.value] = name.start_mark.line + 1
                result[name.value] = self.convert(value, inner, depth + 1)
        return result

    def _locate(self, key: Key, node: yaml.Node) -> None:
        self._document.places[key] = f"{self._document.origin}:{node.start_mark.line + 1}"
