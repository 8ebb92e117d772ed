"""The part of Chakra's protobuf schema (et_def.proto, version 0.0.4) that stepwire reads and writes.

Text fields are declared as bytes, so that a name that is not UTF-8 does not make a trace unreadable.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# By message, each field's name, number and type. A type in a list is repeated.
_MESSAGES: dict[str, list[tuple[str, int, str | list[str]]]] = {
    "GlobalMetadata": [("version", 1, "bytes")],
    "BoolList": [("values", 1, ["bool"])],
    "AttributeProto": [
        ("name", 1, "bytes"),
        ("int32_val", 7, "int32"),
        ("int64_val", 9, "int64"),
        ("uint32_val", 11, "uint32"),
        ("uint64_val", 13, "uint64"),
        ("bool_val", 27, "bool"),
        ("bool_list", 28, "BoolList"),
        ("string_val", 29, "bytes"),
    ],
    "Node": [
        ("id", 1, "uint64"),
        ("name", 2, "bytes"),
        ("type", 3, "uint32"),
        ("ctrl_deps", 4, ["uint64"]),
        ("data_deps", 5, ["uint64"]),
        ("duration_micros", 7, "uint64"),
        ("attr", 10, ["AttributeProto"]),
    ],
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="et_def.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declared in fields:
            repeated, kind = (True, declared[0]) if isinstance(declared, list) else (False, declared)
            field = message.field.add(name=name, number=number)
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type = _Field.TYPE_MESSAGE
                field.type_name = f".{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
                field.options.packed = repeated
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _message_classes()
GlobalMetadata = _CLASSES["GlobalMetadata"]
Node = _CLASSES["Node"]
