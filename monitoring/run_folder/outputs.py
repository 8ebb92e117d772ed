"""Checks on where a command writes. A file that the user did not name is replaced only by a newer one of its kind."""

from pathlib import Path

from stepwire.errors import InputError

PAGE_MARK = " · stepwire</title>".encode()
PLOT_MARK = b"drawn by stepwire"
_PAGE_SUFFIXES = ("", ".html", ".htm")


def check_named(path: Path, option: str) -> None:
    """The user named this file, so it may be replaced. Its place must exist."""
    if path.is_dir():
        raise InputError(f"{option}: {path} is a folder; name a file in it")
    if not path.parent.is_dir():
        raise InputError(f"{option}: there is no folder {path.parent}; make it, or name another")


def check_named_page(path: Path, option: str) -> None:
    check_named(path, option)
    if path.suffix.lower() not in _PAGE_SUFFIXES:
        raise InputError(f"{option}: the page is HTML, and {path.name} would not say so; end its name with .html")


def check_plots_folder(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"--plots: {folder} is a file; name a folder")


def check_unnamed(path: Path, mark: bytes, fix: str) -> None:
    """stepwire chose this name. Each file of the kind that goes there holds `mark`."""
    if path.exists() and not (path.is_file() and mark in path.read_bytes()):
        raise InputError(f"{path} holds something else, and would be replaced; {fix}")
