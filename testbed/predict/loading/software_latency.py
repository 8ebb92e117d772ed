"""What a collective that `auto` picks on real GPUs waits for software, if it were written as well as NCCL's are."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepwire.emulator.graph.fabric import Fabric
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta, RoundPrice, rounds_time_s
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.algorithms.nccl.tables import Protocol
from stepwire.workloads.algorithms.nccl.timing import nic_latency_s
from stepwire.workloads.algorithms.nccl.tuner import protocols_of
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Plan


class SoftwareLatency:
    def __init__(self, fabric: Fabric, servers_of: Callable[[Sequence[int], None], tuple[Servers, object]]) -> None:
        self._ranks = fabric.gpus
        self._servers_of = servers_of
        self._model = AlphaBeta(Paths(fabric))

    def wait_s(self, task: Collective) -> float:
        """With the protocol that suits it best."""
        servers = self._servers_of(max(task.groups.members, key=len), None)[0]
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
        alone = Plan(self._ranks, (task,))
        return task.calls * start_s + max(self._model.longest_paths(alone, cost, lambda _: 0.0))
