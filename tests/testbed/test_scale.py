import pytest

import stepwire
from benchmarks.start_up_and_growth import rails
from stepwire.testbed.run.scaling import capacity
from stepwire.testbed.run.scaling.scale import choose_scale
from tests.support.closed_forms import GIB, MIB, collective, star


def scale_for(scenario, engine="live", overrides=None):
    return choose_scale(stepwire.load(scenario, overrides), engine)


@pytest.mark.parametrize(("engine", "limit"), [("live", 0.02), ("virtual", 0.01)])
def test_the_byte_factor_is_as_large_as_its_distortion_allows(engine, limit):
    info = scale_for(collective("all_reduce", 8, GIB).scenario, engine).info
    # Through one switch, each message is longer by a frame and by gloo's header.
    distortion = (1448 + 96) * info.bytes / (GIB / 8)
    assert info.iteration_distortion == pytest.approx(distortion, rel=0.01)
    assert limit / 1.3 < distortion <= limit


def test_the_median_flow_limits_the_byte_factor_when_compute_hides_the_iterations_distortion():
    steps = [{"compute": "10 s"}, {"op": "all_reduce", "size": "1 GiB"}]
    info = scale_for(star(8, {"kind": "steps", "steps": steps})).info
    assert 0.05 / 1.3 < (1448 + 96) * info.bytes / (GIB / 8) <= 0.05


def test_small_messages_keep_their_bytes_and_stretch_time_instead():
    info = scale_for(collective("all_reduce", 8, 4096).scenario).info
    assert info.bytes <= 4
    assert info.time * 2e-6 > 0.01  # so a step lasts far longer than a process takes to wake


def test_the_byte_factor_does_not_hide_a_window_that_matters():
    assert scale_for("gloo-at-distance").info.bytes == 1


def test_the_scale_keeps_gloos_segments_short_where_its_notices_queue_behind_them():
    gpus, rates = ["a", "b", "c", "d"], ["100 Gb/s", "200 Gb/s"] * 2
    links = [{"a": gpu, "b": "s", "rate": rate, "delay": "1 us"} for gpu, rate in zip(gpus, rates, strict=True)]
    scenario = {
        "fabric": {"kind": "graph", "gpus": gpus, "switches": ["s"], "links": links},
        "workload": {"kind": "collective", "op": "all_reduce", "size": "600 MB", "algorithm": "gloo"},
    }
    # The call takes 72 ms. In each of two passes a notice may wait for a segment, which takes 84 us a MiB.
    assert 2 * (scale_for(scenario, "virtual").info.bytes - 1) * 84e-6 <= 0.01 * 0.075


def test_a_finite_buffer_keeps_fifty_frames():
    scenario, buffer = collective("all_reduce", 4, GIB).scenario, {"fabric.nic.buffer": "16 MB"}
    assert 50 <= 16e6 / scale_for(scenario, overrides=buffer).info.bytes / 1448 < 65
    with pytest.raises(stepwire.InputError, match=r"scale\.bytes: .* under 50 frames; give 220 or less"):
        scale_for(scenario, overrides=buffer | {"scale.bytes": 1000})


def test_given_factors_are_kept_and_their_cost_is_said():
    scale = scale_for(collective("all_reduce", 4, 16 * MIB, scale={"bytes": 1024, "time": 20}).scenario)
    assert (scale.info.bytes, scale.info.time) == (1024, 20)
    assert "frames are coarse" in scale.notices[0].text


@pytest.mark.parametrize(("transport", "longest_s", "largest"), [("lossless", 60, 140), ("cubic", 30, 74)])
def test_round_trips_stay_within_tcps_timers(transport, longest_s, largest):
    """Linux's longest timer, of 120 s, holds two round trips, or four where it backs off."""
    far = {"fabric.nic.delay": "100 ms", "transport": transport}
    assert scale_for(collective("all_reduce", 2, MIB).scenario, "virtual", far).info.time * 0.4 <= longest_s
    with pytest.raises(stepwire.InputError, match=rf"scale\.time: .* give {largest} or less"):
        scale_for(collective("all_reduce", 2, MIB, scale={"time": 1000}).scenario, "virtual", far)


def test_changing_partners_are_known_to_amplify_skew():
    ring, halving = (
        scale_for(collective("all_reduce", 64, GIB, how).scenario, "virtual") for how in ("ring", "halving-doubling")
    )
    assert (ring.info.dependent_steps, halving.info.dependent_steps) == (126, 12)
    assert [growth / skew for skew, growth in ring.info.skew_response] == [1] * 3
    assert max(growth / skew for skew, growth in halving.info.skew_response) > 5
    assert "sensitive to skew" in halving.notices[0].text


def test_a_plan_that_absorbs_small_skews_is_still_known_to_amplify_larger_ones():
    # A frame's slack at each step hides a skew of under 0.2% of this all-to-all. Beyond that, lateness doubles.
    response = scale_for(collective("all_to_all", 16, GIB).scenario).info.skew_response
    (small, small_growth), *_, (large, large_growth) = response
    assert small_growth < 1.5 * small
    assert large_growth > 5 * large


@pytest.mark.parametrize(
    ("scenario", "complaint"),
    [
        (collective("all_reduce", 4096, GIB).scenario, "too many to emulate"),
        (collective("all_reduce", 1000, GIB).scenario, "1,998,000 messages"),
        (collective("all_reduce", 8, 1024 * GIB, scale={"bytes": 1}).scenario, "give a larger byte factor"),
    ],
)
def test_a_run_that_cannot_fit_is_refused(scenario, complaint):
    with pytest.raises(stepwire.InputError, match=complaint):
        scale_for(scenario)


@pytest.mark.slow
def test_a_large_run_on_rails_splits_its_slow_frames_and_says_so():
    workload = {"kind": "collective", "op": "all_reduce", "size": "1 GiB", "algorithm": "hierarchical", "chunks": 4}
    whole, split = (
        choose_scale(stepwire.load(rails(4, workload, scale=given)), "virtual") for given in ({"split": 1}, {})
    )
    assert split.info.split == 8 and split.info.bytes > 3 * whole.info.bytes and split.info.iteration_distortion < 0.01
    assert "8 times smaller" in split.notices[0].text
    with pytest.raises(stepwire.InputError, match=r"scale\.split: it needs lossless TCP on a packet fabric"):
        choose_scale(stepwire.load("circuits", {"scale.split": 2}), "live")


def test_a_link_that_an_event_slows_limits_the_byte_factor_though_compute_hides_it():
    steps = [{"op": "send", "src": 0, "dst": 1, "size": "120 MB"}, {"compute": "5 ms", "stream": 1}]
    fabric = {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": {"rate": "400 Gb/s", "delay": "1 us"}}
    slowed = {"kind": "degrade", "link": ["gpu0", "rail0"], "rate": "100 Gb/s", "at": "0.5 ms", "duration": "5 ms"}
    scenario = stepwire.load({"fabric": fabric, "workload": {"kind": "steps", "steps": steps}, "events": [slowed]})
    frame_s = choose_scale(scenario, "virtual").info.bytes * 1448 * 8 / 100e9
    assert frame_s <= 0.01 * 5e-3


def test_a_prediction_that_a_given_byte_factor_would_change_has_a_doubt():
    fabric = {"kind": "rail", "servers": 6, "gpus_per_server": 1, "nic": {"rate": "200 Gb/s", "delay": "5 us"}}
    workload = {"kind": "collective", "op": "reduce_scatter", "size": "240 MB", "algorithm": "gloo"}
    scaled, whole = (
        stepwire.predict({"fabric": fabric, "workload": workload, "scale": scale}).summary["best"]["doubts"]
        for scale in ({"bytes": 64}, {})
    )
    assert any("fewer segments" in doubt for doubt in scaled)
    assert not any("fewer segments" in doubt for doubt in whole)


def test_a_chosen_byte_factor_leaves_gloo_enough_segments():
    links = [("g0", "s1", 400), ("g1", "s0", 100), ("g2", "s0", 800), ("g3", "s0", 400), ("g4", "s1", 100)]
    links += [("g5", "s1", 400), ("g6", "s1", 200), ("g7", "s0", 400), ("s1", "s0", 200)]
    fabric = {"kind": "graph", "gpus": [f"g{n}" for n in range(8)], "switches": ["s0", "s1"]}
    fabric["links"] = [{"a": a, "b": b, "rate": f"{rate} Gb/s", "delay": "2 us"} for a, b, rate in links]
    steps = [
        {"op": "all_reduce", "size": "600 MB", "algorithm": "gloo"},
        {"op": "send", "src": 7, "dst": 6, "size": "60 MB"},
    ]
    scenario = {"fabric": fabric, "workload": {"kind": "steps", "steps": steps}}

    def has_the_doubt(byte_factor):
        best = stepwire.predict(scenario | {"scale": {"bytes": byte_factor}}).summary["best"]
        return any("fewer segments" in doubt for doubt in best["doubts"])

    assert has_the_doubt(36)  # which leaves the fewest
    assert not has_the_doubt(scale_for(scenario, "virtual").info.bytes)


@pytest.mark.slow
def test_a_large_ring_cuts_through_and_in_virtual_time_has_no_warm_up():
    ring = collective("all_reduce", 40, GIB).scenario
    scale, stored = scale_for(ring, "virtual"), scale_for(ring | {"scale": {"cut_through": False}}, "virtual")
    assert scale.info.iteration_distortion == pytest.approx(96 * scale.info.bytes / (GIB / 40), rel=0.05)
    assert scale.info.bytes > 10 * stored.info.bytes and scale.info.settings["cut_through"]
    assert (scale.warmup, scale_for(ring | {"warmup": 1}, "virtual").warmup, scale_for(ring).warmup) == (0, 1, 1)
    with pytest.raises(stepwire.InputError, match=r"scale\.cut_through: it needs lossless TCP on a packet fabric"):
        scale_for("circuits", overrides={"scale.cut_through": True})


@pytest.mark.slow
def test_messages_of_a_few_jumbo_frames_need_less_stretch_live():
    ring = collective("all_reduce", 32, GIB).scenario
    jumbo, plain = scale_for(ring), scale_for(ring | {"scale": {"cut_through": False}})
    assert jumbo.info.cut_through and jumbo.info.time < plain.info.time


@pytest.mark.parametrize("transport", ["lossless", "cubic", "roce", "best-effort"])
@pytest.mark.parametrize("engine", ["live", "virtual"])
def test_a_job_that_sends_nothing_gets_a_scale(transport, engine):
    scale = scale_for(star(2, {"kind": "steps", "steps": [{"compute": "20 ms"}]}, transport=transport), engine)
    assert scale.iteration_s == pytest.approx(0.02 * scale.info.time) and 1 <= scale.info.time < 1000


def test_a_guest_that_fits_is_refused_if_the_hosts_own_share_does_not(monkeypatch):
    ring = collective("all_reduce", 8, GIB).scenario
    guest_bytes = scale_for(ring, "virtual").guest_memory_bytes
    monkeypatch.setattr(capacity, "available_memory_bytes", lambda: guest_bytes + MIB)
    with pytest.raises(stepwire.InputError, match="of memory"):
        scale_for(ring, "virtual")


def test_memory_allows_for_a_connection_to_every_peer():
    """By its /proc/meminfo, this run's guest used 970 MiB, with PyTorch's mapped pages."""
    everyone = collective("all_to_all", 32, 256 * MIB, "direct").scenario
    assert 1.1 * 970 * MIB < scale_for(everyone, "virtual").guest_memory_bytes < 1.5 * 970 * MIB
