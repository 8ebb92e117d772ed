"""The `long_haul` settings, and the link that they give for one distance."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stepwire.emulator.fabrics.common import Impairments, Ratio
from stepwire.emulator.fabrics.optics.budget import LineSystem, LinkBudget, budget
from stepwire.emulator.fabrics.optics.parts import BAND_GHZ, FIBRES, MODES, PAIRS_PER_RACK, Fibre, Mode, preset
from stepwire.errors import SettingError
from stepwire.settings import Count, Decibels, Distance, Power, Rate, Time
from stepwire.units import format_rate

_NEAR_KM = 120
_NEAR_AT_MOST_KM = 150


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


@dataclass(frozen=True)
class LongHaul:
    """One link between two sites."""

    line: LineSystem
    budget: LinkBudget | None  # unless a plain rate stands in for the transceivers
    lanes: int  # wavelengths, over all fibre pairs
    rate_bps: float  # of them all
    delay_s: float


class LongHaulSettings(Impairments):
    distance: Annotated[tuple[Distance, ...], BeforeValidator(_listed), Field(min_length=1)]
    # None is automatic.
    transceiver: Annotated[Mode | None, BeforeValidator(partial(preset, {"auto": None, **MODES}, "transceiver"))] = None
    rate: Rate | None = None
    oversubscription: Ratio | None = None
    wavelengths: Count = 1
    fibre_pairs: Count = 1
    band: Literal["C", "C+L"] = "C"
    balance: Literal["trunk", "hash"] = "trunk"
    fibre: Annotated[Fibre, BeforeValidator(partial(preset, FIBRES, "fibre"))] = Fibre()
    dsp_delay: Time = 7.5e-6
    reach: Literal["auto", "near", "far"] = "auto"
    span: Annotated[Distance, Field(ge=1)] = 80.0
    line_system: Literal["standard", "multi-rail"] = "standard"
    racks_per_hut: Count = 1
    launch_power: Power | None = None
    connector_loss: Decibels = 1.0
    noise_figure: Decibels = 5.5
    margin: Decibels = 2.0

    @model_validator(mode="after")
    def _one_source_of_capacity(self) -> Self:
        given = [key for key in ("transceiver", "rate", "oversubscription") if getattr(self, key)]
        if len(given) > 1:
            raise SettingError(given[1], f"it and {given[0]} both set the link's rate; keep one")
        return self

    def line(self, distance_km: float) -> LineSystem:
        near = distance_km <= _NEAR_KM if self.reach == "auto" else self.reach == "near"
        return LineSystem(
            distance_km=distance_km,
            longest_span_km=inf if near else self.span,
            fibre=self.fibre,
            band_ghz=BAND_GHZ[self.band],
            connectors_db=self.connector_loss,
            noise_figure_db=self.noise_figure,
            margin_db=self.margin,
            launch_dbm=self.launch_power,
        )

    def link(self, distance_km: float, nics_bps: float, efficiency: float, mode: Mode | None = None) -> LongHaul:
        """Design the link for one distance.

        If it cannot close, raises `SettingError` with the budget and what would work.
        """
        line = self.line(distance_km)
        lanes = self.wavelengths * self.fibre_pairs
        delay_s = line.delay_s + self.dsp_delay
        if self.rate:
            return LongHaul(line, None, lanes, self.rate * efficiency, delay_s)
        if self.oversubscription:
            return LongHaul(line, None, lanes, nics_bps / self.oversubscription, delay_s)
        self._check_huts(line)
        chosen = self._choose(line, mode or self.transceiver)
        return LongHaul(line, chosen, lanes, chosen.mode.rate * lanes * efficiency, delay_s)

    def _check_huts(self, line: LineSystem) -> None:
        if self.reach == "near" and line.distance_km > _NEAR_AT_MOST_KM:
            problem = (
                f"{line.distance_km:g} km is too far without in-line amplifiers, which reach {_NEAR_AT_MOST_KM} km"
            )
            raise SettingError("reach", f"{problem}; use reach: far")
        most = self.racks_per_hut * PAIRS_PER_RACK[self.line_system]
        if line.spans > 1 and self.fibre_pairs > most:
            other = "use line_system: multi-rail, " if self.line_system == "standard" else ""
            problem = f"{line.distance_km:g} km needs amplifier huts, and each has room for {most} fibre pairs"
            raise SettingError("fibre_pairs", f"{problem}; {other}give more racks_per_hut, or use fewer pairs")

    def _choose(self, line: LineSystem, asked: Mode | None) -> LinkBudget:
        closing = [each for each in (budget(line, mode) for mode in MODES.values()) if not each.faults]
        working = [each for each in closing if self.wavelengths <= line.channels(each.mode)]
        tried = budget(line, asked) if asked else next(iter(working + closing), budget(line, [*MODES.values()][-1]))
        mode = tried.mode
        key = "transceiver" if asked else "distance"
        where = f"at {line.distance_km:g} km"
        room = line.channels(mode)
        if tried.faults:
            problem = f"{mode.name} does not close {where}: {', and '.join(tried.faults)}"
        elif self.wavelengths > room:
            key = "wavelengths"
            more = "use band: C+L, or " if self.band == "C" else ""
            problem = f"the {self.band} band holds {room} wavelengths of {mode.name}; {more}add fibre_pairs"
        else:
            return tried
        spans = f"{line.spans} × {line.span_km:.4g} km, each losing {line.span_loss_db:.1f} dB"
        options = (
            f"{each.mode.name} ({format_rate(each.mode.rate)}, up to {line.channels(each.mode)} wavelengths)"
            for each in working or closing
        )
        raise SettingError(
            key,
            f"{problem}\n  budget: {spans}; OSNR {tried.osnr_db:.2f} dB, or {tried.gsnr_db:.2f} dB with nonlinearity; "
            f"it needs {tried.needed_osnr_db:.4g} dB and a margin of {line.margin_db:g} dB\n"
            f"  modes that close {where}: "
            + (", ".join(options) or "none; use shorter spans or less margin, or give a plain rate"),
        )
