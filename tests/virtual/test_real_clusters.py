"""NCCL's channels, its waits and reducing switches, over real packets."""

import pytest

from tests.support.command import table
from tests.support.real_gpus import NIC, call, job, servers
from tests.virtual.shared_boot import carried, run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual
# With no ramp and full efficiency, NCCL's time can be worked out by hand from its tuner's table.
PLAIN = {"preset": "h100", "nccl_ramp": 0, "nic_efficiency": 1, "nccl_scale_up_latency": 1, "nccl_network_latency": 1}
SMALL = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 32, "vocab_size": 32000}
CIRCUITS = servers(2, 4) | {"kind": "ocs", "ocs": {"switch_time": "1 ms"}}
SCENARIOS = {
    "channels": call(servers(2, 2, PLAIN | {"nccl_startup": "5 ms"}), "all_gather", "2 GB"),
    "switch": call(
        {"kind": "rail", "servers": 8, "gpus_per_server": 1, "nic": NIC}, size="1 GB", algorithm="in-network"
    ),
    "sharp": call(servers(3, 2, "a100", in_network="all", nics_per_server=1)),
    "circuits": job(CIRCUITS, SMALL, parallel={"tp": 4, "dp": 2}, sequence_parallel=False, zero=1, buckets=1),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("real"), {"warmup": 0, "iterations": 1})


def test_channels_use_both_nics_after_the_declared_wait(runs):
    latency_s = 5e-3 + (8.4 + 2 * 3.4 + 14) * 1e-6
    assert time_s(runs["channels"]) == within_two_per_cent_above(latency_s + 1.5e9 / 100e9)
    assert runs["channels"].summary["network_time_s"] == pytest.approx(1.5e9 / 100e9, rel=0.03)
    assert carried(runs["channels"])["gpu1", "rail1"] == pytest.approx(0.75e9, rel=0.01)


def test_the_switchs_own_process_reduces_what_each_rank_sends_once(runs):
    assert time_s(runs["switch"]) == within_two_per_cent_above(0.0203125)
    assert list(carried(runs["switch"]).values()) == pytest.approx([1e9] * 16, rel=0.01)
    assert "values correct" in (runs["switch"].folder / "logs/rank-0.log").read_text()
    assert {row["dst"] for row in table(runs["switch"].folder / "flows.csv") if row["src"] == "0"} == {"8"}


def test_sharp_sends_a_servers_sum_through_its_one_nic_once(runs):
    assert time_s(runs["sharp"]) > 2**30 / 50e9
    assert carried(runs["sharp"])["nic0", "rail0"] == pytest.approx(2**30, rel=0.01)
    assert "SHARP" in runs["sharp"].report.read_text()


def test_a_job_uses_nvls_inside_servers_that_circuits_join(runs):
    summary = runs["circuits"].summary
    assert summary["picked"]["tp all_reduce"] == "NVLS with Simple"
    assert time_s(runs["circuits"]) == pytest.approx(summary["best"]["iteration_time_s"], rel=0.03)
