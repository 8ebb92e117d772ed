"""Notes on what stepwire chose where the scenario was silent, if the choice changes the answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stepwire.emulator.circuits.policies import CHOOSE_BETWEEN_NETWORKS
from stepwire.emulator.fabrics.clos import ClosSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.emulator.roce.data_plane import COMPILED, NOT_COMPILED
from stepwire.emulator.roce.headroom import headroom_notes
from stepwire.emulator.transports.roce_settings import RoceSettings
from stepwire.errors import SettingError
from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.testbed.predict.solvers.bound import link_bound
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.building.algorithm_choice import AlgorithmChooser
from stepwire.testbed.scenario.building.servers import first_rank_of_server
from stepwire.testbed.scenario.circuits.planning import plan_circuits
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.scenario import Scenario, circuit_settings
from stepwire.units import format_rate, format_time
from stepwire.workloads.actions.expansion import connections, count_messages, expand
from stepwire.workloads.algorithms.catalogue import ALGORITHMS
from stepwire.workloads.plan.schedule import REDUCTIONS
from stepwire.workloads.plan.tasks import Collective, Plan, Task

_MAX_MESSAGES = 50_000  # of a plan that is timed again with another choice
_SEEDS = 4


def _algorithms(scenario: Scenario) -> Iterator[str]:
    picked: dict[str, list[str]] = defaultdict(list)
    for task, algorithm in scenario.picked.items():
        picked[algorithm].append(task)
    for algorithm, tasks in picked.items():
        more = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
        chooser = "auto" if algorithm.split()[0] in ALGORITHMS else "NCCL"
        yield f'{chooser} picked {algorithm} for "{tasks[0]}"{more}.'


def _transceivers(scenario: Scenario) -> Iterator[str]:
    fabric = scenario.settings.fabric
    if not isinstance(fabric, SitesSettings) or fabric.long_haul.transceiver:
        return
    for link in {link["distance_km"]: link for link in scenario.optics if link["budget"]}.values():
        used = link["budget"]
        note = (
            f"At {link['distance_km']:g} km the transceiver was chosen as {used['transceiver']}, at "
            f"{format_rate(used['wavelength_bps'])} a wavelength, so the link has {format_rate(link['rate_bps'])}."
        )
        if faster := [m for m in link["modes"] if m["closes"] and m["wavelength_bps"] > used["wavelength_bps"]]:
            mode = max(faster, key=_band_bps)
            rate = format_rate(link["rate_bps"] / used["wavelength_bps"] / link["wavelengths"] * _band_bps(mode))
            note += f" {mode['transceiver']} is faster, but only {mode['most_wavelengths']} fit the band ({rate})."
        yield note


def _clos(scenario: Scenario) -> Iterator[str]:
    fabric = scenario.settings.fabric
    sites = fabric.listed if isinstance(fabric, SitesSettings) else [fabric]
    return iter(dict.fromkeys(site.describe() for site in sites if isinstance(site, ClosSettings)))


def _band_bps(mode: dict[str, float]) -> float:
    return mode["wavelength_bps"] * mode["most_wavelengths"]


def _is_one_way_ring(task: Task, server_of: Sequence[int]) -> bool:
    """Across circuits NCCL tries only rings. Between two servers, a ring uses both directions anyway."""
    if not (isinstance(task, Collective) and task.algorithm in ("ring", "nccl") and task.op in REDUCTIONS):
        return False
    return len({server_of[rank] for rank in task.groups.members[0]}) > 2


def _one_way_rings(scenario: Scenario, models: Solvers) -> Iterator[str]:
    plan = scenario.whole_plan
    circuits = circuit_settings(scenario.settings)[0]
    server_of = first_rank_of_server(scenario.whole_fabric) if circuits else []
    rings = {
        task.pattern: task for task, _ in plan.distinct_collectives if circuits and _is_one_way_ring(task, server_of)
    }
    if not (circuits and rings):
        return
    by_nccl = any(task.algorithm == "nccl" for task in rings.values())
    subject = "NCCL's rings send" if by_nccl else "`ring` sends"
    why = f"{subject} one way, so each circuit's other direction is idle, unlike a packet fabric's."
    if scenario.folding or count_messages(plan) > _MAX_MESSAGES or (by_nccl and len(plan.collectives) > len(rings)):
        yield f"{why} `algorithm: two-way-ring` uses both."
        return

    def two_way(task: Task) -> Task:
        if isinstance(task, Collective) and task.pattern in rings:
            return replace(task, algorithm="two-way-ring")
        return task

    try:
        chooser = AlgorithmChooser(scenario.fabric, scenario.settings.nccl_variables, lambda _: (), lambda _: ())
        both_ways = chooser.fit(replace(plan, tasks=tuple(map(two_way, plan.tasks))))
        circuit_plan = plan_circuits(circuits, scenario.fabric, both_ways, scenario.settings.warmup)
    except SettingError:
        return
    other = Solvers.of(scenario.fabric, circuit_plan, scenario.iterations)
    saved = 1 - other.alpha_beta.time_s(both_ways) / models.alpha_beta.time_s(plan)
    if saved > DOUBT_THRESHOLD:
        yield f"{why} By alpha-beta, `algorithm: two-way-ring` would take {saved:.0%} less time."
    elif by_nccl:
        yield why


def _idle_rails(scenario: Scenario) -> Iterator[str]:
    rings = (task for task, _ in scenario.plan.distinct_collectives if task.algorithm == "ring")
    if any(level.rings for level in scenario.fabric.levels) and any(task.groups.largest > 2 for task in rings):
        yield "`ring` uses one link at a time. `multi-ring`, and `direct` for an all-to-all, use all of RailX's rails."


def _competing_phases(plan: Plan) -> bool:
    """Whether the user listed several messages, or collectives that one rank runs side by side."""
    listed = [task for task in plan.collectives if not task.parallelism]
    streams: defaultdict[int, set[int]] = defaultdict(set)
    for task in listed:
        for rank in task.groups.place:
            streams[rank].add(task.stream)
    return sum(1 for task in listed if task.op == "send") > 1 or any(len(each) > 1 for each in streams.values())


def _circuit_order(scenario: Scenario) -> Iterator[str]:
    circuit_plan = scenario.circuit_plan
    yield from [circuit_plan.note] if circuit_plan and circuit_plan.note else []
    if (
        circuit_plan
        and circuit_plan.timetable.mode in ("on-demand", "provisioned")
        and not circuit_plan.reordered
        and _competing_phases(scenario.plan)
    ):
        yield (
            "Each flow or collective gets its circuits in the order in which it is listed, even where several start "
            "together. Another order can change the time, and `policy: static` does not depend on it."
        )


def _left_to_packets(scenario: Scenario, models: Solvers) -> Iterator[str]:
    circuits = circuit_settings(scenario.settings)[0]
    if not (circuits and circuits.packet and circuits.ocs.policy in CHOOSE_BETWEEN_NETWORKS):
        return
    fabric = scenario.fabric
    plan = scenario.plan
    if count_messages(plan) > _MAX_MESSAGES:
        return
    packet_bps = {link.properties.rate_bps for link in fabric.links if link.role is LinkRole.PACKET}
    actions = ((src, each) for src in range(plan.ranks) for each in expand(plan, src, look_inside_gloo=True))
    paths = (models.paths.of(each.task, src, sent.peer, sent.number) for src, each in actions for sent in each.sends)
    if any(fabric.links[hop >> 1].role is LinkRole.PACKET for path in paths for hop in path.hops):
        yield (
            f"`policy: {circuits.ocs.policy}` leaves some messages to the packet network, at "
            f"{format_rate(min(packet_bps))}. It chooses as they come, and does not look ahead. So faster circuits, or "
            "that network itself, can lengthen the iteration. `policy: on-demand` sends them over circuits."
        )


def _parallel_links(scenario: Scenario) -> Iterator[str]:
    fabric = scenario.fabric
    rates_bps: defaultdict[tuple[int, int], set[float]] = defaultdict(set)
    for link in fabric.links:
        if link.role is LinkRole.GENERIC:
            rates_bps[min(link.a, link.b), max(link.a, link.b)].add(link.properties.rate_bps)
    for (a, b), rates in [each for each in rates_bps.items() if len(each[1]) > 1][:3]:
        yield (
            f"{fabric.names[a]} and {fabric.names[b]} are joined by parallel links of unequal rates "
            f"({', '.join(map(format_rate, sorted(rates)))}). Each link has its rate in both directions, and `seed` "
            "decides which one a connection takes."
        )


def _ecmp(scenario: Scenario) -> Iterator[str]:
    fabric = scenario.whole_fabric
    plan = scenario.whole_plan
    spread = scenario.roce and scenario.roce.config.spreads_over_paths
    if scenario.circuit_plan or spread or count_messages(plan) > _MAX_MESSAGES:
        return
    seeded = [replace(fabric, seed=fabric.seed + more) for more in range(_SEEDS)]
    if all(len({each.route(*pair) for each in seeded}) == 1 for a, b in connections(plan) for pair in ((a, b), (b, a))):
        return
    bound_s, *_ = bounds_s = [link_bound(plan, Paths(each)).time_s for each in seeded]
    if max(bounds_s) - min(bounds_s) > DOUBT_THRESHOLD * max(bound_s, plan.compute_time_s()):
        yield (
            f"ECMP chose the routes from `seed: {scenario.settings.seed}`, and the busiest link then needs "
            f"{format_time(bound_s)}. Over {_SEEDS} seeds it needs {format_time(min(bounds_s))} to "
            f"{format_time(max(bounds_s))}; `stepwire sweep --repeat` tries several."
        )


def _nics(scenario: Scenario) -> Iterator[str]:
    if scenario.has_idle_nics:
        yield "gloo has one connection for each pair, on one interface, so each GPU's other NICs are idle."
    if any(link.switches > 1 for link in scenario.whole_fabric.links):
        yield (
            "A GPU's NICs act as one link, and so do as many uplinks. A name like spine0-3 stands for the switches "
            "that those reach."
        )


def _transport(scenario: Scenario) -> Iterator[str]:
    given = scenario.settings.transport
    name = scenario.transport.kernel_congestion_control
    if name and not (given and given.congestion_control):
        yield f"A link has `buffer`, `loss` or `ecn`, so `transport` was chosen as {name}."


def _roce(scenario: Scenario) -> Iterator[str]:
    given = scenario.settings.transport
    design = scenario.roce
    if not (design and isinstance(given, RoceSettings)):
        return
    if design.config.routing != "ecmp" and not design.config.best_effort:
        if given.recovery is None:
            yield f"`routing: {given.routing}` reorders packets, so `recovery` was chosen as selective."
        elif given.recovery == "go-back-n":
            yield f"Warning: `routing: {given.routing}` reorders packets, and go-back-N takes that for loss."
    if design.config.spreads_over_paths and scenario.circuit_plan:
        yield "On a fabric with circuits each pair has one path, whatever `routing` and `queue_pairs` say."
    yield from headroom_notes(design)
    if not COMPILED:
        yield f"Warning: {NOT_COMPILED}"


def choices_made(scenario: Scenario, models: Solvers) -> list[str]:
    return [
        *_algorithms(scenario),
        *_clos(scenario),
        *_nics(scenario),
        *_transceivers(scenario),
        *_transport(scenario),
        *_roce(scenario),
        *_one_way_rings(scenario, models),
        *_idle_rails(scenario),
        *_circuit_order(scenario),
        *_left_to_packets(scenario, models),
        *_parallel_links(scenario),
        *_ecmp(scenario),
    ]
