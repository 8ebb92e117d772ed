"""Times the candidates of `algorithm: auto`, each alone on the fabric."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import inf

from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta, rounds_time_s
from stepwire.testbed.predict.solvers.flow import WorkLimitError
from stepwire.testbed.predict.solvers.round_prices import RoundPrice
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.circuits.planning import plan_circuits
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.actions.expansion import count_messages
from stepwire.workloads.algorithms.nccl.tables import Protocol
from stepwire.workloads.algorithms.nccl.timing import nic_latency_s
from stepwire.workloads.algorithms.nccl.tuner import protocols_of
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Plan


class TimingAlone:
    def __init__(self, fabric: Fabric, circuits: OcsSettings | None) -> None:
        self._fabric = fabric
        self._circuits = circuits

    @cached_property
    def _alpha_beta(self) -> AlphaBeta:
        return AlphaBeta(Paths(self._fabric))

    def times_s(self, plans: Sequence[Plan]) -> list[float]:
        """By the flow model if all are small, and otherwise by alpha-beta with every link shared."""
        paths = Paths(self._fabric)
        each = [(plan, self._solvers(plan, paths)) for plan in plans]
        if sum(map(count_messages, plans)) <= budgets.QUICK_MESSAGES:
            with suppress(WorkLimitError):
                return [solvers.simulate(plan).time_s if solvers else inf for plan, solvers in each]
        return [solvers.alpha_beta.time_s(plan) if solvers else inf for plan, solvers in each]

    def _solvers(self, plan: Plan, paths: Paths) -> Solvers | None:
        """None if the circuits cannot carry the plan."""
        if self._circuits is None:
            return Solvers(paths, AlphaBeta(paths, share_all=True), max_work=budgets.AUTO_WORK)
        try:
            circuit_plan = plan_circuits(self._circuits, self._fabric, plan)
        except SettingError:
            return None
        return Solvers.of(self._fabric, circuit_plan, range(1))._replace(max_work=budgets.AUTO_WORK)

    def software_s(self, task: Collective, servers: Servers) -> float:
        """As if it were written as well as NCCL's algorithms are, with the protocol that suits it best."""
        return min(self._with(protocol, task, servers) for protocol in protocols_of(servers))

    def _with(self, protocol: Protocol, task: Collective, servers: Servers) -> float:
        """A start-up for each call, a hop's software for each step that follows another, and the protocol's flags."""
        inside_s = protocol.ring.scale_up_hop_us * 1e-6 * servers.gpu.nccl_scale_up_latency - servers.scale_up_delay_s
        across_s = protocol.tree.network_hop_us * 1e-6 + nic_latency_s(servers, protocol) - servers.nic_delay_s

        def cost(rounds: Rounds, price: RoundPrice) -> float:
            hop_s = across_s if price.connection_share else inside_s
            hops_s = rounds_time_s(replace(rounds, size=0), RoundPrice(max(hop_s, 0.0), 0.0, 0.0))
            peers = len(list(rounds.peers(0))) if price.connection_share else 1
            posting_s = max(peers - 1, 0) * servers.interconnect.nccl_message_time
            flags_s = rounds.count * rounds.size * price.beta_s * (protocol.wire_ratio - 1)
            return task.calls * (hops_s + posting_s) + flags_s

        start_s = servers.gpu.nccl_startup + protocol.ring.base_us * 1e-6
        alone = Plan(self._fabric.gpus, (task,))
        return task.calls * start_s + max(self._alpha_beta.longest_paths(alone, cost, lambda _: 0.0))
