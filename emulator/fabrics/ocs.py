"""Rail fabrics with an optical circuit switch in place of each rail's packet switch."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from stepwire.emulator.circuits.policies import NEED_A_PACKET_NETWORK, POLICIES
from stepwire.emulator.circuits.policy import Policy
from stepwire.emulator.fabrics.circuit_routing import CircuitRouting
from stepwire.emulator.fabrics.common import Border, LinkSettings, ServerSettings, check_gpus
from stepwire.emulator.fabrics.packet_network import PacketSettings
from stepwire.emulator.fabrics.prices import PriceSettings
from stepwire.emulator.fabrics.rail import rail_levels
from stepwire.emulator.fabrics.servers import scale_up_domains
from stepwire.emulator.graph.fabric import CircuitSwitches, Fabric, Link, LinkProperties, LinkRole
from stepwire.emulator.graph.shortest_paths import ShortestPaths
from stepwire.errors import SettingError, under
from stepwire.settings import Count, Settings, Size, Time
from stepwire.users_code import function_or, load_named

# Switching time and ports, from MixNet's survey (SIGCOMM 2025): the slow end of each range. "Minutes" is taken as two.
TECHNOLOGIES = {
    "robotic": (120.0, 1008),
    "piezo": (25e-3, 576),
    "mems": (15e-3, 320),
    "rotor": (10e-6, 128),
    "silicon-photonics": (7e-6, 32),
}


def _policy_name(name: str, info: ValidationInfo) -> str:
    return function_or(POLICIES, "a policy", name, info)


class SwitchSettings(Settings):
    ports_per_gpu: Annotated[int, Field(ge=1, le=64)] = 2
    technology: Literal["robotic", "piezo", "mems", "rotor", "silicon-photonics"] | None = None
    switch_time: Time | None = None
    link_recovery: Time = 0.0
    radix: Count | None = None
    policy: Annotated[str, AfterValidator(_policy_name)] = "on-demand"
    slot: Annotated[Time, Field(gt=0)] | None = None
    balance: Literal["trunk", "hash"] = "trunk"
    prices: PriceSettings = PriceSettings()
    switches: Annotated[int, Field(ge=1, le=64)] | None = None
    request: Size | None = None
    circuit_weight: Annotated[float, Field(ge=0)] | None = None
    max_changes: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _has_a_speed(self) -> Self:
        if self.switch_time is None and self.technology is None and self.policy != "static":
            raise SettingError("switch_time", "missing; add it, like switch_time: 25 ms, or name a technology")
        if self.ports_per_gpu % (self.switches or 1):
            raise SettingError(
                "switches", f"each takes an equal share of a GPU's {self.ports_per_gpu} ports; give a divisor"
            )
        return self

    def load_policy(self) -> Policy:
        if self.policy in POLICIES:
            return POLICIES[self.policy]
        try:
            policy: Policy = load_named(self.policy)
        except Exception as error:
            raise SettingError(("ocs", "policy"), f"{self.policy} cannot be loaded ({error!r}); correct it") from error
        return policy


class OcsSettings(ServerSettings):
    kind: Literal["ocs"]
    servers: Count
    gpus_per_server: Count
    scale_up: LinkSettings | None = None
    ocs: SwitchSettings
    packet: PacketSettings | None = None
    routing: Literal["segregated", "mixed"] | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _static_with_routing(cls, given: Any, handler: Any) -> Any:
        """`routing` may also be written under `ocs`."""
        ocs = given.get("ocs") if isinstance(given, dict) else None
        if isinstance(ocs, dict) and (routing := ocs.get("routing") or given.get("routing")):
            ocs = {"policy": "static"} | {key: value for key, value in ocs.items() if key != "routing"}
            given = given | {"ocs": ocs, "routing": routing}
        return handler(given)

    @model_validator(mode="after")
    def _has_what_its_policy_needs(self) -> Self:
        if self.packet is None and (self.routing or self.ocs.policy in NEED_A_PACKET_NETWORK):
            who = "routing" if self.routing else self.ocs.policy
            raise SettingError("packet", f"missing, and {who} needs it; add packet: {{rate: 100 Gb/s, delay: 1 us}}")
        if self.routing and self.ocs.policy in POLICIES.keys() - {"static"}:
            raise SettingError(
                "routing", f"it is for fixed circuits, and {self.ocs.policy} switches; use policy: static"
            )
        if self.ocs.max_changes is not None and self.routing != "mixed":
            raise SettingError(("ocs", "max_changes"), "only mixed paths change; set routing: mixed, or remove it")
        if self.ocs.circuit_weight is not None and not self.routing:
            raise SettingError(
                ("ocs", "circuit_weight"), "paths follow weights only with routing; set it, or remove this"
            )
        return self

    @model_validator(mode="after")
    def _fits_circuits(self) -> Self:
        if self.in_network == "all":
            raise SettingError("in_network", "a circuit switch cannot reduce; use scale-up or none")
        if self.nics_per_gpu < 1:
            raise SettingError("nics_per_server", "on circuits each GPU has its own ports; give one NIC a GPU or more")
        return self

    @property
    def server_gpus(self) -> int:
        return self.gpus_per_server

    def build(self, seed: int) -> Fabric:
        return self.side_by_side(1, seed)

    def _nic_link(self) -> LinkProperties:
        return self.nic_link(self.nics_in_use)

    def _packet_link(self) -> LinkProperties:
        return self.as_a_nic(self.packet.link.properties(self.payload_share)) if self.packet else self._nic_link()

    def nics_of(self, fabric: Fabric, link: Link) -> float:
        is_like_the_nics = link.role is LinkRole.PACKET and not self.packet
        return self.nics_in_use if is_like_the_nics else super().nics_of(fabric, link)

    def border(self, fabric: Fabric) -> Border:
        """A gateway joins each site's packet switch, since no circuit leaves a site."""
        link = self._packet_link()
        switches = sorted({link.b for link in fabric.links if link.role is LinkRole.PACKET})
        return Border(switches, self.servers * self.gpus_per_server * link.rate_bps, link.delay_s)

    def side_by_side(self, sites: int, seed: int) -> Fabric:
        """Build several sites, not yet joined.

        Several sites need a packet network, which by default is like the NICs.
        """
        if sites > 1 and self.packet and not self.packet.is_one_switch:
            raise SettingError("packet", "a gateway joins one packet switch at each site; give only its rate and delay")
        ocs = self.ocs
        rails = self.gpus_per_server
        each = self.servers * self.gpus_per_server
        gpus = sites * each
        prefixes = [f"site{site}_" for site in range(sites)] if sites > 1 else [""]
        check_gpus(gpus, "servers")
        usual_s, usual_radix = TECHNOLOGIES[ocs.technology] if ocs.technology else (0.0, None)
        per_rail = ocs.switches or 1
        radix = ocs.radix or usual_radix
        needed = self.servers * ocs.ports_per_gpu // per_rail
        if radix and needed > radix:
            raise SettingError(
                ("ocs", "radix" if ocs.radix else "technology"),
                f"a rail needs {needed} ports ({self.servers} servers x {needed // self.servers}), and the switch has "
                f"{radix}; use fewer servers or ports_per_gpu, more switches, or a larger radix",
            )

        names = [f"gpu{rank}" for rank in range(gpus)]
        names += [f"{at}ocs{n}" for at in prefixes for n in range(rails * per_rail)]
        nic = self._nic_link()
        wired_to = [port * per_rail // ocs.ports_per_gpu for port in range(ocs.ports_per_gpu)]
        firsts = ((gpu, gpus + (gpu // each * rails + gpu % rails) * per_rail) for gpu in range(gpus))
        links = [Link(gpu, first + switch, nic, LinkRole.CIRCUIT) for gpu, first in firsts for switch in wired_to]
        first_server = len(names)
        servers, scale_up = scale_up_domains(
            sites * self.servers, rails, self.scale_up_link(self.scale_up), first_server
        )
        names = names + servers
        links = links + scale_up
        first_packet_switch = len(names) if self.packet or sites > 1 else None
        packet_paths = None
        if self.packet and not self.packet.is_one_switch:
            with under("packet"):
                packet_names, packet_links = self.packet.build(gpus, len(names), self.payload_share)
            if taken := next((name for name in packet_names if name in names), None):
                raise SettingError(("packet", "switches"), f'the fabric has another "{taken}"; choose another name')
            others = range(len(links))
            names = names + list(packet_names)
            links = links + self.with_nic_limits(packet_links, gpus)
            packet_paths = ShortestPaths(len(names), gpus, links, without=others)
        elif first_packet_switch:
            properties = self._packet_link()
            links += [Link(gpu, first_packet_switch + gpu // each, properties, LinkRole.PACKET) for gpu in range(gpus)]
            names += [f"{at}packet" for at in prefixes]

        dark_s = (usual_s if ocs.switch_time is None else ocs.switch_time) + ocs.link_recovery
        ack_s = 2 * (nic.delay_s + (scale_up[0].properties.delay_s if scale_up else 0))
        switches = CircuitSwitches(
            nodes=range(gpus, first_server),
            port_links=[range(gpu * ocs.ports_per_gpu, (gpu + 1) * ocs.ports_per_gpu) for gpu in range(gpus)],
            ports=ocs.ports_per_gpu,
            per_rail=per_rail,
            port_bps=nic.rate_bps / ocs.ports_per_gpu,
            trunked=ocs.balance == "trunk",
            dark_s=dark_s,
            slot_s=ocs.slot or max(9 * dark_s, 25 * ack_s, 10e-6),
            ack_s=ack_s,
        )
        routing = CircuitRouting(rails, first_server, each, first_packet_switch, packet_paths=packet_paths)
        levels = rail_levels(gpus, rails, scale_up, LinkRole.CIRCUIT, nic)
        return Fabric(
            names=tuple(names),
            gpus=gpus,
            links=tuple(links),
            routing=routing,
            seed=seed,
            period=gpus,
            switches=switches,
            levels=levels,
            gpu=self.gpu,
            interconnect=self.real_interconnect,
            in_network=self.reducing_switches,
        )
