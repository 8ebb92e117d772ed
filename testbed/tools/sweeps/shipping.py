"""Takes the Python files that a scenario names as FILE.py:NAME to a machine that lacks them."""

from pathlib import Path
from typing import Any

import yaml

from stepwire.users_code import file_of, files_named_in

Files = dict[Path, bytes]


def files_of(scenario: str) -> Files:
    return {file: file.read_bytes() for file in files_named_in(yaml.safe_load(scenario)) if file.is_file()}


def unpack(files: Files, folder: Path) -> dict[Path, Path]:
    """Write each file that this machine lacks, or has in another version. Returns where each went."""
    moved = {}
    for number, (file, content) in enumerate(files.items()):
        if not file.is_file() or file.read_bytes() != content:
            moved[file] = folder / str(number) / file.name
            moved[file].parent.mkdir()
            moved[file].write_bytes(content)
    return moved


def with_files_moved(scenario: str, moved: dict[Path, Path]) -> str:
    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        file = file_of(value) if isinstance(value, str) else None
        return value.replace(str(file), str(moved[file]), 1) if file in moved else value

    if not moved:
        return scenario
    return yaml.safe_dump(renamed(yaml.safe_load(scenario)), sort_keys=False, default_flow_style=None, width=110)
