"""Folded Clos fabrics of two or three tiers, sized from the switches' radix."""

from math import ceil, floor, gcd
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stepwire.emulator.fabrics.bundles import bundle_width, switch_names
from stepwire.emulator.fabrics.clos_wiring import ClosWiring
from stepwire.emulator.fabrics.common import (
    Border,
    LinkSettings,
    Ratio,
    ServerSettings,
    UplinkSettings,
    check_gpus,
    top_border,
)
from stepwire.emulator.fabrics.servers import ServerNodes, scale_up_domains, server_levels
from stepwire.emulator.graph.fabric import Fabric, Level, Link, LinkProperties, LinkRole
from stepwire.errors import SettingError
from stepwire.settings import Count

CORE = "core"  # the tier between spines and cores
_ROUNDING = 1e-9


class _Tier(NamedTuple):
    """The switches above some lower ones."""

    uplinks: int  # of each lower switch
    switches: int
    links_in_one: int = 1  # where uplinks are bundled
    switches_in_one: int = 1

    @classmethod
    def above(cls, lower: int, down_ports: int, oversubscription: float, room: int) -> "_Tier":
        """The fewest switches, each with `room` ports to give, that are all joined alike to each lower switch."""
        uplinks = ceil(down_ports / oversubscription - _ROUNDING)
        return cls(uplinks, next(n for n in range(1, uplinks + 1) if not uplinks % n and lower * uplinks // n <= room))

    def bundled(self, wanted: float, below: int = 1) -> "_Tier":
        """Parallel links to one switch are bundled first. Each lower switch already stands for `below`."""
        if not self.uplinks:
            return self
        links = bundle_width(self.uplinks, wanted / below)
        switches = links // gcd(links, self.uplinks // self.switches)
        return _Tier(self.uplinks // links, self.switches // switches, below * links, below * switches)


def _evenly(count: int, most: int) -> int:
    """How many go in each of the fewest groups.

    >>> _evenly(6, most=4), _evenly(8, most=4)
    (3, 4)
    """
    return ceil(count / ceil(count / most))


class ClosSettings(ServerSettings):
    kind: Literal["clos"]
    tiers: Annotated[int, Field(ge=2, le=3)] = 2
    servers: Count
    gpus_per_server: Count = 1
    scale_up: LinkSettings | None = None
    radix: Annotated[int, Field(ge=2, le=4096)] = 64
    oversubscription: Ratio = 1.0
    core_oversubscription: Ratio | None = None
    rail_optimised: bool = False
    pxn: bool | None = None
    servers_per_leaf: Count | None = None
    leaves_per_pod: Count | None = None
    uplink: UplinkSettings | None = None

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        for key in ("core_oversubscription", "leaves_per_pod"):
            if self.tiers == 2 and getattr(self, key):
                raise SettingError(key, "two tiers have no pods or cores; set tiers: 3, or remove it")
        if self.pxn and not self.rail_optimised:
            raise SettingError("pxn", "a server's NICs are all on one leaf here; set rail_optimised, or remove it")
        if self.uplink and self.uplink.rate:
            raise SettingError(("uplink", "rate"), "every port of a Clos has the NICs' rate; use oversubscription")
        return self

    @property
    def server_gpus(self) -> int:
        return self.gpus_per_server

    def _down_ports(self, oversubscription: float) -> int:
        return floor(self.radix * oversubscription / (oversubscription + 1) + _ROUNDING)

    def _row(self, rails: int) -> tuple[int, int]:
        """The servers on a leaf, and the ports that they take there."""
        ports = ceil((self.nics_per_server or self.gpus_per_server) / rails)
        most = self._down_ports(self.oversubscription) // ports
        if not most:
            problem = f"a leaf of {self.radix} ports cannot hold one server's NICs and their uplinks"
            raise SettingError("radix", f"{problem}; give {ports + ceil(ports / self.oversubscription)} or more")
        if (self.servers_per_leaf or 0) > most:
            raise SettingError("servers_per_leaf", f"a leaf of {self.radix} ports cannot hold so many; give {most}")
        servers = min(self.servers_per_leaf or _evenly(self.servers, most), self.servers)
        return servers, servers * ports

    def _pod(self, leaves: int, rails: int, room: int) -> int:
        """The leaves of a pod, which has whole rows."""
        if room < rails:
            raise SettingError("radix", f"a spine cannot reach the leaves of {rails} rails; give a larger one")
        given = self.leaves_per_pod
        if given and (given > room or given % rails):
            fix = f"a multiple of the {rails} rails, " if rails > 1 else ""
            raise SettingError("leaves_per_pod", f"a pod cannot have so many; give {fix}{room} at most")
        return min(given or rails * _evenly(leaves // rails, room // rails), leaves)

    def _check_reach(self, needed: int, what: str) -> None:
        if needed > self.radix:
            fix = f"{'use tiers: 3, or ' if self.tiers == 2 else ''}give a larger radix or oversubscription"
            raise SettingError("servers", f"they need {needed:,} {what}, and a switch reaches {self.radix}; {fix}")

    def _wiring(self, nics_in_use: float) -> tuple[ClosWiring, _Tier, _Tier]:
        """The wiring, and its spines and cores, with uplinks bundled for so many NICs of a GPU."""
        each = self.gpus_per_server
        gpus = self.servers * each
        nics = min(self.nics_per_server or each, each)
        rails = nics if self.rail_optimised else 1
        servers_per_row, leaf_ports = self._row(rails)
        leaves = ceil(self.servers / servers_per_row) * rails
        if self.tiers == 2:
            self._check_reach(leaves, "leaves")
            pod = leaves
            core = _Tier(0, 0)
            spine = _Tier.above(leaves, leaf_ports, self.oversubscription, self.radix)
        else:
            ratio = self.core_oversubscription or 1.0
            room = self._down_ports(ratio)
            pod = self._pod(leaves, rails, room)
            self._check_reach(ceil(leaves / pod), "pods")
            spine = _Tier.above(pod, leaf_ports, self.oversubscription, room)
            core = _Tier.above(ceil(leaves / pod), pod * spine.uplinks // spine.switches, ratio, self.radix)
        spine = spine.bundled(nics_in_use)
        core = core.bundled(nics_in_use, spine.switches_in_one)
        first_server = gpus + leaves + (ceil(leaves / pod) + core.switches) * spine.switches
        wiring = ClosWiring(
            servers=ServerNodes(
                gpus_per_server=each, nics=nics, first_server=first_server, first_nic=first_server + self.servers
            ),
            gpus=gpus,
            gpus_per_row=servers_per_row * each,
            rails=rails,
            leaves_per_pod=pod,
            leaf_uplinks=spine.uplinks,
            spines=spine.switches,
            spine_uplinks=core.uplinks,
            cores=core.switches,
            pxn=self.rail_optimised and (self.gpu is not None if self.pxn is None else self.pxn),
        )
        return wiring, spine, core

    def build(self, seed: int) -> Fabric:
        each = self.gpus_per_server
        gpus = self.servers * self.gpus_per_server
        check_gpus(gpus, "servers")
        wiring, spine, core = self._wiring(self.nics_in_use)
        uplink = self.uplink_link(self.uplink, self.nic.rate)
        to_spine = uplink.times(spine.links_in_one)
        to_core = uplink.times(core.links_in_one)
        nodes = wiring.servers
        nic = self.nic_link(max(self.nics_in_use, 1))
        servers, scale_up = scale_up_domains(self.servers, each, self.scale_up_link(self.scale_up), nodes.first_server)
        nics, pcie = nodes.shared_nics(scale_up, nic)
        links = [Link(*ends, to_spine, LinkRole.UPLINK, "", spine.switches_in_one) for ends in wiring.leaf_links()]
        links += [Link(*ends, to_core, LinkRole.UPLINK, CORE, core.switches_in_one) for ends in wiring.spine_links()]
        switches = [
            *switch_names("leaf", wiring.leaves, 1),
            *switch_names("spine", wiring.pods * wiring.spines, spine.switches_in_one),
            *switch_names("core", wiring.spines * wiring.cores, core.switches_in_one),
        ]
        leaf_of = {nodes.way_out(gpu)[-1]: gpus + wiring.leaf(gpu) for gpu in range(gpus)}
        links += [Link(near, leaf, nic, LinkRole.NIC) for near, leaf in leaf_of.items()]
        block = wiring.gpus_per_row * (wiring.leaves_per_pod // wiring.rails if self.tiers == 3 else 1)
        return Fabric(
            names=(*(f"gpu{rank}" for rank in range(gpus)), *switches, *servers, *nics),
            gpus=gpus,
            links=(*links, *scale_up, *pcie),
            routing=wiring,
            seed=seed,
            period=gpus if gpus % block else block,
            levels=server_levels(scale_up, each) + self._levels(wiring, to_spine, to_core),
            gpu=self.gpu,
            interconnect=self.real_interconnect,
            in_network=self.reducing_switches,
        )

    def _levels(self, wiring: ClosWiring, to_spine: LinkProperties, to_core: LinkProperties) -> tuple[Level, ...]:
        each = self.gpus_per_server
        row = wiring.gpus_per_row
        ranks = range(wiring.gpus)
        pod = row * wiring.leaves_per_pod // wiring.rails
        nic = self.nic_link()
        leaf = Level(
            name="leaf",
            role=LinkRole.NIC,
            shape="switch",
            places=[rank % row // each for rank in ranks],
            rate_bps=nic.rate_bps * self.nics_in_use,
            delay_s=2 * nic.delay_s,
        )

        def above(lower: Level, name: str, label: str, places: list[int], uplinks_per_gpu: float) -> Level:
            uplink = to_core if label == CORE else to_spine
            return Level(
                name=name,
                role=LinkRole.UPLINK,
                label=label,
                shape="switch",
                places=places,
                rate_bps=min(uplink.rate_bps * uplinks_per_gpu, lower.rate_bps),
                delay_s=lower.delay_s + 2 * uplink.delay_s,
                shared_port=(leaf.tier, leaf.rate_bps),
            )

        spine = above(leaf, "spine", "", [r % pod // row for r in ranks], wiring.leaf_uplinks * wiring.rails / row)
        if self.tiers == 2:
            return leaf, spine
        return (
            leaf,
            spine,
            above(spine, CORE, CORE, [r // pod for r in ranks], wiring.spines * wiring.spine_uplinks / pod),
        )

    def border(self, fabric: Fabric) -> Border:
        """A gateway joins the top tier, on a port beyond the radix."""
        return top_border(fabric, CORE if self.tiers == 3 else LinkRole.UPLINK, self.nic.delay)

    def describe(self) -> str:
        wiring, *_ = self._wiring(1)
        servers = wiring.gpus_per_row // self.gpus_per_server
        cores = wiring.spines * wiring.cores
        counts = {"leaves": wiring.leaves, "servers on each": servers, "uplinks of each": wiring.leaf_uplinks}
        counts |= {"spines": wiring.spines * wiring.pods} | ({"pods": wiring.pods, "cores": cores} if cores else {})
        said = f"The Clos's radix gives these: {'; '.join(f'{what}, {count:,}' for what, count in counts.items())}."
        idle = " With one pod, no traffic between GPUs crosses a core; `leaves_per_pod` makes more pods."
        return said + (idle if cores and wiring.pods == 1 else "")
