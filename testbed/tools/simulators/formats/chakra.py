"""Reads and writes Chakra execution traces: a series of protobuf messages, each after its length."""

import gzip
import io
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed, serialize_length_prefixed
from google.protobuf.unknown_fields import UnknownFieldSet

from stepwire.errors import InputError
from stepwire.tabular import read_bytes
from stepwire.testbed.tools.simulators.formats.chakra_schema import GlobalMetadata, Node
from stepwire.testbed.tools.simulators.formats.text import MAX_BYTES

LOAD, STORE, COMPUTE, SEND, RECEIVE, COLLECTIVE = range(2, 8)
OPS = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all", "reduce_scatter"),
    *("reduce_scatter_block", "barrier"),
)


# The field that holds each attribute's value. ASTRA-sim reads a value in any other field as 0.
_VALUE_FIELDS = {
    **dict.fromkeys(("comm_type", "comm_size", "num_ops"), "int64_val"),
    **dict.fromkeys(("comm_src", "comm_dst", "comm_tag"), "int32_val"),
    **{"tensor_size": "uint64_val", "is_cpu_op": "bool_val", "involved_dim": "bool_list", "pg_name": "string_val"},
}


@dataclass
class TraceNode:
    id: int = 0
    name: str = ""
    kind: int = 0
    after: list[int] = field(default_factory=list)  # data dependencies
    duration_us: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    controlled_by: list[int] = field(default_factory=list)  # control dependencies


def _attribute_value(name: str, attribute: Any) -> Any:
    if name == "involved_dim":
        return list(attribute.bool_list.values)
    value = next((value for field, value in attribute.ListFields() if field.name.endswith("_val")), None)
    if name == "pg_name":
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError(f"{name} is not a whole number, 0 or more")
    return value


def _trace_node(node: Any) -> TraceNode:
    # protobuf sets aside a field of the wrong type, and reports nothing.
    for unknown in UnknownFieldSet(node):  # type: ignore[attr-defined]
        if unknown.field_number in node.DESCRIPTOR.fields_by_number:
            raise ValueError(f"field {unknown.field_number} has the wrong type")
    attributes = {attribute.name.decode(errors="replace"): attribute for attribute in node.attr}
    return TraceNode(
        id=node.id,
        name=node.name.decode(errors="replace"),
        kind=node.type,
        after=list(node.data_deps),
        controlled_by=list(node.ctrl_deps),
        duration_us=node.duration_micros,
        attributes={name: _attribute_value(name, each) for name, each in attributes.items() if name in _VALUE_FIELDS},
    )


def _next_message(message_class: Any, stream: io.BytesIO) -> Any:
    try:
        return parse_length_prefixed(message_class, stream)
    except (DecodeError, OverflowError, ValueError):
        raise ValueError("a message is cut short, or this is not protobuf") from None


_GZIP = b"\x1f\x8b"


def read_trace(path: Path) -> list[TraceNode]:
    try:
        data = read_bytes(path, MAX_BYTES)
        if data.startswith(_GZIP):
            with gzip.open(io.BytesIO(data)) as packed:
                data = packed.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"{path} unpacks to over {MAX_BYTES >> 20} MiB; trace one iteration only")
    except ValueError as error:
        raise InputError(str(error)) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: its compression is damaged ({error}); copy it again") from None
    if data[257:262] == b"ustar":
        raise InputError(f"{path}: this is a tar archive; unpack it, and name the traces inside")
    nodes = []
    stream = io.BytesIO(data)
    at = 0
    try:
        _next_message(GlobalMetadata, stream)
        while (at := stream.tell()) < len(data):
            nodes.append(_trace_node(_next_message(Node, stream)))
    except ValueError as error:
        raise InputError(f"{path}: byte {at}: {error}; give a whole Chakra trace") from None
    if not nodes:
        raise InputError(f"{path}: byte {at}: the trace has no nodes; give a whole Chakra trace")
    return nodes


def _attribute(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        value = value.encode()
    elif isinstance(value, list):
        value = {"values": value}
    return {"name": name.encode(), _VALUE_FIELDS[name]: value}


def encode_trace(nodes: Iterable[TraceNode]) -> bytes:
    """Fields that have their default value are left out, as proto3 does."""
    stream = io.BytesIO()
    serialize_length_prefixed(GlobalMetadata(version=b"0.0.4"), stream)
    for node in nodes:
        message = Node(
            id=node.id or None,
            name=node.name.encode() or None,
            type=node.kind or None,
            ctrl_deps=node.controlled_by,
            data_deps=node.after,
            duration_micros=node.duration_us or None,
            attr=[_attribute(name, value) for name, value in node.attributes.items()],
        )
        serialize_length_prefixed(message, stream)
    return stream.getvalue()
