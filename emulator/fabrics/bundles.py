"""Bundles of uplinks, for GPUs that have several NICs.

Such a GPU's NICs are one link here, and a pair of ranks has one connection where it really has one for each NIC. Those
would take as many uplinks, so that many uplinks act as one link, and the switches that they reach as one switch.
"""

_ROUNDING = 1e-9


def bundle_width(links: int, wanted: float) -> int:
    """The narrowest equal bundles that are as wide as wanted, or else one of all the links.

    >>> bundle_width(8, 1), bundle_width(8, 3), bundle_width(2, 4)
    (1, 4, 2)
    """
    return next((width for width in range(1, links) if not links % width and width >= wanted - _ROUNDING), links)


def switch_names(kind: str, count: int, width: int) -> list[str]:
    """
    >>> switch_names("spine", 2, 1), switch_names("spine", 2, 4)
    (['spine0', 'spine1'], ['spine0-3', 'spine4-7'])
    """
    firsts = range(0, count * width, width)
    return [f"{kind}{first}" if width == 1 else f"{kind}{first}-{first + width - 1}" for first in firsts]
