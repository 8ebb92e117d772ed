"""One scenario at several scales gives one answer."""

import pytest

from tests.support.closed_forms import NIC
from tests.virtual.shared_boot import run_all, time_s

pytestmark = pytest.mark.virtual
FABRIC = {
    "kind": "rail",
    "servers": 2,
    "gpus_per_server": 2,
    "nic": NIC,
    "scale_up": {"rate": "3600 Gb/s", "delay": "1 us"},
}
STEPS = [{"op": "send", "src": 0, "dst": 2, "size": "100 MB"}, {"op": "send", "src": 2, "dst": 3, "size": "900 MB"}]
RIGHT_S = 2 * (2e-6 + 2e-3)
FRAME_S = 1448 * 8 / 400e9  # on a NIC, at a byte factor of 1


@pytest.fixture(scope="module")
def times_s(tmp_path_factory):
    scales = {"fine": {"bytes": 512}, "coarse": {"bytes": 4096}, "split": {"bytes": 4096, "split": 8}}
    usual = {"fabric": FABRIC, "workload": {"kind": "steps", "steps": STEPS}}
    scenarios = {name: usual | {"scale": scale} for name, scale in scales.items()}
    return {
        name: time_s(each)
        for name, each in run_all(scenarios, tmp_path_factory.mktemp("scales"), {"iterations": 1}).items()
    }


def test_each_scale_adds_only_its_stored_frames_and_headers(times_s):
    """A switch stores one frame on each path, and gloo adds 96 bytes to each message."""
    for name, s, slow_frames in (("fine", 512, 1), ("coarse", 4096, 1), ("split", 4096, 1 / 8)):
        added_s = s * FRAME_S * (slow_frames + 1 / 9 + 96 / 1448 * (1 + 1 / 9))
        assert times_s[name] - RIGHT_S == pytest.approx(added_s, rel=0.1), name
