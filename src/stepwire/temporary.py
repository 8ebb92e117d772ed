"""Temporary files and folders that are removed however their process ends, even by SIGKILL."""

import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# It waits for a pipe that only the caller holds to close. A dying child may still be writing, so it tries twice.
_REMOVER = 'read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


@contextmanager
def removed_afterwards(path: Path) -> Iterator[None]:
    """Whatever is at this path goes when the block ends, or its process does."""
    argv = ["/bin/sh", "-c", _REMOVER, "stepwire-remover", str(path.absolute())]
    quiet = subprocess.DEVNULL
    remover = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        yield
    finally:
        remover.communicate()
        if remover.returncode < 0:  # it was killed
            subprocess.run(argv, input=b"")


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new, private folder: among the system's temporary files, or hidden in `parent`."""
    name = f"stepwire-{secrets.token_hex(6)}"
    folder = (parent / f".{name}" if parent else Path(tempfile.gettempdir(), name)).resolve()
    with removed_afterwards(folder):
        folder.mkdir(mode=0o700)
        yield folder
