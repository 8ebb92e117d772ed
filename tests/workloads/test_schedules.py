"""Pipeline schedules: their orders, bubbles and memory, and a user's own."""

import pytest

import stepwire
from stepwire.workloads.actions.expansion import sent_messages
from stepwire.workloads.kinds.llm.schedules.catalogue import schedule_named
from stepwire.workloads.kinds.llm.schedules.passes import peak_in_flight
from tests.support import published
from tests.support.real_gpus import best_s, job, servers
from tests.support.schedule_cases import (
    BUBBLES,
    bubble_error,
    crosspipe_errors,
    even_pipeline,
    own_order,
    pytorchs_order,
)

BREADTH_FIRST = """
from stepwire import Pass

def order(stage, stages, micro_batches):
    passes = [("forward", 0), ("forward", 1), ("backward", 1), ("backward", 0)]
    return [Pass(direction, batch, chunk) for direction, chunk in passes for batch in range(micro_batches)]
"""


@pytest.mark.parametrize(("schedule", "chunks"), BUBBLES)
@pytest.mark.parametrize(("stages", "micro_batches"), [(4, 8), (6, 18)])
def test_the_bubble_is_the_closed_forms(schedule, chunks, stages, micro_batches):
    assert abs(bubble_error(schedule, chunks, stages, micro_batches)) < 0.002


@pytest.mark.parametrize(
    ("schedule", "chunks"), [("1f1b", 2), ("zero-bubble", 1), ("zero-bubble", 3), ("zbv", 2), ("dualpipev", 2)]
)
@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 4), (3, 9), (4, 8), (8, 32)])
def test_the_order_is_pytorchs(schedule, chunks, stages, micro_batches):
    for stage in range(stages):
        case = schedule, chunks, stage, stages, micro_batches
        assert own_order(*case) == pytorchs_order(*case)


@pytest.mark.parametrize(
    ("schedule", "stages_worth"), [("gpipe", 16), ("1f1b", 8), ("zero-bubble", 8), ("zbv", 8), ("dualpipe", 9)]
)
def test_the_fullest_stage_holds_what_the_schedules_authors_say(schedule, stages_worth):
    """In micro-batches of a 1F1B stage's size: p for ZB-H1 and ZB-V (Qi et al., 2024), and p + 1 for DualPipe."""
    found = schedule_named(schedule, 8, 1, "loop", overlaps_experts=False)
    sizes = [8 / found.positions(8)] * found.model_chunks
    assert max(peak_in_flight(found.turns(stage, 8, 16), sizes, sizes) for stage in range(8)) == stages_worth


def test_dualpipe_keeps_every_layer_twice():
    def memory_bytes(schedule):
        model = {"model_type": "gpt2", "n_embd": 4096, "n_layer": 8, "n_head": 8, "vocab_size": 1, "n_positions": 1}
        scenario = job(servers(4, 1), model, parallel={"pp": 4}, sequence=1, micro_batches=8, schedule=schedule)
        return stepwire.load(scenario).plan.memory_bytes

    assert memory_bytes("1f1b") == pytest.approx(2 * 12 * 4096**2 * 18, rel=0.01)
    assert memory_bytes("dualpipe") == pytest.approx(2 * memory_bytes("1f1b"), rel=0.01)


@pytest.mark.slow
def test_zero_bubble_schedules_slow_down_across_sites_as_crosspipe_measured():
    errors = crosspipe_errors(only="lat2-bw2")
    assert len(errors) == 2 and published.median_size([error for _, error in errors]) < 0.08


def with_own_schedule(folder, source, **more):
    (folder / "mine.py").write_text(source)
    return even_pipeline(4, 4, f"{folder / 'mine.py'}:order", **more)


def test_a_users_schedule_with_two_chunks_halves_the_bubble(tmp_path):
    """Narayanan et al. (2021), section 2.2.2: with v chunks on each stage, the bubble is (p - 1) / v passes."""
    scenario = stepwire.load(with_own_schedule(tmp_path, BREADTH_FIRST, virtual_stages=2))
    assert len(sent_messages(scenario.plan)) == 2 * 4 * (8 - 1)  # directions x micro-batches x chunk boundaries
    assert best_s(scenario) == pytest.approx((4 + 3 / 2) * 0.012, rel=1e-3)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return 1 / 0", r"mine.py.*3.*ZeroDivisionError|ZeroDivisionError.*3"),
        ("return ['f0']", "'f0' is not a Pass"),
        ("return [Pass('forward', b) for b in range(n)]", "stage 0 lacks the inputs pass of micro-batch 0"),
        ("return [Pass('backward', 0)]", "twice or out of order"),
        ("return [Pass('forward', 0, 1)]", "there are 4 micro-batches and 1 virtual_stages"),
        (
            "return [Pass(d, b) for b in range(n) for d in BOTH] if stage < 3 else [Pass(d, b) for d in BOTH for b in range(n)]",  # noqa: E501
            "its stages wait for each other for ever",
        ),
    ],
)
def test_a_users_wrong_schedule_is_refused_with_the_cause(tmp_path, body, problem):
    source = f"from stepwire import Pass\ndef order(stage, stages, n):\n    {body}\nBOTH = 'forward', 'backward'\n"
    with pytest.raises(stepwire.InputError, match=problem):
        stepwire.load(with_own_schedule(tmp_path, source))


@pytest.mark.parametrize(
    ("stages", "micro_batches", "schedule", "problem"),
    [(3, 8, "dualpipe", "needs an even parallel.pp"), (4, 6, "dualpipe", "from 8 on"), (4, 8, "zbw", "zbv")],
)
def test_a_schedule_that_cannot_serve_says_what_would(stages, micro_batches, schedule, problem):
    with pytest.raises(stepwire.InputError, match=problem):
        stepwire.load(even_pipeline(stages, micro_batches, schedule))
