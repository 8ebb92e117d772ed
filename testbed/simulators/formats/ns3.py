"""The topology and flow files of HPCC's ns-3, which ASTRA-sim and SimAI share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stepwire import units
from stepwire.emulator.graph.fabric import Link, LinkProperties, LinkRole
from stepwire.settings import MAX_GPUS
from stepwire.testbed.simulators.formats.text import TextFile

HEADER_BYTES = 48  # of each packet, without HPCC's telemetry
PAYLOAD_BYTES, SIMAI_PAYLOAD_BYTES = 1000, 9000  # in the configurations that the tools ship


@dataclass(frozen=True)
class Topology:
    """An ns-3 topology. Its nodes keep the file's numbers, and its rates are line rates."""

    path: Path
    hosts: list[int]
    switches: list[int]
    nvswitches: list[int]
    links: list[Link]
    simai: bool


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
        rate_bps, delay_s = units.parse_rate(re.sub(r"BPS$", "bps", words[2])), units.parse_time(words[3])
    except ValueError as error:
        raise file.error(line, str(error)) from None
    if (loss := file.number(line, words[4], "the error rate")) > 0.99 or not rate_bps:
        raise file.error(line, "this link carries nothing; give it a rate, and an error rate below 1")
    return Link(a, b, LinkProperties(rate_bps, delay_s, loss=loss), LinkRole.GENERIC)


def read_topology(file: TextFile, notes: list[str]) -> Topology:
    (line, header), *rows = _body(file)
    if len(header) not in (3, 6):
        raise file.error(line, "a topology starts with the counts of its nodes, switches and links; correct the line")
    simai, counts = len(header) == 6, [file.whole(line, word, "a count") for word in header[:5]]
    nodes, nvswitches, switches, links = (counts[0], *counts[2:]) if simai else (counts[0], 0, *counts[1:])
    if not links or nodes > MAX_GPUS:
        raise file.error(line, f"a topology needs a link, and at most {MAX_GPUS:,} nodes; correct the line")
    ids, first = list[int](), 0
    while len(ids) < nvswitches + switches and first < len(rows):
        (line, words), first = rows[first], first + 1
        ids += [file.whole(line, word, "a switch's number") for word in words]
    if len(set(ids)) != nvswitches + switches or len(ids) != len(set(ids)) or max(ids, default=0) >= nodes:
        raise file.error(line, f"{nvswitches + switches} different switches below {nodes} should be listed; correct it")
    listed = _counted(file, rows[first:], links, "links", "a b rate delay error_rate", notes)
    hosts = sorted(set(range(nodes)) - set(ids))
    return Topology(file.path, hosts, ids, ids[:nvswitches], [_link(file, *row, nodes) for row in listed], simai)


def read_flows(file: TextFile, topology: Topology, notes: list[str]) -> list[Flow]:
    (line, header), *rows = _body(file)
    count, hosts, flows = file.whole(line, " ".join(header), "the number of flows", least=1), set(topology.hosts), []
    for line, words in _counted(file, rows, count, "flows", "src dst priority port bytes start", notes):
        src, dst = (file.whole(line, word, "a node") for word in words[:2])
        if src == dst or not {src, dst} <= hosts:
            raise file.error(
                line, f"{src} and {dst} are not two hosts of {topology.path}; give files that belong together"
            )
        size_bytes, start_s = file.whole(line, words[4], "the size", least=1), file.number(line, words[5], "the start")
        flows.append(Flow(src, dst, size_bytes, start_s))
    return flows
