"""A `Scenario`: its settings, and all that is built from them."""

from dataclasses import dataclass, field, replace

import yaml

from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.transport import Transport
from stepwire.errors import InputError, TooLargeError
from stepwire.testbed.scenario.circuits.planning import CircuitPlan
from stepwire.testbed.scenario.folding import Folding
from stepwire.testbed.scenario.parsing.document import Document, Key
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.workloads.plan.tasks import ConnectionLimit, Plan
from stepwire.workloads.script.recording import Recording


@dataclass(frozen=True)
class Scenario:
    """A checked scenario. Get one from `load`."""

    name: str
    settings: ScenarioSettings
    fabric: Fabric = field(repr=False)
    plan: Plan = field(repr=False)
    circuit_plan: CircuitPlan | None = field(repr=False)
    document: Document = field(repr=False)
    effects: tuple[Effect, ...] = field(repr=False)
    transport: Transport = field(repr=False)
    picked: dict[str, str] = field(repr=False)  # by collective: what `auto` or NCCL's tuner chose
    recording: Recording | None = field(repr=False)  # of a real program, whose commonest iteration is the plan
    label: str = field(default="", repr=False)  # for a sweep's point, the settings that tell it from the others
    folding: Folding | None = field(default=None, repr=False)  # set where `fabric` and `plan` are a folded job's
    has_idle_nics: bool = field(default=False, repr=False)  # which `fabric` leaves out
    merging_change: float | None = field(default=None, repr=False)  # in the iteration, where that is known

    @property
    def ranks(self) -> int:
        return self.fabric.gpus

    @property
    def whole_fabric(self) -> Fabric:
        return self.folding.whole_fabric if self.folding else self.fabric

    @property
    def whole_plan(self) -> Plan:
        return self.folding.whole_plan if self.folding else self.plan

    @property
    def plans(self) -> list[Plan]:
        """`plan`, and any other plan that some iteration of a script follows."""
        return [pattern.plan for pattern in self.recording.patterns] if self.recording else [self.plan]

    @property
    def iterations(self) -> range:
        """The iteration numbers. Warm-up iterations are negative."""
        return range(-self.settings.warmup, self.settings.iterations)

    @property
    def tcp_limit(self) -> ConnectionLimit | None:
        """What the kernel holds each connection between servers to."""
        limits = (task.limit for task, _ in self.plan.distinct_collectives)
        return next((limit for limit in limits if limit and limit.is_tcps_own), None)

    @property
    def largest_jitter_s(self) -> float:
        of_links = (link.properties.jitter_s for link in self.fabric.links)
        return max([0.0, *of_links, *(effect.jitter_s for effect in self.effects)])

    def error(self, key: Key, problem: str) -> InputError:
        """An error that names the key's file and line."""
        return self.document.error(key, problem)

    def too_large(self, key: Key, problem: str) -> TooLargeError:
        return TooLargeError(self.document.message(key, problem), key)

    def to_yaml(self, **scale: object) -> str:
        """The scenario as self-contained YAML, with every default and the model's shape written out."""
        data = self.settings.model_dump(mode="json", exclude_none=True)
        data["scale"] |= scale
        return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=110)


def with_scale(scenario: Scenario, **given: int) -> Scenario:
    scale = scenario.settings.scale.model_copy(update=given)
    return replace(scenario, settings=scenario.settings.model_copy(update={"scale": scale}))


def circuit_settings(settings: ScenarioSettings) -> tuple[OcsSettings | None, Key]:
    """The settings of the fabric or the sites that have circuit switches, if any do, and their key."""
    fabric = settings.fabric
    if isinstance(fabric, SitesSettings):
        key: Key = ("fabric", "site") if fabric.site else ("fabric", "each_site", 0)
        return fabric.circuits, key
    return (fabric if isinstance(fabric, OcsSettings) else None), ("fabric",)
