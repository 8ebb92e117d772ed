import os
from pathlib import Path

import pytest

from tests.support.fabrics import all_reduce, rail
from tests.virtual.shared_boot import run_all

pytestmark = pytest.mark.virtual


def test_a_window_closed_during_set_up_makes_the_run_inconclusive(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    scenario = all_reduce(rail(2), "1 GB") | {"iterations": 1, "warmup": 0}
    summary = run_all({"run": scenario}, tmp_path, {}, preload="lost_handshakes")["run"].summary
    assert (summary["verdict"], summary["drops"], summary["retransmits"]) == ("inconclusive", 0, 0)
    assert "closed the window of 1 connections" in summary["reasons"][0]
