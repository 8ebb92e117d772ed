"""A long-haul link's design as plain data, for `stepwire optics`, the summary and the report."""

from stepwire.emulator.fabrics.long_haul import LongHaul, LongHaulSettings
from stepwire.emulator.fabrics.optics.budget import LineSystem, LinkBudget, budget
from stepwire.emulator.fabrics.optics.parts import MODES
from stepwire.results.network import OpticalLink, OpticalMode


def _mode(line: LineSystem, each: LinkBudget) -> OpticalMode:
    return {
        "transceiver": each.mode.name,
        "wavelength_bps": each.mode.rate,
        "most_wavelengths": line.channels(each.mode),
        "launch_dbm": each.launch_dbm,
        "osnr_db": each.osnr_db,
        "gsnr_db": each.gsnr_db,
        "required_osnr_db": each.needed_osnr_db,
        "spare_db": each.spare_db,
        "dispersion_ps_per_nm": each.dispersion_ps_per_nm,
        "closes": not each.faults,
        "faults": each.faults,
    }


def describe(ends: tuple[int, int], link: LongHaul, settings: LongHaulSettings) -> OpticalLink:
    line = link.line
    modes = MODES | ({link.budget.mode.name: link.budget.mode} if link.budget else {})
    return {
        "sites": list(ends),
        "distance_km": line.distance_km,
        "delay_s": link.delay_s,
        "rate_bps": link.rate_bps,
        "wavelengths": settings.wavelengths,
        "fibre_pairs": settings.fibre_pairs,
        "band": settings.band,
        "reach": "far" if line.spans > 1 else "near",
        "spans": line.spans,
        "span_km": line.span_km,
        "span_loss_db": line.span_loss_db,
        "margin_db": line.margin_db,
        "budget": _mode(line, link.budget) if link.budget else None,
        "modes": [_mode(line, budget(line, mode)) for mode in modes.values()],
    }
