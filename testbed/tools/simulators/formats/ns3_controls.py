"""The keys of HPCC's configuration file that tune DCQCN, HPCC and TIMELY, as keys of a scenario's `transport`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stepwire.emulator.roce.config import REFERENCE_BPS
from stepwire.testbed.tools.simulators.formats.ns3_config_reader import ConfigReader
from stepwire.testbed.tools.simulators.formats.trace_steps import time_text
from stepwire.units import format_rate

MODES = {1: "dcqcn", 3: "hpcc", 7: "timely"}
PERIODS = {
    "ALPHA_RESUME_INTERVAL": "alpha_period",
    "RATE_DECREASE_INTERVAL": "decrease_period",
    "RP_TIMER": "increase_period",
}
STEPS = {"RATE_AI": "additive", "RATE_HAI": "hyper"}
HPCC_VARIANT = {"HAS_WIN": 1, "VAR_WIN": 1, "RATE_BOUND": 1, "FAST_REACT": 1, "MULTI_RATE": 0, "SAMPLE_FEEDBACK": 0}
_OF_DCQCN = (*PERIODS, *STEPS, "EWMA_GAIN", "FAST_RECOVERY_TIMES", "MIN_RATE")
CONTROL_KEYS = {*_OF_DCQCN, *HPCC_VARIANT, "CLAMP_TARGET_RATE", "U_TARGET", "MI_THRESH"}


def _note_missing(reader: ConfigReader, keys: Iterable[str], notes: list[str]) -> None:
    if missing := [key for key in keys if not reader.has(key)]:
        notes.append(f"Assumed: HPCC's usual values for {', '.join(missing)}. ns-3 itself gives omitted keys others.")


def _rates(reader: ConfigReader, steps: Mapping[str, str], nic_bps: float) -> dict[str, Any]:
    """The file's steps are for its own NICs, and a scenario's are for 100 Gb/s."""
    rates_bps = {name: reader.rate_bps(key) * REFERENCE_BPS / nic_bps for key, name in steps.items() if reader.has(key)}
    if reader.has("MIN_RATE"):
        rates_bps["min_rate"] = reader.rate_bps("MIN_RATE")
    return {name: format_rate(rate_bps, exact=True) for name, rate_bps in rates_bps.items()}


def _dcqcn(reader: ConfigReader, nic_bps: float, notes: list[str]) -> dict[str, Any]:
    _note_missing(reader, _OF_DCQCN, notes)
    periods = {name: time_text(reader.number(key, 0) / 1e6) for key, name in PERIODS.items() if reader.has(key)}
    return {
        "like": "ns-3",
        **periods,
        **_rates(reader, STEPS, nic_bps),
        "gain": reader.number("EWMA_GAIN", 1 / 256),
        "fast_recovery": int(reader.number("FAST_RECOVERY_TIMES", 1)),
        "clamp_target": bool(reader.number("CLAMP_TARGET_RATE", 0)),
    }


def _hpcc(reader: ConfigReader, nic_bps: float, notes: list[str]) -> dict[str, Any]:
    _note_missing(reader, ("U_TARGET", "MI_THRESH", "RATE_AI", "MIN_RATE", *HPCC_VARIANT), notes)
    if others := [f"{key} {value}" for key, value in HPCC_VARIANT.items() if reader.number(key, value) != value]:
        notes.append(f"Assumed: {', '.join(others)}, against the file. stepwire has only that variant of HPCC.")
    return {
        "target": reader.number("U_TARGET", 0.95),
        "additive_rounds": int(reader.number("MI_THRESH", 0)),
        **_rates(reader, {"RATE_AI": "additive"}, nic_bps),
    }


def _timely(reader: ConfigReader, nic_bps: float, notes: list[str]) -> dict[str, Any]:
    _note_missing(reader, (*STEPS, "MIN_RATE"), notes)
    return _rates(reader, STEPS, nic_bps)


READERS: dict[str, Callable[[ConfigReader, float, list[str]], dict[str, Any]]] = {
    "dcqcn": _dcqcn,
    "hpcc": _hpcc,
    "timely": _timely,
}
