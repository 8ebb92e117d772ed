"""A scenario as ASTRA-sim's inputs: a network, a system and a Chakra trace for each rank."""

import json
from typing import Any

from stepwire.emulator.graph.fabric import Level
from stepwire.temporary import temporary_folder
from stepwire.testbed.predict.predict import prediction_of
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.simulators.formats import chakra
from stepwire.testbed.tools.simulators.formats.astra_import import import_astra
from stepwire.testbed.tools.simulators.formats.astra_network import SHAPES
from stepwire.testbed.tools.simulators.formats.astra_system import CHUNKED_OPS, implementation_key
from stepwire.testbed.tools.simulators.formats.chakra import TraceNode
from stepwire.testbed.tools.simulators.formats.export_limits import check_exportable, work_key
from stepwire.workloads.actions.expansion import connections
from stepwire.workloads.algorithms.catalogue import DEFAULT_CHUNKS
from stepwire.workloads.plan.tasks import IDLE, Collective, Compute

_NAMES = {"ring": "Ring", "direct": "Direct", "halving-doubling": "HalvingDoubling"}
_SAME = 0.005
_SAME_BUT_FOR_CHUNK_ORDER = 0.05


def _levels(scenario: Scenario) -> list[Level]:
    settings = scenario.settings.fabric
    if settings.kind != "dims" and (settings.kind != "rail" or settings.spines):
        problem = "ASTRA-sim's network is rings, switches and meshes; use dims or rail without spines, or export ns3"
        raise scenario.error(("fabric", "kind"), problem)
    if any(link.properties.loss for link in scenario.fabric.links):
        raise scenario.error(("fabric",), "ASTRA-sim's network has no loss; remove it")
    return [level for level in scenario.fabric.levels if max(level.places)]


def _check_one_dimension_each(scenario: Scenario, levels: list[Level]) -> None:
    """ASTRA-sim's analytical back end charges a message only for the first dimension in which its ends differ."""
    if len(levels) > 1:
        for a, b in sorted(connections(scenario.plan)):
            crossed = [level.name for level in levels if level.places[a] != level.places[b]]
            if len(crossed) > 1:
                problem = (
                    f"ranks {a} and {b} exchange messages across {' and '.join(crossed)}, and ASTRA-sim would charge "
                    f"those only for {crossed[0]}"
                )
                raise scenario.error(
                    work_key(scenario), f"{problem}; use algorithm: hierarchical, or a fabric of one level"
                )


def _network(scenario: Scenario, levels: list[Level]) -> str:
    all_properties = {link.tier: link.properties for link in scenario.fabric.links}
    columns: dict[str, list[object]] = {
        "topology": [SHAPES[level.shape] for level in levels],
        "npus_count": [max(level.places) + 1 for level in levels],
        "bandwidth": [all_properties[level.tier].rate_bps / 8 / 2**30 for level in levels],
        "latency": [round(all_properties[level.tier].delay_s * 1e9, 6) for level in levels],
    }
    units = {"bandwidth": "  # GiB/s", "latency": "  # ns"}
    return "".join(f"{key}: [ {', '.join(map(str, each))} ]{units.get(key, '')}\n" for key, each in columns.items())


def _implementation(scenario: Scenario, task: Collective, levels: list[Level]) -> tuple[list[str], int]:
    """ASTRA-sim's algorithm for a collective in each dimension, and its number of chunks."""
    names = []
    chunks = 1
    if task.algorithm == "hierarchical":
        chunks = task.tuning.chunks or (DEFAULT_CHUNKS if len(levels) > 1 else 1)
        for level, size in ((level, max(level.places) + 1) for level in levels):
            if level.shape == "ring" and size > 2:
                raise scenario.error(
                    work_key(scenario), "hierarchical uses a ring both ways, and ASTRA-sim one; use ring"
                )
            halves = level.shape == "switch" and size.bit_count() == 1
            on_a_switch = "halvingDoubling" if halves else "ring"
            names.append("direct" if level.shape == "full" else on_a_switch)
    elif task.algorithm in _NAMES:
        name = "Direct1" if (task.op, task.algorithm) == ("all_to_all", "ring") else _NAMES[task.algorithm]
        names = [f"one{name}" if len(levels) > 1 else name[0].lower() + name[1:]]
    else:
        problem = f"ASTRA-sim has no {task.algorithm}; use one of: {', '.join(_NAMES)}, hierarchical"
        raise scenario.error(work_key(scenario), problem)
    return names, chunks


def _system(scenario: Scenario, levels: list[Level]) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for task in scenario.plan.collectives:
        if task.op != "send" and task.groups.largest > 1:
            if task.op not in CHUNKED_OPS or task.skew:
                problem = f'ASTRA-sim cannot simulate "{task.name}", {"an uneven " if task.skew else "a "}{task.op}'
                raise scenario.error(work_key(scenario), f"{problem}; remove it")
            wanted: dict[str, Any] = {"preferred-dataset-splits": 1}
            if task.groups.largest == scenario.ranks:
                wanted[implementation_key(task.op)], wanted["preferred-dataset-splits"] = _implementation(
                    scenario, task, levels
                )
            elif task.algorithm != "ring" or task.op == "all_to_all":
                problem = f'on some of the ranks ASTRA-sim only passes data round a ring, unlike "{task.name}"'
                raise scenario.error(work_key(scenario), f"{problem}; use algorithm: ring, and no all-to-all")
            for key, value in wanted.items():
                if chosen.setdefault(key, value) != value:
                    raise scenario.error(
                        work_key(scenario), f'ASTRA-sim has one {key} for all, and "{task.name}" needs another'
                    )
    rings = {implementation_key(op): ["ring"] * len(levels) for op in CHUNKED_OPS}
    fixed = {"scheduling-policy": "FIFO", "endpoint-delay": 1, "active-chunks-per-dimension": 1}
    free = {"preferred-dataset-splits": 1, "collective-optimization": "localBWAware", "local-mem-bw": 10**9}
    return fixed | free | rings | chosen


def _trace(scenario: Scenario, rank: int, groups: dict[tuple[int, ...], str]) -> bytes:
    nodes: list[TraceNode] = []
    by_task: dict[int, list[int]] = {}
    by_stream: dict[int, list[int]] = {}
    for index, task in enumerate(scenario.plan.tasks):
        if rank not in task.groups.place:
            continue
        group = task.groups.place[rank][0]
        after = {
            *by_stream.get(task.stream, ()),
            *(each for earlier in task.after for each in by_task.get(earlier, ())),
        }
        node = TraceNode(len(nodes), task.name, chakra.COMPUTE, sorted(after), attributes={"is_cpu_op": False})
        if isinstance(task, Compute):
            if task.from_start:
                raise scenario.error(work_key(scenario), "a Chakra trace has no start times; export ns3 instead")
            node.duration_us = round(task.duration_s * 1e6)
            node.attributes["is_cpu_op"] = task.phase == IDLE
        elif task.op == "send":
            node.kind = chakra.SEND if rank == group[0] else chakra.RECEIVE
            node.attributes |= {
                "comm_size": task.size_bytes,
                "comm_src": group[0],
                "comm_dst": group[1],
                "comm_tag": index,
            }
        elif len(group) > 1:
            size = round(task.size_bytes / len(group)) if task.op == "all_gather" else task.size_bytes
            node.kind = chakra.COLLECTIVE
            node.attributes |= {"comm_type": chakra.OPS.index(task.op), "comm_size": size}
            if len(group) < scenario.ranks:
                node.attributes["pg_name"] = groups.setdefault(tuple(sorted(group)), str(len(groups) + 1))
        nodes.append(node)
        by_task[index] = [node.id]
        by_stream[task.stream] = by_task[index]
    return chakra.encode_trace(nodes or [TraceNode(name="idle", kind=chakra.COMPUTE, attributes={"is_cpu_op": False})])


def _read_back(scenario: Scenario, files: dict[str, bytes]) -> float:
    """Import the exported files again, and return the relative difference in the predicted iteration."""
    with temporary_folder() as folder:
        for file, data in files.items():
            (folder / file).write_bytes(data)
        paths = (folder / file for file in ("network.yml", "system.json", "workload", "groups.json"))
        network, system, workload, groups = paths
        imported = import_astra(network, system, workload, groups if groups.exists() else None, None, [])
        again = imported.loaded()
    ours = prediction_of(scenario).summary["predicted"]
    theirs = prediction_of(again).summary["predicted"]
    model = "flow" if "flow" in ours and "flow" in theirs else "alpha_beta"
    return float(theirs[model]["iteration_time_s"] / ours[model]["iteration_time_s"] - 1)


def export_astra(scenario: Scenario, notes: list[str]) -> dict[str, bytes]:
    check_exportable(scenario, "ASTRA-sim's inputs")
    levels = _levels(scenario)
    groups: dict[tuple[int, ...], str] = {}
    if not levels:
        raise scenario.error(("fabric",), "ASTRA-sim's network needs two GPUs or more; add some")
    texts = {
        "network.yml": _network(scenario, levels),
        "system.json": json.dumps(_system(scenario, levels), indent=2) + "\n",
        "remote_memory.json": '{"memory-type": "NO_MEMORY_EXPANSION"}\n',
    }
    _check_one_dimension_each(scenario, levels)
    files = {f"workload.{rank}.et": _trace(scenario, rank, groups) for rank in range(scenario.ranks)}
    if groups:
        texts["groups.json"] = json.dumps({name: group for group, name in groups.items()}) + "\n"
    files = {name: text.encode() for name, text in texts.items()} | files
    chunked = any(task.algorithm == "hierarchical" and task.tuning.chunks != 1 for task in scenario.plan.collectives)
    change = _read_back(scenario, files)
    if abs(change) > (_SAME_BUT_FOR_CHUNK_ORDER if chunked else _SAME):
        problem = (
            f"by ASTRA-sim's rules this would take {change:+.1%}: it runs one collective at a time, orders chunks and "
            "groups its own way, and has whole microseconds of compute"
        )
        fix = "give chunks: 1" if chunked else "simplify the workload"
        raise scenario.error(work_key(scenario), f"{problem}; {fix}, or export plan")
    notes.append(
        "Converted: bandwidth is in GiB/s, an all-gather's size is each rank's input, and compute is in whole us."
    )
    if abs(change) > _SAME:
        notes.append(f"Assumed: ASTRA-sim orders chunks its own way, which should change the time by {change:+.1%}.")
    notes.append("Not checked: ASTRA-sim itself was not run on these files. `stepwire compare` reads its output.")
    return files
