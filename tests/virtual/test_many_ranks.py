"""What makes large runs cheap changes no result: small cases of benchmarks/many_ranks.py."""

import pytest

from benchmarks.many_ranks import two_levels
from tests.support.closed_forms import BETA_S, GIB, collective, incast
from tests.support.fabrics import all_reduce, dims
from tests.virtual.shared_boot import carried, run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual
BYTE_FACTOR = 2**14
RING, INCAST = collective("all_reduce", 4, GIB), incast(2, GIB // 4)
TWO_LEVELS, TWO_LEVELS_S = two_levels(2, GIB)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    def scaled(case, **more):
        return case.scenario | {"scale": {"bytes": BYTE_FACTOR, "distortion": "20%", **more}}

    themis = all_reduce(dims((4, "switch", 1200, 700), (4, "switch", 800, 1700)), "1 GB", algorithm="themis", chunks=4)
    scenarios = {
        "stored": scaled(RING),
        "cut through": scaled(RING, cut_through=True),
        "split": scaled(RING, split=4),
        "incast": scaled(INCAST, cut_through=True),
        "cold": TWO_LEVELS | {"warmup": 0},
        "warm": TWO_LEVELS | {"warmup": 1},
        "themis": themis | {"warmup": 0, "scale": {"bytes": 2560, "split": 5}},
    }
    return run_all(scenarios, tmp_path_factory.mktemp("many"), {"iterations": 1})


@pytest.mark.parametrize(("name", "stored_bytes"), [("stored", 1448), ("split", 362), ("cut through", 0)])
def test_each_step_of_a_ring_adds_gloos_header_and_what_the_switch_stores(results, name, stored_bytes):
    added_s = 6 * BYTE_FACTOR * (96 + stored_bytes) * BETA_S
    assert time_s(results[name]) - RING.textbook_s == pytest.approx(added_s, rel=0.05)


def test_a_cut_through_port_still_counts_its_bytes(results):
    assert carried(results["cut through"])["rail0", "gpu1"] == pytest.approx(1.5 * GIB, rel=0.02)


def test_a_port_that_can_queue_keeps_its_rate(results):
    assert time_s(results["incast"]) > INCAST.textbook_s


def test_a_warm_up_changes_nothing_in_a_plain_run(results):
    assert time_s(results["cold"]) == pytest.approx(time_s(results["warm"]), rel=1e-4)
    assert time_s(results["cold"]) == within_two_per_cent_above(TWO_LEVELS_S)


def test_themis_with_smaller_frames_cannot_beat_its_ports(results):
    least_s = 2 * 1e9 * 15 / 16 * 8 / (1200e9 + 800e9)
    assert least_s < time_s(results["themis"]) < 1.5 * least_s
