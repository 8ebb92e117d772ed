"""Software NICs and switches, which send packets of the true size."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from stepwire.emulator.roce.data_plane import PACKET_HOP_S, DeadlockError
from stepwire.emulator.roce.plug_ins import SchemeError
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.predict.solvers.flow import WorkLimitError
from stepwire.testbed.predict.solvers.packets import packet_hops
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.run.scaling.aspects.aspect import Aspect, unasked_drops
from stepwire.testbed.run.scaling.aspects.circuits import rotor_guard_s
from stepwire.testbed.run.scaling.engine_costs import EngineCosts
from stepwire.testbed.run.scaling.forecast import Forecast
from stepwire.testbed.run.scaling.nic_tick import longest_tick_s, sending_s, shortest_tick_s
from stepwire.testbed.run.scaling.scheme_cost import scheme_slowness
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
    packet_rate_bound,
    rotor_bound,
)

_TRIAL_S = 3.0  # of the packet model's time
_TRIAL_RESENDINGS = 4
_BELOW_THE_LARGEST = 0.9


class SoftwareNics(Aspect):
    distortion_share = 0.1  # exact sizes cost few frames here, and congestion control amplifies a change

    def follow(self, forecast: Forecast) -> None:
        super().follow(forecast)
        design = data_plane_of(self.scenario.transport)
        assert design
        self._design = design
        self._hops = [
            packet_hops(design, flow.path.hops, flow.size_bytes * forecast.byte_factor)
            for flow in forecast.timeline.flows
        ]
        with self._blaming_the_scheme():
            self._slowness = scheme_slowness(design, forecast.timeline.flows, forecast.byte_factor)
        self._background_packets_per_s = forecast.background_bps / 8 / design.config.mtu_bytes
        step_s = forecast.shortest_job_s / max(forecast.dependent_steps, 1)
        self._tick_s = longest_tick_s(
            forecast.on_the_links, step_s, forecast.skew_response, rotor_guard_s(self.scenario)
        )

    @contextmanager
    def _blaming_the_scheme(self) -> Iterator[None]:
        try:
            yield
        except SchemeError as error:
            raise self.scenario.error(("transport", error.key), str(error)) from None

    def round_trip_s(self) -> float:
        """Pauses and rate control can make a flow many times slower, so the packet model is asked if that is quick."""
        by_flow_model_s = self.forecast.round_trip_s
        if sum(self._hops) * PACKET_HOP_S * self._slowness < _TRIAL_S:
            with suppress(WorkLimitError, DeadlockError), self._blaming_the_scheme():
                calm = replace(self._design, effects=())
                most_hops = _TRIAL_RESENDINGS * _TRIAL_S / PACKET_HOP_S / self._slowness
                timeline, *_ = solvers_for(self.scenario).simulate_packets(
                    self.scenario.plan, calm, range(1), most_hops
                )
                round_trips_s = (2 * (flow.end_s - flow.handed_over_s) for flow in timeline.on_the_links().flows)
                return max([by_flow_model_s, *round_trips_s])
        return 2 * by_flow_model_s

    def message_s(self, usual_s: float, costs: EngineCosts) -> float:
        """A message waits for a tick at each end."""
        return usual_s + shortest_tick_s(costs)

    def time_bounds(self, costs: EngineCosts, message_s: float, largest: float) -> Iterator[Bound]:
        if not costs.real_time:
            within_a_tick = sending_s(self.forecast.on_the_links, costs) / self._tick_s
            yield Bound("the NICs' tick", min(within_a_tick, _BELOW_THE_LARGEST * largest))
        with_the_scheme = replace(costs, packet_s=costs.packet_s * self._slowness)
        flows = self.forecast.timeline.flows
        yield packet_rate_bound(flows, self._hops, self._background_packets_per_s, with_the_scheme)
        if guard_s := rotor_guard_s(self.scenario):  # those ticks must fit into it too
            yield rotor_bound(guard_s, message_s)

    def longest_tick_s(self) -> float:
        return self._tick_s

    def wall_iteration_s(self, costs: EngineCosts) -> float:
        packets = sum(self._hops) + self._background_packets_per_s * self.forecast.mean_iteration_s
        return packets * costs.wall_packet_s * self._slowness

    def faults(self, run: Run) -> Iterator[str]:
        if not self.scenario.transport.may_drop:
            yield from unasked_drops(run, [True] * len(run.manifest.links))
        if any(record.closed_windows for record in run.iterations):
            yield "a rank's connection to its NIC timed out, so the NIC alone did not set the pace; lower scale.time"
