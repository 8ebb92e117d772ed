"""How much buffer PFC needs on the links whose length matters, beside what each has."""

from collections.abc import Iterator

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.emulator.roce.buffer_plan import rounded_up
from stepwire.emulator.roce.design import RoceDesign
from stepwire.notices import Notice, note, warning
from stepwire.results.network import Headroom
from stepwire.units import format_size, format_time

_LISTED = 4


def headroom_rows(design: RoceDesign) -> list[Headroom]:
    """One for each kind of link that joins sites, has a buffer of its own, or has too little headroom."""
    if not design.config.pfc:
        return []
    rows: dict[object, Headroom] = {}
    for link, port in zip(design.fabric.links, design.buffers.ports, strict=True):
        if port and (link.role is LinkRole.LONG_HAUL or port.own_bytes or port.headroom_bytes < port.needed_bytes):
            row: Headroom = {
                "link": [design.fabric.names[link.a], design.fabric.names[link.b]],
                "round_trip_s": port.round_trip_s,
                "needed_headroom_bytes": port.needed_bytes,
                "headroom_bytes": port.headroom_bytes,
                "lossless_buffer_bytes": port.needed_bytes + design.buffers.reserve_bytes,
                "full_rate_buffer_bytes": 2 * port.needed_bytes + design.buffers.reserve_bytes,
                "buffer_bytes": port.own_bytes,
            }
            rows.setdefault(port, row)
    return sorted(rows.values(), key=lambda row: row["headroom_bytes"] - row["needed_headroom_bytes"])


def headroom_notices(design: RoceDesign) -> Iterator[Notice]:
    for row in headroom_rows(design)[:_LISTED]:
        lossless = rounded_up(row["lossless_buffer_bytes"])
        full_rate = rounded_up(row["full_rate_buffer_bytes"])
        need = (
            f"PFC on {' - '.join(row['link'])} needs {rounded_up(row['needed_headroom_bytes'])} of headroom for its "
            f"round trip of {format_time(row['round_trip_s'])}. A `buffer` of {lossless} loses nothing, and one of "
            f"{full_rate} also keeps the next link busy."
        )
        headroom = format_size(float(f"{row['headroom_bytes']:.3g}"))
        if row["headroom_bytes"] < row["needed_headroom_bytes"]:
            text = f"{need} It has {headroom} of headroom, so a pause there drops packets."
            yield warning("too-little-headroom", text, "transport.headroom")
        elif row["buffer_bytes"]:
            yield note("headroom", f"{need} It has a buffer of its own, of {rounded_up(row['buffer_bytes'])}.")
        else:
            text = f"{need} It has {headroom} of headroom, out of `switch_buffer`."
            yield note("headroom", text, "transport.switch_buffer")
