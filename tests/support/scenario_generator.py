"""Ordinary scenarios, drawn at random across every fabric, transport, algorithm, event and kind of planned workload.

`ordinary_scenario` takes any `random.Random`. The tests give it hypothesis's, which shrinks a failure, and the
benchmarks a seeded one. A few of its scenarios are refused, as a user's would be.
"""

from functools import partial

from tests.support.rarer_keys import add_rarer_keys

REDUCTIONS = ("all_reduce", "reduce_scatter", "all_gather")
_ANY_OP = ("ring", "direct", "auto", "gloo")
_REDUCTIONS_ONLY = ("two-way-ring", "halving-doubling", "tree", "channel-ring")
_BY_LEVEL = ("multi-ring", "hierarchical", "themis")
_SMALL_MODEL = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}
_EXPERTS = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}


def _link(random, rates=(100, 200, 400, 800)):
    return {"rate": f"{random.choice(rates)} Gb/s", "delay": f"{random.choice((0.5, 1, 2, 5))} us"}


def _size(random):
    return f"{random.choice((12, 24, 60, 96, 240, 600, 960))} MB"


def _two_factors(random, gpus):
    first = random.choice([n for n in range(2, gpus + 1) if gpus % n == 0])
    return first, gpus // first


def _servers(random, gpus):
    servers, each = _two_factors(random, gpus) if gpus > 1 else (1, 1)
    scale_up = {"scale_up": _link(random, (900, 1800, 3600))} if each > 1 else {}
    return {"servers": servers, "gpus_per_server": each, "nic": _link(random), **scale_up}


def _spines(random):
    return {"spines": random.randint(1, 3), "oversubscription": random.choice((1, 1, 2, 4))}


def _rail(random, gpus):
    return {"kind": "rail", **_servers(random, gpus), **(_spines(random) if random.random() < 0.4 else {})}


def _leaf_spine(random, gpus):
    leaves, each = _two_factors(random, gpus)
    return {"kind": "leaf-spine", "leaves": leaves, "gpus_per_leaf": each, "nic": _link(random), **_spines(random)}


def _clos(random, gpus):
    servers = _servers(random, gpus)
    sizes = {"tiers": random.choice((2, 3)), "radix": 16, "servers_per_leaf": random.choice((1, 2))}
    choices = {"oversubscription": random.choice((1, 1, 2)), "rail_optimised": random.random() < 0.4}
    return {"kind": "clos", **servers, **sizes, **choices}


def _railx(random, gpus):
    nodes, chips = _two_factors(random, gpus)
    grid = [size for size in _two_factors(random, nodes) if size > 1]
    topology = "torus" if {4, 6} & set(grid) or random.random() < 0.3 else "hyperx"
    inside = {"chips_per_node": chips, "node_link": _link(random, (900, 1800))} if chips > 1 else {}
    return {"kind": "railx", "nodes": grid, "topology": topology, "port": _link(random, (100, 200)), **inside}


def _dims(random, gpus):
    sizes = [size for size in _two_factors(random, gpus) if size > 1]
    shapes = "switch", "ring", "full"
    return {"kind": "dims", "dims": [{"shape": random.choice(shapes), "size": n, **_link(random)} for n in sizes]}


def _graph(random, gpus):
    """A tree of switches with the GPUs as its leaves, and sometimes one more link between switches."""
    names = [f"g{n}" for n in range(gpus)]
    switches = [f"s{n}" for n in range(random.randint(1, 3))]
    pairs = [(name, random.choice(switches)) for name in names]
    pairs += [(switches[n], random.choice(switches[:n])) for n in range(1, len(switches))]
    if len(switches) == 3 and random.random() < 0.5:
        pairs.append(tuple(random.sample(switches, 2)))
    links = [{"a": a, "b": b, **_link(random)} for a, b in pairs]
    return {"kind": "graph", "gpus": names, "switches": switches, "links": links}


def _ocs(random, gpus, shapes=("switch", "switch", "ring")):
    policy = random.choice(
        ("on-demand", "on-demand", "provisioned", "static", "static", "rotor", "bma", "r-bma", "stable")
    )
    switch_time = "100 us" if policy == "rotor" else random.choice(("100 us", "1 ms", "10 ms"))
    ocs = {"ports_per_gpu": random.choice((2, 2, 4)), "switch_time": switch_time, "policy": policy}
    fabric = {"kind": "ocs", **_servers(random, gpus), "ocs": ocs | ({"switches": 2} if random.random() < 0.15 else {})}
    if "bma" in policy or random.random() < (0.5 if policy == "static" else 0.25):
        fabric["packet"] = _link(random, (100, 200)) | {"shape": random.choice(shapes)}
        fabric |= (
            {"routing": random.choice(("mixed", "segregated"))} if policy == "static" and random.random() < 0.7 else {}
        )
    return fabric


def _sites(random, gpus):
    sites, each = _two_factors(random, gpus)
    if sites > 4:
        sites, each = (2, gpus // 2) if gpus % 2 == 0 else (sites, each)
    site = random.choice(
        (_rail, _rail, _leaf_spine, _clos, partial(_ocs, shapes=("switch",))) if each > 1 else (_rail,)
    )(random, each)
    capacity = {"wavelengths": random.randint(2, 4)} if random.random() < 0.5 else {"rate": _link(random)["rate"]}
    long_haul = {"distance": f"{random.choice((10, 40, 100, 400))} km", **capacity}
    topology = random.choice(("line", "ring", "mesh"))
    return {"kind": "sites", "sites": sites, "site": site, "topology": topology, "long_haul": long_haul}


def _collective(random, by_level):
    op = random.choice((*REDUCTIONS, "all_reduce", "all_to_all", "broadcast"))
    algorithms = ("ring", *_ANY_OP, *(_REDUCTIONS_ONLY + (_BY_LEVEL if by_level else ()) if op in REDUCTIONS else ()))
    algorithms += ("nccl", "in-network") if op == "all_reduce" else ("nccl",)
    chosen = {"op": op, "size": _size(random), "algorithm": random.choice(algorithms)}
    if chosen["algorithm"] in ("tree", "hierarchical", "themis", "auto", "in-network"):
        chosen["chunks"] = random.choice((1, 2, 4))
    return chosen


def _step(random, ranks, by_level):
    kind = random.choice(("compute", "collective", "collective", "groups", "send"))
    if kind == "compute":
        some = {"ranks": random.sample(range(ranks), random.randint(1, ranks))} if random.random() < 0.5 else {}
        return {"compute": f"{random.choice((1, 5, 20))} ms", **some}
    if kind == "send":
        src, dst = random.sample(range(ranks), 2)
        return {"op": "send", "src": src, "dst": dst, "size": _size(random)}
    if kind == "collective":
        return _collective(random, by_level)
    shuffled = random.sample(range(ranks), ranks)
    size = random.randint(2, ranks)
    groups = [sorted(shuffled[first : first + size]) for first in range(0, ranks - size + 1, size)]
    return _collective(random, by_level=False) | {"groups": groups}


def _steps(random, ranks, by_level):
    steps = [_step(random, ranks, by_level) for _ in range(random.randint(2, 4))]
    streams = random.choice((1, 1, 2))
    return {"kind": "steps", "steps": [step | {"stream": random.randrange(streams)} for step in steps]}


def _flows(random, ranks):
    if random.random() < 0.3:
        sizes = [_size(random), _size(random)]
        skew = random.choice((0, 1, 2))
        return {
            "kind": "traffic",
            "flows": 12,
            "size": sizes,
            "interval": "2 ms",
            "skew": skew,
            "shifts": random.randint(0, 1),
        }
    ends = (random.sample(range(ranks), 2) for _ in range(random.randint(2, 8)))
    start = lambda: f"{random.choice((0, 0, 1, 3))} ms"  # noqa: E731
    return {"kind": "flows", "flows": [{"src": a, "dst": b, "size": _size(random), "start": start()} for a, b in ends]}


def _llm(random, ranks):
    parallel = {}
    left = ranks
    for kind in random.sample(("tp", "pp", "ep"), 2):
        parallel[kind] = random.choice([n for n in (1, 2, 4) if left % n == 0])
        left //= parallel[kind]
    parallel |= {"dp": left, "sharded": left > 1 and random.random() < 0.3}
    return {
        "kind": "llm",
        "model": _SMALL_MODEL | (_EXPERTS if parallel.get("ep", 1) > 1 else {}),
        "parallel": parallel,
        "micro_batches": random.randint(1, 2),
        "buckets": random.randint(1, 2),
        "overlap": random.random() < 0.7,
        "scatter_gather": random.random() < 0.5,
    }


def _work(random, gpus, by_level):
    kind = random.choice(("collective", "collective", "collective", "steps", "steps", "flows", "llm", "jobs"))
    if kind == "jobs" and gpus >= 4:
        shuffled = random.sample(range(gpus), gpus)
        first = random.randint(2, gpus - 2)
        jobs = [
            {"ranks": sorted(ranks), "workload": {"kind": "collective", **_collective(random, by_level=False)}}
            | {"name": f"job{number}", "repeat": random.randint(1, 2), "start": f"{random.choice((0, 0, 2))} ms"}
            for number, ranks in enumerate((shuffled[:first], shuffled[first:]))
        ]
        return {"jobs": jobs}
    if kind == "steps":
        return {"workload": _steps(random, gpus, by_level)}
    if kind in ("flows", "llm"):
        return {"workload": (_flows if kind == "flows" else _llm)(random, gpus)}
    return {"workload": {"kind": "collective", **_collective(random, by_level)}}


def _some_link(random, fabric):
    """The two ends of one of the fabric's links, or nothing for the only link between two sites."""
    if fabric["kind"] == "graph":
        link = random.choice(fabric["links"])
        return [link["a"], link["b"]]
    if fabric["kind"] == "dims":
        return ["gpu0", "dim1_switch0" if fabric["dims"][0]["shape"] == "switch" else "gpu1"]
    far_ends = {
        "clos": ["leaf0", "spine0"],
        "railx": ["gpu0", "gpu1"],
        "rail": ["gpu0", "rail0"],
        "leaf-spine": ["leaf0", "spine0"],
        "ocs": ["gpu0", "ocs0"],
    }
    return far_ends.get(fabric["kind"], ["site0", "site1"])


def _event(random, scenario):
    fabric = scenario["fabric"]
    workload = scenario.get("workload", {})
    link = {"link": _some_link(random, fabric)}
    kinds = [
        {"kind": "degrade", **link, "rate": f"{random.choice((25, 50, 100))} Gb/s"},
        {"kind": "degrade", **link, "rate": f"{random.choice((25, 50, 100))} Gb/s"},
        {"kind": "degrade", **link, "delay": f"{random.choice((20, 200))} us"},
        {"kind": "jitter", **link, "jitter": "0.2 us"},
        random.choice(({"kind": "loss", **link, "loss": "0.5%"}, {"kind": "down", **link, "duration": "2 ms"})),
    ]
    if workload.get("kind") == "llm":
        kinds += [{"kind": "slow-rank", "rank": 1, "factor": random.choice((1.2, 2))}] * 3
    if fabric["kind"] == "sites":
        kinds.append({"kind": "cut", **link, "switch_time": "5 ms", "detour": fabric["long_haul"]["distance"]})
        kinds += [{"kind": "lost-wavelength", **link}] * 2 if "wavelengths" in fabric["long_haul"] else []
    when = {"iteration": random.randint(0, 1), "at": f"{random.choice((0, 0.5, 2))} ms"}
    return (
        when | ({"duration": f"{random.choice((1, 5, 20))} ms"} if random.random() < 0.5 else {}) | random.choice(kinds)
    )


def _as_really_run(random, workload):
    parallel = workload["parallel"]
    if parallel["dp"] % 2 == 0 and random.random() < 0.3:
        parallel |= {"dp": parallel["dp"] // 2, "cp": 2}
    if not parallel["sharded"]:
        workload["zero"] = random.randint(0, 2)
    if parallel.get("pp") == 2:
        workload["virtual_stages"] = random.randint(1, 2)
    workload["stack"] = random.choice(("megatron", "megatron-2022", "pytorch", "pytorch-compile"))
    workload["recompute"] = random.choice(("none", "selective", "full"))
    workload["overlap"] = random.sample(("dp", "tp"), random.randint(0, 2))


def _with_real_gpus(random, scenario):
    """Name the GPU, and leave most choices to its defaults."""
    servers = scenario["fabric"].get("site", scenario["fabric"])
    servers["gpu"] = random.choice(("a100", "h100", "h100", "gb200"))
    servers.pop("scale_up", None)
    if servers["kind"] != "ocs" and random.random() < 0.3:
        servers["in_network"] = random.choice(("none", "all"))
    if servers["kind"] == "rail" and "events" not in scenario and random.random() < 0.3:
        servers["nics_per_server"] = random.choice((1, 2 * servers["gpus_per_server"]))
    for workload in [each["workload"] for each in scenario.get("jobs", [scenario])]:
        for part in workload.get("steps", [workload]):
            if "algorithm" in part and random.random() < 0.8:
                del part["algorithm"]
                part.pop("chunks", None)
        if workload["kind"] == "llm":
            _as_really_run(random, workload)


def _unequal_or_changing(random, workload, fabric, gpus):
    if fabric.get("servers", 1) % 2 == 0 and random.random() < 0.3:
        replicas = workload["parallel"]["dp"] * workload["parallel"].get("ep", 1)
        workload |= {"gpu": ["h100", "a100"], "global_batch": replicas * (workload.pop("micro_batches") + 1)}
    elif gpus % 2 == 0 and random.random() < 0.15:
        workload["micro_batches"] *= 4
        workload["switch_to"] = {"tp": 2, "dp": gpus // 2}


def _uec(random):
    choices = {
        "trimming": (False,),
        "entropy": ("oblivious", "bitmap", "reps"),
        "queue": ("200 kB", "2 MB"),
        "base_round_trip": ("network", "path"),
        "queue_pairs": (2, "per-flow"),
    }
    return {"kind": "uec"} | {key: random.choice(values) for key, values in choices.items() if random.random() < 0.25}


def _roce(random):
    if random.random() < 0.15:
        return {"kind": "best-effort", "routing": random.choice(("ecmp", "spray"))}
    if random.random() < 0.3:
        return _uec(random)
    choices = {
        "congestion_control": ("none", "hpcc", "timely"),
        "dcqcn": ("connectx", "ns-3"),
        "near_source_feedback": (True,),
        "pfc": (False,),
        "routing": ("spray", "adaptive"),
        "recovery": ("selective",),
        "mtu": ("2048 B", "9000 B"),
        "switch_buffer": ("16 MiB", "1 GB"),
        "queue_pairs": (2, 4, "per-flow"),
        "ecn": ({"min": "150 kB", "max": "1500 kB", "probability": 1},),
        "window": ("bdp", "4 MB"),
    }
    return {"kind": "roce"} | {key: random.choice(values) for key, values in choices.items() if random.random() < 0.2}


def ordinary_scenario(random, most_gpus=8, roce_share=0.1, real_share=0.3):
    gpus = random.choice([n for n in (2, 3, 4, 4, 6, 6, 8, 8, 12, 16) if n <= most_gpus])
    fabric = random.choice((_rail, _leaf_spine, _clos, _dims, _railx, _graph, _ocs, _ocs, _sites))(random, gpus)
    scenario = {"fabric": fabric, **_work(random, gpus, fabric["kind"] != "graph"), "iterations": 1}
    on_circuits = "ocs" in fabric.get("site", fabric)
    if random.random() < 0.2:
        scenario |= {"events": [_event(random, scenario) for _ in range(random.randint(1, 2))], "iterations": 2}
    if random.random() < 0.08 and not on_circuits:
        src, dst = random.sample(range(gpus), 2)
        scenario["background"] = [{"src": src, "dst": dst, "rate": f"{random.choice((5, 10, 20))} Gb/s"}]
    if random.random() < 0.1 and fabric["kind"] == "sites":
        fabric["long_haul"] |= {"buffer": "200 MB"} | ({"ecn": "40 MB"} if random.random() < 0.5 else {})
    scenario["seed"] = random.randrange(100)
    if fabric["kind"] not in ("dims", "graph", "railx") and random.random() < real_share:
        _with_real_gpus(random, scenario)
    workload = scenario.get("workload", {})
    if workload.get("kind") == "llm":
        _unequal_or_changing(random, workload, fabric, gpus)
    if random.random() < 0.1:
        scenario["fold"] = True
    if random.random() < roce_share:
        scenario["transport"] = _roce(random)
    add_rarer_keys(random, scenario)
    return scenario
