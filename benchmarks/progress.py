"""How long the progress display stays the same, apart from its clock."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise

import stepwire
from benchmarks.large_jobs import QWEN, fabrics_of, llama_70b_at_two_sites
from benchmarks.table import Table
from stepwire.progress import listening
from tests.support.closed_forms import GIB, collective
from tests.support.design_cases import llama_405b
from tests.support.harness import scratch

_STILL_S = 10


def _prediction(scenario, model, _show):
    stepwire.predict(scenario, model=model)


def _run(scenario, engine, show):
    with scratch() as folder:
        stepwire.run(scenario, out=folder / "run", engine=engine, progress=show)


def _stillest(command, *arguments):
    """The whole time, the longest that one text was shown, and that text."""
    changes = [(time.monotonic(), "starting")]

    last = {}

    def show(part, words, share):
        """A run's stage and the activity within it are each repeated until they change."""
        text = words if share is None else f"{words}, {share:.0%}"
        if text != last.get(part):
            last[part] = text
            changes.append((time.monotonic(), text))

    with listening(partial(show, "activity")):
        command(*arguments, partial(show, "stage"))
    show("stage", "ended", None)
    still_s, text = max((end_s - start_s, text) for (start_s, text), (end_s, _) in pairwise(changes))
    return changes[-1][0] - changes[0][0], still_s, text


def _cases():
    fabrics = fabrics_of(131_072)
    yield "Llama-3.1-405B on a Clos of 131,072", _prediction, llama_405b(fabrics["a Clos"], 131_072), "flow"
    for name, fabric in fabrics.items():
        yield f"Qwen3-235B on 131,072: {name}", _prediction, {"fabric": fabric, "workload": QWEN}, "flow"
    yield "Llama-3.1-70B on 1,024, as packets", _prediction, llama_70b_at_two_sites(), "packet"
    yield "a ring on 32 ranks, live", _run, collective("all_reduce", 32, GIB).scenario, "live"
    yield "a ring on 256 ranks, virtual", _run, collective("all_reduce", 256, GIB, iterations=1).scenario, "virtual"


def progress():
    table = Table(f"Progress (target: still for at most {_STILL_S} s)", "case", "time", "longest still", "showing")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, *case in _cases():
            whole_s, still_s, text = pool.submit(_stillest, *case).result()
            table.row(name, f"{whole_s:.0f} s", f"{still_s:.1f} s", text, met=still_s <= _STILL_S)
