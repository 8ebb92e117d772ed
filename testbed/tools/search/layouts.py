"""Every parallel layout and placement of an `llm` job, as settings that keep its global batch."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any

from stepwire.workloads.kinds.llm.placement import KINDS, ParallelSettings, divisors
from stepwire.workloads.kinds.llm.settings import LlmSettings


def layouts(workload: LlmSettings, ranks: int) -> Iterator[ParallelSettings]:
    model = workload.model
    sharded = bool(workload.parallel and workload.parallel.sharded)
    tps = divisors(ranks, model.num_attention_heads, model.num_key_value_heads or model.num_attention_heads)
    pps = [pp for pp in divisors(ranks) if pp <= model.num_hidden_layers + 2]
    for tp, pp, cp, ep in product(tps, pps, divisors(ranks, workload.sequence), divisors(ranks, model.experts)):
        dp, left = divmod(ranks, tp * pp * cp * ep)
        if not left and not workload.sequences(ranks) % (dp * ep * workload.micro_batch):
            yield ParallelSettings(dp=dp, tp=tp, pp=pp, cp=cp, ep=ep, sharded=sharded)


def placements(parallel: ParallelSettings) -> list[tuple[str, ...]]:
    """Each order of the kinds of parallelism that are used. The usual one comes first."""
    return list(permutations(kind for kind in KINDS if getattr(parallel, kind) > 1))


def changes_for(
    workload: LlmSettings, ranks: int, parallel: ParallelSettings, placement: tuple[str, ...]
) -> dict[str, Any]:
    """The workload's keys that a layout changes."""
    changes: dict[str, Any] = {"parallel": parallel, "placement": placement}
    if isinstance(workload.micro_batches, tuple):
        changes |= {"micro_batches": None, "global_batch": workload.sequences(ranks)}
    elif workload.global_batch is None:
        changes["micro_batches"] = workload.sequences(ranks) // (parallel.dp * parallel.ep * workload.micro_batch)
    if workload.chunks_with(parallel.pp) != workload.virtual_stages:
        changes["virtual_stages"] = workload.chunks_with(parallel.pp)
    return changes | ({"layers": None} if workload.layers else {})


def as_overrides(changes: dict[str, Any]) -> dict[str, Any]:
    """The same, by dotted key."""
    overrides = {
        f"workload.parallel.{kind}": getattr(changes["parallel"], kind)
        for kind in ParallelSettings.model_fields
        if kind in KINDS
    }
    others = ((key, value) for key, value in changes.items() if key != "parallel")
    return overrides | {f"workload.{key}": list(value) if isinstance(value, tuple) else value for key, value in others}
