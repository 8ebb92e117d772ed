"""The build's own steps, on a stand-in source whose Makefile does little. scripts/test does the real build."""

import os
import pty
import signal
import subprocess
import tarfile

import pytest

from stepwire.emulator.engines import kernel
from stepwire.emulator.engines.kernel_build import missing_packages
from tests.support.command import stepwire_cli
from tests.support.harness import STEPWIRE
from tests.support.processes import descendants, processes, wait_until

pytestmark = pytest.mark.virtual
MAKEFILE = """\
VERSION = 6
PATCHLEVEL = 12
SUBLEVEL = 3
mrproper:
allnoconfig:
\tcp $(KCONFIG_ALLCONFIG) .config
linux:
\tgrep HOST_FP_SIZE arch/x86/um/user-offsets.c
\t{recipe}
"""
OFFSETS = "DEFINE_LONGS(HOST_FP_SIZE, 2696);\n"


@pytest.fixture
def real_kernel():
    return kernel.cached()


@pytest.fixture
def cache(real_kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWIRE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def source(tmp_path, recipe):
    tree = tmp_path / "linux"
    (tree / "arch/x86/um").mkdir(parents=True, exist_ok=True)
    (tree / "arch/x86/um/user-offsets.c").write_text(OFFSETS)
    (tree / "Makefile").write_text(MAKEFILE.format(recipe=recipe))
    return tree


def test_a_killed_build_leaves_no_kernel_and_the_next_one_works(tmp_path, cache, real_kernel):
    tree = source(tmp_path, "echo half > linux; sleep 100")
    with subprocess.Popen([STEPWIRE, "kernel", "build", "--source", tree]) as build:
        wait_until((cache / "building/linux").exists, "the build is half done")
        family = descendants(build.pid)
        build.send_signal(signal.SIGKILL)
    wait_until(lambda: not family.keys() & processes().keys(), "make is gone", timeout_s=10)
    assert kernel.cached() is None

    with tarfile.open(tmp_path / "linux.tar.gz", "w:gz") as archive:
        archive.add(source(tmp_path, f"cp {real_kernel} linux"), "linux-6.12.3")
    done = stepwire_cli("kernel", "build", "--source", tmp_path / "linux.tar.gz")
    assert done.stdout.strip() == str(kernel.cached())
    assert kernel.cached().name.startswith("linux-6.12.3-")
    assert not (cache / "building").exists()
    assert int((cache / "build.log").read_text().partition("HOST_FP_SIZE, ")[2].partition(")")[0]) >= 11008  # AMX

    again = stepwire_cli("kernel", "build", "--source", source(tmp_path, "false"))
    assert (again.returncode, again.stdout) == (0, done.stdout)
    assert (tree / "arch/x86/um/user-offsets.c").read_text() == OFFSETS


@pytest.mark.parametrize(
    ("recipe", "complaint"), [("echo no compiler; false", "no compiler"), ("cp /bin/false linux", "does not work here")]
)
def test_a_build_that_fails_or_does_not_boot_is_not_cached(tmp_path, cache, recipe, complaint):
    done = stepwire_cli("kernel", "build", "--source", source(tmp_path, recipe))
    assert done.returncode == 1
    assert complaint in done.stderr
    assert kernel.cached() is None


def test_another_configuration_is_another_kernel(tmp_path, monkeypatch):
    (tmp_path / "config").write_text(kernel.CONFIG.read_text() + "CONFIG_BRIDGE=y\n")
    monkeypatch.setattr(kernel, "CONFIG", tmp_path / "config")
    assert kernel.cached() is None


@pytest.mark.parametrize("name", ["missing", "text", "."])
def test_what_is_not_linux_is_refused(tmp_path, cache, name):
    (tmp_path / "text").write_text("hello")
    done = stepwire_cli("kernel", "build", "--source", tmp_path / name)
    assert done.returncode == 2
    assert "Linux source tarball or tree" in done.stderr


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_run_on_a_terminal_offers_to_build_the_kernel(tmp_path, cache, answer):
    if missing_packages():
        pytest.skip("the distribution's source or a compiler is not installed")
    ours, theirs = pty.openpty()
    argv, shown = [STEPWIRE, "run", "incast", "--engine", "virtual"], b""
    with subprocess.Popen(argv, cwd=tmp_path, stdin=theirs, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        try:
            while b"Build it now?" not in shown:
                shown += os.read(ours, 1024)
            os.write(ours, f"{answer}\n".encode())
            if answer == "y":
                wait_until((cache / "building/Makefile").exists, "the source is being unpacked")
            else:
                assert run.wait(60) == 3
                assert b"stepwire kernel build" in os.read(ours, 65536)
        finally:
            run.terminate()
    os.close(ours)
    assert not (tmp_path / "runs").exists()


def test_a_kernel_with_an_earlier_releases_clock_is_not_used(cache):
    cache.mkdir(parents=True)
    (cache / "linux-6.12.3-61da333bfcfa").touch()
    assert kernel.cached() is None
