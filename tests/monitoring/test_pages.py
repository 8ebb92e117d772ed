"""A reader's questions, answered from the pages of predictions alone, in a wide window and a narrow one."""

import re
from xml.etree import ElementTree

import pytest
import yaml

import stepwire
from stepwire.monitoring.report.page import render
from stepwire.testbed.scenario.examples import studies
from tests.support.browser import WIDTHS, check_fit, opened, point_at, saved, seen_at_once
from tests.support.closed_forms import star
from tests.support.command import stepwire_cli, table
from tests.support.path_cases import CASES

pytestmark = pytest.mark.slow
at_each_width = pytest.mark.parametrize("width", WIDTHS)
ODD = "<img src=x onerror=console.log(1)></script>$$x$$"


def report_of(scenario, folder):
    stepwire.predict(scenario).write_report(folder / "page.html")
    return folder / "page.html"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return report_of("llama-3d", tmp_path_factory.mktemp("llama"))


@at_each_width
def test_what_is_this_rank_waiting_for(llama, width):
    with opened(llama, width) as page:
        assert re.match(r"A mean iteration is predicted to take 6\d\d.* of compute", seen_at_once(page, ".answer"))
        svg, bars = saved(page, "timeline")
        assert len(ElementTree.fromstring(svg).findall(".//{*}path")) > 100
        own = [bar for bar in bars if (bar["rank"], bar["lane"]) == ("0", "state")]
        assert sum(float(bar["end_s"]) - float(bar["start_s"]) for bar in own) == pytest.approx(0.608, rel=0.01)
        wait = max(
            (bar for bar in own if bar["state"] == "waiting"),
            key=lambda bar: float(bar["end_s"]) - float(bar["start_s"]),
        )
        order = page.locator(".explorer").evaluate("section => section.drawings.timeline.data.order")
        tooltip = point_at(page, "timeline", 500 * (float(wait["start_s"]) + float(wait["end_s"])), order.index(0))
        assert re.search(r"rank 0 waits for rank 4 to reach stage 1 backward \d: send", tooltip)
        assert "Meanwhile rank 4 " in tooltip
        assert set(re.findall(r"(?:time into|Explore) iteration (\d+)", page.content())) == {"0"}
        check_fit(page)


@at_each_width
def test_which_links_are_loaded(tmp_path, width):
    """One flow fills two links for 2 ms of every 10, and a third link is cut for a while."""
    steps = [{"op": "send", "src": 3, "dst": 20, "size": "100 MB"}, {"compute": "8 ms", "ranks": [20]}]
    cut = {"kind": "down", "link": ["gpu9", "rail0"], "at": "4 ms", "duration": "2 ms"}
    scenario = star(32, {"kind": "steps", "steps": steps}, events=[cut], iterations=1)
    with opened(report_of(scenario, tmp_path), width) as page:
        svg, links = saved(page, "topology")
        assert all(text in svg for text in (">gpu31<", "nic links: 0.0% to 20.0%", "cut by an event"))
        assert [link["a"] for link in links if link["was_cut"] == "True"] == ["gpu9"]
        assert re.search(r"gpu3 → rail0\s+20\.00%\s+nic\s+400 Gb/s\s+100 MB", page.inner_text("#links-1"))
        page.locator(".moment").fill("1")
        assert "gpu3 → rail0: 100%; rail0 → gpu20: 100%." in page.inner_text(".busiest")
        page.locator(".moment").fill("5")
        assert "No link carries anything.\nCut: gpu9 – rail0." in page.inner_text(".busiest")
        assert saved(page, "fabric")[1][-1]["condition"] == "cut"
        check_fit(page)


def test_every_rank_can_be_reached_and_the_timeline_zooms(tmp_path):
    slow = [{"kind": "slow-rank", "rank": 205, "factor": 3}]
    steps = [{"compute": "1 ms"}, {"op": "all_reduce", "size": "1 MB", "algorithm": "tree", "chunks": 1}]
    scenario = star(300, {"kind": "steps", "steps": steps}, events=slow, iterations=1, fold=False)
    with opened(report_of(scenario, tmp_path)) as page:
        assert "rank 205 computes" in page.inner_text(".doing") and "critical path is here" in page.inner_text(".doing")
        page.locator(".rank").fill("299")
        assert "rank 299 waits for rank 205 to reach" in page.inner_text(".doing")
        assert "rank 290 " in point_at(page, "timeline", 2, 290)
        point_at(page, "timeline", 0.5, 280)
        page.mouse.down()
        point_at(page, "timeline", 1.0, 283)
        point_at(page, "timeline", 1.5, 285)
        page.mouse.up()
        shown = "section => ['start', 'end'].map(end => section.drawings.timeline.across[end])"
        assert page.locator(".explorer").evaluate(shown) == pytest.approx([0.5, 1.5], abs=0.02)


def test_names_with_markup_stay_text_in_every_tooltip_and_file(tmp_path):
    steps = [{"op": "send", "src": 0, "dst": 1, "size": "25 MB", "name": f"={ODD}"}]
    scenario = stepwire.load(CASES["chain"][0], {"workload.steps": steps, "fabric.servers": 2})
    run = stepwire.predict(scenario).explorable()
    run.manifest.nodes[:] = [f"{ODD}0", f"{ODD}1", f"={ODD}"]
    (tmp_path / "page.html").write_text(render([run]))
    with opened(tmp_path / "page.html") as page:
        assert f"in ={ODD}" in point_at(page, "timeline", 1, 1)
        assert point_at(page, "fabric", 0.5, 1) == f"={ODD}"
        assert point_at(page, "fabric", 0.375, 0.5).startswith(f"{ODD}0 → ={ODD}: 100%")
        assert page.locator("img").count() == 0
        assert saved(page, "timeline")[1][-1]["task"].startswith(f"'={ODD}")
        assert saved(page, "topology")[1][0]["b"] == f"'={ODD}"
        assert not ElementTree.fromstring(saved(page, "fabric")[0]).findall(".//{*}img")


@pytest.fixture(scope="module")
def distance(tmp_path_factory):
    """The bundled study, at three of its distances."""
    folder = tmp_path_factory.mktemp("distance")
    study = yaml.safe_load(studies()["distance"].read_text())
    study["vary"] |= {"fabric.long_haul.distance": ["100 km", "200 km", "1200 km"], "nccl": ["default"]}
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    done = stepwire_cli("study", "study.yaml", "--predict", "--out", "out", "--plots", "plots", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


@at_each_width
def test_at_what_distance_is_training_ten_per_cent_slower(distance, width):
    with opened(distance / "out/report.html", width) as page:
        assert seen_at_once(page, "#question").startswith("At what distance between two sites")
        crossing = (
            r"stages across sites, NCCL = default, the slowdown crosses 10% between 100 km \(\+\d\..*200 km \(\+1\d\."
        )
        assert re.search(crossing, seen_at_once(page, "#answer p"))
        basis = page.inner_text("#basis")
        assert all(text in basis for text in ("the flow model", "The baseline is llama-3d", "800ZR+ at 200 km"))
        svg, _ = saved(page, "slowdown")
        assert all(f"{text}<" in svg for text in ("the threshold, 10%", "long-haul distance", "OpenROADM-200G"))
        assert "fabric." not in svg and "workload." not in svg
        check_fit(page)


def test_how_do_i_get_this_plot_into_a_paper(distance):
    points = table(distance / "out/study.csv")
    with opened(distance / "out/report.html") as page:
        for name in ("slowdown", "study", "cost", "power"):
            svg, rows = saved(page, name)
            assert ElementTree.fromstring(svg).tag == ElementTree.parse(distance / f"plots/{name}.svg").getroot().tag
            assert rows == table(distance / f"plots/{name}.csv")
    plotted_s = sorted(float(row["time_s"]) for row in table(distance / "plots/study.csv"))
    assert plotted_s == sorted(float(point["best_s"]) for point in points)


def test_saving_plots_replaces_only_earlier_plots(tmp_path):
    save = ("predict", "incast", "--plots", ".")
    (tmp_path / "fct.csv").write_text("series,fct_s,share_of_flows\nmine,1,1\n")
    assert "fct.csv belongs to no plot here" in stepwire_cli(*save, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["fct.csv"]
    (tmp_path / "fct.csv").unlink()
    assert [stepwire_cli(*save, cwd=tmp_path).returncode for _ in range(2)] == [0, 0]


def test_a_search_names_its_layouts_and_marks_the_present_one(tmp_path):
    model = {"model_type": "llama", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 2}
    model |= {"num_attention_heads": 8, "vocab_size": 1000}
    small = {"workload.model": model, "workload.parallel": {"dp": 2, "tp": 2}, "fabric.servers": 2}
    found = stepwire.search("llama-3d", layouts=True, within="1000%", overrides=small, out=tmp_path / "out").summary
    (present,) = [each for each in found["candidates"] if each.get("present")]
    assert [present["settings"][f"workload.parallel.{kind}"] for kind in ("dp", "tp", "pp")] == [2, 2, 1]
    assert found["present_s"] == stepwire.predict(stepwire.load("llama-3d", small)).summary["best"]["iteration_time_s"]
    with opened(tmp_path / "out/report.html", WIDTHS[1]) as page:
        lead = seen_at_once(page, "#answer")
        assert "data parallelism = " in lead and "present layout" in lead and "workload." not in lead
        assert page.locator("tr.marked").count() == 1
        assert "the present layout" in saved(page, "candidates")[0]
        check_fit(page)
