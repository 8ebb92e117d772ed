"""Digests of the code that makes a result, so that results of different code are never taken for each other."""

from collections.abc import Iterable
from functools import cache
from hashlib import blake2b, file_digest
from pathlib import Path

_SOURCE_SUFFIXES = (".py", ".pxd", ".config")
_FOLDERS = ("emulator", "monitoring", "testbed", "workloads")  # links in a checkout, which a search does not follow


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, lambda: blake2b(path.name.encode() + b"\0")).digest()


def digest_of(files: Iterable[Path]) -> str:
    """Of their names and contents, wherever they lie."""
    each = sorted(map(_digest, files))
    return blake2b(b"".join(each), digest_size=6).hexdigest()


@cache
def code_digest() -> str:
    """Of stepwire's own source. Unlike the version, it changes with every edit."""
    package = Path(__file__).parent
    files = [*package.iterdir(), *(file for folder in _FOLDERS for file in (package / folder).rglob("*"))]
    return digest_of(file for file in files if file.suffix in _SOURCE_SUFFIXES)
