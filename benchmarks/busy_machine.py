"""Whether a live run can be believed on a busy machine."""

from statistics import median

from benchmarks.table import Table
from tests.support.closed_forms import MIB, collective
from tests.support.harness import hogs, run

_RUNS = 30
_CASE = collective("all_reduce", 4, 256 * MIB, iterations=2).scenario
# With the priority of an ordinary user, which is no higher than the hogs'.
UNPRIVILEGED = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]


def contention():
    columns = "", "valid", "at the first attempt", "inconclusive", "valid ones from the quiet median"
    table = Table(f"{_RUNS} live runs each (target: 27 quiet ones valid, and none valid beyond 5%)", *columns)
    quiet = [run(_CASE, "live", wrapper=UNPRIVILEGED) for _ in range(_RUNS)]
    busy = []
    for number in range(_RUNS):
        with hogs((2, 4, 8)[number % 3]):
            busy.append(run(_CASE, "live", wrapper=UNPRIVILEGED))
    usual_s = median(each.time_s for each in quiet)
    for title, outcomes in (("quiet", quiet), ("beside 2, 4 or 8 busy loops", busy)):
        errors = [each.time_s / usual_s - 1 for each in outcomes if each.valid]
        counts = len(errors), sum(each.verdict == "valid" for each in outcomes), _RUNS - len(errors)
        met = all(abs(error) < 0.05 for error in errors) and (outcomes is busy or len(errors) >= 27)
        table.row(title, *map(str, counts), f"{min(errors, default=0):+.2%} to {max(errors, default=0):+.2%}", met=met)
