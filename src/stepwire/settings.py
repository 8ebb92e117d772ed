"""The building blocks of scenario settings: a strict, frozen base class, and quantities with units."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from stepwire import units
from stepwire.errors import SettingError

MAX_GPUS = 262_144
_Number = TypeVar("_Number", int, float)


def suggest(word: object, choices: Iterable[str]) -> str:
    """Advice for a misspelt name: the nearest choice, or a list of all of them."""
    names = list(choices)
    near = get_close_matches(str(word).lower(), names, n=1)
    if near:
        return f'did you mean "{near[0]}"?'
    return "use one of: " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def first_problem(error: ValidationError, what: str) -> str:
    """The key and the fault, for a file that a scenario names."""
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    key = ".".join(map(str, getattr(cause, "key", first["loc"]))) or "the file"
    return f"{key}: {cause or first['msg'] + f'; correct the {what}'}"


class Settings(BaseModel):
    """A mapping in a scenario. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise SettingError(str(key), f"unknown key; {suggest(key, cls.model_fields)}")
        return given


def one_or_several(item: Any) -> WrapValidator:
    """Validate a value or a list of them, without the errors of the alternative that was not meant."""
    one = TypeAdapter(item)
    several = TypeAdapter(Annotated[tuple[item, ...], Field(min_length=1)])

    def read(given: Any, usual: Any, info: ValidationInfo) -> Any:
        if given is None:
            return usual(given)
        return (several if isinstance(given, list | tuple) else one).validate_python(given, context=info.context)

    return WrapValidator(read)


def _within(parse: Callable[[object], _Number], least: str, most: str) -> BeforeValidator:
    def read(value: object) -> _Number:
        number = parse(value)
        if not parse(least) <= number <= parse(most):
            raise ValueError(f'"{value}" is impossible; give a value from {least} to {most}')
        return number

    return BeforeValidator(read)


def _like(example: str) -> WithJsonSchema:
    """The JSON Schema of a quantity: a number with its unit, or a plain 0."""
    written = {"type": "string", "pattern": r"^\s*[-+−]?[0-9.][0-9._eE+-]*\s*[^0-9\s.]|^0$"}
    return WithJsonSchema({"anyOf": [written, {"const": 0}], "description": f"Like {example}", "examples": [example]})


def _share(value: object) -> object:
    return units.parse_percent(value) if str(value).rstrip().endswith("%") else value


Size = Annotated[
    int,
    _within(units.parse_size, "1 B", "1 PB"),
    PlainSerializer(partial(units.format_size, exact=True), str),
    _like("1 GiB"),
]
Rate = Annotated[
    float,
    _within(units.parse_rate, "1 kb/s", "1000 Pb/s"),
    PlainSerializer(partial(units.format_rate, exact=True), str),
    _like("400 Gb/s"),
]
Time = Annotated[
    float,
    _within(units.parse_time, "0 s", "24 h"),
    PlainSerializer(partial(units.format_time, exact=True), str),
    _like("1 us"),
]
Distance = Annotated[
    float,
    _within(units.parse_distance, "0 km", "40000 km"),
    PlainSerializer(lambda value: f"{value} km", str),
    _like("400 km"),
]
Decibels = Annotated[
    float,
    _within(units.parse_decibels, "0 dB", "60 dB"),
    PlainSerializer(lambda value: f"{value} dB", str),
    _like("2 dB"),
]
Power = Annotated[
    float,
    _within(partial(units.parse_decibels, unit="dBm"), "-30 dBm", "30 dBm"),
    PlainSerializer(lambda value: f"{value} dBm", str),
    _like("1 dBm"),
]
Percent = Annotated[
    float, _within(units.parse_percent, "0%", "99%"), PlainSerializer(units.format_percent, str), _like("0.1%")
]
Share = Annotated[float, BeforeValidator(_share), Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1, le=MAX_GPUS)]
Rank = Annotated[int, Field(ge=0)]
