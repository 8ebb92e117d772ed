"""The report in a real browser, its plots as files, and its trace."""

import json
import re
import shutil
from collections import defaultdict
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.views.topology import places
from tests.monitoring.watching import browse
from tests.support import STORED_RUNS, stepwire_cli, summary_of, table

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
    page = browse((made / "report.html").as_uri(), made)
    first = page[page.index('id="run-1"') : page.index('id="run-2"')]
    assert re.findall('data-plot="(\\w+)"', first) == [
        *("topology", "breakdown", "iterations", "fct", "slowdown", "flows", "utilisation", "queues", "timeline")
    ]
    assert first.index("verdict valid") < first.index("An iteration takes") < first.index("<svg")
    assert re.findall('data-plot="(\\w+)"', page.partition("<section")[0]) == ["iterations", "fct"]
    assert ("<script" in page, "<i>" in page, "_$a^{$ &lt;i&gt;" in page) == (False, False, True)
    assert set(re.findall(r'(?:src|href)="(.)', page)) == {"#"}


def test_a_note_has_its_keys_set_as_code_and_stays_text(tmp_path):
    shutil.copytree(STORED_RUNS / "format-1-llm", tmp_path / "run")
    manifest = json.loads((path := tmp_path / "run/run.json").read_text())
    path.write_text(json.dumps(manifest | {"notes": ["Set `<b>: 1` in <i>."]}))
    assert stepwire_cli("report", "run", "-o", "page.html", cwd=tmp_path).returncode == 0
    assert "Set <code>&lt;b&gt;: 1</code> in &lt;i&gt;." in (tmp_path / "page.html").read_text()


def test_plots_are_saved_as_svg_or_png(made):
    assert {"all-fct.svg", "1-topology.svg", "2-circuits.svg"} < {path.name for path in (made / "plots").iterdir()}
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in (made / "plots").iterdir())
    stepwire_cli("report", STORED_RUNS / "format-1", "-o", "one.html", "--plots", "png", "--format", "png", cwd=made)
    assert (made / "png/fct.png").read_bytes().startswith(b"\x89PNG")


def test_the_trace_has_every_flow_at_its_time_and_no_slices_overlap(made):
    slices = [event for event in json.loads((made / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    rows = [row for name in ("sites", "circuits") for row in table(STORED_RUNS / f"format-1-{name}/flows.csv")]
    flows = sorted(each["dur"] / 1e6 for each in slices if "flow_id" in each["args"])
    assert flows == pytest.approx(sorted(float(row["fct_s"]) for row in rows))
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
