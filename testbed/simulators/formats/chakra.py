"""Chakra execution traces on the wire: a series of protobuf messages, each after its length.

The few fields that matter are read by their numbers, which spares a dependency on generated code.
"""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.tabular import read_bytes
from stepwire.testbed.simulators.formats.text import MAX_BYTES

LOAD, STORE, COMPUTE, SEND, RECEIVE, COLLECTIVE = range(2, 8)
OPS = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all", "reduce_scatter"),
    *("reduce_scatter_block", "barrier"),
)
_INT32, _INT64, _UINT64, _BOOL, _BOOLS, _STRING = 7, 9, 13, 27, 28, 29
# ASTRA-sim reads an attribute of any other type as 0.
_TYPES = {
    **dict.fromkeys(("comm_type", "comm_size", "num_ops"), _INT64),
    **dict.fromkeys(("comm_src", "comm_dst", "comm_tag"), _INT32),
    **{"tensor_size": _UINT64, "is_cpu_op": _BOOL, "involved_dim": _BOOLS, "pg_name": _STRING},
}


@dataclass
class TraceNode:
    id: int = 0
    name: str = ""
    kind: int = 0
    after: list[int] = field(default_factory=list)  # data dependencies: ASTRA-sim follows no others
    duration_us: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise ValueError("a number is cut short")


def _take(data: bytes, length: int, at: int) -> tuple[bytes, int]:
    if at + length > len(data):
        raise ValueError("a message is cut short")
    return data[at : at + length], at + length


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at, value = 0, object()
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 not in (0, 1, 2, 5) or key < 8:
            raise ValueError("this is not protobuf")
        if key & 7 == 0:
            value, at = _varint(data, at)
        else:
            value, at = _take(data, *(_varint(data, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)))
        yield key >> 3, value


def _numbers(value: bytes | int) -> Iterator[int]:
    """A repeated field may be packed or not."""
    at = 0
    while isinstance(value, bytes) and at < len(value):
        number, at = _varint(value, at)
        yield number
    if isinstance(value, int):
        yield value


def _attribute(data: bytes) -> dict[str, Any]:
    fields = dict(_fields(data))
    if (name := fields.get(1, b"").decode(errors="replace")) not in _TYPES:
        return {}
    if name == "involved_dim":
        return {name: [bool(each) for _, some in _fields(fields.get(_BOOLS, b"")) for each in _numbers(some)]}
    value = next((fields[number] for number in (_INT32, _INT64, 11, _UINT64, _BOOL, _STRING) if number in fields), None)
    if name == "pg_name":
        return {name: value.decode(errors="replace") if isinstance(value, bytes) else str(value)}
    if not isinstance(value, int) or value >= 2**63:
        raise ValueError(f"{name} is not a whole number, 0 or more")
    return {name: value}


def _node(data: bytes) -> TraceNode:
    node = TraceNode()
    for number, value in _fields(data):
        if number in (1, 2, 3, 7, 10) and isinstance(value, bytes) != (number in (2, 10)):
            raise ValueError(f"field {number} has the wrong type")
        if number in (1, 3, 7):
            setattr(node, {1: "id", 3: "kind", 7: "duration_us"}[number], value)
        elif number == 2:
            node.name = value.decode(errors="replace")
        elif number == 5:
            node.after += _numbers(value)
        elif number == 10:
            node.attributes |= _attribute(value)
    return node


def read_trace(path: Path) -> list[TraceNode]:
    try:
        data = read_bytes(path, MAX_BYTES)
        if data.startswith(b"\x1f\x8b") and len(data := gzip.open(io.BytesIO(data)).read(MAX_BYTES + 1)) > MAX_BYTES:  # noqa: SIM115
            raise ValueError(f"{path} unpacks to over {MAX_BYTES >> 20} MiB; trace one iteration only")
    except ValueError as error:
        raise InputError(str(error)) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: its compression is damaged ({error}); copy it again") from None
    if data[257:262] == b"ustar":
        raise InputError(f"{path}: this is a tar archive; unpack it, and name the traces inside")
    nodes, at = [], 0
    try:
        _, at = _take(data, *_varint(data, 0))  # the metadata
        while at < len(data):
            message, end = _take(data, *_varint(data, at))
            nodes.append(_node(message))
            at = end
    except (ValueError, AttributeError, TypeError) as error:
        cause = error if isinstance(error, ValueError) else "an attribute has the wrong type"
        raise InputError(f"{path}: byte {at}: {cause}; give a whole Chakra trace") from None
    if not nodes:
        raise InputError(f"{path}: byte {at}: the trace has no nodes; give a whole Chakra trace")
    return nodes


def _packed(*numbers: int) -> bytes:
    data = bytearray()
    for number in numbers:
        while number > 127:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number)
    return bytes(data)


def _field(number: int, value: int | str | bytes | list[bool]) -> bytes:
    if isinstance(value, int):
        return _packed(number << 3, value)
    data = (
        value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else _field(1, _packed(*value))
    )
    return _packed(number << 3 | 2, len(data)) + data


def encode_trace(nodes: Iterable[TraceNode]) -> bytes:
    messages = [_field(1, "0.0.4")]
    for node in nodes:
        own = {1: node.id, 2: node.name, 3: node.kind, 5: _packed(*node.after), 7: node.duration_us}
        attributes = (_field(1, name) + _field(_TYPES[name], value) for name, value in node.attributes.items())
        fields = [_field(*each) for each in own.items() if each[1]] + [_field(10, each) for each in attributes]  # type: ignore[arg-type]
        messages.append(b"".join(fields))
    return b"".join(_packed(len(message)) + message for message in messages)
