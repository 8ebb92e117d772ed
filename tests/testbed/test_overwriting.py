"""No command replaces a file that it was not asked to write."""

import shutil

import pytest

import stepwire
from tests.testbed.simulators.exchange import command

COMPARE = "compare", "runs/format-1", "--against", "runs/format-1"
SWEEP = "sweep", "incast", "--vary", "seed=1", "--predict", "--out", "paper"
BOTH = "report", "runs/format-1", "runs/format-1-flows"


@pytest.fixture
def here(runs, monkeypatch):
    monkeypatch.chdir(runs.parent)
    (runs.parent / "paper").mkdir()
    return runs.parent


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("own", "arguments"),
    [
        ("paper/results.csv", (*COMPARE, "-o", "paper/results.html")),
        ("runs/format-1/flows.csv", (*COMPARE, "-o", "runs/format-1/flows.html")),
        ("runs/format-1/compare-format-1.html", COMPARE),
        ("report.html", BOTH),
        ("paper/timeline.svg", ("report", "runs/format-1", "-o", "/dev/null", "--plots", "paper")),
        ("paper/sweep.csv", SWEEP),
        ("paper/report.html", SWEEP),
        ("paper/search.csv", ("search", "incast", "--vary", "seed=1,2", "--out", "paper")),
        ("paper/run.json", ("run", "incast", "--engine", "virtual", "--out", "paper")),
        ("paper/topology.txt", ("export", "ns3", "incast", "-o", "paper")),
        (
            "paper/network.yml",
            ("export", "astra-sim", "ring-all-reduce", "--set", "workload.algorithm=hierarchical", "-o", "paper"),
        ),
    ],
)
def test_a_users_own_file_is_left_as_it_was(here, own, arguments):
    (here / own).write_text("mine")
    before = everything(here)
    with pytest.raises(stepwire.StepwireError, match=r"holds something else|already exists|cannot run"):
        command(*arguments)
    assert everything(here) == before


def test_a_side_by_side_page_does_not_replace_the_report_of_the_run_that_one_is_in(here, monkeypatch):
    command("report", "runs/format-1")
    monkeypatch.chdir(here / "runs/format-1")
    with pytest.raises(stepwire.InputError, match="this folder's own report"):
        command("report", ".", "../format-1-flows")


@pytest.mark.parametrize(
    "arguments", [(*COMPARE, "-o", "paper/a.html"), BOTH, SWEEP, ("report", "runs/format-1", "--plots", "paper")]
)
def test_a_command_may_replace_what_it_wrote_before(here, arguments):
    assert [command(*arguments)[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("kind", ["svg", "png"])
def test_plots_of_every_format_are_known_again(here, kind):
    shutil.rmtree(here / "paper")
    assert [command("report", "runs/format-1", "--plots", "paper", "--format", kind)[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("verb", [COMPARE, BOTH])
@pytest.mark.parametrize(
    ("output", "problem"), [("paper", "is a folder"), ("none/a.html", "there is no folder none"), ("a.pdf", "is HTML")]
)
def test_a_page_that_cannot_be_written_there_is_explained(here, verb, output, problem):
    with pytest.raises(stepwire.InputError, match=problem):
        command(*verb, "-o", output)
