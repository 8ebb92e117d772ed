"""Every parallel layout, placement and schedule of an `llm` job, as settings that keep its global batch."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any

from stepwire.workloads.kinds.llm.degrees import KINDS, ParallelSettings, divisors, tensor_degrees
from stepwire.workloads.kinds.llm.placement import whole_order
from stepwire.workloads.kinds.llm.schedules.catalogue import INTERLEAVING, SCHEDULES
from stepwire.workloads.kinds.llm.settings import LlmSettings
from stepwire.workloads.plan.tasks import Cluster

_TRIED_SCHEDULES = ("1f1b", "zero-bubble", "zbv", "dualpipe", "dualpipev")  # GPipe is never faster than 1F1B


def layouts(workload: LlmSettings, ranks: int, server_gpus: int, splits_sequences: bool) -> Iterator[ParallelSettings]:
    """Beyond the key-value heads, `tp` stays in a server. With sequence parallelism, whole experts are tried too."""
    model = workload.model
    sharded = bool(workload.parallel and workload.parallel.sharded)
    tps = [tp for tp in tensor_degrees(model) if tp <= max(model.key_value_heads, server_gpus)]
    pps = [pp for pp in divisors(ranks) if pp <= model.num_hidden_layers + 2]
    sequences = workload.sequences(ranks)
    for tp, pp, cp, ep in product(tps, pps, divisors(ranks, workload.sequence), divisors(ranks, model.experts)):
        data, left = divmod(ranks, tp * pp * cp)
        if left or sequences % (data * workload.micro_batch):
            continue
        for etp in (None, 1) if splits_sequences and tp > 1 and ep > 1 else (None,):
            if ranks % ((etp or tp) * ep * pp) == 0:
                dp = data if data % ep else data // ep
                yield ParallelSettings(dp=dp, tp=tp, pp=pp, cp=cp, ep=ep, etp=etp, sharded=sharded)


def placements(parallel: ParallelSettings) -> list[tuple[str, ...]]:
    """Each order of the kinds of parallelism that are used. The usual one comes first."""
    return list(permutations(kind for kind in KINDS if getattr(parallel, kind) > 1))


def schedules(workload: LlmSettings, parallel: ParallelSettings, micro_batches: int) -> list[str]:
    """The workload's own, and the others that can serve this layout."""
    stages = parallel.pp
    fits = dict.fromkeys(INTERLEAVING, stages > 1)
    fits["zbv"] = stages > 1 and 2 * stages <= workload.model.num_hidden_layers + 2
    fits["dualpipev"] = fits["zbv"] and micro_batches >= 2 * stages
    fits["dualpipe"] = stages % 2 == 0 and micro_batches % 2 == 0 and micro_batches >= 2 * stages
    return list(dict.fromkeys([workload.schedule, *(name for name in _TRIED_SCHEDULES if fits[name])]))


def changes_for(
    workload: LlmSettings, ranks: int, parallel: ParallelSettings, placement: tuple[str, ...], schedule: str
) -> dict[str, Any]:
    """The workload's keys that a layout changes."""
    changes: dict[str, Any] = {"parallel": parallel, "placement": placement}
    if isinstance(workload.micro_batches, tuple):
        changes |= {"micro_batches": None, "global_batch": workload.sequences(ranks)}
    elif workload.global_batch is None:
        changes["micro_batches"] = micro_batches_with(workload, ranks, parallel)
    chunks = workload.chunks_with(parallel.pp) if schedule in INTERLEAVING or schedule not in SCHEDULES else 1
    if chunks != workload.virtual_stages:
        changes["virtual_stages"] = chunks
    if schedule != workload.schedule:
        changes["schedule"] = schedule
        changes |= {key: None for key in ("chunk_layout", "blocking_sends") if getattr(workload, key)}
    return changes | ({"layers": None} if workload.layers else {})


def micro_batches_with(workload: LlmSettings, ranks: int, parallel: ParallelSettings) -> int:
    data = ranks // (parallel.tp * parallel.cp * parallel.pp)
    return workload.sequences(ranks) // (data * workload.micro_batch)


def as_overrides(workload: LlmSettings, changes: dict[str, Any]) -> dict[str, Any]:
    """The same, by dotted key."""
    parallel = changes["parallel"]
    has_etp = parallel.etp or (workload.parallel and workload.parallel.etp)
    kinds = [kind for kind in ParallelSettings.model_fields if kind in KINDS or (kind == "etp" and has_etp)]
    overrides = {f"workload.parallel.{kind}": getattr(parallel, kind) for kind in kinds}
    others = ((key, value) for key, value in changes.items() if key != "parallel")
    return overrides | {f"workload.{key}": list(value) if isinstance(value, tuple) else value for key, value in others}


def is_present(workload: LlmSettings, cluster: Cluster, changes: dict[str, Any]) -> bool:
    """Whether these changes keep the job's degrees, placement and schedule, and the way that its work is shared out."""
    degrees = changes["parallel"].degrees(workload.model, cluster.ranks)
    others = (key for key in changes if key not in ("parallel", "placement"))
    if any(changes[key] != getattr(workload, key) for key in others):
        return False
    if not workload.parallel or workload.parallel.degrees(workload.model, cluster.ranks) != degrees:
        return False
    order = whole_order(workload.placement, degrees.is_megatrons)
    placement: tuple[str, ...] = changes["placement"]
    return placement == tuple(kind for kind in order if kind in placement)
