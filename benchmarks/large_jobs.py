"""The flow model and the packet model on jobs of real size: their speed, and what folding costs them."""

import stepwire
from benchmarks.table import Table
from stepwire.testbed.predict.loading.fold_choice import smallest_fold
from tests.support.design_cases import LLAMA_70B, h100s, llama_405b, two_sites
from tests.support.harness import ms, timed
from tests.support.large_job_cases import FCT_CASES, across_a_long_haul, estimated, every_message, predicted

_TARGETS_S = {16_384: 5, 131_072: 20}
QWEN = {"kind": "llm", "model": "qwen3-235b-a22b", "parallel": {"pp": 8, "ep": 32}, "micro_batches": 16, "zero": 1}


def fabrics_of(gpus):
    return {
        "rails": h100s(gpus),
        "a Clos": h100s(gpus, "clos", tiers=3, radix=128),
        "circuits": h100s(gpus, "ocs", ocs={"switch_time": "1 ms"}),
        "two sites": two_sites(h100s(gpus // 2)),
    }


def llama_70b_at_two_sites():
    workload = LLAMA_70B["workload"] | {"parallel": {"tp": 8, "pp": 4}, "global_batch": 1024}
    return {"fabric": two_sites(h100s(512)), "workload": workload, "transport": "roce"}


def flow_speed():
    columns = "GPUs", "fabric", "job", "ranks followed", "iteration", "time", "target"
    table = Table("`predict --model flow`, with start-up", *columns)
    for gpus, target_s in _TARGETS_S.items():
        for name, fabric in fabrics_of(gpus).items():
            jobs = {"Llama-3.1-405B": llama_405b(fabric, gpus), "Qwen3-235B": {"fabric": fabric, "workload": QWEN}}
            for job, scenario in jobs.items():
                summary, wall_s, _ = timed("predict", scenario, "--model", "flow")
                answer = str(summary["folded"]["ranks"]), ms(summary["best"]["iteration_time_s"])
                table.row(f"{gpus:,}", name, job, *answer, f"{wall_s:.1f} s", f"{target_s} s", met=wall_s <= target_s)


def job_fcts():
    columns = "case", "messages", "p50", "p99", "the estimate alone: p50", "p99"
    table = Table("`job_fct_s` against following every message (target: 5%)", *columns)
    for name, case in FCT_CASES.items():
        right = every_message(*case)
        errors = [own[key] / right[key] - 1 for own in (predicted(*case), estimated(*case)) for key in ("p50", "p99")]
        table.row(name, f"{right['count']:,}", *map("{:+.1%}".format, errors), met=max(map(abs, errors[:2])) <= 0.05)


def folded_packets():
    columns = "wavelengths", "km", "NCCL", "every packet", "folded", "flow model"
    table = Table("The packet model on a fold of 32 GPUs under DCQCN (target: 5%)", *columns)
    for case in (16, 100, "default"), (2, 100, "default"), (2, 100, "tuned"), (2, 10, "tuned"), (1, 10, "default"):
        whole = stepwire.load(across_a_long_haul(*case))
        right_s, *others_s = (
            stepwire.predict(scenario, model=model).summary["best"]["iteration_time_s"]
            for scenario, model in ((whole, "packet"), (smallest_fold(whole), "packet"), (whole, "flow"))
        )
        errors = [time_s / right_s - 1 for time_s in others_s]
        table.row(*map(str, case), ms(right_s), *map("{:+.1%}".format, errors), met=abs(errors[0]) <= 0.05)

    table = Table("Llama-3.1-70B on 1,024 GPUs at two sites (target: 5 minutes)", "ranks followed", "iteration", "time")
    summary, wall_s, _ = timed("predict", llama_70b_at_two_sites(), "--model", "packet")
    answer = str(summary["folded"]["ranks"]), ms(summary["best"]["iteration_time_s"])
    table.row(*answer, f"{wall_s:.0f} s", met=wall_s <= 300)
