"""Ultra Ethernet, HPCC and plug-ins: the consortium's results, closed forms, and what a plug-in costs."""

import re
import time

import stepwire
from benchmarks.roce import measured_fcts
from benchmarks.table import Table
from tests.support.command import ROOT
from tests.support.harness import ms, scratch
from tests.support.ns3_cases import ns3_scenarios
from tests.support.roce_cases import incast
from tests.support.transport_forms import PLUG_INS, transport_forms
from tests.support.uec_cases import CASES, uec_errors, uec_scenario
from tests.virtual.shared_boot import run_all

_MOST_EMULATED = 64


def uec():
    title = "uet-htsim's cases: how far outside the range of its seeds (targets: 5% for the mean, 10% for the longest)"
    table = Table(title, "case", "by", "mean FCT", "longest", "repeats", "its median")
    emulated = {case: row for case, row in CASES.items() if row["leaves"] * row["hosts_per_leaf"] <= _MOST_EMULATED}
    with scratch() as folder:
        results = run_all({case: uec_scenario(row) for case, row in emulated.items()}, folder, {})
        for case, row in CASES.items():
            result = results.get(case)
            if result and result.verdict != "valid":  # `run` tries again with a larger time factor
                result = stepwire.run(uec_scenario(row), out=folder / case, engine="virtual")
            if result:
                method = f"virtual time, {result.verdict} at attempt {result.summary['attempt']}"
                fcts_s = [fct_s for _, fct_s in measured_fcts(result)]
                repeats = result.summary["retransmits"]
            else:
                method = "packet model"
                prediction = stepwire.predict(uec_scenario(row), model="packet")
                fcts_s = [flow.fct_s for flow in prediction.flows]
                repeats = prediction.summary["predicted"]["packet"]["roce"]["retransmits"]
            mean, longest = uec_errors(row, fcts_s).values()
            met = abs(mean) < 0.05 and abs(longest) < 0.10 and (result is None or result.verdict == "valid")
            table.row(case, method, f"{mean:+.1%}", f"{longest:+.1%}", f"{repeats:,}", f"{row['repeats']:,}", met=met)


def transport_closed_forms():
    forms = transport_forms()
    table = Table("Closed forms, emulated in virtual time (target: 2%)", "case", "closed form", "measured", "error")
    with scratch() as folder:
        for name, result in run_all({name: form.scenario for name, form in forms.items()}, folder, {}).items():
            form = forms[name]
            found = form.figure([fct_s for _, fct_s in measured_fcts(result)], result.summary["roce"])
            error = found / form.right - 1
            met = abs(error) < 0.02 and result.verdict == "valid"
            table.row(name, f"{form.right:.5g}", f"{found:.5g}", f"{error:+.2%}", met=met)


def plug_ins():
    table = Table("Plug-ins beside the built-in schemes, by the packet model", "case", "iteration", "same", "costs")
    own_dcqcn = f"{PLUG_INS}/dcqcn_plug_in.py:Dcqcn"
    cases = {name: (each, own_dcqcn) for name, each in ns3_scenarios().items() if "dcqcn" in str(each["transport"])}
    with scratch() as folder:
        example = re.search(r"```python\n(.*?)```", (ROOT / "docs/plug-ins.md").read_text(), re.DOTALL)[1]
        (folder / "timely.py").write_text(example)
        cases["TIMELY, 8 to 1"] = incast(8, 50_000, congestion_control="timely"), f"{folder}/timely.py:Timely"
        for name, (scenario, own) in cases.items():
            found = []
            took_s = []
            for overrides in ({}, {"transport.congestion_control": own}):
                start_s = time.process_time()
                prediction = stepwire.predict(stepwire.load(scenario, overrides), model="packet")
                took_s.append(time.process_time() - start_s)
                found.append((prediction.summary["predicted"]["packet"], prediction.flows))
            is_same = found[0] == found[1]
            cells = ms(found[0][0]["iteration_time_s"]), str(is_same), f"{took_s[1] / took_s[0]:.1f} times"
            table.row(name, *cells, met=is_same)
