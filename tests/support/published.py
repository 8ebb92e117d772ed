"""Published measurements of real clusters, each as a scenario. measurements/README.md describes the tables."""

import csv
from pathlib import Path
from statistics import median
from typing import NamedTuple

import stepwire

TABLES = Path(__file__).parents[2] / "benchmarks" / "measurements"
LARGE_BYTES = 16 * 2**20
_FIBRE_MS_A_KM = 4.897e-3
_WORKLOAD_KEYS = (
    *("stack", "dtype", "gradient_dtype", "sequence", "global_batch", "micro_batch", "virtual_stages", "zero"),
    *("shard_group", "recompute", "sequence_parallel", "flash_attention", "schedule"),
)


class Published(NamedTuple):
    name: str
    scenario: dict
    time_s: float
    row: dict

    @property
    def source(self):
        return self.name.split("-")[0]

    @property
    def is_large(self):
        return self.row["bytes"] >= LARGE_BYTES

    def error(self):
        return predicted_s(self.scenario) / self.time_s - 1


def predicted_s(scenario):
    return stepwire.predict(scenario).summary["best"]["iteration_time_s"]


def rows(table):
    """Empty cells are left out."""
    listed = csv.DictReader((TABLES / f"{table}.csv").read_text().splitlines())
    return [{key: int(cell) if cell.isdecimal() else cell for key, cell in row.items() if cell} for row in listed]


def _fabric(row):
    """Rails under one spine. A round trip is that between two sites, or else that which netem added on every NIC."""
    servers = row["servers"]
    each = row["gpus_per_server"]
    sites = row.get("sites", 1)
    one_way_ms = float(row.get("round_trip_ms", 0)) / 2
    delay = f"{one_way_ms / 2} ms" if one_way_ms and sites == 1 else "1 us"
    rails = {
        "kind": "rail",
        "gpu": "a100" if row["gpu"] == "v100" else row["gpu"],
        "servers": servers // sites,
        "gpus_per_server": each,
        "nics_per_server": row.get("nics") or each,
        "nic": {"rate": f"{row.get('nic_gbps') or 400} Gb/s", "delay": delay},
        "spines": int(servers > 1 and each > 1),
    } | {key: row[key] for key in ("interconnect", "in_network") if key in row}
    if sites == 1:
        return rails
    long_haul = {"distance": f"{one_way_ms / _FIBRE_MS_A_KM:.1f} km", "rate": f"{row['long_haul_gbps']} Gb/s"}
    return {"kind": "sites", "sites": sites, "site": rails, "long_haul": long_haul}


def _even_layers(layers, stages):
    """Megatron's split. Where the layers do not divide, the embedding and the head each take a layer's place."""
    each = -(-layers // stages)
    ends = each - (each * stages - layers) // 2
    return [ends, *[each] * (stages - 2), ends]


def _job(row):
    model = {
        "model_type": row["family"],
        "hidden_size": row["hidden"],
        "intermediate_size": row["ffn"],
        "num_hidden_layers": row["layers"],
        "num_attention_heads": row["heads"],
        "num_key_value_heads": row["kv_heads"],
        "vocab_size": row["vocabulary"],
    }
    if "experts" in row:
        model |= {"num_local_experts": row["experts"], "num_experts_per_tok": row["top_k"]}
    if row["job"].startswith("dgxc-nemotron"):  # unlike GPT-3, whose family stands in for it
        model["tie_word_embeddings"] = False
    workload = {
        "kind": "llm",
        "model": model,
        "parallel": {kind: row[kind] for kind in ("dp", "tp", "pp", "cp", "ep")},
        "overlap": row.get("overlap", "").split(),
    } | {key: row[key] for key in _WORKLOAD_KEYS if key in row}
    if row["pp"] > 1:
        workload["layers"] = _even_layers(row["layers"], row["pp"])
    scenario = {"fabric": _fabric(row), "workload": workload}
    if row["job"].startswith("crosspipe"):  # its delays were added above NCCL
        scenario["nccl"] = "tuned"
    return Published(row["job"], scenario, float(row["step_s"]), row)


def steps():
    return [_job(row) for row in rows("steps")]


def collectives():
    cases = []
    for row in rows("collectives"):
        forced = {"algo": "ring", "proto": "ll128", "min_nchannels": 32} if row["test"].startswith("issue322") else {}
        for size_bytes, time_us in (point.split(":") for point in row["microseconds_by_bytes"].split()):
            workload = {"kind": "collective", "op": row["op"], "size": f"{size_bytes} B", "algorithm": row["library"]}
            scenario = {"fabric": _fabric(row), "workload": workload} | ({"nccl": forced} if forced else {})
            cases.append(Published(row["test"], scenario, float(time_us) / 1e6, row | {"bytes": int(size_bytes)}))
    return cases


def slowdowns():
    """Each job on a fast network, with the same job on slower ones."""
    cases = [_job(row) for row in rows("slowdowns")]
    controls = (case for case in cases if "control" not in case.row)
    return [(control, [case for case in cases if case.row.get("control") == control.name]) for control in controls]


def _with_compute(case, slowdown):
    fabric = case.scenario["fabric"]
    site = fabric.get("site", fabric)
    site = site | {"gpu": {"preset": site["gpu"], "compute_slowdown": slowdown}}
    return case._replace(scenario=case.scenario | {"fabric": fabric | {"site": site} if "site" in fabric else site})


def slowdown_errors(control, slower):
    """The GPU's speed is set so that the control takes its measured time, and the errors are then the network's."""
    usual, thrice = (_with_compute(control, slowdown).error() for slowdown in (1, 3))
    slowdown = 1 - 2 * usual / (thrice - usual)
    left = _with_compute(control, slowdown).error()
    return [(case, (1 + _with_compute(case, slowdown).error()) / (1 + left) - 1) for case in slower]


def median_size(errors):
    return median(map(abs, errors))
