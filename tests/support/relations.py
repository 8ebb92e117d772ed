"""Relations between scenarios that must hold, whatever the plan is. They need no emulation and no reference.

Each takes a generated scenario and a `random.Random`, and returns the pairs that it compared. A model and a run share
their plan, so these catch what their agreement cannot.
"""

import json
import re
from copy import deepcopy
from typing import NamedTuple

import stepwire
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.testbed.predict.predict import prediction_of

SAME = 0.001
SHORTCUT = 0.01
FOLDING = 0.015  # the limit that docs/folding.md states
_BY_LEVEL = re.compile('"(auto|hierarchical|themis|multi-ring|channel-ring)"')  # which a graph has none of
_CAUSES = ("order in which", "whatever order", "does not look ahead", "ECMP chose", "The job is folded")
_WITH_SERVERS = ("rail", "clos", "leaf-spine", "ocs")


class Compared(NamedTuple):
    change: str
    other: dict
    fault: str = ""
    cause: str = ""  # that the output names, where the relation allows that


def summary_of(source):
    """None if the scenario is refused, or never ends."""
    try:
        summary = prediction_of(source).summary
    except stepwire.InputError:
        return None
    return summary if summary["best"] else None


def _ratio(first, second):
    return best_mean_s(second["best"]) / best_mean_s(first["best"]) - 1


def _alike(change, source, other, tolerance, first=None):
    first = first or summary_of(source)
    second = summary_of(other)
    if not (first and second):
        return []
    if first["best"]["model"] != second["best"]["model"]:  # one was too large to get the flow model unasked
        first, second = (stepwire.predict(each, model="flow").summary for each in (source, other))
    apart = _ratio(first, second)
    return [Compared(change, other, f"{apart:+.2%}" if abs(apart) > tolerance else "")]


def _servers_of(source):
    return source["fabric"].get("site", source["fabric"])


def _work_of(source):
    """The workload alone, without what depends on the fabric's names or on its kind."""
    return {key: deepcopy(source[key]) for key in ("workload", "jobs", "iterations", "seed") if key in source}


def _gpus(source):
    scenario = stepwire.load(source)
    return scenario.whole_fabric.gpus


def _cluster(random, source, each):
    """Keys that every kind of fabric with servers takes."""
    keys = {"nic": {"rate": f"{random.choice((100, 200, 400))} Gb/s", "delay": f"{random.choice((1, 2))} us"}}
    if each > 1:
        keys["scale_up"] = {"rate": f"{random.choice((1800, 3600))} Gb/s", "delay": "250 ns"}
    gpu = _servers_of(source).get("gpu") or random.choice((None, "a100", "h100"))
    return keys | ({"gpu": gpu} if gpu else {})


def _as_a_graph(keys, servers, each):
    gpus = [f"g{rank}" for rank in range(servers * each)]
    inside = [f"server{server}" for server in range(servers)] if each > 1 else []
    links = [{"a": gpu, "b": "switch", **keys["nic"]} for gpu in gpus]
    links += [{"a": gpu, "b": inside[rank // each], **keys["scale_up"]} for rank, gpu in enumerate(gpus) if inside]
    graph = {"kind": "graph", "gpus": gpus, "switches": ["switch", *inside], "scale_up": inside, "links": links}
    return graph | ({"gpu": keys["gpu"]} if "gpu" in keys else {})


def one_cluster_in_any_words(source, _summary, random):
    """Servers on one switch. Rails are that too where a server has one GPU, or there is one server."""
    gpus = _gpus(source)
    work = _work_of(source)
    each = random.choice([n for n in range(1, gpus + 1) if gpus % n == 0])
    servers = gpus // each
    keys = _cluster(random, source, each)
    sizes = {"servers": servers, "gpus_per_server": each}
    clos = {"kind": "clos", "radix": 64, **sizes, **keys}
    rail = {"kind": "rail", **sizes, **keys}
    pairs = [
        (clos, {"kind": "leaf-spine", "leaves": 1, "spines": 0, "gpus_per_leaf": gpus, "gpus_per_server": each} | keys)
    ]
    pairs.append((clos, rail) if 1 in (servers, each) else (clos | {"rail_optimised": True, "pxn": True}, rail))
    if not _BY_LEVEL.search(json.dumps(work)):
        pairs.append((clos, _as_a_graph(keys, servers, each)))
    first, second = random.choice(pairs)
    return _alike(f"a Clos as {second['kind']}", work | {"fabric": first}, work | {"fabric": second}, SAME)


def merged_equals_unmerged(source, _summary, _random):
    workload = source.get("workload", {})
    if workload.get("kind") != "llm":
        return []
    whole = source | {"fold": False}
    return _alike("unmerged", whole, whole | {"workload": workload | {"merge": False}}, SHORTCUT)


def _utilisations(summary):
    return (summary["predicted"][summary["best"]["model"]].get("utilisation") or {}).get("levels", {})


def folded_equals_whole(source, summary, _random):
    other = source | {"fold": not source.get("fold")}
    if not (second := summary_of(other)):
        return []
    whole, folded = (second, summary) if source.get("fold") else (summary, second)
    if "folded" not in folded:
        return []
    apart = _ratio(whole, folded)
    shares = _utilisations(folded)
    faults = [f"{apart:+.2%}"] if abs(apart) > FOLDING else []
    for level, share in _utilisations(whole).items():
        if abs(shares.get(level, -1) - share) > 1.1 * FOLDING * share + 1e-9:
            faults.append(f"{level} is {shares.get(level)} for {share}")
    doubts = folded["folded"]["doubts"] if faults else []
    return [Compared("folded", other, "" if doubts else ", ".join(faults), "".join(doubts[:1]))]


def _halved(text):
    number, unit = text.split()
    return f"{float(number) / 2:g} {unit}"


def _doubled(text):
    number, unit = text.split()
    return f"{float(number) * 2:g} {unit}"


def _link_keys(source):
    """Each place in the scenario that sets the rate of whole links, with those links' role."""
    fabric = source["fabric"]
    servers = _servers_of(source)
    if "rate" in fabric.get("long_haul", {}):
        yield fabric["long_haul"], LinkRole.LONG_HAUL
    if servers["kind"] in _WITH_SERVERS and servers.get("gpus_per_server", 1) > 1 and "nics_per_server" not in servers:
        yield servers.setdefault("scale_up", {"rate": "2400 Gb/s"}), LinkRole.SCALE_UP
    # Elsewhere, the NICs' rate also sets that of uplinks or gateways.
    if fabric["kind"] == "rail" and not fabric.get("spines") and "nics_per_server" not in fabric:
        yield fabric["nic"], LinkRole.NIC


def an_event_from_the_start_is_a_setting(source, _summary, random):
    setting = {key: deepcopy(value) for key, value in source.items() if key not in ("events", "fold")}
    if "ocs" in _servers_of(setting):  # events begin after the warm-up, whose length moves a rotor's slots
        setting["warmup"] = 0
    if not (choices := list(_link_keys(setting))):
        return []
    link, role = random.choice(choices)
    event = deepcopy(setting)
    key = random.choice([key for key in ("rate", "delay") if key in link])
    link[key] = (_halved if key == "rate" else _doubled)(link[key])
    try:
        fabric = stepwire.load(event).fabric
    except stepwire.InputError:
        return []
    ends = [[fabric.names[each.a], fabric.names[each.b]] for each in fabric.links if each.role is role]
    event["events"] = [{"kind": "degrade", "link": both, key: link[key]} for both in ends]
    return _alike(f"the {role} {key} as events", setting, event, SHORTCUT)


def _links_in(value):
    if isinstance(value, dict) and "rate" in value and "delay" in value:
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _links_in(each)


def _improvements(source):
    """Each as its name, a mapping in the scenario, and that mapping's better keys."""
    fabric = source["fabric"]
    servers = _servers_of(source)
    workload = source.get("workload", {})
    for link in _links_in(fabric):
        yield "a faster link", link, {"rate": _doubled(link["rate"])}
        yield "a shorter link", link, {"delay": _halved(link["delay"])}
    if long_haul := fabric.get("long_haul"):
        yield "nearer sites", long_haul, {"distance": _halved(long_haul["distance"])}
        if "rate" in long_haul:
            yield "a faster long haul", long_haul, {"rate": _doubled(long_haul["rate"])}
        else:
            yield "another wavelength", long_haul, {"wavelengths": long_haul["wavelengths"] + 1}
    if servers["kind"] in _WITH_SERVERS:
        nics = servers.get("nics_per_server", servers.get("gpus_per_server", 1))
        yield "more NICs", servers, {"nics_per_server": 2 * nics}
    if servers.get("oversubscription", 1) > 1:
        yield "more uplinks", servers, {"oversubscription": servers["oversubscription"] // 2}
    if servers["kind"] == "ocs" and "packet" not in servers and fabric is servers:
        yield "a packet network", servers, {"packet": {"rate": "10 Gb/s", "delay": "1 us"}}
    if servers.get("gpu") == "a100":
        yield "faster GPUs", servers, {"gpu": "h100"}
    if workload.get("gpu") == ["h100", "a100"]:
        yield "faster GPUs", workload, {"gpu": "h100"}


def _named_cause(before, after):
    """What the output says of why a better cluster may be slower: a choice that changed, or an order that decides."""
    if before.get("picked") != after.get("picked"):
        return "another algorithm was picked"
    said = " ".join(text for each in (before, after) for text in (*each["notes"], *each["best"]["doubts"]))
    return next((words for words in _CAUSES if words in said), "")


def better_is_never_slower(source, summary, random):
    other = deepcopy(source)
    if not (choices := list(_improvements(other))):
        return []
    change, place, keys = random.choice(choices)
    place |= keys
    if not (after := summary_of(other)):
        return []
    slower = _ratio(summary, after)
    cause = _named_cause(summary, after) if slower > SHORTCUT else ""
    return [Compared(change, other, f"{slower:+.2%}" if slower > SHORTCUT and not cause else "", cause)]


def one_server_needs_no_nic(source, _summary, random):
    gpus = _gpus(source)
    work = _work_of(source)
    keys = _cluster(random, source, gpus)
    kind = random.choice(_WITH_SERVERS)
    sizes = {"leaves": 1, "spines": 0, "gpus_per_leaf": gpus} if kind == "leaf-spine" else {"servers": 1}
    fabric = {"kind": kind, "gpus_per_server": gpus, **sizes, **keys}
    fabric |= {"ocs": {"switch_time": "1 ms"}} if kind == "ocs" else {}
    nics = {"nic": {"rate": "10 Gb/s", "delay": "50 us"}, "nics_per_server": random.choice((gpus, 2 * gpus))}
    return _alike(f"other NICs on {kind}", work | {"fabric": fabric}, work | {"fabric": fabric | nics}, 1e-9)


RELATIONS = (
    one_cluster_in_any_words,
    merged_equals_unmerged,
    folded_equals_whole,
    an_event_from_the_start_is_a_setting,
    better_is_never_slower,
    one_server_needs_no_nic,
)
