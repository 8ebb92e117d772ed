"""Where the virtual engine's kernels are kept, and which of them suit this stepwire and this processor."""

import os
import re
from hashlib import sha256
from pathlib import Path

from stepwire.emulator.engines.kernel_patches import PATCHES
from stepwire.emulator.host.system import libc

CONFIG = Path(__file__).with_name("kernel.config")
_AMX_REGISTER_BYTES = 11008  # CPUID leaf 0xD on Sapphire Rapids
_AT_MINSIGSTKSZ = 51


def cache_folder() -> Path:
    """The user's own folder of built kernels."""
    if given := os.environ.get("STEPWIRE_CACHE"):
        return Path(given).resolve() / "kernels"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepwire" / "kernels"


def shared_folder() -> Path:
    """Where root's builds go, so that one build serves every user of the machine."""
    return cache_folder() if "STEPWIRE_CACHE" in os.environ else Path("/var/cache/stepwire/kernels")


def register_bytes() -> int:
    """The space for a task's saved vector registers. The host refuses to restore them from a smaller buffer.

    It is enough for AMX on every processor, so that all machines run, and test, the same kernel. The host's least
    signal stack holds those registers and under 1 kB besides, which tells when a processor needs still more.
    """
    signal_stack_bytes: int = libc.getauxval(_AT_MINSIGSTKSZ)
    return (
        _AMX_REGISTER_BYTES if signal_stack_bytes <= _AMX_REGISTER_BYTES + 1024 else -(-signal_stack_bytes // 64) * 64
    )


def options() -> list[str]:
    return [line for line in CONFIG.read_text(encoding="utf-8").splitlines() if line.startswith("CONFIG_")]


def _digest() -> str:
    return sha256(repr((sorted(options()), register_bytes(), PATCHES)).encode()).hexdigest()[:12]


def file_name(version: str) -> str:
    """Names a build by its source's version and its configuration."""
    return f"linux-{version}-{_digest()}"


def version_order(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)[:3]]


def cached(version: str = "*") -> Path | None:
    """The newest kernel that was built with today's options and patches. Only finished builds have such names."""
    found = [path for folder in (cache_folder(), shared_folder()) for path in _listed(folder, file_name(version))]
    return max(found, key=version_order, default=None)


def _listed(folder: Path, pattern: str) -> list[Path]:
    return list(folder.glob(pattern)) if os.access(folder, os.R_OK | os.X_OK) else []
