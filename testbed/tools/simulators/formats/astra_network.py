"""ASTRA-sim's analytical network file, as a `dims` fabric."""

from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from stepwire.settings import MAX_GPUS, suggest
from stepwire.testbed.scenario.parsing.document import parse_yaml
from stepwire.testbed.tools.simulators.formats.text import TextFile
from stepwire.testbed.tools.simulators.formats.work_graph import Dimension
from stepwire.units import format_rate

SHAPES = {"ring": "Ring", "full": "FullyConnected", "switch": "Switch"}
_KEYS = ("topology", "npus_count", "bandwidth", "latency")


class Network(NamedTuple):
    """A fabric's settings, and how ASTRA-sim's collectives see it."""

    fabric: dict[str, Any]
    sizes: list[int]
    rates_bps: list[float]
    delays_s: list[float]  # from one rank to another

    @property
    def ranks(self) -> int:
        return prod(self.sizes)

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        return tuple(Dimension(number, size, prod(self.sizes[:number])) for number, size in enumerate(self.sizes))


def read_network(path: Path, notes: list[str]) -> Network:
    file = TextFile(path)
    document = parse_yaml(file.text, str(path))
    if not isinstance(document.data, dict):
        raise file.error(1, f"this is not ASTRA-sim's network file; give one with {', '.join(_KEYS)}")
    data = {key.lower(): value for key, value in document.data.items()}
    if "topologies-per-dim" in data or "units-count" in data:
        raise file.error(
            1,
            "this is ASTRA-sim 1's network; write it as ASTRA-sim 2's YAML, with topology from topologies-per-dim, "
            "npus_count from units-count and latency from link-latency. For bandwidth, take link-bandwidth x "
            "links-count, and divide it among a rank's neighbours: 2 on a Ring, 1 on a Switch, and all the others "
            "where it is FullyConnected",
        )
    lines = {str(key[0]).lower(): int(at.rpartition(":")[2]) for key, at in document.places.items() if len(key) == 1}
    for key in _KEYS:
        if not (isinstance(data.get(key), list) and data[key]):
            raise file.error(lines.get(key, 1), f"{key} must be a list, with an entry for each dimension; add it")
        if len(data[key]) != len(data["topology"]):
            counts = f"{key} has {len(data[key])} entries and topology {len(data['topology'])}"
            raise file.error(lines[key], f"{counts}; give one for each dimension, with decimal points")
    notes += [f"Ignored: the network's key {key}." for key in data if key not in _KEYS]
    shapes = {name.lower(): shape for shape, name in SHAPES.items()}
    network = Network({"kind": "dims", "dims": []}, [], [], [])
    for name, count, bandwidth, latency in zip(*(data[key] for key in _KEYS), strict=True):
        if (shape := shapes.get(str(name).lower())) is None:
            raise file.error(lines["topology"], f'"{name}" is not a topology; {suggest(name, SHAPES.values())}')
        size = file.whole(lines["npus_count"], count, "npus_count", least=2)
        rate = file.number(lines["bandwidth"], bandwidth, "bandwidth", positive=True)
        delay_ns = file.number(lines["latency"], latency, "latency")
        link = {"rate": f"{rate:.15g} GiB/s", "delay": f"{delay_ns:.15g} ns"}
        network.fabric["dims"].append({"shape": shape, "size": size} | link)
        network.sizes.append(size)
        network.rates_bps.append(8 * rate * 2**30)
        network.delays_s.append(delay_ns / 1e9 * (2 if shape == "switch" else 1))
    if network.ranks > MAX_GPUS:
        raise file.error(lines["npus_count"], f"this makes {network.ranks:,} ranks; the most is {MAX_GPUS:,}")
    first = f"{data['bandwidth'][0]} is {format_rate(network.rates_bps[0])}"
    notes.append(f"Converted: ASTRA-sim's bandwidth is in GiB/s and has no headers, so {first} of payload.")
    return network
