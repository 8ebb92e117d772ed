"""Builds the virtual engine's kernel. It enters the cache in one rename, after it has booted and run a program."""

import fcntl
import os
import re
import shutil
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stepwire.emulator.engines import kernel
from stepwire.emulator.engines.engine import Prerequisite, child_process_group, environment, last_lines, require
from stepwire.emulator.engines.kernel_patches import apply_patches
from stepwire.emulator.engines.prerequisites import programs
from stepwire.emulator.engines.virtual import boot_test, processor
from stepwire.errors import InputError, RunError

Progress = Callable[[str, float], None]
PACKAGE = "linux-source-6.12"
_TOOLS = {"make": "make", "gcc": "gcc", "flex": "flex", "bison": "bison", "bc": "bc", "tar": "tar", "xz": "xz-utils"}
_OBJECTS = 590  # about how many files a build compiles, for the progress bar
_UNUSED = "*/drivers/gpu/*.[ch]", "*/drivers/net/*/*.[ch]", "*/sound/*.c", "*/boot/dts/*", "*/Documentation/*/*"
_OLDEST = [6, 1]


def _tarballs() -> list[Path]:
    return [path for path in Path("/usr/src").glob("linux-source-*.tar.*") if path.exists()]


def missing_packages() -> list[str]:
    """The Debian packages that a build from the distribution's source still needs."""
    tools = [_TOOLS[finding.what] for finding in programs(_TOOLS) if not finding.ok]
    return tools + (["libc6-dev"] if "gcc" in tools else []) + ([] if _tarballs() else [PACKAGE])


def install_command(packages: Sequence[str]) -> list[str]:
    as_root = ["sudo"] if os.geteuid() else []
    return [*as_root, "apt-get", "install", "--yes", "--no-install-recommends", *packages]


def _distribution_source() -> Path:
    tarballs = _tarballs()
    fix = f"run: sudo apt-get install --no-install-recommends {PACKAGE}; or give --source"
    require([Prerequisite("kernel source", bool(tarballs), "none in /usr/src", fix)], "build the kernel")
    tested = [path for path in tarballs if path.name.startswith(f"{PACKAGE}.")]
    return max(tested or tarballs, key=kernel.version_order)


def source_version(source: Path) -> str:
    """The Linux version in the top Makefile of a source tree or a tarball."""
    text = ""
    try:
        if source.is_dir():
            text = (source / "Makefile").read_text(errors="replace")
        else:
            with tarfile.open(source, "r|*") as archive:
                for member in archive:
                    if Path(member.name).parts[1:] == ("Makefile",) and (file := archive.extractfile(member)):
                        text = file.read().decode(errors="replace")
                        break
    except (OSError, tarfile.TarError, EOFError) as error:
        raise InputError(f"{source}: cannot be read ({error}); give a Linux source tarball or tree") from None
    found = re.search(r"^VERSION = (\d+)\nPATCHLEVEL = (\d+)\nSUBLEVEL = (\d+)", text, re.MULTILINE)
    if not found:
        raise InputError(f"{source}: this is not Linux's source; give a tarball or tree with Linux's Makefile on top")
    if [int(part) for part in found.groups()] < _OLDEST:
        raise InputError(f"{source}: Linux {'.'.join(found.groups())} is too old; give 6.12, which is the one tested")
    return ".".join(found.groups())


def widen_registers(tree: Path) -> None:
    """Patch the source for AMX. Up to 6.12 the buffer for saved registers has a fixed size that is too small."""
    offsets = tree / "arch/x86/um/user-offsets.c"
    text = offsets.read_text()
    offsets.write_text(re.sub(r"(DEFINE_LONGS\(HOST_FP_SIZE, )\d+", rf"\g<1>{kernel.register_bytes()}", text))


@contextmanager
def _build_folder(cache: Path, progress: Progress) -> Iterator[Path]:
    """An empty folder for one build at a time. Anything that a killed build left there is removed first."""
    work = cache / "building"
    with (cache / "lock").open("w") as lock:
        progress("waiting for other builds", 0)
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _step(argv: Sequence[str], cwd: Path, log: Path, watch: Callable[[], None] = lambda: None) -> None:
    with child_process_group(argv, log, environment(), cwd) as process:
        while True:
            try:
                status = process.wait(0.5)
                break
            except subprocess.TimeoutExpired:
                watch()
    if status:
        raise RunError(f"{' '.join(argv)} failed; its log is {log}\n{last_lines(log)}")


def build(source: Path | None, progress: Progress) -> Path:
    """Return the kernel for this source, or for the distribution's, and build it unless it is cached."""
    require([processor()], "run the virtual engine")
    source = (source or _distribution_source()).resolve()
    progress("reading the source's version", 0)
    version = source_version(source)
    if found := kernel.cached(version):
        return found
    require(programs(_TOOLS), "build the kernel")
    cache = kernel.shared_folder() if os.geteuid() == 0 else kernel.cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    with _build_folder(cache, progress) as tree:
        if found := kernel.cached(version):  # the build that we waited for made it
            return found
        log = cache / "build.log"
        log.write_text(f"building Linux {version} from {source}, at {time.ctime()}\n")
        _compile(source, tree, log, progress)
        progress("booting it once", 0.98)
        if problem := boot_test(tree / "linux"):
            raise RunError(f"the kernel was built, but does not work here: {problem}")
        with (tree / "linux").open("rb") as built:
            os.fsync(built.fileno())
        return (tree / "linux").rename(cache / kernel.file_name(version))


def _compile(source: Path, tree: Path, log: Path, progress: Progress) -> None:
    make = ["make", "ARCH=um", f"-j{len(os.sched_getaffinity(0))}"]
    progress("unpacking the source", 0.01)
    if source.is_dir():  # copied, since the build changes it
        shutil.copytree(source, tree, symlinks=True, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
        _step([*make, "mrproper"], tree, log)
    else:
        unused = (f"--exclude={pattern}" for pattern in _UNUSED)  # half of the tree
        _step(["tar", "--extract", "--no-same-owner", "--strip-components=1", *unused, f"--file={source}"], tree, log)
    widen_registers(tree)
    apply_patches(tree)

    progress("configuring", 0.08)
    shutil.copy(kernel.CONFIG, tree / "stepwire.config")
    _step([*make, "KCONFIG_ALLCONFIG=stepwire.config", "allnoconfig"], tree, log)
    if refused := set(kernel.options()) - set((tree / ".config").read_text().splitlines()):
        raise InputError(f"{source}: this source does not offer {', '.join(sorted(refused))}; use {PACKAGE}")

    def watch() -> None:
        progress("compiling", 0.1 + 0.85 * min(log.read_bytes().count(b"  CC ") / _OBJECTS, 1))

    _step([*make, "linux"], tree, log, watch)
