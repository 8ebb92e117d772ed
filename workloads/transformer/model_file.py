"""The `model` key: a preset's name, a config.json, or the shape written out."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, ValidationInfo

from stepwire.settings import first_problem, suggest
from stepwire.workloads.transformer import presets
from stepwire.workloads.transformer.shape import Shape

_MAX_CONFIG_BYTES = 2**20


def _read_config(path: Path) -> Shape:
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError(f"{path} is too large to be a config.json; name the model's config, not its weights")
        return Shape.model_validate(json.loads(path.read_bytes()))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}:{error.lineno}: not JSON ({error.msg}); save the config.json again") from None
    except (OSError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as JSON ({error}); check the file") from None
    except ValidationError as error:
        raise ValueError(f"{path}: {first_problem(error, 'config')}") from None


def _model(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str):
        return given
    if given.lower() in presets.MODELS:
        return presets.MODELS[given.lower()]
    path = (info.context or {}).get("folder", Path()) / Path(given).expanduser()
    for candidate in (path, path / "config.json"):
        if candidate.is_file():
            return _read_config(candidate)
    raise ValueError(f'"{given}" is not a preset, and there is no file {path}; {suggest(given, presets.MODELS)}')


Model = Annotated[Shape, BeforeValidator(_model)]
