import json
from math import log10

import pytest

import stepwire
from stepwire.testbed.scenario.building.hardware import optics_of
from tests.support.command import stepwire_cli
from tests.support.fabrics import DSP_S, GNPY, KM_S, all_reduce, rail, sites
from tests.support.harness import saved


def link(km, **long_haul):
    return optics_of(stepwire.load(all_reduce(sites(km, **long_haul), "1 GB")))[0]


def mode(km, name, dbm):
    return next(
        each for each in link(km, launch_power=f"{dbm} dBm", rate="1 Tb/s")["modes"] if each["transceiver"] == name
    )


@pytest.mark.parametrize(("name", "dbm", "km"), [(*signal, km) for signal, row in GNPY.items() for km in row])
def test_the_budget_is_within_half_a_decibel_of_gnpys_figures(name, dbm, km):
    found = mode(km, name, dbm)
    assert (found["osnr_db"], found["gsnr_db"]) == pytest.approx(GNPY[name, dbm][km], abs=0.5)


@pytest.mark.parametrize(("name", "dbm", "gigabaud", "grid_ghz"), [("400ZR+", 1, 60.14, 75), ("800ZR", 4, 118.2, 150)])
@pytest.mark.parametrize(("spans", "span_km"), [(1, 110), (3, 60), (12, 80)])
def test_the_budget_is_within_half_a_decibel_of_gnpy_itself(name, dbm, gigabaud, grid_ghz, spans, span_km):
    pytest.importorskip("gnpy", reason="GNPy is not installed (the gnpy extra)")
    from tests.emulator.gnpy_line import propagate

    osnr, gsnr = propagate(spans, span_km, dbm, gigabaud, grid_ghz)
    found, into_0_1_nm = mode(spans * span_km, name, dbm), 10 * log10(gigabaud / 12.5)
    assert (found["osnr_db"], found["gsnr_db"]) == pytest.approx((osnr + into_0_1_nm, gsnr + into_0_1_nm), abs=0.5)


def test_delay_comes_from_the_fibre_and_the_dsp():
    assert link(1000)["delay_s"] == pytest.approx(1000 * KM_S + DSP_S, rel=1e-4)
    hollow_s = link(1000, fibre="Hollow core", dsp_delay="0 s")["delay_s"]
    assert 1000 / 299_792.458 < hollow_s < 1000 * (KM_S - 1.5e-6)


@pytest.mark.parametrize(
    ("km", "long_haul", "rate_bps"),
    [
        (80, {"transceiver": "400zr", "wavelengths": 64}, 25.6e12),
        (80, {"transceiver": "800ZR", "wavelengths": 64, "band": "C+L", "fibre_pairs": 200}, 200 * 51.2e12),
        (400, {"transceiver": "400ZR+", "fibre_pairs": 128, "line_system": "multi-rail"}, 128 * 400e9),
        (9000, {"rate": "1 Tb/s", "wavelengths": 4}, 1e12),
        (10, {"oversubscription": "4:1"}, 2 * 400e9 / 4),
        (10, {"transceiver": {"rate": "1.6 Tb/s", "gigabaud": 200, "grid_ghz": 225, "osnr": "30 dB"}}, 1.6e12),
    ],
)
def test_capacity(km, long_haul, rate_bps):
    assert link(km, **long_haul)["rate_bps"] == rate_bps


def test_efficiency_multiplies_the_transceivers_and_the_sites_once():
    scenario = stepwire.load(all_reduce(sites(80, transceiver="400ZR") | {"efficiency": 0.5}, "1 GB"))
    rates = {link.tier: link.properties.rate_bps for link in scenario.fabric.links}
    assert rates == {"nic": 200e9, "gateway": 400e9, "long-haul": 200e9}


@pytest.mark.parametrize(
    ("km", "long_haul", "name"),
    [(80, {}, "800ZR"), (400, {}, "800ZR+"), (400, {"wavelengths": 40}, "400ZR+"), (1400, {}, "OpenROADM-200G")],
)
def test_auto_picks_the_fastest_mode_that_closes_and_fits(km, long_haul, name):
    assert link(km, transceiver="auto", **long_haul)["budget"]["transceiver"] == name


@pytest.mark.parametrize(
    ("km", "long_haul", "words"),
    [
        (500, {"transceiver": "400ZR"}, ["does not close at 500 km", "8,350 ps/nm", "budget: 7 ×", "400ZR+ (400 Gb/s"]),
        (
            80,
            {"transceiver": "800ZR", "wavelengths": 33},
            ["holds 32", "band: C+L", "budget", "400ZR (400 Gb/s, up to 64"],
        ),
        (9000, {}, ["long_haul.distance", "does not close", "none; use shorter spans"]),
        (400, {"fibre_pairs": 5}, ["room for 4 fibre pairs", "multi-rail"]),
        (200, {"reach": "near"}, ["without in-line amplifiers", "reach: far"]),
        (80, {"rate": "1 Tb/s", "transceiver": "400ZR"}, ["both set the link's rate"]),
        (80, {"transceiver": "400RZ"}, ["not a known transceiver"]),
        (80, {"distance": 80}, ['has no unit; write it like "80 km"']),
        ([1, 2], {}, ["a line of 2 has 1 links"]),
    ],
)
def test_a_link_that_cannot_be_built_is_refused_with_what_would_work(km, long_haul, words):
    with pytest.raises(stepwire.InputError) as raised:
        link(km, **long_haul)
    assert [word for word in words if word not in str(raised.value)] == []


@pytest.mark.slow
def test_the_command_prints_the_budget_or_exits_2(tmp_path):
    assert "4 amplifier huts" in stepwire_cli("optics", "two-sites").stdout
    assert json.loads(stepwire_cli("optics", "two-sites", "--json").stdout)["links"][0]["spans"] == 5
    failed = stepwire_cli("optics", saved(tmp_path, all_reduce(sites(500, transceiver="400ZR"), "1 GB")))
    assert (failed.returncode, "modes that close at 500 km" in failed.stderr) == (2, True)
    assert stepwire_cli("optics", saved(tmp_path, all_reduce(rail(2), "1 GB"))).returncode == 2


@pytest.mark.parametrize(
    ("name", "osnr_db", "reach_km"),
    [("OpenROADM-400G", 24, 718), ("OpenROADM-300G", 21, 1077), ("OpenROADM-200G", 17, 1437), ("400ZR+", 24, 1197)],
)
def test_a_mode_needs_half_a_decibel_more_at_its_dispersion_limit_and_fails_beyond(name, osnr_db, reach_km):
    """The limits are those of GNPy's equipment files, over standard fibre's 16.7 ps/nm a kilometre."""

    def at(km):
        return next(each for each in link(km, rate="1 Gb/s")["modes"] if each["transceiver"] == name)

    assert at(reach_km)["required_osnr_db"] == pytest.approx(osnr_db + 0.5, abs=0.002)
    assert "dispersion" not in " ".join(at(reach_km)["faults"])
    assert "dispersion" in " ".join(at(reach_km + 1)["faults"])


def test_no_transceiver_closes_over_2000_km_of_standard_fibre():
    with pytest.raises(stepwire.InputError, match=r"33,400 ps/nm of dispersion is over its limit of 24,000"):
        link(2000, transceiver="auto")
