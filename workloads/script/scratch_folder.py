"""A rehearsal's own view of the script's folder, so that what it writes reaches neither the user nor the next run.

Folders are made afresh, and files are links to the user's. A link becomes a copy just before it is written to.
"""

import os
import shutil
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

_MOST_ENTRIES = 20_000  # beyond these, a folder is one link, as a data set's would be
_WRITES = os.O_WRONLY | os.O_RDWR


def inside(root: Path, path: str | Path) -> Path:
    return root / Path(path).relative_to("/")


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except PermissionError:
        return []


def mirror(folder: Path, root: Path) -> None:
    """Make `folder` appear at its own path under `root`. Its ancestors' other entries are links, so `..` works too."""
    inside(root, folder).mkdir(parents=True)
    for entry in (entry for ancestor in folder.parents for entry in _entries(ancestor)):
        with suppress(FileExistsError):
            inside(root, entry).symlink_to(entry)
    waiting = deque([folder])
    made = 0
    while waiting:
        for entry in _entries(waiting.popleft()):
            own = inside(root, entry)
            made += 1
            is_plain = not (entry.is_symlink() or entry.name.startswith(".") or root.is_relative_to(entry))
            if is_plain and entry.is_dir() and made < _MOST_ENTRIES:
                own.mkdir()
                waiting.append(entry)
            elif entry.suffix == ".py" and os.access(entry, os.R_OK) and entry.is_file():
                shutil.copyfile(entry, own)  # so that a path which is made from `__file__` stays here
            else:
                own.symlink_to(entry)


def copy_on_write(root: Path) -> None:
    """From now on, in this process."""
    import torch

    def detach(target: object) -> None:
        if not isinstance(target, str | os.PathLike):
            return
        path = Path(target).absolute()
        if path.is_symlink() and path.is_file() and path.parent.resolve().is_relative_to(root):
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            shutil.copyfile(path, draft)
            draft.replace(path)

    def before(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES:
            detach(arguments[0])

    def save(obj: object, f: Any, *more: Any, **named: Any) -> None:
        """PyTorch opens the file in C++, unseen by the hook."""
        detach(f)
        original(obj, f, *more, **named)

    sys.addaudithook(before)
    original = torch.save
    vars(torch)["save"] = save
