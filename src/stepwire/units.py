"""Quantities as people type and read them. Inside stepwire they are bytes, bits a second and seconds."""

import re
import unicodedata
from decimal import Decimal
from math import inf

from stepwire.errors import InputError

_QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(.*)", re.ASCII)
_PREFIXES = {"": 1} | {p: 1000**n for n, p in enumerate("kmgtp", 1)}
_PREFIXES |= {f"{p}i": 1024**n for n, p in enumerate("kmgtp", 1)}
_DATA = r"(?P<prefix>[kmgtp]i?|)(?P<what>bits?|bytes?|b)"
_SIZE = re.compile(_DATA, re.IGNORECASE)
_RATE = re.compile(_DATA + r"(?P<per>ps|/s|/sec|)", re.IGNORECASE)
_SECONDS = {
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), Decimal("1e-9")),
    **dict.fromkeys(("us", "usec", "microsecond", "microseconds"), Decimal("1e-6")),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), Decimal("1e-3")),
    **dict.fromkeys(("s", "sec", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("min", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hour", "hours"), Decimal(3600)),
}
_KILOMETRES = {
    **dict.fromkeys(("km", "kilometre", "kilometres", "kilometer", "kilometers"), Decimal(1)),
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), Decimal("1e-3")),
    **dict.fromkeys(("mi", "mile", "miles"), Decimal("1.609344")),
}
_RATE_STEPS = (("Tb/s", 12), ("Gb/s", 9), ("Mb/s", 6), ("kb/s", 3), ("b/s", 0))
_TIME_STEPS = (("s", 0), ("ms", -3), ("us", -6), ("ns", -9))
_SIZE_STEPS = (("TB", 12), ("GB", 9), ("MB", 6), ("kB", 3), ("B", 0))


def _with_a_unit(number: float, text: str, usual_unit: str) -> str:
    """What a bare number most likely means. A huge rate or size, or a tiny time, is in b/s, bytes or seconds.

    >>> _with_a_unit(400e9, "400e9", "Gb/s"), _with_a_unit(400, "400", "Gb/s"), _with_a_unit(1e-6, "1e-6", "us")
    ('400 Gb/s', '400 Gb/s', '1 us')
    """
    if usual_unit == "Gb/s" and 1e6 <= number < inf:
        return format_rate(number, exact=True)
    if usual_unit == "MiB" and 1e5 <= number < inf:
        return format_size(number, exact=True)
    if usual_unit == "us" and 0 < number < 0.1:
        return format_time(number, exact=True)
    return f"{text} {usual_unit}"


def _split(value: object, unit_hint: str) -> tuple[Decimal, str]:
    # NFKC turns no-break spaces into spaces, and the micro sign into Greek mu.
    text = unicodedata.normalize("NFKC", str(value)).replace("\N{GREEK SMALL LETTER MU}", "u").strip()
    match = _QUANTITY.fullmatch(text)
    if match is None:
        raise ValueError(f'"{value}" is not a quantity; write it like "2 {unit_hint}"')
    number = Decimal(match[1].replace("_", ""))
    unit = match[2].replace(" ", "")
    if re.match(r"[,.']?\d", unit):
        raise ValueError(f'"{value}" is ambiguous; write the number with a decimal point and no separators')
    if number < 0:
        raise ValueError(f'"{value}" is negative; give zero or more')
    if not unit and number:
        raise ValueError(f'"{value}" has no unit; write it like "{_with_a_unit(float(number), text, unit_hint)}"')
    return number, unit


def parse_size(value: object) -> int:
    """Parse a size into bytes. `GB` is decimal and `GiB` binary.

    >>> parse_size("1.5 KiB")
    1536
    """
    number, unit = _split(value, "MiB")
    match = _SIZE.fullmatch(unit or "B")
    if match is None:
        raise ValueError(f'"{value}" is not a size; use B, kB, MB, GB, TB, KiB, MiB, GiB or TiB')
    if match["what"].lower().startswith("bit") or (match["what"] == "b" and not unit.islower()):
        raise ValueError(f'"{value}" reads as bits; give bytes with a capital B, like "256 MB"')
    size = number * _PREFIXES[match["prefix"].lower()]
    if size != int(size) and (size < 1 or not match["prefix"]):
        raise ValueError(f'"{value}" is not a whole number of bytes; round it')
    return round(size)


def parse_rate(value: object) -> float:
    """Parse a rate into bits a second. `Gb/s` is bits and `GB/s` bytes.

    >>> parse_rate("400Gbps") == parse_rate("50 GB/s")
    True
    """
    number, unit = _split(value, "Gb/s")
    match = _RATE.fullmatch(unit or "bit")
    if match is None or not (match["per"] or match["what"].lower() == "bit"):
        raise ValueError(f'"{value}" is not a rate; write it like "400 Gb/s" (bits) or "50 GB/s" (bytes)')
    what = match["what"]
    if what == "B" and match["per"] == "PS":
        raise ValueError(f'"{value}" could be bits or bytes; write Gb/s for bits or GB/s for bytes')
    bits = 8 if what == "B" or what.lower().startswith("byte") else 1
    return float(number * bits * _PREFIXES[match["prefix"].lower()])


def parse_time(value: object) -> float:
    """Parse a time into seconds.

    >>> parse_time("500 ns")
    5e-07
    """
    number, unit = _split(value, "us")
    if (unit.lower() or "s") not in _SECONDS:
        raise ValueError(f'"{value}" is not a time; use ns, us, ms, s, min or h')
    return float(number * _SECONDS[unit.lower() or "s"])


def parse_distance(value: object) -> float:
    """Parse a distance into kilometres.

    >>> parse_distance("500 m")
    0.5
    """
    number, unit = _split(value, "km")
    if (unit.lower() or "km") not in _KILOMETRES or unit == "M":
        raise ValueError(f'"{value}" is not a distance; use km, m or mi')
    return float(number * _KILOMETRES[unit.lower() or "km"])


def parse_decibels(value: object, unit: str = "dB") -> float:
    """Parse a value in dB or dBm, the one kind of quantity that can be negative.

    >>> parse_decibels("-1.5 dBm", "dBm")
    -1.5
    """
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    number, given = _split(text.removeprefix("-"), unit)
    if given.lower() != unit.lower() and (number or given):
        raise ValueError(f'"{value}" is not in {unit}; write it like "2 {unit}"')
    return float(-number if text.startswith("-") else number)


def parse_percent(value: object) -> float:
    """Parse a percentage into a fraction.

    >>> parse_percent("0.1%")
    0.001
    """
    number, unit = _split(value, "%")
    if unit not in ("%", ""):
        raise ValueError(f'"{value}" is not a percentage; write it like "0.1%"')
    return float(number / 100)


def _format(value: float, steps: tuple[tuple[str, int], ...], exact: bool) -> str:
    number = Decimal(repr(value) if exact else f"{value:.4g}")
    unit, power = next((step for step in steps if abs(number) >= Decimal(10) ** step[1]), steps[-1])
    return f"{number.scaleb(-power).normalize():f} {unit}"


def format_rate(rate_bps: float, *, exact: bool = False) -> str:
    """Format a rate to four digits, or with `exact` to as many as `parse_rate` needs to give the value back."""
    return _format(rate_bps, _RATE_STEPS, exact)


def format_time(time_s: float, *, exact: bool = False) -> str:
    return _format(time_s, _TIME_STEPS, exact) if time_s else "0 s"


def format_size(size_bytes: float, *, exact: bool = False) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes % 2**power == 0 and 0 < size_bytes < 2 ** (power + 10) and size_bytes % 1000:
            return f"{int(size_bytes) >> power} {unit}"
    return _format(size_bytes, _SIZE_STEPS, exact)


def format_decimal_size(size_bytes: float) -> str:
    """Format a size in kB, MB and so on, for a column in which sizes are compared."""
    return _format(size_bytes, _SIZE_STEPS, exact=False)


def format_percent(share: float) -> str:
    """Format a fraction as a percentage that `parse_percent` reads back exactly."""
    return f"{Decimal(repr(share)).scaleb(2).normalize():f}%"


def share_of(given: str | float, option: str) -> float:
    """An option that is a percentage as text, or from Python a share."""
    try:
        share = parse_percent(given) if isinstance(given, str) else given
    except ValueError:
        share = -1
    if not share >= 0:
        raise InputError(f'{option}: "{given}" is not a percentage; write it like 5%')
    return share


def rounded(value: float, digits: int) -> float:
    """To so many significant digits.

    >>> rounded(12345, 2)
    12000.0
    """
    return float(f"{value:.{digits}g}")
