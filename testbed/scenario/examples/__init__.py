"""The bundled scenarios and studies. Each scenario's first line says what it shows."""

from pathlib import Path


def examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("studies").glob("*.yaml"))}


def description(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
