"""Long-distance fabrics: delay, optics, all-reduce at distance, buffers and cuts."""

import stepwire
from benchmarks.table import Table
from stepwire.testbed.scenario.building.hardware import optics_of
from tests.support.fabrics import GNPY, KM_S, all_reduce, rail, sending, sites
from tests.support.harness import ms, run, study


def distance():
    table = Table("One-way delay, from 10 km (target: 4.897 us/km within 1%)", "distance", "engine", "delay", "us/km")
    for engine in ("virtual", "live"):
        delays_s = {}
        for km in (10, 100, 500, 1000, 2000):
            outcome = run(sending(sites(km, rate="400 Gb/s"), (0, 2, "1 B")), engine)
            delays_s[km] = outcome.summary["fct_s"]["p50"]
            if km > 10:
                slope = (delays_s[km] - delays_s[10]) / (km - 10)
                met = abs(slope / KM_S - 1) < 0.01 and outcome.valid
                table.row(f"{km:,} km", engine, ms(delays_s[km]), f"{slope * 1e6:.4f}", met=met)
    table = Table(
        "One warm flow of 20 GB over 1,000 km, its delay included (target: 97%)", "engine", "of the link's rate"
    )
    for engine in ("virtual", "live"):
        outcome = run(sending(sites(1000, rate="400 Gb/s"), (0, 2, "20 GB"), scale={"distortion": "0.5%"}), engine)
        share = 8 * 20e9 / outcome.time_s / 400e9
        table.row(engine, f"{share:.1%}", met=share > 0.97 and outcome.valid)


def optics():
    table = Table("OSNR, alone / with nonlinearity (target: within 0.5 dB)", "signal", "distance", "GNPy", "stepwire")
    for (name, dbm), row in GNPY.items():
        for km, right in row.items():
            modes = optics_of(stepwire.load(all_reduce(sites(km, launch_power=f"{dbm} dBm"), "1 GB")))[0]["modes"]
            found = next((mode["osnr_db"], mode["gsnr_db"]) for mode in modes if mode["transceiver"] == name)
            shown = (" / ".join(f"{each:.2f}" for each in both) for both in (right, found))
            met = all(abs(a - b) < 0.5 for a, b in zip(right, found, strict=True))
            table.row(f"{name}, {dbm:+} dBm", f"{km} km", *shown, met=met)


def far():
    columns = "algorithm", "distance", "flow model", "measured", "difference", "increase: predicted, measured"
    table = Table("1 GB all-reduce on two sites of 2 × 2 GPUs, virtual (target: 3%, and 10% on the increase)", *columns)
    for how in ({"algorithm": "ring"}, {"algorithm": "hierarchical", "chunks": 1}, {"algorithm": "hierarchical"}):
        nearest = None
        for km in (10, 100, 1000):
            outcome = run(
                all_reduce(sites(km, rail(2, 2), transceiver="800ZR+"), "1 GB", **how) | {"iterations": 1}, "virtual"
            )
            nearest = nearest or outcome
            predicted_s = outcome.flow_s - nearest.flow_s
            measured_s = outcome.time_s - nearest.time_s
            name = how["algorithm"] + f", {how.get('chunks', 64)} chunks" * (how["algorithm"] != "ring")
            table.row(
                *(
                    name.replace("1 chunks", "1 chunk"),
                    f"{km:,} km",
                    ms(outcome.flow_s),
                    ms(outcome.time_s),
                    f"{outcome.error:+.2%}",
                ),
                f"{ms(predicted_s)}, {ms(measured_s)}" if km == 1000 else "",
                met=abs(outcome.error) < 0.03
                and outcome.valid
                and (km < 1000 or abs(measured_s / predicted_s - 1) < 0.1),
            )


def buffers():
    points = study("buffers", "virtual")["points"]
    columns = "wavelengths", "buffer", "flow model", "bytes / 256", "bytes / 128", "drops", "spread"
    table = Table("`study buffers`, virtual (met: the two scales agree within 10%)", *columns)
    for a, b in zip(points[::2], points[1::2], strict=True):
        table.row(
            *(a["fabric.long_haul.wavelengths"], a["fabric.long_haul.buffer"], ms(a["predicted_s"])),
            *(
                ms(a["iteration_time_s"]),
                ms(b["iteration_time_s"]),
                f"{a['drops']}, {b['drops']}",
                f"{a['scale_spread']:.1%}",
            ),
            met=a["scale_spread"] <= 0.1,
        )


def cuts():
    table = Table("`fibre-cut`: 50 ms of protection, and none", "case", "engine", "FCT p50", "FCT max", "outcome")
    for engine in ("virtual", "live"):
        outcome = run("fibre-cut", engine)
        fcts_s = outcome.summary["fct_s"]
        met = outcome.valid and fcts_s["max"] > 0.05
        table.row("protected", engine, ms(fcts_s["p50"]), ms(fcts_s["max"]), outcome.verdict, met=met)
        reason = run("fibre-cut", engine, "--set", "events.0.detour=null", may_fail=True).summary["reasons"][0]
        table.row("no other path", engine, "", "", reason.partition(";")[0], met="site0 -> site1 is cut" in reason)
