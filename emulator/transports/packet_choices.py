"""What was chosen for a packet transport, and what is wrong with the scenario's own choices."""

from collections.abc import Iterator

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.emulator.roce.buffer_plan import rounded_up
from stepwire.emulator.roce.data_plane import COMPILED, NOT_COMPILED
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.headroom import headroom_notices
from stepwire.emulator.transports.packet_settings import PacketSettings
from stepwire.emulator.transports.roce_settings import RoceSettings
from stepwire.notices import Notice, note, routine, warning


def _of_recovery(design: RoceDesign, settings: PacketSettings) -> Iterator[Notice]:
    config = design.config
    if not isinstance(settings, RoceSettings) or config.routing == "ecmp" or config.best_effort:
        return
    reorders = f"`routing: {config.routing}` reorders packets"
    if settings.recovery is None:
        yield routine("recovery-chosen", f"{reorders}, so `recovery` was chosen as selective.", "transport.recovery")
    elif not config.selective:
        yield warning("reordering-as-loss", f"{reorders}, and go-back-N takes that for loss.", "transport.recovery")


def _of_dcqcn(design: RoceDesign, settings: PacketSettings) -> Iterator[Notice]:
    if not (design.config.dcqcn and design.fabric.gpu):
        return
    if settings.dcqcn is None:
        text = "The GPUs are real ones, so DCQCN has ConnectX's own constants. `dcqcn: ns-3` gives the simulator's."
        yield routine("dcqcn-chosen", text, "transport.dcqcn")
    elif "like" not in settings.dcqcn.model_fields_set:
        text = "The keys that `dcqcn` leaves out have ns-3's values. For a real NIC's, add `like: connectx` to it."
        yield note("dcqcn-of-ns3", text, "transport.dcqcn")


def _of_long_links(design: RoceDesign) -> Iterator[Notice]:
    config = design.config
    if config.near_source_feedback and not design.fabric.has_long_haul:
        text = "`near_source_feedback` does nothing here: only a fabric of `kind: sites` has gateways."
        yield warning("no-gateway", text, "transport.near_source_feedback")
    if not config.is_uec or config.queue_bytes:
        return
    ports = zip(design.fabric.links, design.buffers.ports, strict=True)
    chosen = (port for link, port in ports if link.role is LinkRole.LONG_HAUL and not link.properties.buffer_bytes)
    if size_bytes := max((port.own_bytes or 0 for port in chosen if port), default=0):
        text = (
            f"The long haul's queue was sized for its round trip, at {rounded_up(size_bytes)}. "
            "If your gateways have less, give the long haul their `buffer`."
        )
        yield note("long-queue", text, "fabric.long_haul.buffer")


def packet_choices(design: RoceDesign, settings: PacketSettings) -> Iterator[Notice]:
    yield from _of_recovery(design, settings)
    if design.config.spreads_over_paths and design.fabric.switches:
        text = "On a fabric with circuits each pair has one path, whatever `routing` and `queue_pairs` say."
        yield note("one-path-on-circuits", text, "transport.routing")
    yield from _of_dcqcn(design, settings)
    yield from _of_long_links(design)
    yield from headroom_notices(design)
    if not COMPILED:
        yield warning("not-compiled", NOT_COMPILED)
