"""A user's own code in a scenario, which names it as FILE.py:NAME."""

import runpy
from collections.abc import Collection
from pathlib import Path
from traceback import extract_tb
from typing import Any

from pydantic import ValidationInfo

from stepwire.settings import suggest


def file_of(reference: str) -> Path | None:
    """The file, if the text has that form.

    >>> file_of("ours/mine.py:star"), file_of("ring")
    (PosixPath('ours/mine.py'), None)
    """
    file, _, _ = reference.rpartition(":")
    return Path(file) if file.endswith(".py") else None


def files_named_in(data: Any) -> set[Path]:
    """Anywhere in a scenario's plain data."""
    if isinstance(data, dict | list):
        return {file for each in (data.values() if isinstance(data, dict) else data) for file in files_named_in(each)}
    file = file_of(data) if isinstance(data, str) else None
    return {file} if file else set()


def _name_of(reference: str) -> str:
    return reference.rpartition(":")[2]


def function_or(choices: Collection[str], what: str, given: str, info: ValidationInfo, named: str = "FUNCTION") -> str:
    """For a setting's validator: one of the choices, or a reference with its path made absolute."""
    if given in choices:
        return given
    file = file_of(given)
    if file is None:
        raise ValueError(f'"{given}" is not {what} or FILE.py:{named}; {suggest(given, choices)}')
    folder: Path = (info.context or {}).get("folder", Path())
    return f"{(folder / file).resolve()}:{_name_of(given)}"


def load_named(reference: str) -> Any:
    """Runs the file, which may raise anything."""
    defined = runpy.run_path(str(file_of(reference)))
    name = _name_of(reference)
    if name not in defined:
        own = (key for key, each in defined.items() if getattr(each, "__module__", None) == defined["__name__"])
        raise LookupError(f"the file has no {name}; it has: {', '.join(own) or 'no function or class'}")
    return defined[name]


def failure_in(reference: str, error: BaseException) -> str:
    """What went wrong, with the last line of the user's file that it passed through."""
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename == str(file_of(reference))]
    where = f" at line {frames[-1].lineno}" if frames else ""
    return f"{reference} failed{where} ({type(error).__name__}: {error})"
