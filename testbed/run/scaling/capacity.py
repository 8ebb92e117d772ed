"""Checks that a scenario fits the emulation's size limits and this machine's memory."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, sqrt

import numpy as np

from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.run.scaling.distortion import Distortion
from stepwire.testbed.run.scaling.engine_costs import available_memory_bytes
from stepwire.testbed.run.scaling.frames import is_plain
from stepwire.testbed.scenario.budgets import MAX_MESSAGES, MAX_NODES, MAX_RANKS
from stepwire.testbed.scenario.messages.slices import Slicer
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_size
from stepwire.workloads.actions.expansion import count_messages, is_native, only_copies, receives_in_place
from stepwire.workloads.plan.tasks import Collective, Plan
from stepwire.workloads.runtime.protocol import UNCOPIED_BYTES

_BASE_BYTES = 400 * 2**20
_RANK_BYTES = 12 * 2**20
_NODE_BYTES = 2**20
_CONNECTION_BYTES = 256 * 2**10  # each way: its gloo group, its socket, and the thread that waits on it
_CONNECTIONS_IN_A_RANK = 10  # which its own figure covers, as measured on 1,024 ranks with that many each
_MESSAGE_BYTES = 6144
_TASK_BYTES = 1024  # for every rank, since a forked process copies each page of the plan that it reads
# Of what is in flight. Software NICs hold the frames a second time.
_KERNEL_COPIES = 1.25
_SOFTWARE_NIC_COPIES = 3
_USABLE = 0.9  # of the free memory, in advice
_FRAME_BYTES = 1300  # what the kernel keeps beside a frame's payload


def _instead(scenario: Scenario) -> str:
    if scenario.settings.fold or scenario.recording or not scenario.fabric.levels:
        return "`stepwire predict` takes any size"
    return "`stepwire run --fold` emulates a few ranks that stand for all, and `stepwire predict` takes any size"


def check_size_limits(scenario: Scenario) -> None:
    if scenario.ranks > MAX_RANKS or len(scenario.fabric.names) > MAX_NODES:
        size = f"{scenario.ranks:,} GPUs in {len(scenario.fabric.names):,} nodes"
        problem = f"{size} are too many to emulate; use at most {MAX_RANKS:,} in {MAX_NODES:,}. {_instead(scenario)}"
        raise scenario.too_large(("fabric",), problem)
    # At the largest byte factor, gloo's own collectives have their fewest segments.
    messages = count_messages(scenario.plan.scaled(2**40, 1))
    if scenario.circuit_plan and scenario.circuit_plan.slice_bytes:
        messages = count_messages(scenario.circuit_plan.sliced(scenario.plan))
    if messages > MAX_MESSAGES:
        problem = f"{messages:,} messages an iteration are too many to emulate; the most is {MAX_MESSAGES:,}"
        fewer = (
            f"use at most {scenario.ranks * sqrt(MAX_MESSAGES / messages) // 1:,.0f} GPUs, or fewer steps or buckets"
        )
        raise scenario.too_large(("workload",), f"{problem}, so {fewer}. {_instead(scenario)}")
    slices = 2 * Slicer.of(scenario.plan, solvers_for(scenario).paths, scenario.effects).count
    if messages + slices > MAX_MESSAGES:
        problem = f"NCCL's windows make {slices:,} slices and credits an iteration, and the most is {MAX_MESSAGES:,}"
        raise scenario.too_large(("workload",), f"{problem}; use `nccl: tuned`, or a smaller job. {_instead(scenario)}")
    _within_memory(scenario, messages)  # before the planner spends time on each message


def _copies(task: Collective, on_circuits: bool) -> float:
    """A rank's buffer, room for all that it receives, and a copy of what it cannot send at once.

    A switch that reduces also keeps what each rank sends it, and what it sends back.
    """
    copied = on_circuits or is_native(task) or task.size_bytes > UNCOPIED_BYTES
    received = 2 if task.op == "all_to_all" or (task.op == "all_reduce" and not receives_in_place(task)) else 1
    return 1.5 + received + (3 if copied else 0) + (3 if task.switches else 0)


def _with_own_buffers(plan: Plan) -> Iterator[Collective]:
    for task, count in plan.distinct_collectives:
        yield from [task] * (1 if only_copies(task) else count)


def _most_in_flight_bytes(flows: Sequence[ModelledFlow]) -> float:
    """What the kernel holds at the busiest moment. A message is counted whole until it has arrived."""
    held = np.array([flow.size_bytes + _FRAME_BYTES * ceil(flow.size_bytes / flow.path.frame_bytes) for flow in flows])
    order = np.argsort([flow.end_s for flow in flows] + [flow.handed_over_s for flow in flows], kind="stable")
    return float(np.cumsum(np.concatenate([-held, held])[order]).max(initial=0))


def memory_for(
    distortion: Distortion, scaled: Plan, byte_factor: int, engine_bytes: int, flows: Sequence[ModelledFlow] = ()
) -> int:
    """The memory for the engine, the ranks and their buffers, and with `flows` for connections and frames in flight."""
    scenario = distortion.scenario
    messages = count_messages(scaled)
    sending = (task for task in _with_own_buffers(scaled) if task.groups.largest > 1)
    buffers = (
        task.size_bytes * len(task.groups.place) * _copies(task, bool(scenario.circuit_plan)) for task in sending
    )
    copies = _KERNEL_COPIES if scenario.transport.uses_kernel_frames else _SOFTWARE_NIC_COPIES
    data_bytes = ceil(sum(buffers) + _most_in_flight_bytes(flows) * copies)

    def coarser(left_bytes: float) -> str:
        factor = ceil(byte_factor * data_bytes / left_bytes)
        cost = (
            f"{distortion.iteration(factor):.1%} to the iteration and {distortion.most_fcts(factor):.0%} to short flows"
        )
        advice = f"give a larger byte factor, of {factor:,} or more, which may add {cost}"
        if is_plain(scenario) and scenario.fabric.split == 1:
            advice += " (a `scale.split` of up to 8 divides that, and takes longer)"
        return advice + _what_limits(scenario, byte_factor)

    connections = len({(flow.src, flow.dst) for flow in flows})
    fixed_bytes = engine_bytes + _CONNECTION_BYTES * max(connections - _CONNECTIONS_IN_A_RANK * len(scaled.nodes), 0)
    return _within_memory(scenario, messages, fixed_bytes, data_bytes, None if scenario.recording else coarser)


def _what_limits(scenario: Scenario, byte_factor: int) -> str:
    by_size = sorted(scenario.plan.collectives, key=lambda task: task.size_bytes)
    if scenario.settings.scale.bytes or by_size[0].size_bytes == by_size[-1].size_bytes:
        return ""
    small, large = (f'"{task.name}" ({format_size(task.size_bytes)})' for task in (by_size[0], by_size[-1]))
    return f". Small messages such as {small} hold the factor to {byte_factor:,}, and {large} needs the most memory"


def _within_memory(
    scenario: Scenario,
    messages: int,
    fixed_bytes: int = 0,
    data_bytes: int = 0,
    coarser: Callable[[float], str] | None = None,
) -> int:
    """`coarser` gives the advice for a byte factor, from the memory that is left for data."""
    ranks_bytes = _RANK_BYTES * len(scenario.plan.nodes) + _NODE_BYTES * len(scenario.fabric.names)
    ranks_bytes += _MESSAGE_BYTES * messages + fixed_bytes
    ranks_bytes += _TASK_BYTES * len(scenario.plan.tasks) * scenario.ranks
    if scenario.recording:
        ranks_bytes += _BASE_BYTES + 2 * scenario.recording.rehearsal.memory_bytes
    needed = _BASE_BYTES + ranks_bytes + data_bytes
    available = available_memory_bytes()
    if needed > available:
        problem = f"the run needs about {format_size(needed)} of memory, and {format_size(available)} is free"
        gpus = scenario.ranks * (available - _BASE_BYTES) // (ranks_bytes + data_bytes)
        fitting = [f"use about {gpus:,} GPUs"] if gpus > 1 else []
        left = _USABLE * available - _BASE_BYTES - ranks_bytes
        if coarser and left > 0:
            fitting.append(coarser(left))
        key = ("scale", "bytes") if scenario.settings.scale.bytes else ("fabric",)
        raise scenario.too_large(key, f"{problem}; {', or '.join(fitting) or 'free some'}. {_instead(scenario)}")
    return needed
