"""The topology and flow files of HPCC's ns-3, which ASTRA-sim and SimAI share."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from stepwire import units
from stepwire.emulator.graph.fabric import Link, LinkProperties, LinkRole
from stepwire.settings import MAX_GPUS
from stepwire.testbed.tools.simulators.formats.text import TextFile

# The fields of a topology's first line.
_HPCC_HEADER = 3
_POWERTCP_HEADER = 4  # it also counts its top-of-rack switches
_SIMAI_HEADER = 6
HEADER_BYTES = 48  # of each packet, without HPCC's telemetry
# In the configurations that the tools ship.
PAYLOAD_BYTES = 1000
SIMAI_PAYLOAD_BYTES = 9000
_LEAST_BARE_BPS = 1e6


@dataclass(frozen=True)
class Topology:
    """An ns-3 topology. Its nodes keep the file's numbers, and its rates are line rates."""

    path: Path
    hosts: list[int]
    switches: list[int]
    nvswitches: list[int]
    links: list[Link]
    gpus_per_server: int | None  # which only SimAI's topologies give

    @property
    def simai(self) -> bool:
        return self.gpus_per_server is not None


class Config(NamedTuple):
    """What ns-3's configuration file says about the inputs."""

    topology: Path
    flows: Path | None = None
    payload_bytes: int | None = None


class Flow(NamedTuple):
    src: int
    dst: int
    size_bytes: int
    start_s: float


def node_name(number: int) -> str:
    return f"node{number}"


def node_numbers(names: Sequence[str]) -> list[int]:
    """ns-3's numbers for a fabric's nodes: the numbers that they were imported with, or else their indices."""
    found = [re.fullmatch(r"node(0|[1-9][0-9]{0,5})", name) for name in names]
    return [int(each[1]) for each in found if each] if all(found) else list(range(len(names)))


def _body(file: TextFile) -> list[tuple[int, list[str]]]:
    """The file's rows, without any title above them."""
    rows = list(file.rows())
    first = next((index for index, (_, words) in enumerate(rows) if words[0].isdecimal()), None)
    if first is None:
        raise file.error(1, "no line starts with a count; is this one of ns-3's files?")
    return rows[first:]


def _counted(
    file: TextFile, rows: list[tuple[int, list[str]]], count: int, what: str, form: str, notes: list[str]
) -> list[tuple[int, list[str]]]:
    """The first `count` rows. ns-3 ignores any more, and its sample files have more."""
    if len(rows) < count:
        raise file.error(len(file.lines), f"the file ends after {len(rows)} of its {count} {what}; give all of it")
    for line, words in rows[:count]:
        if len(words) != len(form.split()):
            raise file.error(line, f"{len(words)} values stand where {form} should; correct the line")
    if len(rows) > count:
        notes.append(f"Ignored: the {len(rows) - count} lines after the {count} {what} that {file.path.name} declares.")
    return rows[:count]


def _link(file: TextFile, line: int, words: list[str], nodes: int) -> Link:
    a, b = (file.whole(line, word, "a node") for word in words[:2])
    if a == b or max(a, b) >= nodes:
        raise file.error(line, f"a link must join two of the nodes 0 to {nodes - 1}; correct the line")
    try:
        # To ns-3, a bare rate is in bit/s and a bare time in seconds.
        rate = re.sub(r"(?<=[\d.])$|BPS$", "bps", words[2])
        delay = re.sub(r"(?<=[\d.])$", "s", words[3])
        rate_bps = units.parse_rate(rate)
        delay_s = units.parse_time(delay)
    except ValueError as error:
        raise file.error(line, str(error)) from None
    loss = file.number(line, words[4], "the error rate")
    if loss > 0.99 or not rate_bps:
        raise file.error(line, "this link carries nothing; give it a rate, and an error rate below 1")
    if rate_bps < _LEAST_BARE_BPS and words[2][-1].isdecimal():
        raise file.error(line, f'"{words[2]}" has no unit, so ns-3 would read bit/s; write it like {words[2]}Gbps')
    return Link(a, b, LinkProperties(rate_bps, delay_s, loss=loss), LinkRole.GENERIC)


def _last_of_each_pair(links: Sequence[Link], notes: list[str]) -> list[Link]:
    kept = list({frozenset((link.a, link.b)): link for link in links}.values())
    if len(kept) < len(links):
        (a, b), _ = Counter((min(x.a, x.b), max(x.a, x.b)) for x in links).most_common(1)[0]
        notes.append(
            f"Ignored: {len(links) - len(kept)} lines whose nodes a later line joins again, such as {a} and {b}. "
            "ns-3 sends traffic only over the last."
        )
    return kept


def _joined_nvswitches(topology: Topology, notes: list[str]) -> Topology:
    """NVLink spreads each transfer over all of a server's NVSwitches, so they become one with the sum of the rates."""
    neighbours: dict[int, set[int]] = {node: set() for node in topology.nvswitches}
    for here, there in (ends for link in topology.links for ends in ((link.a, link.b), (link.b, link.a))):
        neighbours.get(here, set()).add(there)
    firsts: dict[frozenset[int], int] = {}
    moved = {node: firsts.setdefault(frozenset(gpus), node) for node, gpus in neighbours.items() if gpus}
    if not (gone := {node for node, first in moved.items() if node != first}):
        return topology
    joined: dict[frozenset[int], Link] = {}
    for link in (replace(x, a=moved.get(x.a, x.a), b=moved.get(x.b, x.b)) for x in topology.links):
        ends = frozenset((link.a, link.b))
        earlier_bps = joined[ends].properties.rate_bps if ends in joined else 0.0
        joined[ends] = replace(
            link, properties=replace(link.properties, rate_bps=link.properties.rate_bps + earlier_bps)
        )
    notes.append(
        "Converted: each server's NVSwitches are one switch with the sum of their rates, since NVLink spreads traffic "
        "over them all. SimAI hashes each flow onto one, and may be slower."
    )
    switches, nvswitches = (
        [node for node in some if node not in gone] for some in (topology.switches, topology.nvswitches)
    )
    return replace(topology, switches=switches, nvswitches=nvswitches, links=list(joined.values()))


def read_topology(file: TextFile, notes: list[str]) -> Topology:
    (line, header), *rows = _body(file)
    if len(header) == _POWERTCP_HEADER:
        del header[2]
    if len(header) not in (_HPCC_HEADER, _SIMAI_HEADER):
        raise file.error(line, "a topology starts with the counts of its nodes, switches and links; correct the line")
    simai = len(header) == _SIMAI_HEADER
    counts = [file.whole(line, word, "a count") for word in header[:5]]
    nodes, nvswitches, switches, links = (counts[0], *counts[2:]) if simai else (counts[0], 0, *counts[1:])
    if not links or nodes > MAX_GPUS:
        raise file.error(line, f"a topology needs a link, and at most {MAX_GPUS:,} nodes; correct the line")
    ids: list[int] = []
    first = 0
    while len(ids) < nvswitches + switches and first < len(rows):
        line, words = rows[first]
        first = first + 1
        ids += [file.whole(line, word, "a switch's number") for word in words]
    if len(set(ids)) != nvswitches + switches or len(ids) != len(set(ids)) or max(ids, default=0) >= nodes:
        raise file.error(line, f"{nvswitches + switches} different switches below {nodes} should be listed; correct it")
    listed = _counted(file, rows[first:], links, "links", "a b rate delay error_rate", notes)
    hosts = sorted(set(range(nodes)) - set(ids))
    read = _last_of_each_pair([_link(file, *row, nodes) for row in listed], notes)
    return _joined_nvswitches(
        Topology(file.path, hosts, ids, ids[:nvswitches], read, counts[1] if simai else None), notes
    )


def config_entries(file: TextFile) -> dict[str, tuple[int, str]]:
    """Each key of a configuration file, with its line and the rest of that line."""
    rows = (re.split(r"[\s;]+", re.sub(r"(^|\s)#.*", "", line).strip(), maxsplit=1) for line in file.lines)
    return {words[0].upper(): (line, words[1]) for line, words in enumerate(rows, 1) if len(words) == 2}


def named_files(path: Path, notes: list[str]) -> Config:
    """Take only the files and the payload from a configuration. Any other file is taken for the topology itself."""
    file = TextFile(path)
    if not re.search(r"(?im)^\W*TOPOLOGY_FILE\b", file.text):
        return Config(path)
    notes.append(f"Ignored: all of {path.name} but TOPOLOGY_FILE, FLOW_FILE and PACKET_PAYLOAD_SIZE.")
    return read_config(file, None, notes)


def read_config(file: TextFile, topology: Path | None, notes: list[str]) -> Config:
    """Follow a configuration file to the flows, and to the topology unless that is given."""
    path = file.path
    given = config_entries(file)

    def named(key: str) -> Path | None:
        """Its paths count from wherever ns-3 was started, so the file is also looked for beside it."""
        name = Path(given[key][1]) if key in given else Path()
        return next((each for each in (path.parent / name, name, path.parent / name.name) if each.is_file()), None)

    if not (topology := topology or named("TOPOLOGY_FILE")):
        problem = "this is ns-3's configuration, and its TOPOLOGY_FILE cannot be found"
        raise file.error(file.line_of("TOPOLOGY_FILE"), f"{problem}; put that beside it, or give it with --topology")
    payload = given.get("PACKET_PAYLOAD_SIZE")
    if "FLOW_FILE" in given and not named("FLOW_FILE"):
        notes.append(f"Ignored: the FLOW_FILE {given['FLOW_FILE'][1]}, which cannot be found.")
    return Config(
        topology,
        named("FLOW_FILE"),
        file.whole(*payload, "PACKET_PAYLOAD_SIZE", least=1) if payload else None,
    )


def read_flows(file: TextFile, topology: Topology, notes: list[str]) -> list[Flow]:
    (line, header), *rows = _body(file)
    count = file.whole(line, " ".join(header), "the number of flows", least=1)
    hosts = set(topology.hosts)
    flows = []
    for line, words in _counted(file, rows, count, "flows", "src dst priority port bytes start", notes):
        src, dst = (file.whole(line, word, "a node") for word in words[:2])
        if src == dst or not {src, dst} <= hosts:
            raise file.error(
                line, f"{src} and {dst} are not two hosts of {topology.path}; give files that belong together"
            )
        size_bytes = file.whole(line, words[4], "the size", least=1)
        start_s = file.number(line, words[5], "the start")
        flows.append(Flow(src, dst, size_bytes, start_s))
    return flows
