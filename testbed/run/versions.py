"""What a result depends on, apart from its scenario."""

import platform
from importlib.metadata import version
from pathlib import Path

from stepwire.emulator.engines import kernel
from stepwire.provenance import code_digest, digest_of
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.users_code import files_named_in
from stepwire.workloads.kinds.replay import ReplaySettings
from stepwire.workloads.kinds.script import ScriptSettings


def _users_files(scenario: Scenario) -> set[Path]:
    """Each Python file that the scenario names, a replayed trace, and the modules beside a script."""
    workload = scenario.settings.workload
    files = files_named_in(scenario.settings.model_dump(mode="json", exclude_none=True))
    if isinstance(workload, ScriptSettings):
        script = Path(workload.folder, workload.argv[0])
        files |= {*Path(workload.folder).glob("*.py"), *script.parent.glob("*.py")}
    for each in (workload, *(job.workload for job in scenario.settings.jobs or ())):
        if isinstance(each, ReplaySettings):
            files.update(each.files())
    return {file for file in files if file.is_file()}


def versions_for(scenario: Scenario, engine: str | None) -> dict[str, str]:
    """For a run on this engine, or without one for a prediction."""
    versions = {"stepwire": version("stepwire"), "stepwire's code": code_digest()}
    if files := _users_files(scenario):
        versions["the scenario's code"] = digest_of(files)
    if engine or scenario.recording:
        versions["torch"] = version("torch")
    if engine:
        versions |= {"mininet": version("mininet"), "python": platform.python_version()}
        versions["host kernel"] = platform.release()
    if engine == "virtual" and (guest := kernel.cached()):
        versions["guest kernel"] = guest.name
    return versions
