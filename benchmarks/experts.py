"""Mixtures of experts and pipeline schedules, against outside figures and at real size."""

from time import monotonic

from benchmarks.table import Table
from tests.support import published
from tests.support.expert_cases import (
    DEEPSEEK,
    DEEPSEEK_STEP_S,
    QWEN,
    deepep_rates,
    megatron_layouts,
    on_circuits,
    own_groups,
)
from tests.support.harness import ms, run
from tests.support.real_gpus import best_s, job
from tests.support.schedule_cases import BUBBLES, bubble_error, crosspipe_errors

POLICIES = ("on-demand", "provisioned", "static", "rotor", "stable", "bma", "r-bma")


def schedules():
    table = Table("Bubbles against their closed forms (target: 2%)", "schedule", "virtual stages", "worst error")
    for schedule, chunks in BUBBLES:
        worst = max(abs(bubble_error(schedule, chunks, *size)) for size in ((4, 8), (6, 24), (8, 32), (16, 64)))
        table.row(schedule, str(chunks), f"{worst:.2%}", met=worst <= 0.02)
    table = Table("CrossPipe's times, as ratios to 1F1B in one site (target: a median of 8%)", "case", "error")
    errors = crosspipe_errors()
    for case, error in errors:
        table.row(case.name, f"{error:+.1%}", met=True)
    median = published.median_size([error for _, error in errors])
    table.row("median", f"{median:.1%}", met=median <= 0.08)


def experts():
    table = Table("Experts against outside figures", "case", "stepwire", "source", "error")
    layouts = megatron_layouts()
    equal = sum(own_groups(layout) == layout["groups"] for layout in layouts)
    table.row("layouts with Megatron's groups", str(equal), str(len(layouts)), "", met=equal == len(layouts))
    for row in published.rows("deepep"):
        for name, rate in zip(("dispatch", "combine"), deepep_rates(row["gpus"]), strict=True):
            right = row[f"{name}_gb_s"]
            cells = f"DeepEP's {name} on {row['gpus']} GPUs", f"{rate:.1f} GB/s", f"{right} GB/s"
            table.row(*cells, f"{rate / right - 1:+.1%}", met=abs(rate / right - 1) <= 0.15)
    time_s = best_s(DEEPSEEK)
    error = time_s / DEEPSEEK_STEP_S - 1
    cells = "DeepSeek-V3 on 2,048 H800s", f"{time_s:.1f} s", f"{DEEPSEEK_STEP_S:.1f} s", f"{error:+.1%}"
    table.row(*cells, met=abs(error) <= 0.2)


def _qwen(gpus, policy):
    return job(on_circuits(gpus // 8, policy), "qwen3-235b-a22b", **QWEN)


def experts_on_circuits():
    table = Table("Qwen3-235B with `ep: 32` on 1 ms circuits (target: 30 s)", "GPUs", "policy", "step", "predicted in")
    for gpus in (256, 2048):
        for policy in POLICIES:
            start_s = monotonic()
            time_s = best_s(_qwen(gpus, policy))
            wall_s = monotonic() - start_s
            table.row(f"{gpus:,}", policy, f"{time_s:.2f} s", f"{wall_s:.0f} s", met=wall_s <= 30)


def experts_emulated():
    columns = "measured", "predicted", "error", "verdict", "wall time"
    table = Table("The same on 256 GPUs under `on-demand`, emulated folded (target: 3%)", *columns)
    outcome = run(_qwen(256, "on-demand") | {"iterations": 1}, "virtual", "--fold")
    error = outcome.flow_s / outcome.time_s - 1
    cells = ms(outcome.time_s), ms(outcome.flow_s), f"{error:+.1%}", outcome.verdict, f"{outcome.wall_s:.0f} s"
    table.row(*cells, met=outcome.valid and abs(error) <= 0.03)
