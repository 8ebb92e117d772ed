"""Which links a run captures."""

from collections.abc import Iterable

from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import InputError
from stepwire.settings import suggest


def capture_ends(fabric: Fabric, asked: Iterable[str]) -> list[tuple[int, int]]:
    """The links that `--capture` names.

    Each entry is a link's two ends, like `gpu0,rail0`, or a node for all its links.
    """
    pairs = dict.fromkeys((link.a, link.b) for link in fabric.links)
    chosen: dict[tuple[int, int], None] = {}
    for text in asked:
        found = [ends for ends in pairs if _means(text.strip(), *(fabric.names[node] for node in ends))]
        if not found:
            names = [*(",".join(fabric.names[node] for node in ends) for ends in pairs), *fabric.names]
            raise InputError(f'--capture: "{text}" is not a link or a node; {suggest(text, names)}')
        chosen |= dict.fromkeys(ends for ends in found if ends[::-1] not in chosen)
    return list(chosen)


def _means(text: str, a: str, b: str) -> bool:
    joined = (joint.join(ends) for joint in (",", ", ", ":", "-", " - ", "->", " -> ") for ends in ((a, b), (b, a)))
    return text in (a, b, *joined)
