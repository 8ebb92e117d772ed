"""Generated scenarios: the invariants on thousands, and a blind trial of the best prediction against virtual runs."""

import json
import os
import re
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from random import Random
from statistics import median

from benchmarks.table import Table
from stepwire.monitoring.analysis.best import best_mean_s
from tests.support.harness import ms, scratch
from tests.support.invariants import changes_that_matter, checked, impossibilities
from tests.support.relations import RELATIONS, Compared, summary_of
from tests.support.scenario_generator import ordinary_scenario
from tests.virtual.shared_boot import run_all

# A trial is blind only while its seeds are new. After changing a model, move this past every seed used so far.
FIRST_TRIAL_SEED = int(os.environ.get("STEPWIRE_FIRST_SEED", "60000000"))
_SCENARIOS = 3000
_TRIALS = 100
_RUNS_PER_BOOT = 10
_HANG_S = 120
_RELATED = 2000


def _hung(*_):
    raise TimeoutError(f"still going after {_HANG_S} s of processor time")


def _examined(seed):
    """Whether the scenario was accepted, its faults, and the processor time that it took."""
    source = ordinary_scenario(Random(seed), most_gpus=16 if seed % 10 == 0 else 8)
    start_s = time.process_time()
    signal.signal(signal.SIGPROF, _hung)
    signal.setitimer(signal.ITIMER_PROF, _HANG_S)
    try:
        accepted = checked(source)
        faults = impossibilities(*accepted) if accepted else []
        faults += changes_that_matter(source) if accepted and seed % 5 == 1 else []
    except Exception:
        accepted = True
        faults = [traceback.format_exc(limit=-3)]
    signal.setitimer(signal.ITIMER_PROF, 0)
    for fault in faults:
        print(f"seed {seed}: {fault}\n{json.dumps(source)}", file=sys.stderr)
    return bool(accepted), len(faults), time.process_time() - start_s


def generated(scenarios=_SCENARIOS):
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        accepted, faults, times_s = zip(*pool.map(_examined, range(scenarios), chunksize=10), strict=True)
    table = Table(f"{scenarios:,} generated scenarios (target: no fault)", "accepted", "refused", "faults", "slowest")
    counts = sum(accepted), scenarios - sum(accepted), sum(faults)
    table.row(*map("{:,}".format, counts), f"{max(times_s):.1f} s", met=not any(faults))


def related(seed):
    """By each relation's name, the pairs that it compared for this seed's scenario. None if that is refused."""
    source = ordinary_scenario(Random(seed), real_share=0.5)
    if not (summary := summary_of(source)):
        return None
    return {each.__name__: each(source, summary, Random(f"{seed} {each.__name__}")) for each in RELATIONS}


def _related_aloud(seed):
    try:
        found = related(seed)
    except Exception:
        found = {"a crash": [Compared("", {}, traceback.format_exc(limit=-3))]}
    for name, each in ((name, each) for name, pairs in (found or {}).items() for each in pairs if each.fault):
        print(f"seed {seed}: {name}: {each.change}: {each.fault}\n{json.dumps(each.other)}", file=sys.stderr)
    return found


def relations(scenarios=_RELATED):
    accepted = []
    seeds = count(FIRST_TRIAL_SEED)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        while len(accepted) < scenarios:
            accepted += filter(None, pool.map(_related_aloud, islice(seeds, scenarios - len(accepted)), chunksize=5))
    title = f"Relations on {scenarios:,} generated scenarios, from seed {FIRST_TRIAL_SEED} (target: no fault)"
    table = Table(title, "relation", "pairs", "with a named cause", "faults")
    for name in dict.fromkeys(name for found in accepted for name in found):
        pairs = [each for found in accepted for each in found.get(name, ())]
        counts = len(pairs), sum(bool(each.cause) for each in pairs), sum(bool(each.fault) for each in pairs)
        table.row(name.replace("_", " "), *map("{:,}".format, counts), met=not counts[-1])


def _warmed_if_needed(source):
    """Only circuits and congestion control carry anything over from a warm-up, which would double the trial's time."""
    return source if re.search('"(ocs|buffer|transport)"', json.dumps(source)) else source | {"warmup": 0}


def trial_scenarios(first_seed, how_many):
    """The first scenarios from this seed on that `check` accepts, by seed."""
    drawn = ((seed, _warmed_if_needed(ordinary_scenario(Random(seed)))) for seed in count(first_seed))
    return dict(islice(((seed, source) for seed, source in drawn if checked(source)), how_many))


def _summaries(scenarios):
    with scratch() as folder:
        results = run_all({str(seed): source for seed, source in scenarios}, folder, {})
        return [(int(seed), result.summary) for seed, result in results.items()]


def error_of(summary):
    """The best prediction ÷ the measurement − 1, both as means. Infinite if no iteration ended."""
    mean_s = summary["iteration_time_s"]["mean"]
    return best_mean_s(summary["best"]) / mean_s - 1 if mean_s else float("inf")


def blind(trials=_TRIALS):
    listed = list(trial_scenarios(FIRST_TRIAL_SEED, trials).items())
    boots = [listed[first : first + _RUNS_PER_BOOT] for first in range(0, len(listed), _RUNS_PER_BOOT)]
    title = f"A blind trial from seed {FIRST_TRIAL_SEED} (target: within 3%, or a doubt)"
    table = Table(title, "seed", "measured", "error", "verdict", "doubts")
    summaries = []
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for seed, summary in (each for boot in pool.map(_summaries, boots) for each in boot):
            error = error_of(summary)
            doubts = summary["best"]["doubts"]
            mean_s = summary["iteration_time_s"]["mean"]
            verdict = " ".join((summary["verdict"], *summary["reasons"][:1]))
            shown = str(seed), ms(mean_s) if mean_s else "-", f"{error:+.2%}", verdict, " ".join(doubts)
            table.row(*shown, met=bool(mean_s) and (abs(error) <= 0.03 or bool(doubts)))
            summaries.append(summary)
    doubted = sum(bool(each["best"]["doubts"]) for each in summaries)
    errors = [abs(error_of(each)) for each in summaries]
    worst = max(abs(error_of(each)) for each in summaries if not each["best"]["doubts"])
    table = Table("The whole trial", "figure", "found", "target")
    valid = sum(each["verdict"] == "valid" for each in summaries)
    table.row("valid runs", str(valid), "", met=valid == trials)
    table.row("with doubts", str(doubted), f"at most {trials // 5}", met=doubted <= trials // 5)
    table.row("median error", f"{median(errors):.2%}", "under 0.5%", met=median(errors) < 0.005)
    table.row("worst error without a doubt", f"{worst:.2%}", "3%", met=worst <= 0.03)
