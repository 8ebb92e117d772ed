"""Critical paths against closed forms, what circuits are blamed for, and the report of a large job."""

from time import monotonic

import stepwire
from benchmarks.table import Table
from tests.support.browser import opened, point_at
from tests.support.expert_cases import on_circuits
from tests.support.harness import ms, run, scratch
from tests.support.path_cases import CASES, total_s, worst_error
from tests.support.real_gpus import job, servers

_QWEN = {"parallel": {"pp": 16, "ep": 8, "dp": 2}, "zero": 1, "global_batch": 512}
_WHOLE = job(servers(128), "llama-3.1-70b", parallel={"tp": 8, "pp": 16, "dp": 8}, micro_batches=16, buckets=1, zero=1)


def critical_paths():
    table = Table(
        "The largest error in a part, as a share of the iteration (target: 2%)", "case", "predicted", "measured"
    )
    for name, (scenario, right_s) in CASES.items():
        paths = stepwire.predict(scenario).summary["critical_path"], run(scenario, "virtual").summary["critical_path"]
        errors = [worst_error(path, right_s) for path in paths]
        table.row(name, *(f"{error:.2%}" for error in errors), met=max(errors) <= 0.02)


def blamed_circuits():
    """Circuits also add time that no faster switch would save, since a port serves one collective at a time."""
    title = "Qwen3-235B with `ep: 8` on 256 H100s and 25 ms circuits (target: 70% of what they add)"
    table = Table(
        title, "gradients", "policy", "added to rails' time", "saved at 10 us", "switching on the path", "share"
    )
    for dtype, policy in (("bf16", "provisioned"), ("fp32", "provisioned"), ("fp32", "on-demand")):
        fabrics = servers(32), on_circuits(32, policy, "10 us"), on_circuits(32, policy, "25 ms")
        jobs = (job(fabric, "qwen3-235b-a22b", gradient_dtype=dtype, **_QWEN) for fabric in fabrics)
        rails, quick, slow = (stepwire.predict(each).summary["critical_path"] for each in jobs)
        added_s = total_s(slow) - total_s(rails)
        share = slow["switching_s"] / added_s
        times = map(ms, (added_s, total_s(slow) - total_s(quick), slow["switching_s"]))
        table.row(dtype, policy, *times, f"{share:.0%}", met=share >= 0.7)


def large_report():
    table = Table("A report of 1,024 ranks (target: 15 MB and 3 s)", "bars", "size", "drawn in", "zoomed and read in")
    with scratch() as folder:
        stepwire.predict(_WHOLE | {"fold": False}, model="flow").write_report(folder / "page.html")
        size_bytes = (folder / "page.html").stat().st_size
        with opened(folder / "page.html") as page:
            drawn_s = page.evaluate("performance.now()") / 1e3
            start_s = monotonic()
            page.locator(".rank").fill("1000")
            assert "rank 1001 " in point_at(page, "timeline", 0.5, 1001)
            page.wait_for_function("document.querySelector('.explorer').drawings.timeline.bars.data.top[0] > 900")
            zoomed_s = monotonic() - start_s
            count = "each => each.drawings.timeline.data.lanes.reduce((sum, lane) => sum + lane.start.length, 0)"
            bars = page.locator(".explorer").evaluate(count)
    figures = f"{bars:,}", f"{size_bytes / 1e6:.1f} MB", f"{drawn_s:.1f} s", f"{zoomed_s:.1f} s"
    table.row(*figures, met=size_bytes < 15e6 and max(drawn_s, zoomed_s) <= 3)
