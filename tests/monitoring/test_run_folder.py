"""Run folders that released versions wrote must open for ever. Add to fixtures/runs; never change what is there."""

import json
import shutil
from html.parser import HTMLParser
from statistics import median

import pytest

import stepwire
from stepwire.monitoring.report.results import write_results
from stepwire.monitoring.run_folder.files import append, create_run_folder
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Verdict
from tests.support.command import STORED_RUNS, stepwire_cli, summary_of, table

STORED = sorted(STORED_RUNS.iterdir())
TABLES = ("flows.csv", "iterations.csv", "collectives.csv", "links.csv", "switchings.csv")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED_RUNS / "format-1", tmp_path / "copy")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def only_keys_of(old, new):
    """A later release may add keys, at any depth. From Python 3.12 on, `sum` may round a last digit otherwise."""
    if isinstance(old, float):
        return pytest.approx(new, rel=1e-15, abs=0)
    if isinstance(old, list) and isinstance(new, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return {key: only_keys_of(old[key], new[key]) for key in old} if isinstance(old, dict) else new


@pytest.mark.slow
@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_stored_run_gives_everything_that_it_gave_when_it_was_made(tmp_path, stored):
    folder = shutil.copytree(stored, tmp_path / "copy")
    for name in ("summary.json", *TABLES):
        (folder / name).unlink()
    assert stepwire_cli("report", folder).returncode == 0

    assert only_keys_of(summary_of(stored), summary_of(folder)) == summary_of(stored)
    for name in TABLES:
        assert all(
            old.items() <= new.items() for old, new in zip(table(stored / name), table(folder / name), strict=True)
        )
    assert stepwire.load(stored / "scenario.yaml").ranks == summary_of(stored)["ranks"]


def test_the_summary_is_the_statistics_of_the_raw_records_without_warm_up(copy):
    records = [json.loads(line) for line in (copy / "records.jsonl").read_text().splitlines()]
    assert any(record.get("iteration", 0) < 0 for record in records)

    def durations(kind):
        return sorted(r["end_s"] - r["start_s"] for r in records if r["type"] == kind and r["iteration"] >= 0)

    summary, fcts = write_results(Run(copy)), durations("Flow")
    assert summary["iteration_time_s"]["median"] == median(durations("Iteration"))
    assert summary["fct_s"] == {"count": len(fcts), "p50": fcts[len(fcts) // 2], "p99": fcts[-1], "max": fcts[-1]}


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.3, 0.75, 0.97])
def test_records_cut_anywhere_still_open(copy, share):
    raw = (copy / "records.jsonl").read_bytes()
    (copy / "records.jsonl").write_bytes(raw[: int(len(raw) * share)])
    (copy / "summary.json").unlink()
    assert stepwire_cli("report", copy).returncode == 0
    assert summary_of(copy)["verdict"] == "failed"
    assert "killed" in Page(copy / "report.html").text

    append(copy, Verdict("failed", ["the disk filled up"], 1.0))
    assert write_results(Run(copy))["reasons"] == ["the disk filled up"]


def test_a_reader_waits_for_the_rest_of_a_record(copy):
    whole, raw = write_results(Run(copy)), (copy / "records.jsonl").read_bytes()
    (copy / "records.jsonl").write_bytes(b"")
    run = Run(copy)
    for start in range(0, len(raw), 97):
        with (copy / "records.jsonl").open("ab") as file:
            file.write(raw[start : start + 97])
        run.refresh()
    assert write_results(run) == whole


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("run.json", '"format_version": 1', '"format_version": 99', "upgrade stepwire"),
        ("run.json", '"ranks"', '"tanks"', "run.json: .*ranks"),
        ("records.jsonl", '{"type": "Flow"', '"type": "Flow"', r"records.jsonl:\d+: "),
        ("records.jsonl", '"end_s"', '"ends"', r"records.jsonl:\d+: .*end_s"),
        ("plan.jsonl", '"src"', '"from"', "plan.jsonl: .*src"),
    ],
)
def test_damage_is_named_and_never_passed_over(copy, name, old, new, complaint):
    (copy / name).write_text((copy / name).read_text().replace(old, new, 1))
    with pytest.raises(stepwire.InputError, match=complaint):
        Run(copy)


@pytest.mark.slow
def test_the_report_is_self_contained_and_shows_runs_side_by_side(copy, tmp_path):
    assert stepwire_cli("report", copy, STORED[0], "-o", tmp_path / "both.html").returncode == 0
    page = Page(tmp_path / "both.html")
    assert (page.tags.count("section"), page.tags.count("svg")) == (2, 3 + 2 * 6)  # plots of both, and of each
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "mathdefault" not in (tmp_path / "both.html").read_text()  # the FCTs' axis is logarithmic
    assert f"{summary_of(copy)['iteration_time_s']['median'] * 1e3:.4g} ms" in page.text


def test_names_stay_text_in_the_page_and_the_tables(copy):
    name = '=1+1,"<script>alert(1)</script>'
    manifest = json.loads((copy / "run.json").read_text())
    manifest["name"] = manifest["nodes"][0] = name
    for task in manifest["tasks"]:
        task["name"] = name
    (copy / "run.json").write_text(json.dumps(manifest))
    write_results(Run(copy))
    page = Page(copy / "report.html")
    assert "<script>alert" not in (copy / "report.html").read_text()
    assert name in page.text
    assert table(copy / "links.csv")[0]["src"] == table(copy / "flows.csv")[0]["collective"] == "'" + name


def test_a_folder_is_claimed_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({create_run_folder(None, "lab") for _ in range(3)}) == 3
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    create_run_folder(tmp_path / "empty", "lab")
    for taken in ("empty", "file", "runs"):
        with pytest.raises(stepwire.InputError, match="never overwrites"):
            create_run_folder(tmp_path / taken, "lab")
