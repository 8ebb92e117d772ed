"""The schedules that a scenario can name."""

from functools import partial

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.schedules.classic import gpipe, interleaved, one_forward_one_backward
from stepwire.workloads.kinds.llm.schedules.dualpipe import dualpipe, dualpipe_v
from stepwire.workloads.kinds.llm.schedules.passes import (
    Layout,
    PipelineSchedule,
)
from stepwire.workloads.kinds.llm.schedules.users import users_schedule
from stepwire.workloads.kinds.llm.schedules.zero_bubble import zero_bubble, zero_bubble_v

_OF_FIXED_CHUNKS = {
    "gpipe": PipelineSchedule(gpipe),
    "zbv": PipelineSchedule(zero_bubble_v, 2, "v", is_plain=False),
    "dualpipe": PipelineSchedule(dualpipe, 2, "two-way", is_plain=False),
    "dualpipev": PipelineSchedule(dualpipe_v, 2, "v", is_plain=False),
}
INTERLEAVING = ("1f1b", "zero-bubble")
SCHEDULES = (*INTERLEAVING, *_OF_FIXED_CHUNKS)


def schedule_named(name: str, stages: int, chunks: int, layout: Layout, overlaps_experts: bool) -> PipelineSchedule:
    """`layout` is for a user's own. As in Megatron, 1F1B runs passes in pairs only if interleaved or on one stage."""
    if stages == 1 or name == "1f1b":
        if chunks > 1 or (stages == 1 and overlaps_experts):
            return PipelineSchedule(
                partial(interleaved, chunks, overlaps_experts), chunks, is_plain=not overlaps_experts
            )
        return PipelineSchedule(one_forward_one_backward)
    if name == "zero-bubble":
        return PipelineSchedule(partial(zero_bubble, chunks), chunks, is_plain=False)
    if name not in SCHEDULES:
        return users_schedule(name, chunks, layout)
    schedule = _OF_FIXED_CHUNKS[name]
    if chunks not in (1, schedule.model_chunks):
        raise SettingError(
            "virtual_stages", f"{name} sets its own chunks; remove this, or use {' or '.join(INTERLEAVING)}"
        )
    return schedule
