"""The Vagrantfile and the files that provisioning writes. The benchmark `lab-vm` boots the VM."""

import json
import os
import re
import shlex
import subprocess

import pytest

from tests.monitoring.watching import monitor
from tests.support.browser import program
from tests.support.command import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("settings", [{}, {"STEPWIRE_CPUS": "2", "STEPWIRE_BOX": "own"}])
def test_the_vagrantfile_is_valid(tmp_path, settings):
    env = os.environ | {"VAGRANT_HOME": str(tmp_path / "vagrant"), "VAGRANT_DOTFILE_PATH": str(tmp_path / "dot")}
    env |= {"VAGRANT_CHECKPOINT_DISABLE": "1", **settings}
    argv = [program("vagrant"), "validate", "--ignore-provider"]
    checked = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True)
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize(("flags", "is_chosen"), [("fpu vmx sse2", True), ("svm", True), ("fpu hypervisor", False)])
def test_kvm_is_chosen_only_on_a_processor_that_has_it(tmp_path, flags, is_chosen):
    (tmp_path / "kvm").touch()
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    test = re.search("^has_kvm = (.*)", (ROOT / "Vagrantfile").read_text(), re.MULTILINE)[1]
    script = "exit " + re.sub("/dev/|/proc/", "", test)
    assert (subprocess.run([program("ruby"), "-e", script], cwd=tmp_path).returncode == 0) == is_chosen


def provision(root):
    subprocess.run([ROOT / "scripts/provision", "--root", root], check=True)


def test_provisioning_writes_a_service_that_starts_and_a_data_source_for_it(tmp_path):
    provision(tmp_path)
    unit = (tmp_path / "etc/systemd/system/stepwire-monitor.service").read_text()
    command = shlex.split(re.search("ExecStart=(.*)", unit)[1])
    assert (command[1], command[4:6]) == ("monitor", ["--host", "127.0.0.1"])
    (source,) = json.loads((tmp_path / "etc/grafana/provisioning/datasources/stepwire.yaml").read_text())["datasources"]
    with monitor(tmp_path / "runs", *command[4:]) as watching:
        assert (source["url"], watching.value("up")) == ("http://127.0.0.1:9465", 1)
    assert "sch_netem" in (tmp_path / "etc/modules-load.d/stepwire.conf").read_text().split()


def test_grafanas_administrator_gets_a_private_password_that_provisioning_again_keeps(tmp_path):
    def password(root):
        provision(root)
        drop_in = (root / "etc/systemd/system/grafana-server.service.d/stepwire.conf").read_text()
        file = root / re.search("EnvironmentFile=/(.*)", drop_in)[1]
        assert file.stat().st_mode & 0o777 == 0o600
        return re.fullmatch(r"GF_SECURITY_ADMIN_PASSWORD=([\w-]{20,})\n", file.read_text())[1]

    assert password(tmp_path / "a") == password(tmp_path / "a") != password(tmp_path / "b")
