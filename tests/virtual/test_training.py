"""Models' parallelism, real training and users' scripts, on real netem. All of these runs share one boot."""

import json

import pytest

from benchmarks.training import FABRICS, LLAMA_3D, alone
from tests.support.closed_forms import on_circuits, star
from tests.support.command import table
from tests.support.fabrics import dims, rail, sites
from tests.virtual.shared_boot import carried, run_all, time_s
from tests.workloads.test_parallelism import DENSE, SPARSE, TIMED, llm
from tests.workloads.test_scripts import EVERY_CALL

pytestmark = pytest.mark.virtual

ONCE = {"iterations": 1, "warmup": 0}
SMALL_3D = LLAMA_3D | {"buckets": 2, "micro_batches": 2, "merge": True}
WIDE = {"hidden_size": 4096, "num_hidden_layers": 2, "intermediate_size": 4096}
TORUS = dims((2, "ring", 800, 100), (2, "ring", 800, 100))
STRATEGIES = ("ddp", "fsdp", "diloco", "streaming-diloco")
NEAR = sites(1, rail(1))


def script(name, *arguments):
    return {"kind": "script", "command": [name, *arguments], "gpu": {"peak_tflops": 0.1}}


SCENARIOS = {
    **{name: {"fabric": fabric, "workload": SMALL_3D} | ONCE for name, fabric in FABRICS.items()},
    "bubble": llm({"pp": 4}, None, DENSE | {"vocab_size": 1}, micro_batches=5, **TIMED) | ONCE,
    "experts": llm({"ep": 4}, None, SPARSE | WIDE, sequence=4096, skew=2, buckets=1) | ONCE,
    **{f"overlap {on}": llm({"tp": 4}, TORUS, DENSE | WIDE, sequence=4096, overlap=on) | ONCE for on in (False, True)},
    "sync": llm({"dp": 4}, sites(100), DENSE | WIDE, sequence=4096, sync_every=10, buckets=1, train_tokens="1B") | ONCE,
    **{
        name: {
            "fabric": NEAR,
            "workload": {"kind": "train", "strategy": name} | ({"sync_every": 4} if "diloco" in name else {}),
            "iterations": 8,
        }
        for name in STRATEGIES
    },
    "every call": {"fabric": rail(2, 2), "workload": {"kind": "script", "command": [EVERY_CALL, "a b", "$HOME"]}},
    "tensor": star(2, script("tensor_parallel.py", "--width", "64"), iterations=1),
    "pipeline": on_circuits(3, script("pipeline.py", "--width", "64", "--steps", "4"), "provisioned", 0.001, ports=1),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("training"), {}, preload="torch._dynamo torch.distributed.fsdp")


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_matches_the_flow_model_and_its_parts_add_up(runs, name):
    summary = runs[name].summary
    assert time_s(runs[name]) == pytest.approx(summary["predicted"]["flow"]["iteration_time_s"], rel=0.03)
    assert sum(summary["breakdown_s"].values()) == pytest.approx(summary["iteration_time_s"]["mean"])


def test_the_measured_bubble_is_that_of_the_formula(runs):
    assert runs["bubble"].summary["breakdown_s"]["bubble"] / time_s(runs["bubble"]) == pytest.approx(3 / 8, rel=0.01)


def test_time_is_put_down_to_its_cause(runs):
    packets, circuits = (runs[name].summary["breakdown_s"] for name in list(FABRICS)[:2])
    assert packets["switching"] == 0
    assert circuits["switching"] > 2 * 0.025
    assert min(packets[part] for part in ("tp", "dp", "pp", "bubble")) > 0 == packets["ep"]
    assert runs["experts"].summary["breakdown_s"]["ep"] > 0


def test_overlap_saves_time(runs):
    assert time_s(runs["overlap True"]) < 0.95 * time_s(runs["overlap False"])


def test_a_period_is_made_of_measured_local_and_syncing_steps(runs):
    training = runs["sync"].summary["training"]
    assert training["syncing_step_s"] == time_s(runs["sync"]) > training["local_step_s"] + 2 * 0.00049
    step_s = (9 * training["local_step_s"] + training["syncing_step_s"]) / 10
    assert training["time_to_train_s"] == pytest.approx(1e9 / (4 * 4096) * step_s)


def losses(result):
    return [float(row["loss"]) for row in table(result.folder / "losses.csv")]


@pytest.mark.parametrize("strategy", STRATEGIES[:2])
def test_synchronous_training_gives_the_losses_of_one_process(runs, strategy):
    assert losses(runs[strategy]) == pytest.approx(alone(ranks=2, steps=10), abs=1e-4)


@pytest.mark.parametrize("strategy", STRATEGIES[2:])
def test_diloco_learns_with_h_times_fewer_bytes_on_the_long_haul(runs, strategy):
    assert losses(runs[strategy])[-1] < 0.7 * losses(runs[strategy])[0]
    assert carried(runs["ddp"])["site0", "site1"] / carried(runs[strategy])["site0", "site1"] == pytest.approx(
        4, rel=0.02
    )
    times_s = [float(row["time_s"]) for row in table(runs[strategy].folder / "losses.csv")]
    assert times_s[-1] == pytest.approx(8 * runs[strategy].summary["iteration_time_s"]["mean"])


def test_a_script_runs_as_under_torchrun_to_its_end_and_its_bytes_cross_the_links(runs):
    result = runs["every call"]
    told, backend, ended = (result.folder / "logs/rank-3.log").read_text().splitlines()
    assert json.loads(told) == {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
    assert (backend, ended) == ("gloo ['a b', '$HOME']", "ended")
    assert losses(result) == [1.5, 11.5, 21.5]
    rows = table(result.folder / "collectives.csv")
    assert (len(rows), rows[0]["members"], rows[0]["bytes"]) == (14, "0 1 2 3", "20000")
    for row in table(result.folder / "links.csv"):  # each message has gloo's header and notices beside it
        assert int(row["planned_bytes"]) <= int(row["bytes"]) <= int(row["planned_bytes"]) + 15_000


def test_circuits_switch_for_a_script(runs):
    summary = runs["pipeline"].summary
    assert summary["reconfigurations_per_iteration"] > 2
    assert (summary["drops"], summary["retransmits"], summary["scale"]["bytes"]) == (0, 0, 1)
