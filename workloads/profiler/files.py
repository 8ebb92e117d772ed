"""Finds a profile's files, and streams the JSON in each."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import ijson

from stepwire.progress import report

MAX_BYTES = 4 * 2**30  # of one file, unpacked
_BLOCK_BYTES = 2**22
_SUFFIXES = (".json", ".json.gz", ".gz")
_SIGNS = (b'"traceEvents"', b'"schemaVersion"', b'"distributedInfo"', b'"deviceProperties"')
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_REPORT_EVERY = 50_000  # events


class ProfileError(Exception):
    """The message names the file, and the fix."""


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if stream.peek(3)[:3] == _BYTE_ORDER_MARK:
                stream.read(3)
            yield stream
    except (EOFError, ijson.JSONError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError) as error:
        why = str(error).splitlines()[0].strip(" .")[:100]
        raise ProfileError(f"{path} is cut short or damaged ({why}); copy it again, or record another") from None
    except OSError as error:
        raise ProfileError(f"{path} cannot be read ({error.strerror}); correct the path") from None


def _is_profile(path: Path) -> bool:
    with _opened(path) as stream:
        head = stream.read(2**16)
    return any(sign in head for sign in _SIGNS)


def profiles_in(path: Path) -> list[Path]:
    """The file, or a folder's files at any depth. It is empty if they are something else."""
    if not path.is_dir():
        return [path] if path.is_file() and _is_profile(path) else []
    named = (each for each in path.rglob("*") if each.name.endswith(_SUFFIXES) and not each.name.startswith("."))
    return sorted(each for each in named if each.is_file() and _is_profile(each))


def holds_a_profile(path: Path) -> bool:
    """A file that cannot be read is left for another reader to report."""
    try:
        return bool(profiles_in(path))
    except ProfileError:
        return False


def checked_size(path: Path) -> int:
    """A quick pass, so that a file that is too large or unfinished is refused before it is parsed."""
    with _opened(path) as stream:
        if isinstance(stream, gzip.GzipFile):
            size = 0
            tail = b""
            while size <= MAX_BYTES and (block := stream.read(_BLOCK_BYTES)):
                size += len(block)
                tail = (tail + block)[-4096:]
        else:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(size - 4096, 0))
            tail = stream.read()
    if size > MAX_BYTES:
        raise ProfileError(f"{path} holds over {MAX_BYTES >> 30} GiB; record fewer steps, without with_stack")
    if not tail.rstrip().endswith(b"}"):
        raise ProfileError(f"{path} is cut short; copy it again, or let the profiler finish writing it")
    return size


def distributed_info(path: Path) -> dict[str, Any]:
    with _opened(path) as stream:
        found = next(ijson.items(stream, "distributedInfo", use_float=True), None)
    return found if isinstance(found, dict) else {}


def events_in(path: Path) -> Iterator[dict[str, Any]]:
    size = checked_size(path)
    with _opened(path) as stream:
        for number, event in enumerate(ijson.items(stream, "traceEvents.item", use_float=True)):
            if number % _REPORT_EVERY == _REPORT_EVERY - 1:
                report(f"reading {path.name}", stream.tell() / size)
            if isinstance(event, dict) and event.get("ph") == "X":
                yield event
