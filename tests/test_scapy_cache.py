import os

import pytest
import scapy.main

from stepwire.scapy_cache import avoid_a_foreign_scapy_cache


@pytest.mark.parametrize("made", [True, False])
@pytest.mark.parametrize("is_own", [True, False])
def test_scapys_cache_is_used_only_by_its_owner(tmp_path, monkeypatch, made, is_own):
    folder = tmp_path / "scapy"
    if made:
        folder.mkdir()
    monkeypatch.setattr(scapy.main, "SCAPY_CACHE_FOLDER", folder)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + (not is_own))
    avoid_a_foreign_scapy_cache()
    assert (folder if is_own else None) == scapy.main.SCAPY_CACHE_FOLDER
