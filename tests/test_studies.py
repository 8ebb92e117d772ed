import json

import pytest

import stepwire
from stepwire.testbed.examples import studies
from stepwire.testbed.studies.definition import load_study
from stepwire.testbed.studies.results import write_findings
from tests.support import STORED_RUNS, stepwire_cli, summary_of, table


@pytest.mark.parametrize("name", studies())
def test_bundled_studies_load_and_are_listed(name):
    assert len(load_study(name).points) > 1
    assert name in stepwire_cli("study").stdout


def test_scales_are_said_to_agree_only_where_both_are_valid_and_close(tmp_path):
    study, stored = load_study("buffers"), summary_of(STORED_RUNS / "format-1") | {"peak_queue": None}
    times_s = [1, 1.09, 1, 1.2, *[1] * 8]
    measured = [(tmp_path / str(n), stored | {"iteration_time_s": {"mean": t}}) for n, t in enumerate(times_s)]
    measured[-1][1].update(verdict="inconclusive", reasons=["<late>"])
    notes = write_findings(study, tmp_path, measured)["notes"]
    assert notes[0].startswith("The scales agree within 10% at 4 of 6 settings, and differ by 20.0% at most.")
    assert [row["scale_spread"][:4] for row in table(tmp_path / "study.csv")][::2] == ["0.09", "0.19", *["0.0"] * 3, ""]
    assert "11 is inconclusive: &lt;late&gt;" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            {"scenario": "two-sites", "vary": {"fabric.long_haul.distance": ["1 km", "900 km"]}},
            "= 900 km:\n.*not close",
        ),
        ({"scenario": "two-sites", "vary": {"seed": 1}}, "vary.seed: .*give a list"),
        ({"scenario": "two-sites", "very": {}}, 'did you mean "vary"'),
    ],
)
def test_a_wrong_study_is_refused_before_any_point_runs(tmp_path, study, message):
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    with pytest.raises(stepwire.InputError, match=message):
        load_study(str(tmp_path / "study.yaml"))
