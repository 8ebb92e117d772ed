"""Notices on what stepwire chose where the scenario was silent, if the choice changes the answer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from stepwire.emulator.fabrics.clos import ClosSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice, note, routine
from stepwire.results.network import OpticalMode
from stepwire.testbed.predict.findings import Situation
from stepwire.testbed.predict.solvers.bound import link_bound
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.building.hardware import optics_of
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.units import format_rate, format_time
from stepwire.workloads.actions.expansion import connections, count_messages
from stepwire.workloads.algorithms.catalogue import ALGORITHMS

_SEEDS = 4
_LISTED = 3


def algorithms(situation: Situation) -> Iterator[Notice]:
    picked: dict[str, list[str]] = defaultdict(list)
    for task, algorithm in situation.scenario.picked.items():
        picked[algorithm].append(task)
    for algorithm, tasks in picked.items():
        more = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
        chooser = "auto" if algorithm.split()[0] in ALGORITHMS else "NCCL"
        yield routine("algorithm-picked", f'{chooser} picked {algorithm} for "{tasks[0]}"{more}.', "workload.algorithm")


def _band_bps(mode: OpticalMode) -> float:
    return mode["wavelength_bps"] * mode["most_wavelengths"]


def transceivers(situation: Situation) -> Iterator[Notice]:
    fabric = situation.scenario.settings.fabric
    if not isinstance(fabric, SitesSettings) or fabric.long_haul.transceiver:
        return
    by_distance = {link["distance_km"]: link for link in optics_of(situation.scenario) if link["budget"]}
    for link in by_distance.values():
        used = link["budget"]
        assert used
        text = (
            f"At {link['distance_km']:g} km the transceiver was chosen as {used['transceiver']}, at "
            f"{format_rate(used['wavelength_bps'])} a wavelength, so the link has {format_rate(link['rate_bps'])}."
        )
        faster = [mode for mode in link["modes"] if mode["closes"] and mode["wavelength_bps"] > used["wavelength_bps"]]
        if faster:
            mode = max(faster, key=_band_bps)
            rate = format_rate(link["rate_bps"] / used["wavelength_bps"] / link["wavelengths"] * _band_bps(mode))
            text += f" {mode['transceiver']} is faster, but only {mode['most_wavelengths']} fit the band ({rate})."
        yield note("transceiver-chosen", text, "fabric.long_haul.transceiver")


def clos_shape(situation: Situation) -> Iterator[Notice]:
    fabric = situation.scenario.settings.fabric
    sites = fabric.listed if isinstance(fabric, SitesSettings) else [fabric]
    for text in dict.fromkeys(site.describe() for site in sites if isinstance(site, ClosSettings)):
        yield routine("clos-shape", text, "fabric")


def parallel_links(situation: Situation) -> Iterator[Notice]:
    fabric = situation.scenario.fabric
    rates_bps: defaultdict[tuple[int, int], set[float]] = defaultdict(set)
    for link in fabric.links:
        if link.role is LinkRole.GENERIC:
            rates_bps[min(link.a, link.b), max(link.a, link.b)].add(link.properties.rate_bps)
    unequal = [(ends, rates) for ends, rates in rates_bps.items() if len(rates) > 1]
    for (a, b), rates in unequal[:_LISTED]:
        text = (
            f"{fabric.names[a]} and {fabric.names[b]} are joined by parallel links of unequal rates "
            f"({', '.join(map(format_rate, sorted(rates)))}). Each link has its rate in both directions, and `seed` "
            "decides which one a connection takes."
        )
        yield note("parallel-links", text, "fabric.links")


def ecmp(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    fabric = scenario.whole_fabric
    plan = scenario.whole_plan
    if scenario.circuit_plan or scenario.transport.spreads_over_paths:
        return
    if count_messages(plan) > budgets.ALTERNATIVE_MESSAGES:
        return
    seeded = [replace(fabric, seed=fabric.seed + more) for more in range(_SEEDS)]
    pairs = (pair for a, b in connections(plan) for pair in ((a, b), (b, a)))
    if all(len({each.route(*pair) for each in seeded}) == 1 for pair in pairs):
        return
    bounds_s = [link_bound(plan, Paths(each)).time_s for each in seeded]
    own_s = bounds_s[0]
    if max(bounds_s) - min(bounds_s) > DOUBT_THRESHOLD * max(own_s, plan.compute_time_s()):
        text = (
            f"ECMP chose the routes from `seed: {scenario.settings.seed}`, and the busiest link then needs "
            f"{format_time(own_s)}. Over {_SEEDS} seeds it needs {format_time(min(bounds_s))} to "
            f"{format_time(max(bounds_s))}; `stepwire sweep --repeat` tries several."
        )
        yield note("ecmp-seed", text, "seed")


def nics(situation: Situation) -> Iterator[Notice]:
    if situation.scenario.has_idle_nics:
        text = "gloo has one connection for each pair, on one interface, so each GPU's other NICs are idle."
        yield note("idle-nics", text, "fabric.nics_per_server")
    if any(link.switches > 1 for link in situation.scenario.whole_fabric.links):
        text = (
            "A GPU's NICs act as one link, and so do as many uplinks. A name like spine0-3 stands for the switches "
            "that those reach."
        )
        yield routine("bundled-nics", text, "fabric.nics_per_server")
