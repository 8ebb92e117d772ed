"""RoCE: closed forms, ns-3's results, losslessness, repeatability, speed, and best-effort training."""

import time
from collections import defaultdict
from statistics import fmean

import stepwire
from benchmarks.table import Table
from stepwire.emulator.roce.data_plane import DataPlane
from stepwire.emulator.roce.timers import NEVER_PS
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.monitoring.run_folder.reader import Run
from stepwire.units import format_size
from tests.support import ns3_cases, roce_cases
from tests.support.fabrics import all_reduce
from tests.support.harness import ms, run, scratch, study
from tests.virtual.shared_boot import run_all

_LEAF_SPINE = {"kind": "leaf-spine", "leaves": 4, "gpus_per_leaf": 2, "spines": 4}
_NIC = {"rate": "400 Gb/s", "delay": "1 us"}


def flows_by_iteration(result):
    """Each flow as ns-3 gives it: its source, its bytes, and its FCT with the last ACK's way back."""
    recorded = Run(result.folder)
    flows = defaultdict(list)
    for flow in recorded.flows:
        plan = recorded.planned[flow.flow_id]
        flows[flow.iteration].append((plan.src, plan.bytes, flow.fct_s + plan.delay_s))
    return list(flows.values())


def measured_fcts(result):
    recorded = Run(result.folder)
    return [(recorded.planned[flow.flow_id].src, flow.fct_s) for flow in recorded.flows]


def roce_forms():
    forms = roce_cases.closed_forms()
    table = Table(
        "Closed forms, emulated (target: 1%, and 3% for the victim)", "case", "closed form", "virtual", "live"
    )
    for name, form in forms.items():
        errors = []
        met = True
        for engine in ("virtual", "live"):
            with scratch() as folder:
                result = stepwire.run(form.scenario, out=folder / "run", engine=engine)
                error = roce_cases.fct_of(form, measured_fcts(result)) / form.fct_s - 1
            errors.append(f"{error:+.2%}" + ("" if result.verdict == "valid" else f", {result.verdict}"))
            met &= engine == "live" or (abs(error) < form.tolerance and result.verdict == "valid")
        table.row(name, ms(form.fct_s), *errors, met=met)


def roce_ns3():
    expected = ns3_cases.ns3_expected()
    scenarios = {case: ns3_cases.ns3_scenarios()[case] for case in expected}
    title = "ns-3's cases, imported and emulated in virtual time: the median of three iterations, against ns-3's median"
    table = Table(title, "case", "figure", "ns-3", "difference", "target")
    with scratch() as folder:
        for case, result in run_all(scenarios, folder, {}).items():
            found = ns3_cases.ns3_figures(flows_by_iteration(result))
            for figure, right_s in expected[case].items():
                error = found[figure] / right_s - 1
                allowed = ns3_cases.ns3_tolerance(scenarios[case], figure)
                met = abs(error) < allowed and result.verdict == "valid" and not result.summary["drops"]
                table.row(case, figure, ms(right_s), f"{error:+.2%}", f"{allowed:.0%}", met=met)


def roce_losses():
    lossy = _LEAF_SPINE | {"nic": _NIC, "uplink": {"loss": "0.5%"}}
    cases = {
        "32 to 1, PFC alone": (roce_cases.incast(32, 10_000), False),
        "80 km, with just enough headroom": (roce_cases.long_link(200_000, 10_008_000), False),
        "80 km, with half of it": (roce_cases.long_link(200_000, 5_000_000), True),
    }
    for routing, recovery in (("spray", "selective"), ("adaptive", "selective"), ("ecmp", "go-back-n")):
        transport = {"kind": "roce", "routing": routing, "recovery": recovery}
        cases[f"all-reduce, 0.5% loss, {routing}, {recovery}"] = (
            all_reduce(lossy, "256 MB") | {"transport": transport},
            True,
        )
    table = Table(
        "Losses. Every rank checks its result byte for byte", "case", "pauses", "dropped", "sent again", "verdict"
    )
    with scratch() as folder:
        for name, result in run_all({name: case[0] for name, case in cases.items()}, folder, {}).items():
            summary = result.summary
            log = (result.folder / "logs" / "rank-0.log").read_text()
            counts = summary["roce"]["pauses"], summary["drops"], summary["retransmits"]
            met = result.verdict == "valid" and bool(summary["drops"]) == cases[name][1] and "not checked" not in log
            table.row(name, *map("{:,}".format, counts), result.verdict, met=met)


def roce_scales():
    cases = {
        case: ns3_cases.ns3_scenarios()[case] for case in ("victim-pfc", "incast-dcqcn", "victim-dcqcn", "stagger")
    }
    cases["roce-experts"] = "roce-experts"
    columns = "case", "byte factors", "mean iteration", "difference", "a repeat's counts", "its FCTs differ by"
    table = Table("Two byte factors (target: 2%), and a repeat in another boot (target: identical)", *columns)
    for name, scenario in cases.items():
        results = []
        with scratch() as folder:
            for number, factor in enumerate((4096, 1024, 4096)):
                loaded = stepwire.load(scenario, {"scale.bytes": factor})
                results.append(stepwire.run(loaded, out=folder / str(number), engine="virtual"))
                assert results[-1].verdict != "failed", results[-1].summary["reasons"]
            first, _, again = (sorted(measured_fcts(each)) for each in results)
        first_s, finer_s, _ = (each.summary["iteration_time_s"]["mean"] for each in results)
        apart_s = max(abs(a[1] - b[1]) for a, b in zip(first, again, strict=True))
        same = roce_cases.counts_of(results[0]) == roce_cases.counts_of(results[2])
        met = abs(finer_s / first_s - 1) < 0.02 and same and all(each.verdict == "valid" for each in results)
        shown = (
            ms(first_s),
            f"{finer_s / first_s - 1:+.3%}",
            "identical" if same else "differ",
            f"{apart_s * 1e9:.1f} ns",
        )
        table.row(name, "4,096 and 1,024", *shown, met=met)


def roce_speed():
    """ns-3 acknowledges every packet, so the first three do too."""
    experts = stepwire.load("roce-experts", {"transport.routing": "spray"})
    cases = {
        "8 to 1": stepwire.load(roce_cases.incast(8, 100_000, congestion_control="dcqcn", switch_buffer="4 MiB")),
        "victim": stepwire.load(roce_cases.victim(200_000, congestion_control="dcqcn", switch_buffer="4 MiB")),
        "64 to 1": stepwire.load(roce_cases.incast(64, 10_000, congestion_control="dcqcn")),
        "all-to-all on 16 GPUs, ECMP": stepwire.load("roce-experts"),
        "the same, sprayed": experts,
    }
    table = Table(
        "The data plane alone, with PFC and DCQCN (target: 3 million)",
        "case",
        "pauses",
        "marks",
        "packet-hops a second",
    )
    for name, scenario in cases.items():
        everyone = [(a, b, 2**23) for a in range(scenario.ranks) for b in range(scenario.ranks) if a != b]
        flows = [(f.src, f.dst, f.size) for f in getattr(scenario.settings.workload, "flows", ())] or everyone
        rates = []
        for _ in range(5):
            plane = DataPlane(data_plane_of(scenario.transport))
            start_s = time.process_time()
            for src, dst, size_bytes in flows:
                plane.post((src, dst, 0), size_bytes, None)
            plane.run(NEVER_PS)
            rates.append(sum(port.wire.data_packets for port in plane.ports) / (time.process_time() - start_s))
        counts = sum(port.pauses for port in plane.ports), sum(port.marks for port in plane.ports)
        table.row(
            name, *map("{:,}".format, counts), f"{sorted(rates)[2] / 1e6:.1f} million", met=sorted(rates)[2] > 3e6
        )


def best_effort():
    columns = (
        "transport",
        "loss on each link",
        "delivered",
        "mean iteration",
        "training loss in steps 11 to 20",
        "in 31 to 40",
        "verdict",
    )
    table = Table("40 steps of `train` on 4 ranks", *columns)
    reliable = {"kind": "roce", "recovery": "selective"}
    for loss in ("0%", "1%", "20%"):
        for name, transport, hadamard in (
            ("RoCE, selective", reliable, False),
            ("best-effort", "best-effort", False),
            ("best-effort, Hadamard", "best-effort", True),
        ):
            scenario = stepwire.load("best-effort").settings.model_dump(mode="json", exclude_none=True)
            scenario["fabric"]["nic"]["loss"] = loss
            scenario["workload"]["hadamard"] = hadamard
            outcome = run(scenario | {"transport": transport, "iterations": 40}, "virtual")
            losses = [float(row["loss"]) for row in outcome.losses]
            trained = f"{fmean(losses[-30:-20]):.3f}", f"{fmean(losses[-10:]):.3f}"
            shown = f"{outcome.summary['roce']['delivered']:.2%}", ms(outcome.summary["iteration_time_s"]["mean"])
            table.row(
                name,
                loss,
                *shown,
                *trained,
                " ".join((outcome.verdict, *outcome.summary["reasons"])),
                met=outcome.valid,
            )


def roce_studies():
    for name in ("victim", "spraying", "pfc-distance"):
        findings = study(name, "virtual")
        table = Table(f"The study {name}", "point", "mean iteration", "pauses", "marks", "dropped", "peak queue")
        for point in findings["points"]:
            where = ", ".join(str(point[key]) for key in findings["keys"]) + f", seed {point['seed']}"
            counts = map("{:,}".format, (point["pauses"], point["marks"], point["drops"]))
            peak = format_size(float(f"{point['peak_queue_bytes']:.3g}"))
            table.row(where, ms(point["iteration_time_s"]), *counts, peak, met=point["verdict"] == "valid")
