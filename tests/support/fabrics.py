"""Sites and multi-dimensional fabrics for benchmarks and tests, with figures from the literature."""

from tests.support.closed_forms import NIC

KM_S = 4.897e-6
DSP_S = 7.5e-6
SCALE_UP = {"rate": "3600 Gb/s", "delay": "500 ns"}

# GNPy 3.0.1 on 80 km spans of 17 dB with a full C band: OSNR, and with nonlinearity, by transceiver and distance.
GNPY = {
    ("400ZR+", 1): {80: (36.44, 34.84), 400: (29.45, 27.84), 960: (25.64, 24.02)},
    ("800ZR", 4): {80: (39.44, 37.76), 400: (32.45, 30.76), 960: (28.64, 26.93)},
}
# Rashidi et al., ISCA 2022. Each dimension: its size, shape, Gb/s for a rank, and ns for a step.
THEMIS_TOPOLOGIES = [
    [(16, "switch", 1200, 700), (64, "switch", 800, 1700)],
    [(16, "switch", 800, 700), (8, "switch", 800, 700), (8, "switch", 800, 1700)],
    [(16, "switch", 1600, 700), (8, "switch", 800, 700), (8, "switch", 400, 1700)],
    [(8, "full", 1400, 700), (16, "ring", 800, 700), (8, "switch", 400, 1700)],
    [(4, "ring", 2000, 20), (4, "switch", 1600, 700), (8, "switch", 800, 700), (8, "switch", 400, 1700)],
    [(4, "ring", 3000, 20), (8, "full", 1400, 700), (4, "ring", 1200, 700), (8, "switch", 800, 1700)],
]
THEMIS_SCHEDULES = {
    "baseline": ({"algorithm": "hierarchical"}, 0.5631),
    "Themis, FIFO": ({"algorithm": "themis", "chunk_order": "fifo"}, 0.8767),
    "Themis, smallest first": ({"algorithm": "themis"}, 0.9514),
}
WORKED_EXAMPLE = [(4, "switch", 800, 700), (4, "switch", 400, 1700)]
UNIT_S = 64e6 * 3 / 4 * 8 / 800e9  # a reduce-scatter of 64 MB on its first dimension


def rail(servers, gpus_per_server=1):
    return {"kind": "rail", "servers": servers, "gpus_per_server": gpus_per_server, "nic": NIC, "scale_up": SCALE_UP}


def sites(km, site=None, count=2, topology="line", **long_haul):
    distance = [f"{each} km" for each in km] if isinstance(km, list) else f"{km} km"
    joined = {"kind": "sites", "sites": count, "topology": topology, "long_haul": {"distance": distance, **long_haul}}
    return joined | {"each_site" if isinstance(site, list) else "site": site or rail(2)}


def dims(*rows):
    def dim(size, shape, gbps, step_ns):
        links = {"switch": 1, "ring": min(size - 1, 2), "full": size - 1}[shape]
        delay_ns = step_ns / 2 if shape == "switch" else step_ns
        return {"shape": shape, "size": size, "rate": f"{gbps / links} Gb/s", "delay": f"{delay_ns} ns"}

    return {"kind": "dims", "dims": [dim(*row) for row in rows]}


def all_reduce(fabric, size, **how):
    return {"fabric": fabric, "workload": {"kind": "collective", "op": "all_reduce", "size": size, **how}}


def sending(fabric, *flows, **more):
    steps = [{"op": "send", "src": src, "dst": dst, "size": size} for src, dst, size in flows]
    return {"fabric": fabric, "workload": {"kind": "steps", "steps": steps}, **more}
