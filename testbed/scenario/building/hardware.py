"""A scenario's network hardware, with its cost and power, and its optical links."""

from stepwire.emulator.fabrics.common import FabricSettings, ServerSettings
from stepwire.emulator.fabrics.hardware import PartsList
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.prices import FabricPrices
from stepwire.emulator.fabrics.railx import RailXSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.results.network import Hardware, OpticalLink
from stepwire.testbed.scenario.scenario import Scenario, circuit_settings


def _prices(settings: FabricSettings, circuits: OcsSettings | None) -> FabricPrices:
    """A price under `ocs.prices` that is not the default holds for the whole fabric."""
    changed = circuits.ocs.prices.model_dump(exclude_defaults=True) if circuits else {}
    return (settings.prices or FabricPrices()).model_copy(update=changed)


def _port_bps(site: FabricSettings) -> float | None:
    if isinstance(site, ServerSettings):
        return site.nic.rate
    return site.port.rate if isinstance(site, RailXSettings) else None


def optics_of(scenario: Scenario) -> list[OpticalLink]:
    fabric = scenario.settings.fabric
    return fabric.optics() if isinstance(fabric, SitesSettings) else []


def hardware_of(scenario: Scenario) -> Hardware:
    """Parts count even where the job's software cannot use them."""
    settings = scenario.settings.fabric.at_full_rate()
    uses_all = settings is scenario.settings.fabric and not scenario.has_idle_nics
    fabric = scenario.whole_fabric if uses_all else settings.build(scenario.settings.seed)
    circuits, _ = circuit_settings(scenario.settings)
    prices = _prices(settings, circuits)
    site = settings.listed[0] if isinstance(settings, SitesSettings) else settings
    parts = PartsList(prices, _port_bps(site), site.payload_share)
    parts.add_links(fabric)
    if isinstance(settings, SitesSettings):
        parts.add_long_hauls(settings.design().values(), settings.long_haul.fibre_pairs, settings.efficiency)
    switches = len(fabric.switches.nodes) if fabric.switches else 0
    hardware = parts.as_json(settings.circuit_switches if isinstance(settings, RailXSettings) else switches)
    if circuits is None:
        return hardware
    hybrid = any(link.role is LinkRole.PACKET for link in fabric.links)
    hardware["optical"] = prices.optical_rails(fabric.gpus, circuits.ocs.ports_per_gpu, hybrid)
    hardware["electrical"] = prices.electrical_rails(fabric.gpus)
    return hardware
