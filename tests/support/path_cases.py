"""Jobs whose critical paths can be worked out by hand. At 100 Gb/s, 25 MB take 2 ms."""

from stepwire.results.critical_path import CAUSES
from tests.support.fabrics import DSP_S, KM_S

_NIC = {"rate": "100 Gb/s", "delay": "1 us"}
_PATH_S = 2e-6  # two links


def _servers(count, **more):
    return {"kind": "rail", "servers": count, "gpus_per_server": 1, "nic": _NIC} | more


def _steps(fabric, *steps, **more):
    return {"fabric": fabric, "workload": {"kind": "steps", "steps": list(steps)}, "iterations": 1, "warmup": 1} | more


def _compute(ms, *ranks, **more):
    return {"compute": f"{ms} ms"} | ({"ranks": list(ranks)} if ranks else {}) | more


def _send(src, dst, megabytes=25, **more):
    return {"op": "send", "src": src, "dst": dst, "size": f"{megabytes} MB"} | more


def _ring(megabytes, **more):
    return {"op": "all_reduce", "algorithm": "ring", "size": f"{megabytes} MB"} | more


_RELAY = _compute(5, 0), _send(0, 1, name="first leg"), _compute(4, 1), _send(1, 2, 50), _compute(6, 2)
_CIRCUITS = {"kind": "ocs", "ocs": {"ports_per_gpu": 1, "switch_time": "10 ms", "policy": "on-demand"}}
_SITES = {"kind": "sites", "sites": 2, "site": _servers(1), "long_haul": {"distance": "1000 km", "rate": "100 Gb/s"}}
# Each scenario, with the parts of its critical path that are not zero.
CASES = {
    "chain": (_steps(_servers(3), *_RELAY), {"compute_s": 0.015, "sending_s": 0.006, "delay_s": 2 * _PATH_S}),
    # The ring sends 3/2 of its 100 MB in six steps, and hides 6 ms of compute.
    "overlap": (
        _steps(_servers(4), _compute(4), _ring(100, stream=1, after=[0]), _compute(6), _compute(1, after=[1])),
        {"compute_s": 0.005, "sending_s": 0.012, "delay_s": 6 * _PATH_S},
    ),
    "straggler": (
        _steps(_servers(4), _compute(5), _ring(50), events=[{"kind": "slow-rank", "rank": 2, "factor": 3}]),
        {"compute_s": 0.015, "sending_s": 0.006, "delay_s": 6 * _PATH_S},
    ),
    # Rank 1's one port is switched for each leg.
    "circuits": (
        _steps(_servers(3, **_CIRCUITS), *_RELAY),
        {"compute_s": 0.015, "sending_s": 0.006, "switching_s": 0.020, "delay_s": 2 * _PATH_S},
    ),
    "long link": (
        _steps(_SITES, _compute(5, 0), _send(0, 1), _compute(10, 1)),
        {"compute_s": 0.015, "sending_s": 0.002, "delay_s": 1000 * KM_S + DSP_S + 2 * _PATH_S},
    ),
    # The last of three messages into one port also waits for the other two.
    "incast": (
        _steps(_servers(4), _send(1, 0), _send(2, 0), _send(3, 0)),
        {"sending_s": 0.002, "queueing_s": 0.004, "delay_s": _PATH_S},
    ),
}


def worst_error(path, right_s):
    """Of any part, as a share of the iteration."""
    return max(abs(path[cause] - right_s.get(cause, 0.0)) for cause in CAUSES) / sum(right_s.values())


def total_s(path):
    return sum(path[cause] for cause in CAUSES)
