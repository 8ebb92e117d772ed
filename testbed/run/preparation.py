"""Writes a run folder's manifest, plan and run spec before the engine starts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path

from stepwire.emulator.graph.fabric import RouteTable
from stepwire.monitoring.run_folder.files import SCENARIO, write_atomically, write_plan
from stepwire.monitoring.run_folder.schema import FORMAT_VERSION, Manifest, PlannedFlow
from stepwire.notices import note, notes_in
from stepwire.testbed.predict.manifest_parts import described, planned_flow
from stepwire.testbed.predict.predict import Prediction
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.run.conductor.circuit_wiring import wiring_for
from stepwire.testbed.run.conductor.run_spec import RunSpec
from stepwire.testbed.run.scaling.frames import with_frames
from stepwire.testbed.run.scaling.scale import Scale
from stepwire.testbed.run.versions import versions_for
from stepwire.testbed.scenario.building.hardware import optics_of
from stepwire.testbed.scenario.building.plans import trace_of
from stepwire.testbed.scenario.building.servers import first_rank_of_server
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.testbed.scenario.messages.slices import Slicer
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import connections, data_messages, sent_messages
from stepwire.workloads.kinds.script import RehearsedSettings
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.script.playback import ScriptPlayback
from stepwire.workloads.trace.trace_file import TRACE_FILE, trace_json

_WALL_TICK_S = 4.0  # between reports of progress, in a run that is slow to compute
_SHORTEST_TICK_S = 0.1
_QUEUE_SAMPLES = 100
_MAX_LANES = 128


def _planned_flows(scenario: Scenario, prediction: Prediction) -> list[PlannedFlow]:
    paths = solvers_for(scenario).paths
    predicted_s = {flow.flow_id: flow.fct_s for flow in prediction.flows}
    fabric = scenario.fabric
    flows = []
    for task, src, sent in data_messages(scenario.plan):
        path = paths.of(task, src, sent.peer, sent.number)
        slowest = fabric.ends(min(path.hops, key=lambda hop: fabric.properties(hop).rate_bps))
        flow = replace(
            planned_flow(fabric, sent.flow_id, task, src, sent.peer, sent.size_bytes, path),
            predicted_fct_s=predicted_s.get(sent.flow_id),
            predicted_fcts_s=prediction.fcts_by_iteration_s.get(sent.flow_id),
            stage=sent.stage,
            slowest=slowest,
        )
        flows.append(flow)
    return flows


def _computed_wait_s(scenario: Scenario) -> float | None:
    if scenario.recording or scenario.plan.jobs or any(effect.slow_rank is not None for effect in scenario.effects):
        return None
    return solvers_for(scenario).alpha_beta.compute_chain_s(scenario.plan)


def _lanes(plan: Plan) -> dict[str, int]:
    """Give each task between two ranks its own connection, since one connection hands its messages over in order."""
    tasks: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    lanes = {}
    for task, src, sent in sent_messages(plan):
        earlier = tasks[src, sent.peer]
        lanes[sent.flow_id] = earlier.setdefault(task, len(earlier) % _MAX_LANES)
    return lanes


def _paced(scenario: Scenario, pairs: set[tuple[int, int]], slowdown: float) -> dict[tuple[int, int], float]:
    if not (limit := scenario.tcp_limit):
        return {}
    server_of = first_rank_of_server(scenario.fabric)
    apart = (pair for pair in pairs if max(pair) < scenario.ranks and server_of[pair[0]] != server_of[pair[1]])
    return {way: limit.rate_bps / slowdown for pair in apart for way in (pair, pair[::-1])}


def run_spec_for(scenario: Scenario, scale: Scale) -> RunSpec:
    settings = scenario.settings
    byte_factor = scale.info.bytes
    time_factor = scale.info.time
    plan = scenario.plan.scaled(byte_factor, time_factor)
    wiring = None
    paths = solvers_for(scenario, byte_factor).paths
    if isinstance(paths, CircuitPaths):
        plan = paths.circuit_plan.sliced(plan)
        wiring = wiring_for(paths, plan)
        pairs = set(wiring.first_routes)
        fabric = replace(scenario.fabric.with_set_up_path(), routing=RouteTable(wiring.first_routes))
    else:
        pairs = connections(plan) | {effect.flow for effect in scenario.effects if effect.flow}
        if scenario.recording:  # gloo connects every pair of a group
            pairs |= set(combinations(range(scenario.ranks), 2))
        framed = with_frames(scenario, scale.info.split, scale.info.cut_through)
        fabric = framed.fabric.routed(pairs, every_route=paths.spread)
    effects = [effect.scaled(byte_factor, 1) for effect in scenario.effects]
    plan = replace(plan, slices=Slicer.of(plan, paths, effects, scale.overtaken).slices(time_factor))
    # Waking every rank is cheap every few real seconds, but a virtual iteration can last for hours.
    longest_tick_s = 1.0 if scale.budget.real_time else max(scale.iteration_s / 5, 1.0)
    tick_s = longest_tick_s
    is_slow = scale.wall_iteration_s > _WALL_TICK_S
    if is_slow:
        wanted_s = scale.iteration_s * _WALL_TICK_S / scale.wall_iteration_s
        tick_s = min(max(wanted_s, _SHORTEST_TICK_S), longest_tick_s)
    patience_s = max(scale.host_stack.max_silence_s, 3 * longest_tick_s)
    patience_s += sum(aspect.patience_s(time_factor) for aspect in scale.aspects)
    return RunSpec(
        fabric=fabric.scaled(byte_factor, time_factor),
        plan=plan,
        wiring=wiring,
        playback=ScriptPlayback.of(scenario.recording, time_factor) if scenario.recording else None,
        pairs=pairs,
        host_stack=scale.host_stack,
        effects=tuple(effect.scaled(byte_factor, time_factor) for effect in scenario.effects),
        byte_factor=byte_factor,
        time_factor=time_factor,
        iterations=range(-scale.warmup, settings.iterations),
        tick_s=tick_s,
        posting_s=tick_s if is_slow and not scale.budget.real_time else 0.0,
        sample_s=0.01 if scale.budget.real_time else scale.iteration_s / 20,
        queue_s=max(scale.iteration_s / _QUEUE_SAMPLES, 0.02 if scale.budget.real_time else 0.0),
        lanes=_lanes(plan) if scenario.transport.has_a_connection_for_each_message else {},
        paced=_paced(scenario, pairs | connections(plan), byte_factor * time_factor),
        timeout_s=settings.timeout * time_factor if settings.timeout else patience_s,
    )


def prepare(
    folder: Path,
    scenario: Scenario,
    prediction: Prediction,
    scale: Scale,
    engine: str,
    attempt: int = 1,
    captures: Sequence[tuple[int, int]] = (),
) -> list[str]:
    """Fill a new run folder, and return the command that executes the run."""
    settings = scenario.settings
    notices = [notice for notice in prediction.notices if notice.severity != "doubt"] + scale.notices
    if attempt > 1:
        notices.append(note("retried", f"This is attempt {attempt}. The earlier, inconclusive ones are in attempts/."))
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        engine=engine,
        attempt=attempt,
        iterations=settings.iterations,
        warmup=scale.warmup,
        scale=scale.info,
        planned_bytes=scale.planned_bytes,
        predicted=prediction.summary["predicted"],
        notes=notes_in(notices),
        notices=notices,
        hardware=prediction.summary["hardware"],
        optics=optics_of(scenario),
        transport=scale.host_stack.describe(scale.info.time),
        computed_wait_s=_computed_wait_s(scenario),
        bound=prediction.summary["bound"],
        choices=prediction.summary["choices"],
        switch=prediction.summary.get("switch"),
        nccl_tuning=prediction.summary.get("nccl_tuning"),
        accuracy=prediction.summary.get("accuracy"),
        folded=prediction.summary.get("folded") if scenario.folding else None,
        versions=versions_for(scenario, engine),
        **described(scenario),
    )
    write_atomically(folder / SCENARIO, scenario.to_yaml(**scale.info.settings))
    if isinstance(scenario.settings.workload, RehearsedSettings) and (trace := trace_of(scenario)):
        write_atomically(folder / TRACE_FILE, trace_json(trace))
    write_plan(folder, manifest, _planned_flows(scenario, prediction))
    return replace(run_spec_for(scenario, scale), captures=tuple(captures)).hand_over(folder)
