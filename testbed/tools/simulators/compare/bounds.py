"""Finds predictions that are faster than a link allows. That needs no measurement, only bytes and rates."""

from collections.abc import Iterator

from stepwire.results.comparison import Impossible
from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import SimulatorResult
from stepwire.units import format_rate, format_size, format_time

_SLACK = 1.01  # planned bytes are rounded by the scale


def _finding(
    result: SimulatorResult,
    what: str,
    ends: tuple[str, ...],
    size: float,
    bound_s: float,
    predicted_s: float,
    port: bool,
) -> Impossible:
    factor = bound_s / max(predicted_s, 1e-12)
    link = " -> ".join(ends)
    by = f"{factor:.{0 if abs(factor - round(factor)) < 0.05 else 1}f} times" if factor >= 1.5 else f"{factor - 1:.1%}"
    whose = result.possessive[0].upper() + result.possessive[1:]
    text = (
        f"{whose} figure for {what} is {by} too fast: with this run's algorithm and "
        f"routes, the {'port' if port else 'link'} {link} must carry {format_size(float(f'{size:.4g}'))}, which takes "
        f"{format_time(bound_s)} at {format_rate(8 * size / bound_s)}, not {format_time(predicted_s)}."
    )
    return {
        "what": what,
        "link": list(ends),
        "bound_s": bound_s,
        "predicted_s": predicted_s,
        "factor": factor,
        "text": text,
    }


def bound_violations(result: SimulatorResult, run: MeasuredRun) -> Iterator[Impossible]:
    """The violated bounds: one for each whole run that the simulator predicts, and one for its worst flow."""
    for each, pair in result.whole_runs:
        manifest = each.manifest
        times_s = [8 * size / manifest.links[hop // 2].rate_bps for hop, size in enumerate(manifest.planned_bytes)]
        bound_s = max(times_s, default=0.0)
        if bound_s > _SLACK * pair.predicted_s and not manifest.effects:  # an event may move the bytes
            hop = next(hop for hop, time_s in enumerate(times_s) if time_s > bound_s * (1 - 1e-4))
            link = manifest.links[hop // 2]
            size = manifest.planned_bytes[hop]
            port = min(link.a, link.b) < manifest.ranks
            yield _finding(
                result, f"the {pair.name}", each.run.hop_ends(hop), size, times_s[hop], pair.predicted_s, port
            )
    fast = []
    for flow_id, predicted_s in result.flows_s.items():
        plan = run.run.planned[flow_id]
        bound_s = plan.ideal_fct_s - (plan.delay_s or 0)
        if plan.slowest and bound_s > _SLACK * min(predicted_s) + 1e-9:
            fast.append((min(predicted_s) / bound_s, flow_id, bound_s, plan.slowest))
    if fast and result.format != "run":
        share, flow_id, bound_s, nodes = min(fast)
        what = f"flow {flow_id} (the worst of {len(fast):,})" if len(fast) > 1 else f"flow {flow_id}"
        ends = tuple(run.manifest.nodes[node] for node in nodes)
        size = run.run.planned[flow_id].bytes
        yield _finding(result, what, ends, size, bound_s, share * bound_s, min(nodes) < run.manifest.ranks)


def beats_the_run(violation: Impossible) -> str:
    """What it means when a real cluster's measurement is faster than this run's busiest link allows."""
    return (
        f"The cluster did {violation['what']} {violation['factor']:.1f} times faster than "
        f"{' -> '.join(violation['link'])} allows with this run's algorithm. NCCL uses every NIC of a server, so run "
        "with `algorithm: multi-ring`. If the run already does, check its links' rates."
    )
