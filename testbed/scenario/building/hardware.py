"""A scenario's network hardware, with its cost and power."""

from typing import Any

from stepwire.emulator.fabrics.common import FabricSettings, ServerSettings
from stepwire.emulator.fabrics.hardware import PartsList
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.prices import FabricPrices
from stepwire.emulator.fabrics.railx import RailXSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.graph.fabric import Fabric, LinkRole


def _prices(settings: FabricSettings, circuits: OcsSettings | None) -> FabricPrices:
    """A price under `ocs.prices` that is not the default holds for the whole fabric."""
    changed = circuits.ocs.prices.model_dump(exclude_defaults=True) if circuits else {}
    return (settings.prices or FabricPrices()).model_copy(update=changed)


def hardware_of(settings: FabricSettings, fabric: Fabric, circuits: OcsSettings | None) -> dict[str, Any]:
    prices = _prices(settings, circuits)
    site = settings.listed[0] if isinstance(settings, SitesSettings) else settings
    port = site.nic if isinstance(site, ServerSettings) else site.port if isinstance(site, RailXSettings) else None
    parts = PartsList(prices, port.rate if port else None, site.payload_share)
    parts.add_links(fabric)
    if isinstance(settings, SitesSettings):
        parts.add_long_hauls(settings.design().values(), settings.long_haul.fibre_pairs, settings.efficiency)
    switches = len(fabric.switches.nodes) if fabric.switches else 0
    hardware = parts.as_json(settings.circuit_switches if isinstance(settings, RailXSettings) else switches)
    if circuits is None:
        return hardware
    hybrid = any(link.role is LinkRole.PACKET for link in fabric.links)
    return hardware | prices.compare(fabric.gpus, circuits.ocs.ports_per_gpu, hybrid)
