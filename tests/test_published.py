"""A sample of the published measurements that the documented accuracy rests on, with every source in the fit."""

import pytest

import stepwire
from tests.support import published
from tests.support.real_gpus import call, job, servers


def test_one_size_of_each_small_clusters_test_is_met():
    by_test = {}
    for case in published.collectives():
        if case.row["servers"] * case.row["gpus_per_server"] <= 16:
            by_test.setdefault((case.name, case.is_large), []).append(case)
    middle = [cases[len(cases) // 2] for cases in by_test.values()]
    assert {case.row.get("interconnect") for case in middle} >= {"infiniband", "efa", "slingshot", "sockets"}
    assert published.median_size([case.error() for case in middle if case.is_large]) <= 0.1
    assert published.median_size([case.error() for case in middle if not case.is_large]) <= 0.2


@pytest.mark.parametrize(
    "control", ["crosspipe-2dc-case2-lat0-bw0", "azuretcp-qwen7b-2-ib", "dtfm-small-pp3-1f1b-10g-0.1ms"]
)
def test_a_job_slows_down_on_a_slower_network_as_it_really_did(control):
    (family,) = (each for each in published.slowdowns() if each[0].name == control)
    assert published.median_size([error for _, error in published.slowdown_errors(*family)]) <= 0.05


def test_every_row_names_its_source():
    for table in ("steps", "collectives", "slowdowns", "schedules", "deepep", "ns3"):
        assert all("source" in row for row in published.rows(table))


@pytest.mark.parametrize(
    ("scenario", "kind"),
    [
        (job(servers(1), "gpt2"), "compute-bound"),
        (job(servers(2, 1, interconnect="sockets"), "gpt2", micro_batches=1, buckets=1), "network-bound"),
        (call(servers(2)), "network-bound"),
        (call(servers(2), size="1 MiB"), "small calls"),
    ],
)
def test_a_prediction_has_the_range_of_its_kind(scenario, kind):
    summary = stepwire.predict(scenario).summary
    least_s, most_s = summary["accuracy"]["range_s"]
    assert summary["accuracy"]["kind"] == kind
    assert least_s < summary["best"]["iteration_time_s"] < most_s
    assert summary["accuracy"]["unmeasured"] == []


def test_what_no_measurement_checks_is_said():
    assert "source code alone" in stepwire.predict("nccl-at-distance").summary["accuracy"]["unmeasured"][0]
    assert "gb200" in stepwire.predict(job(servers(1, 4, "gb200"), "gpt2")).summary["accuracy"]["unmeasured"][0]
    assert "accuracy" not in stepwire.predict("ring-all-reduce").summary
