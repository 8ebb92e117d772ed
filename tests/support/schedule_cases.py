"""Pipeline schedules against their closed forms, PyTorch's orders, and CrossPipe's measurements."""

from types import SimpleNamespace

from stepwire.workloads.kinds.llm.schedules.catalogue import schedule_named
from stepwire.workloads.kinds.llm.schedules.passes import Overlapped
from tests.support import published
from tests.support.fabrics import rail

INSTANT = {"rate": "1000 Pb/s", "delay": "0 s"}
LAYERS_A_STAGE = 4
# A stage's idle time with p stages, from its forward time f, its backward time b, and the weights' half of that, w.
# They are from Narayanan et al. (2021), Qi et al. (2024) and DeepSeek's DualPipe, whose F&B is f + b here.
BUBBLES = {
    ("gpipe", 1): lambda p, f, b, w: (p - 1) * (f + b),
    ("1f1b", 1): lambda p, f, b, w: (p - 1) * (f + b),
    ("1f1b", 2): lambda p, f, b, w: (p - 1) * (f + b) / 2,
    ("zero-bubble", 1): lambda p, f, b, w: (p - 1) * (f + b - 2 * w),
    ("zero-bubble", 2): lambda p, f, b, w: (p - 1) * (f + b - 2 * w) / 2,
    ("zbv", 1): lambda p, f, b, w: (p - 1) * f / 2,  # only the wait for the first micro-batch
    ("dualpipe", 1): lambda p, f, b, w: (p / 2 - 1) * (f + b + b - 3 * w),
    ("dualpipev", 1): lambda p, f, b, w: (p - 1) * (f + b + b - 3 * w) / 2,
}


def even_pipeline(stages, micro_batches, schedule, **more):
    """Each layer takes 1 ms forward and 2 ms back. The head and the network take no time."""
    model = {
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 100_000,
        "num_hidden_layers": LAYERS_A_STAGE * stages,
        "num_attention_heads": 4,
        "vocab_size": 1,
    }
    workload = {
        "kind": "llm",
        "model": model,
        "sequence": 32,
        "parallel": {"pp": stages},
        "micro_batches": micro_batches,
        "schedule": schedule,
        "layer_times": {"forward_ms": 1, "backward_ms": 2},
    }
    return {"fabric": rail(stages) | {"nic": INSTANT}, "workload": workload | more}


def bubble_error(schedule, chunks, stages, micro_batches):
    forward_s = LAYERS_A_STAGE * 0.001
    time_s = published.predicted_s(even_pipeline(stages, micro_batches, schedule, virtual_stages=chunks))
    bubble_s = time_s - micro_batches * 3 * forward_s
    return bubble_s / BUBBLES[schedule, chunks](stages, forward_s, 2 * forward_s, forward_s) - 1


_PYTORCHS = {
    "1f1b": "ScheduleInterleaved1F1B",
    "zero-bubble": "ScheduleInterleavedZeroBubble",
    "zbv": "ScheduleZBVZeroBubble",
    "dualpipev": "ScheduleDualPipeV",
}
_LETTERS = {"forward": "F", "backward": "B", "inputs": "I", "weights": "W"}


def pytorchs_order(schedule, chunks, stage, stages, micro_batches):
    """From the installed PyTorch, as in "5F2": the range of layers, the kind of pass, and the micro-batch."""
    from torch.distributed.pipelining import schedules

    rounds = max(1, micro_batches // stages)
    state = SimpleNamespace(
        pp_group_size=stages,
        n_local_stages=chunks,
        num_stages=chunks * stages,
        _n_microbatches=micro_batches,
        microbatches_per_round=micro_batches // rounds,
    )
    actions = getattr(schedules, _PYTORCHS[schedule])._calculate_single_rank_operations(state, stage)
    return [[str(each) for each in action.sub_actions or [action]] for action in actions if action]


def own_order(schedule, chunks, stage, stages, micro_batches):
    found = schedule_named(schedule, stages, chunks, "loop", overlaps_experts=False)

    def named(this):
        return f"{found.position(stage, this.model_chunk, stages)}{_LETTERS[this.direction]}{this.micro_batch}"

    turns = found.turns(stage, stages, micro_batches)
    return [[named(each) for each in (turn if isinstance(turn, Overlapped) else [turn])] for turn in turns]


def crosspipe_errors(only=""):
    """Each schedule's time as a ratio to 1F1B's in one site, against the measured ratio."""
    control, slower = next(each for each in published.slowdowns() if each[0].name == "crosspipe-2dc-case1-lat0-bw0")
    jobs = {case.name: case for case in (control, *slower)}
    cases = []
    for row in (each for each in published.rows("schedules") if only in each["job"]):
        job = jobs[row["job"]]
        scenario = job.scenario | {"workload": job.scenario["workload"] | {"schedule": row["schedule"]}}
        time_s = float(row["micro_batch_s"]) * job.row["global_batch"]
        cases.append(job._replace(name=f"{row['schedule']}, {job.name}", scenario=scenario, time_s=time_s))
    return published.slowdown_errors(control, cases)
