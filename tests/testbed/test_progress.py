import re
import time

import pytest

import stepwire
from stepwire.progress import counted, listening, report
from stepwire.testbed.cli import progress
from stepwire.units import parse_time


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


def test_the_packet_model_shows_its_clock_while_one_message_crosses():
    """8 GB take 160 ms at 400 Gb/s, and a little more with their headers."""
    steps = [{"op": "send", "src": 0, "dst": 1, "size": "8 GB"}]
    fabric = {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": {"rate": "400 Gb/s", "delay": "1 us"}}
    once = {"iterations": 1, "warmup": 0}
    scenario = {"fabric": fabric, "workload": {"kind": "steps", "steps": steps}, "transport": "roce"} | once
    heard = []
    with listening(lambda activity, _: heard.append(activity)):
        stepwire.predict(scenario, model="packet")
    times_s = [parse_time(text) for text in re.findall(r"packet model, (.*) into an iteration", "\n".join(heard))]
    assert times_s == sorted(times_s)
    assert len({time_s for time_s in times_s if 0 < time_s < 0.17}) >= 3


@pytest.mark.parametrize(("items", "shares"), [(16, []), (64, [0.25, 0.5, 0.75])])
def test_only_a_long_loop_is_counted(items, shares):
    heard = []
    with listening(lambda _, share: heard.append(share)):
        assert list(counted("forking", range(items))) == list(range(items))
    assert heard == shares
