"""The settings of the `script` and `train` workloads."""

import ast
import json
import re
import shlex
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from stepwire.errors import SettingError
from stepwire.settings import Count
from stepwire.workloads.fake.recording import record_on_fake_tensors
from stepwire.workloads.kinds.trace_use import ChargedSettings, TraceSettings
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Plan
from stepwire.workloads.script.program import Program
from stepwire.workloads.script.recording import Recording, record
from stepwire.workloads.script.rehearsal import FAKE_OFFER, rehearse
from stepwire.workloads.trace.trace import Trace
from stepwire.workloads.transformer.compute import GpuSettings

_BUNDLED_FOLDER = Path(__file__).parents[1] / "script" / "examples"
_BUNDLED = "bundled:"  # before a script's name, so that a stored scenario finds it in any installation
_ANY_INSTALLATION = "workloads/script/examples"  # scenarios from 0.1.0 hold a bundled script's whole path
_MAX_RANKS = 256
_TRACED_ITERATIONS = 6  # of a script that is only replayed
_DDP_WARMUP = 2  # it rebuilds its buckets in the second step


def scenario_folder(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")).resolve()


def _command(words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    words = words[1:] if re.fullmatch(r"python[\d.]*", Path(words[0]).name) else words
    if words[:1] == ("-m",) and words[1:]:
        return words
    if not words or words[0].startswith("-") or Path(words[0]).name == "torchrun":
        raise ValueError('give only the script and its own arguments, like [train.py, --steps, "5"]')
    own = scenario_folder(info) / Path(words[0]).expanduser()
    name = own.name.removeprefix(_BUNDLED)
    is_in_an_installation = own.parent.match(_ANY_INSTALLATION)
    if own.is_file() and not is_in_an_installation:
        return str(own), *words[1:]
    if (is_in_an_installation or words[0] == own.name) and (_BUNDLED_FOLDER / name).is_file():
        return _BUNDLED + name, *words[1:]
    raise ValueError(
        f"there is no file {scenario_folder(info) / words[0]}; give the script's path relative to the scenario"
    )


def _code_of(script: Path) -> str:
    """Without its comments, which must change nothing. The rehearsal reports a script that is not Python."""
    try:
        return ast.unparse(ast.parse(script.read_bytes()))
    except (SyntaxError, ValueError, RecursionError):
        return ""


def _version_of(program: Program) -> object:
    """Any Python file beside the script may be part of it."""
    beside = () if program.argv[0] == "-m" else Path(program.argv[0]).parent.glob("*.py")
    return tuple(sorted((path, path.stat().st_mtime_ns) for path in beside))


_TOY = GpuSettings(peak_tflops=0.1)  # on which the small model's step takes milliseconds, and not nanoseconds


class RehearsedSettings(ChargedSettings):
    """A workload that is a real program."""

    kind: str

    def runs_on_the_fabric(self, cluster: Cluster) -> bool:
        """Whether the program itself makes the calls, through gloo. If not, its trace is replayed."""
        return True

    @abstractmethod
    def record(self, cluster: Cluster, warmup: int | None, iterations: int | None) -> Recording:
        """Rehearse the program. `warmup` and `iterations` are None unless the scenario gives them."""

    def _record(self, program: Program, warmup: int | None, iterations: int | None, flop_s: float | None) -> Recording:
        if len(program.server_of) > _MAX_RANKS:
            problem = f"a real program is run on every rank, so it takes at most {_MAX_RANKS} GPUs"
            raise SettingError("kind", f"{problem}; {FAKE_OFFER if self.kind == 'script' else 'use fewer'}")
        max_steps = iterations and iterations + (_DDP_WARMUP if warmup is None else warmup)
        try:
            rehearsal = rehearse(program, max_steps, flop_s is None, _version_of(program))
            spare = max(rehearsal.steps - (iterations or 1), 0)
            warmup = min(_DDP_WARMUP if warmup is None else warmup, spare)
            return record(program, replace(rehearsal, flop_s=flop_s, warmup=warmup))
        except ValueError as error:
            raise SettingError((), str(error)) from None


class ScriptSettings(TraceSettings, RehearsedSettings, WorkloadSettings):
    kind: Literal["script"]
    tensors: Literal["real", "fake"] = "real"
    step: Count | None = None  # that is recorded on fake tensors
    command: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given),
        Field(min_length=1),
        AfterValidator(_command),
    ]
    folder: Annotated[str, AfterValidator(lambda given, info: str((scenario_folder(info) / given).resolve()))] = Field(
        default=".", validate_default=True
    )

    @model_validator(mode="after")
    def _bundled_scripts_need_no_folder(self) -> Self:
        return self.model_copy(update={"folder": "/"}) if self.command[0].startswith(_BUNDLED) else self

    @property
    def argv(self) -> tuple[str, ...]:
        script, *arguments = self.command
        if script.startswith(_BUNDLED):
            return str(_BUNDLED_FOLDER / script.removeprefix(_BUNDLED)), *arguments
        return self.command

    def _program(self, cluster: Cluster) -> Program:
        if not Path(self.folder).is_dir():
            raise SettingError("folder", f"there is no folder {self.folder}; give one that the script can run in")
        source = "optim" if self.command[0] == "-m" else _code_of(Path(self.argv[0]))
        return Program(self.argv, self.folder, tuple(cluster.server_of), cluster.seed, source)

    def runs_on_the_fabric(self, cluster: Cluster) -> bool:
        return self.tensors == "real" and self.algorithm in ("gloo", None if cluster.gpu is None else "gloo")

    def record(self, cluster: Cluster, warmup: int | None, iterations: int | None) -> Recording:
        if self.step:
            raise SettingError("step", "it picks the step to record on fake tensors; remove it, or add `tensors: fake`")
        return self._record(self._program(cluster), warmup, iterations, self.flop_s(cluster, None))

    def trace_on(self, cluster: Cluster) -> Trace:
        if self.tensors == "real":
            return self.record(cluster, None, _TRACED_ITERATIONS).commonest
        program = self._program(cluster)
        try:
            return record_on_fake_tensors(program, self.step, _version_of(program))
        except ValueError as error:
            raise SettingError((), str(error)) from None

    def build(self, cluster: Cluster) -> Plan:
        return self.plan_from(self.trace_on(cluster), cluster)


class TrainSettings(RehearsedSettings):
    kind: Literal["train"]
    strategy: Literal["ddp", "fsdp", "diloco", "streaming-diloco"] = "ddp"
    layers: Annotated[Count, Field(le=64)] = 2
    width: Annotated[Count, Field(le=4096, multiple_of=16)] = 64
    sequence: Annotated[Count, Field(ge=2, le=4096)] = 32
    micro_batch: Annotated[Count, Field(le=4096)] = 4
    learning_rate: float = Field(default=3e-3, gt=0, le=1)
    sync_every: Annotated[Count, Field(le=10_000)] | None = None
    fragments: Count | None = None
    hadamard: bool | None = None

    def record(self, cluster: Cluster, warmup: int | None, iterations: int | None) -> Recording:
        local = self.strategy.endswith("diloco")
        streaming = self.strategy == "streaming-diloco"
        for key, heeded in (("sync_every", local), ("fragments", streaming)):
            if getattr(self, key) and not heeded:
                raise SettingError(key, f"{self.strategy} does not use it; remove it, or use streaming-diloco")
        if self.hadamard and self.strategy != "ddp":
            raise SettingError("hadamard", "only DDP's gradients are transformed; remove it, or use strategy: ddp")
        every = self.sync_every or 8
        fragments = self.fragments or (min(2, every) if streaming else 1)
        if fragments > min(every, self.layers + 2):
            raise SettingError(
                "fragments", f"each needs a step and a layer of its own; give at most {min(every, self.layers + 2)}"
            )
        warmup = _DDP_WARMUP if warmup is None else warmup
        iterations = iterations or (2 * every if local else 6)
        # With one site, each rank is an island.
        islands = list(cluster.site_of if len(set(cluster.site_of)) > 1 else range(cluster.ranks))
        order = self.model_dump(exclude={"kind", "compute", "gpu"}) | {"sync_every": every, "fragments": fragments}
        order |= {"warmup": warmup, "steps": warmup + iterations, "islands": islands, "seed": cluster.seed}
        argv = ("-m", "stepwire.workloads.kinds.training.trainer", json.dumps(order))
        uses = "optim fsdp stepwire.step"
        program = Program(argv, "/", tuple(cluster.server_of), cluster.seed, uses)
        return self._record(program, warmup, iterations, self.flop_s(cluster, _TOY.flop_s))
