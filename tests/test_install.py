"""The installation scripts, with real pip and stand-in indexes on loopback. scripts/test-fresh is the whole case."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import pytest

from stepwire.emulator.engines.live import namespaces_fix
from tests.support.command import ROOT

pytestmark = pytest.mark.slow
VERSION = re.search(r"torch==([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]


def wheel(folder, name, version, *requirements):
    info = f"{name}-{version}.dist-info"
    with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        archive.writestr(f"{info}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requirements)]))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


@contextmanager
def index(folder, *wheels):
    folder.mkdir()
    for each in wheels:
        wheel(folder, *each)
    argv = [sys.executable, ROOT / "scripts/lib/torch_index.py", folder]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.fixture
def install_torch(tmp_path):
    """Runs the script in a new venv, whose pip has a mirror that, like PyPI, holds only the CUDA build."""
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)

    def install(**settings):
        env = {"PATH": os.defpath, "TMPDIR": tmp_path, "PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}
        env |= {"PIP_INDEX_URL": mirror, "PIP_DISABLE_PIP_VERSION_CHECK": "1", **settings}
        done = subprocess.run([ROOT / "scripts/install-torch", python], env=env, capture_output=True, text=True)
        return done, [path.stem for path in tmp_path.glob("venv/lib/*/site-packages/torch-*.dist-info")]

    with index(tmp_path / "mirror", ("torch", VERSION)) as mirror:
        yield install


def test_the_cpu_build_is_installed_in_one_line_though_pip_has_a_mirror(install_torch, tmp_path):
    wheels = ("torch", f"{VERSION}+cpu", "typing-extensions"), ("typing_extensions", "4.15.0")
    with index(tmp_path / "pytorch", *wheels) as pytorch:
        done, installed = install_torch(STEPWIRE_TORCH_INDEX=pytorch)
    assert (done.returncode, installed) == (0, [f"torch-{VERSION}+cpu"]), done.stderr
    assert (len((done.stdout + done.stderr).splitlines()), list(tmp_path.glob("*.log"))) == (1, [])


def test_the_cuda_build_comes_only_when_asked_for_and_a_failure_keeps_its_log(install_torch, tmp_path):
    with index(tmp_path / "pytorch") as empty:
        done, installed = install_torch(STEPWIRE_TORCH_INDEX=empty)
        assert (done.returncode, installed, "STEPWIRE_TORCH=cuda" in done.stderr) == (3, [], True)
        assert "No matching distribution" in Path(re.search("The whole log is (.*)", done.stderr)[1]).read_text()
        done, installed = install_torch(STEPWIRE_TORCH_INDEX=empty, STEPWIRE_TORCH="cuda")
    assert (done.returncode, installed, "3 GB" in done.stderr) == (0, [f"torch-{VERSION}"], True)


def test_an_optional_package_that_the_system_lacks_stops_nothing():
    script = "source scripts/lib/steps.sh; source scripts/lib/apt.sh; lists_updated=yes; install_optional_packages $0"
    done = subprocess.run(["bash", "-euc", script, "no-such-package"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "has no no-such-package package" in done.stderr) == (0, True)


def test_doctor_names_ubuntus_limit_on_user_namespaces_where_it_is_the_cause(tmp_path):
    (tmp_path / "kernel").mkdir()
    switch = tmp_path / "kernel/apparmor_restrict_unprivileged_userns"
    switch.write_text("1\n")
    assert "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0" in namespaces_fix(1000, tmp_path)
    assert "apparmor" not in namespaces_fix(0, tmp_path)
    switch.write_text("0\n")
    assert "apparmor" not in namespaces_fix(1000, tmp_path)
