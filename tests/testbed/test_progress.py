import time

import pytest

import stepwire
from stepwire.progress import listening, report
from stepwire.testbed.cli import progress


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_REFRESH_S", 0.01)


def test_quick_work_shows_nothing(capsys):
    with progress.progress("predicting"):
        report("running the flow model", 0.5)
    assert capsys.readouterr().err == ""


def test_slow_work_says_what_it_is_doing_again_and_again(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_S", 0.02)
    printed, deadline_s = "", time.monotonic() + 30
    with progress.progress("predicting"):
        report("running the flow model", 0.5)
        while printed.count("[ 50%] predicting: running the flow model (") < 2:
            assert time.monotonic() < deadline_s
            time.sleep(0.01)
            printed += capsys.readouterr().err


def test_a_prediction_reports_its_share_done():
    heard = []
    with listening(lambda activity, share: heard.append((activity, share))):
        stepwire.predict(stepwire.load("ring-all-reduce", {"fabric.servers": 32}), model="flow")
    shares = [share for activity, share in heard if activity == "running the flow model"]
    assert len(shares) > 2 and shares == sorted(shares) and shares[0] < 0.5 < shares[-1] <= 1
