"""What the emulation needs on either engine: a few programs and Python packages."""

import shutil
from collections.abc import Mapping
from importlib.util import find_spec

from stepwire.emulator.engines.engine import Prerequisite
from stepwire.emulator.host.system import tool_path
from stepwire.pinned_torch import pinned_release, torch_problem

_PROGRAMS = {"ip": "iproute2", "tc": "iproute2", "mnexec": "mininet", "ifconfig": "net-tools", "bash": "bash"}


def programs(packages: Mapping[str, str]) -> list[Prerequisite]:
    """Look for each program, given the Debian package that has it."""
    findings = []
    for program, package in packages.items():
        path = shutil.which(program, path=tool_path())
        fix = f"run: sudo apt-get install --no-install-recommends {package}"
        findings.append(Prerequisite(program, path is not None, path or "not found", fix))
    return findings


def common_prerequisites() -> list[Prerequisite]:
    findings = programs(_PROGRAMS)
    for module in ("mininet", "scapy"):
        found = find_spec(module) is not None
        detail = "installed" if found else "not installed"
        findings.append(Prerequisite(f"{module} (Python)", found, detail, "run scripts/setup, or reinstall stepwire"))
    problem = torch_problem()
    fix = f"run scripts/setup, or: pip install torch=={pinned_release()}"
    findings.append(Prerequisite("torch (Python)", problem is None, problem or "installed", fix))
    return findings
