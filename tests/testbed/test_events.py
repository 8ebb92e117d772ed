"""How events combine. Without any, the all-reduce here takes 20 ms: 1 GB each way at 400 Gb/s."""

import pytest

import stepwire
from stepwire.notices import notes_in
from stepwire.testbed.run.scaling.scale import choose_scale
from tests.support.closed_forms import NIC, star

ALL_REDUCE = {"kind": "collective", "op": "all_reduce", "size": "1 GB"}
SITE = {"kind": "rail", "servers": 1, "gpus_per_server": 1, "nic": NIC}


def degraded(*events, **more):
    return star(
        2, ALL_REDUCE, events=[{"kind": "degrade", "link": ["gpu0", "rail0"], **each} for each in events], **more
    )


def losing(*events, **long_haul):
    fabric = {"kind": "sites", "sites": 2, "site": SITE, "long_haul": {"distance": "80 km", **long_haul}}
    return {
        "fabric": fabric,
        "workload": ALL_REDUCE,
        "events": [{"kind": "lost-wavelength", **each} for each in events],
    }


def times_ms(scenario):
    return [1e3 * each for each in stepwire.predict(scenario).summary["predicted"]["flow"]["iteration_times_s"]]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("second", "last_ms"), [("100 Gb/s", 80), ("400 Gb/s", 20), ("800 Gb/s", 20)])
def test_the_latest_rate_holds(order, second, last_ms):
    events = {"rate": "200 Gb/s", "iteration": 1}, {"rate": second, "iteration": 2}
    assert times_ms(degraded(*events[::order])) == pytest.approx([20, 40, last_ms], rel=1e-3)


def test_an_earlier_rate_returns_when_a_later_one_ends_and_a_delay_leaves_it_alone():
    events = (
        {"rate": "200 Gb/s"},
        {"rate": "100 Gb/s", "at": "4 ms", "duration": "8 ms"},
        {"delay": "2 us", "at": "1 ms"},
    )
    assert times_ms(degraded(*events, iterations=1)) == pytest.approx([40 + 4], rel=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_the_latest_delay_holds(order):
    events = {"delay": "1 ms", "at": "2 ms"}, {"delay": "5 ms", "at": "1 ms"}
    assert times_ms(degraded(*events[::order])) == pytest.approx([22] * 3, rel=1e-3)


@pytest.mark.parametrize("engine", ["live", "virtual"])
def test_separate_dips_do_not_shrink_the_time_factor(engine):
    dips = [{"rate": "40 Gb/s", "at": f"{at} ms", "duration": "1 ms"} for at in range(1, 13, 2)]
    one, six = (choose_scale(stepwire.load(degraded(*dips[:count])), engine) for count in (1, 6))
    assert six.info.time > one.info.time / 2 > 5
    assert not any("Warning" in note for note in notes_in(six.notices))


def test_a_cap_on_the_time_factor_is_a_warning_or_a_refusal():
    def scale(rate):
        slowed = degraded({"rate": rate, "at": "1 ms", "duration": "1 ms"})
        return choose_scale(stepwire.load(slowed, {"scale.bytes": 4096}), "live")

    assert any("held to" in note and "netem's lowest rate" in note for note in notes_in(scale("10 Mb/s").notices))
    with pytest.raises(stepwire.InputError, match="netem's lowest rate would need a time factor of"):
        scale("1 kb/s")


def test_a_wavelength_that_came_back_can_be_lost_again():
    brief = [{"iteration": number, "duration": "1 ms"} for number in (0, 2)]
    assert times_ms(losing(*brief, wavelengths=2))[2] == pytest.approx(times_ms(losing(*brief, wavelengths=2))[0])
    hashed = stepwire.load(losing(*brief, wavelengths=4, balance="hash"))
    assert len({effect.links for effect in hashed.effects if effect.cut}) == 1


@pytest.mark.parametrize(
    "events",
    [
        [{"iteration": 0}, {"iteration": 2, "duration": "1 ms"}],
        [{"iteration": 0, "duration": "50 ms"}, {"iteration": 2}],
        [{"at": "3 ms"}, {"at": "1 ms", "duration": "3 ms"}],
    ],
)
def test_losses_that_overlap_may_not_take_every_wavelength(events):
    with pytest.raises(
        stepwire.InputError, match="leaves none of the link's 2, while an earlier event may still have 1"
    ):
        stepwire.load(losing(*events, wavelengths=2))


def test_a_degraded_rate_applies_to_the_wavelengths_that_are_left():
    scenario = losing({}, wavelengths=2, transceiver="400ZR", dsp_delay="0 s", distance="1 km") | {"iterations": 1}
    scenario["events"].append({"kind": "degrade", "rate": "400 Gb/s"})
    assert times_ms(scenario) == pytest.approx([40], rel=1e-3)


def test_background_traffic_that_an_iteration_leaves_queued_does_not_delay_the_next():
    fabric = {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": {"rate": "80 Gb/s", "delay": "0 s"}}
    workload = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 1, "size": "100 MB"}]}
    background = [{"src": 0, "dst": 1, "rate": "40 Gb/s"}]
    summary = stepwire.predict({"fabric": fabric, "workload": workload, "background": background}).summary
    assert summary["predicted"]["flow"]["iteration_times_s"] == pytest.approx([0.01] * 3)


def test_a_queue_that_was_drained_between_iterations_is_not_served_again():
    site = {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": {"rate": "100 Gb/s", "delay": "0.5 us"}}
    long_haul = {"distance": "10 km", "wavelengths": 2}
    scenario = {
        "fabric": {"kind": "sites", "sites": 2, "site": site | {"gpu": "a100"}, "long_haul": long_haul},
        "workload": {"kind": "collective", "op": "all_reduce", "size": "12 MB"},
        "iterations": 2,
        "events": [{"at": "0 ms", "duration": "1 ms", "kind": "degrade", "rate": "25 Gb/s"}],
        "background": [{"src": 0, "dst": 1, "rate": "5 Gb/s"}],
    }
    degraded_ms, usual_ms = times_ms(scenario)
    assert degraded_ms > usual_ms > 0.96  # 12 MB at 100 Gb/s
