"""A scenario as ns-3's topology, flow and configuration files, and a run's flows as its fct.txt."""

from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

from stepwire.emulator.transports.roce import data_plane_of
from stepwire.errors import InputError, SettingError
from stepwire.monitoring.analysis.summary import completed_flows
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.simulators.formats.export_limits import check_exportable, work_key
from stepwire.testbed.tools.simulators.formats.ns3 import HEADER_BYTES, PAYLOAD_BYTES, Flow, node_numbers
from stepwire.testbed.tools.simulators.formats.ns3_config_export import config_text
from stepwire.workloads.actions.expansion import connections, expand
from stepwire.workloads.plan.tasks import IDLE, Compute

_FIRST_PORT = 10_000
_PORT = 100
_PRIORITY = 3
_MAX_FLOW_BYTES = 2**32 - 1


def _plain(number: float) -> str:
    return f"{Decimal(f'{number:.13g}'):f}"


def _thresholds_note(rates_gbps: Sequence[str]) -> str:
    """ns-3 looks each link's exact rate up in three maps. HPCC's thresholds, in kB, are proportional to the rate."""
    rates = sorted(set(map(float, rates_gbps)))

    def line(name: str, value: Callable[[float], float]) -> str:
        return f"  {name} {len(rates)} " + " ".join(f"{int(rate * 1e9)} {value(rate)}" for rate in rates)

    lead = "Needed: ns-3 stops at a rate that has no ECN thresholds. Put these in its configuration:"
    least = line("KMIN_MAP", lambda rate: round(4 * rate))
    most = line("KMAX_MAP", lambda rate: round(16 * rate))
    return "\n".join((lead, least, most, line("PMAX_MAP", lambda _: 0.2)))


def _topology(scenario: Scenario, payload: int, notes: list[str]) -> dict[str, str]:
    """The topology, and under RoCE the configuration."""
    fabric = scenario.fabric
    numbers = node_numbers(scenario.fabric.names)
    (a, b), count = Counter((min(x.a, x.b), max(x.a, x.b)) for x in fabric.links).most_common(1)[0]
    if count > 1:
        problem = f"ns-3 takes one link between two nodes, and {fabric.names[a]} has {count} to {fabric.names[b]}"
        raise scenario.error(("fabric",), f"{problem}; join them into one")
    for src, dst in sorted(connections(scenario.plan)):
        passed = (fabric.ends(hop)[0] for hop in fabric.route(src, dst)[1:])
        node = next((node for node in passed if node < fabric.gpus), None)
        if node is not None:
            problem = f"{fabric.names[node]} forwards for {fabric.names[src]}, and ns-3's hosts do not forward"
            raise scenario.error(("fabric",), f"{problem}; add switches or spines")
    notes.append(f"Converted: rates are line rates, for packets of {payload} bytes with {HEADER_BYTES} of headers.")
    notes.append("Assumed: ns-3 finds its own shortest paths, and hashes flows onto them its own way.")
    lines = [f"{max(numbers) + 1} {len(numbers) - fabric.gpus} {len(fabric.links)}"]
    lines.append(" ".join(map(str, numbers[fabric.gpus :])))
    for link in fabric.links:
        rate = link.properties.rate_bps * (payload + HEADER_BYTES) / payload / 1e9
        delay = link.properties.delay_s * 1e3
        lines.append(
            f"{numbers[link.a]} {numbers[link.b]} {_plain(rate)}Gbps {_plain(delay)}ms {_plain(link.properties.loss)}"
        )
    files = {"topology.txt": "\n".join(lines) + "\n"}
    rates_gbps = [x.split()[2].removesuffix("Gbps") for x in lines[2:]]
    design = data_plane_of(scenario.transport)
    if design is None:
        notes.append(_thresholds_note(rates_gbps))
    else:
        try:
            files |= {"config.txt": config_text(design, rates_gbps, notes), "trace.txt": "0\n"}
        except SettingError as error:
            raise scenario.error(("transport", *error.key), str(error)) from None
    notes.append(
        "Not for SimAI: its topology starts with other counts. These files are for HPCC's and ASTRA-sim's ns-3."
    )
    return files


def _timed_flows(scenario: Scenario) -> list[Flow]:
    flows = []
    plan = scenario.plan
    instead = "use a flows workload, --topology-only, or export plan"
    for rank in range(plan.ranks):
        ends_s: list[float | None] = []  # None where it waits for a message
        for action in expand(plan, rank):
            task = plan.tasks[action.task]
            earlier_s = [ends_s[each] for each in action.after]
            start_s = None if None in earlier_s else max(filter(None, earlier_s), default=0.0)
            if isinstance(task, Compute):
                if task.phase != IDLE or start_s is None:
                    raise scenario.error(work_key(scenario), f"a flow file cannot hold compute; {instead}")
                ends_s.append(max(start_s, task.duration_s) if task.from_start else start_s + task.duration_s)
                continue
            if action.sends and start_s is None:
                problem = f'a flow file has only start times, and messages of "{task.name}" wait for others'
                raise scenario.error(work_key(scenario), f"{problem}; {instead}")
            flows += [Flow(rank, each.peer, each.size_bytes, start_s or 0.0) for each in action.sends]
            ends_s.append(None if action.receives or start_s is None else start_s + action.wait_s)
    return sorted(flows, key=lambda flow: flow.start_s)


def export_ns3(scenario: Scenario, payload: int | None, with_flows: bool, notes: list[str]) -> dict[str, bytes]:
    check_exportable(scenario, "ns-3's files", workload=with_flows)
    if not scenario.fabric.links:
        raise scenario.error(("fabric",), "it has no links to export; add GPUs")
    design = data_plane_of(scenario.transport)
    if design and payload not in (None, design.config.mtu_bytes):
        raise InputError("--payload: under RoCE the payload is the scenario's; use --set transport.mtu=SIZE")
    files = _topology(scenario, design.config.mtu_bytes if design else payload or PAYLOAD_BYTES, notes)
    if with_flows:
        flows = _timed_flows(scenario)
        numbers = node_numbers(scenario.fabric.names)
        for flow in flows:
            if flow.size_bytes > _MAX_FLOW_BYTES:
                problem = f"the flow from rank {flow.src} to {flow.dst} has {flow.size_bytes:,} bytes"
                raise scenario.error(
                    work_key(scenario), f"{problem}, and ns-3 reads at most {_MAX_FLOW_BYTES:,}; split it"
                )
        lines = (f"{numbers[a]} {numbers[b]} {_PRIORITY} {_PORT} {size} {_plain(at_s)}\n" for a, b, size, at_s in flows)
        files["flow.txt"] = f"{len(flows)}\n{''.join(lines)}"
    return {name: text.encode() for name, text in files.items()}


def fct_text(run: Run, notes: list[str]) -> str:
    if not (flows := completed_flows(run)):
        raise InputError(f"{run.folder}: it has no flows of a finished iteration; gloo's own collectives give none")
    numbers = node_numbers(run.manifest.nodes)
    ports: Counter[tuple[int, int]] = Counter()
    lines = []
    for flow in sorted(flows, key=lambda flow: flow.start_s):
        plan = run.planned[flow.flow_id]
        if plan.delay_s is None:
            raise InputError(f"{run.folder}: it does not record its paths' delays; run its scenario.yaml again")
        ends = " ".join(f"{0x0B000001 + (numbers[rank] << 8):08x}" for rank in (plan.src, plan.dst))
        port = _FIRST_PORT + ports[plan.src, plan.dst]
        ports[plan.src, plan.dst] = ports[plan.src, plan.dst] + 1
        times_ns = (
            round(1e9 * each) for each in (flow.start_s, flow.fct_s + plan.delay_s, plan.ideal_fct_s + plan.delay_s)
        )
        lines.append((flow.end_s, f"{ends} {port % 65536} {_PORT} {plan.bytes} {' '.join(map(str, times_ns))}\n"))
    notes.append(
        "Converted: ns-3's FCT ends with the returning ACK, so each path's delay is added to the measured one."
    )
    return "".join(line for _, line in sorted(lines))
