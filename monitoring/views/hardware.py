"""A fabric's parts, cost and power, in words and rows."""

from stepwire.results.network import Hardware

_LARGEST_SWITCH_PORTS = 512  # of one chip: 51.2 Tb/s in lanes of 100 Gb/s
_TITLES = {
    "nics": "NICs",
    "switch_ports": "packet switch ports",
    "transceivers": "transceivers",
    "circuit_ports": "circuit switch ports",
    "coherent_transceivers": "coherent transceivers",
    "amplifiers": "amplifiers",
}


def format_cost(usd: float) -> str:
    """
    >>> format_cost(4321), format_cost(3_934_208)
    ('$4,321', '$3.934M')
    """
    return f"${usd / 1e6:,.4g}M" if usd >= 1e6 else f"${usd:,.0f}"


def format_power(watts: float) -> str:
    unit, size = next((each for each in (("MW", 1e6), ("kW", 1e3)) if watts >= each[1]), ("W", 1))
    return f"{watts / size:.4g} {unit}"


def hardware_phrase(hardware: Hardware) -> str:
    parts = ", ".join(f"{each['count']:,} {_TITLES[name]}" for name, each in hardware["parts"].items())
    phrase = f"{format_cost(hardware['cost_usd'])} and {format_power(hardware['power_w'])}, for {parts}"
    ports = hardware["largest_switch_ports"]
    if ports > _LARGEST_SWITCH_PORTS:
        return f"{phrase}. One switch has {ports:,} ports; a real one would be several tiers, and cost more"
    return phrase


def hardware_table(hardware: Hardware) -> list[list[str]]:
    rows = [
        [_TITLES[name], f"{part['count']:,}", format_cost(part["cost_usd"]), format_power(part["power_w"])]
        for name, part in hardware["parts"].items()
    ]
    return [*rows, ["total", "", format_cost(hardware["cost_usd"]), format_power(hardware["power_w"])]]
