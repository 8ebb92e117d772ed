"""Generated traffic, and traces of flows."""

from collections import Counter

import pytest

import stepwire
from tests.support.closed_forms import star

TRAFFIC = {"kind": "traffic", "flows": 4000, "size": "1 MB", "interval": "10 us"}


def pairs(workload, **more):
    return [task.groups.members[0] for task in stepwire.load(star(4, workload, **more)).plan.collectives]


def test_popularity_follows_zipfs_law_and_starts_keep_their_mean_interval():
    counts = sorted(Counter(pairs(TRAFFIC)).values(), reverse=True)
    harmonic = sum(1 / n for n in range(1, 13))
    assert counts[:3] == pytest.approx([4000 / harmonic / n for n in (1, 2, 3)], rel=0.12)
    assert len(counts) == 12
    last_s = max(getattr(task, "duration_s", 0) for task in stepwire.load(star(4, TRAFFIC)).plan.tasks)
    assert last_s == pytest.approx(0.04, rel=0.05)


def test_the_popular_pair_shifts_and_the_seed_decides_which_it_is():
    shifting = pairs(TRAFFIC | {"skew": 20, "shifts": 3})
    quarters = [set(shifting[first : first + 1000]) for first in range(0, 4000, 1000)]
    assert list(map(len, quarters)) == [1] * 4 and len(set(shifting)) > 1
    assert pairs(TRAFFIC) == pairs(TRAFFIC) != pairs(TRAFFIC, seed=1)


def traced(folder, text, encoding="utf-8"):
    (folder / "trace.csv").write_bytes(text.encode(encoding))
    scenario = stepwire.load(star(4, {"kind": "flows", "flows": str(folder / "trace.csv")}))
    (folder / "trace.csv").unlink()  # a stored scenario holds the flows themselves
    return [(each.src, each.dst, each.size, each.start) for each in stepwire.load(scenario).settings.workload.flows]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("src,dst,size,start\n0,1,2 MB,0 s\n3,2,1500 B,1.5 ms\n", "utf-8"),
        ("Src;Dst;Bytes;Start (ms)\r\n0;1;2000000;0\r\n3;2;1500;1,5\r\n\r\n", "utf-16"),
        ("# from pandas\n,time_us,src,dst,size_kb\n0,0,gpu0,gpu1,2e3\n1,1500.0,3.0,2.0,1.5", "utf-8-sig"),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert traced(tmp_path, text, encoding) == [(0, 1, 2_000_000, 0), (3, 2, 1500, 0.0015)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst\n0,1", "trace.csv:2: it has no size"),
        ("src,dst,size\n0,1,5\n0,x,5", 'trace.csv:3: dst: "x" is not a rank'),
        ("src,dst,size,start\n0,1,5,soon", "trace.csv:2: start: "),
        ("src,dst,size,start\n0,1,5,1\n0,1,5,", "trace.csv:3: it has no start"),
        ("src,dst,size,timestamp\n0,1,5,1", "the column timestamp may be the start"),
        ("src,dst,size,bytes\n0,1,5,6", "size and bytes both give it"),
        ("src,dst,size\n0,1,0", "trace.csv:2: "),
        ("src,dst,size\n0,7,5", "there is no rank 7"),
        ("from,to,size\n0,1,5", "no line is a header with the columns src, dst"),
    ],
)
def test_a_wrong_trace_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(stepwire.InputError, match=message):
        traced(tmp_path, text)
