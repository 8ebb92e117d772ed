"""Prints each long-haul link's optical budget."""

from collections.abc import Sequence

from stepwire.results.network import OpticalLink, OpticalMode
from stepwire.testbed.cli.display import fields, out, table
from stepwire.units import format_rate, format_time


def show_optics(links: Sequence[OpticalLink]) -> None:
    for link in links:
        a, b = link["sites"]
        out.print(f"site{a} - site{b}: {link['distance_km']:g} km, {format_rate(link['rate_bps'])} each way")
        huts = f"{link['spans'] - 1} amplifier huts" if link["spans"] > 1 else "no in-line amplifiers"
        spans = f"{link['spans']} x {link['span_km']:.4g} km, each losing {link['span_loss_db']:.1f} dB"
        rows = [("delay", f"{format_time(link['delay_s'])} one way"), ("line", f"{link['reach']}: {spans}; {huts}")]
        if used := link["budget"]:
            lit = f"{link['wavelengths']} of {used['most_wavelengths']} wavelengths in the {link['band']} band"
            needs = f"{used['required_osnr_db']:g} dB and a margin of {link['margin_db']:g} dB"
            rows += [
                ("capacity", f"{used['transceiver']} on {lit}, fibre pairs: {link['fibre_pairs']}"),
                ("OSNR", f"{used['osnr_db']:.2f} dB, or {used['gsnr_db']:.2f} dB with nonlinearity; it needs {needs}"),
                ("dispersion", f"{used['dispersion_ps_per_nm']:,.0f} ps/nm"),
            ]
        else:
            rows.append(("capacity", "given outright, so no budget was applied"))
        fields(rows)
        out.print()
        table(("mode", "rate", "launch", "OSNR", "nonlinear", "spare", "fails on"), map(_mode_row, link["modes"]))
        out.print()


def _mode_row(mode: OpticalMode) -> list[str]:
    why_not = "noise" if mode["spare_db"] < 0 else "dispersion"
    return [
        mode["transceiver"],
        format_rate(mode["wavelength_bps"]),
        f"{mode['launch_dbm']:+.1f} dBm",
        f"{mode['osnr_db']:.2f} dB",
        f"{mode['gsnr_db']:.2f} dB",
        f"{mode['spare_db']:+.2f} dB",
        "" if mode["closes"] else why_not,
    ]
