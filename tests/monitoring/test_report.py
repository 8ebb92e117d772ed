"""The report in a real browser, its plots as files, and its trace."""

import json
import re
import shutil
from collections import defaultdict
from itertools import islice, pairwise
from xml.etree import ElementTree

import pytest

from stepwire.monitoring.report.drawing import line_styles
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.views.topology import places
from stepwire.units import format_time
from tests.support.browser import check_fit, opened
from tests.support.command import STORED_RUNS, stepwire_cli, summary_of, table

pytestmark = pytest.mark.slow
ODD = "</text><script>console.log(1)</script>$x^{$"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    shutil.copytree(STORED_RUNS / "format-1-sites", folder / "_$a^{$ <i>")
    manifest = json.loads((path := folder / "_$a^{$ <i>/run.json").read_text())
    path.write_text(json.dumps(manifest | {"name": ODD, "nodes": [f"{n}{ODD}" for n in range(len(manifest["nodes"]))]}))
    runs = path.parent, STORED_RUNS / "format-1-circuits"
    done = stepwire_cli("report", *runs, "--plots", "plots", "--trace", "trace.json", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_page_leads_with_the_answer_has_every_plot_and_keeps_names_as_text(made):
    with opened(made / "report.html", 420) as shown:
        page = shown.evaluate("document.body.innerHTML").partition("<script>")[0]
        assert shown.locator("i").count() == 0
        check_fit(shown)
    first = page[page.index('id="run-1"') : page.index('id="run-2"')]
    assert re.findall('data-plot="(\\w+)"', first) == [
        *(
            "timeline",
            "fabric",
            "topology",
            "breakdown",
            "iterations",
            "fct",
            "slowdown",
            "flows",
            "utilisation",
            "queues",
        )
    ]
    assert first.index("verdict valid") < first.index("An iteration takes") < first.index("<svg")
    assert re.findall('data-plot="([\\w-]+)"', page.partition("<section")[0]) == ["critical-path", "iterations", "fct"]
    assert "_$a^{$ &lt;i&gt;" in page
    assert set(re.findall(r'(?:src|href)="(#|\w*:?)', page)) == {"#", "data:"}


def test_every_plot_has_a_title_a_caption_and_an_accessible_name(made):
    figures = re.findall("<figure style.*?</figure>", (made / "report.html").read_text(), re.DOTALL)
    assert len(figures) == (made / "report.html").read_text().count("<svg") > 15
    for figure in figures:
        title = re.search("<figcaption><strong>(.+?)</strong>", figure)[1]
        assert f'role="img" aria-label="{title}"' in figure and re.search('<p class="quiet">.{20,}</p>', figure)


def test_the_page_says_what_happened_and_what_it_cost_and_ranks_runs_by_the_mean(made):
    page, run = (made / "report.html").read_text(), STORED_RUNS / "format-1-sites"
    times_s = [float(row["iteration_time_s"]) for row in table(run / "iterations.csv")]
    happened = re.search('id="happened-1">(.*?)</p>', page)[1]
    assert re.match(r"\d+ ms into iteration 1, site0 - site1 is cut\.", happened)
    assert f"a cost of {format_time(max(times_s) - times_s[0])}." in happened
    assert page.index('id="happened-1"') < page.index("<table", page.index('id="run-1"'))
    side_by_side = page.partition("<section")[0]
    assert f"<strong>{format_time(sum(times_s) / len(times_s))}</strong>" in side_by_side
    assert "<th>communication</th><th>switching</th><th>pipeline bubble</th>" in side_by_side
    assert "<td>fabric.kind</td><td>sites</td><td>ocs</td>" in side_by_side
    links = page.partition("those that dropped most")[2].partition("</table>")[0]
    assert sorted(map(int, re.findall(r"<td>(\d+)</td></tr>", links)))[-3:] == [0, 487, 487]
    assert "exposed comm" not in page


def test_a_sweeps_page_tells_like_keys_and_many_lines_apart_and_fits_a_narrow_window(tmp_path):
    rates = "fabric.nic.rate=100Gb/s,400Gb/s", "fabric.scale_up.rate=400Gb/s..4000Gb/s:400Gb/s"
    stepwire_cli("sweep", "ring-all-reduce", "--vary", rates[0], "--vary", rates[1], "--predict", "--out", tmp_path)
    assert "<th>nic.rate</th><th>scale_up.rate</th>" in (tmp_path / "report.html").read_text()
    assert len({tuple(style.values()) for style in islice(line_styles(), 96)}) == 96
    with opened(tmp_path / "report.html", 420) as page:
        check_fit(page)


def test_a_note_has_its_keys_set_as_code_and_stays_text(tmp_path):
    shutil.copytree(STORED_RUNS / "format-1-llm", tmp_path / "run")
    manifest = json.loads((path := tmp_path / "run/run.json").read_text())
    path.write_text(json.dumps(manifest | {"notes": ["Set `<b>: 1` in <i>."]}))
    assert stepwire_cli("report", "run", "-o", "page.html", cwd=tmp_path).returncode == 0
    assert "Set <code>&lt;b&gt;: 1</code> in &lt;i&gt;." in (tmp_path / "page.html").read_text()


def test_plots_are_saved_as_svg_or_png_beside_their_data(made):
    assert {"all-fct.svg", "1-topology.svg", "2-circuits.svg"} < {path.name for path in (made / "plots").iterdir()}
    for path in (made / "plots").glob("*.svg"):
        assert ElementTree.parse(path).getroot().tag.endswith("svg") and table(path.with_suffix(".csv"))
    stepwire_cli("report", STORED_RUNS / "format-1", "-o", "one.html", "--plots", "png", "--format", "png", cwd=made)
    assert (made / "png/fct.png").read_bytes().startswith(b"\x89PNG")


def test_the_trace_has_every_flow_at_its_time_and_no_slices_overlap(made):
    slices = [event for event in json.loads((made / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    rows = [row for name in ("sites", "circuits") for row in table(STORED_RUNS / f"format-1-{name}/flows.csv")]
    flows = sorted(each["dur"] / 1e6 for each in slices if "flow_id" in each["args"])
    assert flows == pytest.approx(sorted(float(row["fct_s"]) for row in rows), abs=1e-9)  # whole nanoseconds
    lanes = defaultdict(list)
    for each in slices:
        lanes[each["pid"], each["tid"]].append(each)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for lane in lanes.values() for a, b in pairwise(lane))


def test_sites_are_drawn_side_by_side_with_their_gateways_on_top():
    manifest = Run(STORED_RUNS / "format-1-sites").manifest
    at = dict(zip(manifest.nodes, places(manifest), strict=True))
    assert [at[name][1] for name in ("gpu0", "site0_rail0", "site0")] == [0, 1, 2]
    assert at["gpu0"][0] < at["site0"][0] < at["gpu1"][0] < at["gpu2"][0] < at["site1"][0] < at["gpu3"][0]
    assert summary_of(STORED_RUNS / "format-1-sites")["ranks"] == len({at[f"gpu{rank}"] for rank in range(4)})
