"""Training workloads: layer times, Llama on three fabrics, circuits, overlap, and real learning."""

import csv
from pathlib import Path
from statistics import fmean, linear_regression

import torch

import stepwire
from benchmarks.table import Table
from stepwire.workloads.kinds.training.model import batch, loss_of, transformer
from tests.support.closed_forms import star
from tests.support.fabrics import dims, rail, sites
from tests.support.harness import ms, run, study

LAYER_TIMES = Path(__file__).parents[2] / "shared/samples/h200-layer-times.csv"
LLAMA = {"kind": "llm", "model": "llama-3.1-8b", "micro_batches": 4}
LLAMA_3D = LLAMA | {"parallel": {"dp": 2, "tp": 2, "pp": 2, "sharded": True}}
FABRICS = {
    "rail": rail(4, 2),
    "ocs, 25 ms, on demand": rail(4, 2) | {"kind": "ocs", "ocs": {"switch_time": "25 ms"}},
    "sites, 400 km": sites(400, rail(2, 2), transceiver="400ZR+"),
}


def layer_ms(row, **gpu):
    """Forward and backward, as stepwire has them: the difference that one more layer makes."""
    shape = stepwire.load(star(2, {"kind": "llm", "model": row["model"]})).settings.workload.model.model_dump()

    def passes_ms(layers):
        tp = int(row["tp"])
        model = shape | {"num_hidden_layers": layers}
        workload = {"kind": "llm", "model": model, "sequence": row["sequence"], "parallel": {"tp": tp}}
        tasks = stepwire.load(star(tp, workload | {"gpu": {"peak_tflops": 989, **gpu}})).plan.tasks
        return [
            1e3 * sum(getattr(t, "duration_s", 0) for t in tasks if t.phase == each) for each in ("forward", "backward")
        ]

    return [two - one for two, one in zip(passes_ms(2), passes_ms(1), strict=True)]


def fitted(rows):
    return {
        "utilisation": fmean(layer_ms(row, utilisation=1)[0] / float(row["forward_ms"]) for row in rows),
        "backward_ratio": fmean(float(row["backward_ms"]) / float(row["forward_ms"]) for row in rows),
    }


def layer_errors(rows, **gpu):
    measured = [(float(row["forward_ms"]), float(row["backward_ms"])) for row in rows]
    return [
        a / b - 1
        for row, right in zip(rows, measured, strict=True)
        for a, b in zip(layer_ms(row, **gpu), right, strict=True)
    ]


def layers():
    rows = list(csv.DictReader(LAYER_TIMES.read_text().splitlines()))
    table = Table(
        "Layer times on an H200 (target: within 10%)", "fitted on", "utilisation", "backward ratio", "tried on", "error"
    )
    llama, qwen = ([row for row in rows if row["model"] == name] for name in ("llama-3.1-8b", "qwen2.5-7b"))
    defaults = {"utilisation": 0.58, "backward_ratio": 2.1}
    for name, gpu, other, tried in (
        ("Llama-3.1-8B", fitted(llama), "Qwen2.5-7B", qwen),
        ("Qwen2.5-7B", fitted(qwen), "Llama-3.1-8B", llama),
        ("both: the defaults", defaults, "both", rows),
    ):
        errors = layer_errors(tried, **gpu)
        shown = f"{min(errors):+.1%} to {max(errors):+.1%}"
        table.row(
            name,
            f"{gpu['utilisation']:.3f}",
            f"{gpu['backward_ratio']:.2f}",
            other,
            shown,
            met=max(map(abs, errors)) < 0.1,
        )


def llama():
    columns = "fabric", "engine", "flow model", "measured", "difference", "tokens/s", "verdict", "wall time"
    table = Table("Llama-3.1-8B with TP 2, PP 2 and sharded DP 2 (target: 3% virtual, 5% live)", *columns)
    cases = [(name, engine, None) for name in FABRICS for engine in ("virtual", "live")] + [("rail", "virtual", False)]
    for name, engine, merge in cases:
        outcome = run({"fabric": FABRICS[name], "workload": LLAMA_3D | {"merge": merge}, "iterations": 1}, engine)
        table.row(
            *(
                name + ", `merge: false`" * (merge is False),
                engine,
                ms(outcome.flow_s),
                ms(outcome.time_s),
                f"{outcome.error:+.2%}",
            ),
            *(f"{outcome.summary['training']['tokens_per_s']:,.0f}", outcome.verdict, f"{outcome.wall_s:.0f} s"),
            met=outcome.valid and abs(outcome.error) < {"virtual": 0.03, "live": 0.05}[engine],
        )


def switching():
    points = study("switch-time", "virtual")["points"]
    labels = [point["fabric.ocs.switch_time"] for point in points[::2]]
    table = Table("`study switch-time`, virtual (met: within 3% of the flow model)", "policy", *labels, "slope")
    for line in (points[::2], points[1::2]):
        times_s = [point["iteration_time_s"] for point in line]
        slope = linear_regression([0.1, 0.5, 1], times_s[-3:]).slope
        met = all(abs(point["iteration_time_s"] / point["predicted_s"] - 1) < 0.03 for point in line)
        table.row(line[0]["fabric.ocs.policy"], *map(ms, times_s), f"{slope:.2f}", met=met)


def overlap():
    torus = dims((2, "ring", 1600, 100), (2, "ring", 400, 500), (2, "ring", 400, 500))
    columns = "parallelism", "without", "with", "gain: predicted", "measured"
    table = Table(
        "Overlap for Llama-3.1-8B on a 2 × 2 × 2 torus of rings, virtual (met: within 3% of the flow model)", *columns
    )
    for name, more in (("data, 8 ways", {"buckets": 8}), ("model, 8 ways", {"parallel": {"tp": 8}, "merge": False})):
        workload = LLAMA | more | {"micro_batches": 1, "algorithm": "hierarchical", "chunks": 1}
        off, on = (
            run({"fabric": torus, "workload": workload | {"overlap": each}, "iterations": 1, "warmup": 0}, "virtual")
            for each in (False, True)
        )
        gains = f"{1 - on.flow_s / off.flow_s:.1%}", f"{1 - on.time_s / off.time_s:.1%}"
        table.row(
            name, ms(off.time_s), ms(on.time_s), *gains, met=all(o.valid and abs(o.error) < 0.03 for o in (on, off))
        )


def alone(ranks, steps):
    """The losses of one process that trains on every rank's sequences."""
    model = transformer(2, 64, seed=0)
    losses = []
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(steps):
        losses.append(loss_of(model, batch(step, 4 * ranks, 32, seed=0)))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    return [loss.item() for loss in losses]


def learning():
    columns = "strategy", "loss", "from one process's, at most", "mean iteration", "long-haul bytes", "fewer than DDP's"
    table = Table(
        "32 steps on two sites of 2 GPUs, 100 km apart, virtual (target: 1e-4; about 8 times fewer)", *columns
    )
    right = alone(4, 34)
    ddp_bytes = None
    for strategy in ("ddp", "fsdp", "diloco", "streaming-diloco"):
        outcome = run(
            {"fabric": sites(100), "workload": {"kind": "train", "strategy": strategy}, "iterations": 32}, "virtual"
        )
        losses = [float(row["loss"]) for row in outcome.losses]
        carried = sum(int(row["bytes"]) for row in outcome.links if row["tier"] == "long-haul")
        ddp_bytes = ddp_bytes or carried
        apart = max(abs(a - b) for a, b in zip(losses, right, strict=True))
        local = strategy.endswith("diloco")
        table.row(
            *(strategy, f"{losses[0]:.3f} to {losses[-1]:.3f}", "" if local else f"{apart:.0e}"),
            *(
                ms(outcome.summary["iteration_time_s"]["mean"]),
                f"{carried / 1e6:.2f} MB",
                f"{ddp_bytes / carried:.2f}" * local,
            ),
            met=outcome.valid
            and (losses[-1] < losses[0] / 2 and 7 < ddp_bytes / carried < 9 if local else apart < 1e-4),
        )
