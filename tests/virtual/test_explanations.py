"""Measured critical paths against closed forms, and the questions that the pages of measured runs answer."""

import re

import pytest

import stepwire
from stepwire.monitoring.report.page import render
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.tools.simulators.formats.ns3_export import fct_text
from tests.support.browser import WIDTHS, check_fit, opened, point_at, saved, seen_at_once
from tests.support.command import stepwire_cli
from tests.support.path_cases import CASES, total_s, worst_error
from tests.virtual.shared_boot import run_all, time_s

pytestmark = pytest.mark.virtual
at_each_width = pytest.mark.parametrize("width", WIDTHS)
MANY_FLOWS = CASES["overlap"][0] | {"workload": {"kind": "collective", "op": "all_reduce", "size": "40 MB"}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    scenarios = {name: scenario for name, (scenario, _) in CASES.items()}
    scenarios |= {"ring": MANY_FLOWS, "victim": "roce-victim"}
    return run_all(scenarios, tmp_path_factory.mktemp("why"), {"iterations": 1})


@pytest.mark.parametrize("name", CASES)
def test_each_part_has_its_closed_form(runs, name):
    path = runs[name].summary["critical_path"]
    assert worst_error(path, CASES[name][1]) < 0.02
    assert total_s(path) == pytest.approx(time_s(runs[name]), rel=1e-9)


def test_the_path_owes_nothing_to_a_model(runs):
    run = Run(runs["circuits"].folder)
    run.manifest.predicted.clear()
    assert "20 ms of waiting for circuits" in re.sub(r"(\d)\.\d+ ms", r"\1 ms", render([run]))


def test_a_comparison_of_runs_says_why_one_is_slower(runs):
    why = stepwire.compare(runs["chain"], runs["circuits"]).summary["why"]
    assert re.fullmatch(
        r"the other run is 2\d.* slower than this run: .* 20[.\d]* ms more of waiting for circuits\.", why
    )


@at_each_width
def test_which_fabric_is_better_and_why(runs, tmp_path, width):
    folders = [tmp_path / name for name in ("chain", "circuits")]
    for folder in folders:
        folder.mkdir()
        for file in runs[folder.name].folder.glob("*.*"):
            (folder / file.name).write_bytes(file.read_bytes())
    (tmp_path / "page.html").write_text(render(list(map(Run, folders))))
    with opened(tmp_path / "page.html", width) as page:
        assert re.search("chain is the fastest.* The cheapest network is that of chain", seen_at_once(page, ".answer"))
        assert "more of waiting for circuits" in seen_at_once(page, "#why")
        row = r"circuits\s+41[.\d]* ms\s+\+9\d\.\d%\s+\$[\d,]+\s+[\d.]+ W\s+valid"
        assert re.search(row, seen_at_once(page, "#side-by-side"))
        assert page.locator("#differing tr").count() <= 6
        assert "What delays the job is the 20" in page.locator("#circuits-2").inner_text()
        check_fit(page)


def test_a_wait_for_a_circuit_is_drawn_as_one_and_the_links_counters_follow_the_moment(runs):
    with opened(runs["circuits"].report) as page:
        assert runs["circuits"].summary["iterations"] == 1
        page.locator(".rank").fill("1")
        page.locator(".moment").fill("10")
        assert "rank 1 waits for a circuit with rank 0, for first leg" in page.locator(".doing").inner_text()
        assert "Traffic waits for the circuit: gpu0 – gpu1." in page.locator(".busiest").inner_text()
        point_at(page, "timeline", 16, 0, click=True)  # a sample holds a few whole frames
        busiest = page.locator(".busiest").inner_text()
        assert re.search(r"gpu0 → ocs0: ([89]\d|100)%", busiest) and "Circuit up: gpu0 – gpu1." in busiest
        assert "counted on the links" in busiest


@at_each_width
def test_who_is_the_victim(runs, width):
    with opened(runs["victim"].report, width) as page:
        said = page.locator("#happened-1").inner_text()
        took, alone = re.search(r"from rank 0 to rank 6 took ([\d.]+) ms, against ([\d.]+) ms alone", said).groups()
        assert float(took) > 1.1 * float(alone)
        assert "from rank 0 to rank 6" in page.locator("#pauses-1").inner_text()
        page.locator(".moment").fill("1")
        assert "Paused: " in page.locator(".busiest").inner_text()
        check_fit(page)


@at_each_width
def test_which_flow_does_the_simulator_get_most_wrong(runs, tmp_path, width):
    lines = fct_text(Run(runs["ring"].folder), []).splitlines()
    words = lines[6].split()
    lines[6] = " ".join([*words[:6], str(2 * int(words[6])), words[7]])
    (tmp_path / "fct.txt").write_text("\n".join(lines) + "\n")
    assert runs["ring"].report.exists()
    stepwire_cli(
        "compare", runs["ring"].folder, "--against", "fct.txt", "-o", "page.html", "--plots", ".", cwd=tmp_path
    )
    assert (tmp_path / "flows.svg").exists() and (tmp_path / "flows.csv").exists()
    with opened(tmp_path / "page.html", width) as page:
        assert seen_at_once(page, "h1").endswith("against fct.txt outside")
        assert re.search(r"largest error, \+\d+.* on line 7 of fct\.txt", seen_at_once(page, "#answer"))
        assert "on line 7 of fct.txt" in page.locator("tr.marked").inner_text()
        assert re.search(r"24 flows match.*lists the 20 with the largest errors", page.inner_text("ul"), re.DOTALL)
        svg, rows = saved(page, "flows")
        assert "the largest error" in svg and len(rows) == 24
        check_fit(page)
        page.get_by_text("The run's own report").click()
        page.locator(".explorer.ready").wait_for()
