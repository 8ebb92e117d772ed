"""The JSON Schema of scenarios as people write them. It checks keys and forms, but not whether they fit together."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from stepwire.testbed.scenario.parsing.schema import ScenarioSettings


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """A setting that is converted first also has a short form, such as a preset's name, "3:1" or "auto"."""
        inner = self.generate_inner(schema["schema"])
        return inner if schema["schema"]["type"] == "model-fields" else {"anyOf": [inner, {"type": "string"}]}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}  # every scalar is read as text

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # a default is held in base units, which nobody may write

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def scenario_schema() -> dict[str, Any]:
    schema = ScenarioSettings.model_json_schema(schema_generator=_AsWritten)
    switch = schema["$defs"]["LayoutSwitchSettings"]
    degrees = schema["$defs"]["ParallelSettings"]
    switch.update(properties=switch["properties"] | degrees["properties"], required=[])  # as in `switch_to: {tp: 4}`
    either = {"anyOf": [{"required": ["workload"]}, {"required": ["jobs"]}]}
    return {"$schema": _AsWritten.schema_dialect} | schema | either | {"title": "stepwire scenario"}
