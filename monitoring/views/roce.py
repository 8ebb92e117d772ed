"""The NICs' and switches' counts as sentences, for the terminal and the pages."""

from stepwire.results.figures import (
    RoceCounts,
)
from stepwire.results.run import (
    PauseSource,
)
from stepwire.units import format_rate, format_size, format_time, rounded

_NAMED = 4


def _some(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")


def counts_phrase(roce: RoceCounts) -> str:
    paused = f" ({format_time(roce['paused_s'])} over all ports)" if roce["pauses"] else ""
    parts = [f"{roce['pauses']:,} pauses{paused}", f"{roce['marks']:,} marks", f"{roce['cnps']:,} CNPs"]
    if roce["trims"]:
        parts.append(f"{roce['trims']:,} trims")
    if lowest_bps := roce.get("lowest_rate_bps"):
        parts.append(f"lowest rate {format_rate(rounded(lowest_bps, 3))}")
    if window_bytes := roce.get("lowest_window_bytes"):
        parts.append(f"smallest window {format_size(rounded(window_bytes, 3))}")
    if roce["timeouts"]:
        parts.append(f"{roce['timeouts']:,} time-outs")
    if roce["delivered"] < 1:
        parts.append(f"{roce['delivered']:.3%} delivered")
    return ", ".join(parts)


def origin_sentence(origin: PauseSource) -> str:
    reached = _some([" -> ".join(each["port"]) for each in origin["reached"]])
    senders = f"{origin['senders']} sender{'' if origin['senders'] == 1 else 's'}"
    sentence = f"Pauses began at {' -> '.join(origin['port'])} ({senders}), and reached {reached}."
    if origin["victims"]:
        victims = _some([f"rank {src} to rank {dst}" for src, dst in origin["victims"]])
        sentence += f" These flows do not use that port, but were paused too: {victims}."
    if worst := origin.get("worst_victim"):
        sentence += (
            f" The one from rank {worst['src']} to rank {worst['dst']} took {format_time(worst['fct_s'])}, "
            f"against {format_time(worst['ideal_fct_s'])} alone."
        )
    return sentence
