"""The figures in docs/figures.md: `.venv/bin/python -m benchmarks [NAME]...`, on a machine with nothing else to do."""

import sys
from functools import partial

from benchmarks import (
    baseline,
    busy_machine,
    captures_and_monitoring,
    circuit_policies,
    engines,
    experts,
    explanations,
    exported,
    folding_and_search,
    frameworks,
    generated,
    htsim,
    interruptions,
    lab_vm,
    large_jobs,
    many_ranks,
    models_against_runs,
    nccl,
    netem,
    other_simulators,
    preset_fit,
    profiles,
    progress,
    real_clusters,
    roce,
    run_costs,
    sites,
    start_up_and_growth,
    ten_times_the_size,
    themis,
    training,
    transports,
)
from benchmarks.table import Table

_PLAIN = (
    *(engines.circuits, engines.engines, engines.repeatability, engines.overload, engines.links, engines.speed),
    *(sites.distance, sites.optics, sites.far, sites.buffers, sites.cuts, themis.paper, themis.themis),
    *(training.layers, training.llama, training.switching, training.overlap, training.learning),
    *(
        captures_and_monitoring.captures,
        captures_and_monitoring.monitoring,
        other_simulators.astra,
        other_simulators.hpcc,
        models_against_runs.scales,
        models_against_runs.studies,
    ),
    *(
        start_up_and_growth.startup,
        start_up_and_growth.wide,
        start_up_and_growth.large,
        start_up_and_growth.predictions,
        start_up_and_growth.growth,
        start_up_and_growth.refusals,
        busy_machine.contention,
    ),
    *(interruptions.kills, interruptions.full_disk, ten_times_the_size.tenfold),
    *(run_costs.run_costs, progress.progress),
    *(generated.generated, generated.blind, real_clusters.real, real_clusters.calibration, real_clusters.real_emulated),
    generated.relations,
    *(preset_fit.fit_collectives, preset_fit.fit_training, preset_fit.slowdowns, preset_fit.fit_ranges),
    *(roce.roce_forms, roce.roce_ns3, roce.roce_losses, roce.roce_scales, roce.roce_speed, roce.roce_studies),
    roce.best_effort,
    *(transports.uec, transports.transport_closed_forms, transports.plug_ins),
    *(experts.schedules, experts.experts, experts.experts_on_circuits, experts.experts_emulated),
    *(profiles.profiles, profiles.large_profile),
    *(explanations.critical_paths, explanations.blamed_circuits, explanations.large_report),
    *(large_jobs.flow_speed, large_jobs.job_fcts, large_jobs.folded_packets),
    *(nccl.windows, nccl.sockets),
    *(many_ranks.ranks_1024, many_ranks.themis_1024, many_ranks.rings),
    *(
        folding_and_search.folding,
        folding_and_search.folded_405b,
        folding_and_search.layout_search,
        folding_and_search.changing,
    ),
    *(
        folding_and_search.fabric_study,
        circuit_policies.optical_systems,
        circuit_policies.railx_cost,
        circuit_policies.policy_study,
    ),
)
BENCHMARKS = {
    "live": partial(engines.accuracy, "live", 0.05),
    "virtual": partial(engines.accuracy, "virtual", 0.02),
    **{f"matrix-{engine}": partial(models_against_runs.matrix, engine) for engine in ("virtual", "live")},
    **{each.__name__.replace("_", "-"): each for each in _PLAIN},
}
# These run only when named. They need another checkout, a simulator, a framework, a VM or a kernel with netem.
ON_REQUEST = {
    "predict-speed": baseline.predict_speed,
    "data-plane-speed": baseline.data_plane_speed,
    "htsim-speed": htsim.htsim_speed,
    "run-speed": baseline.run_speed,
    "torchtitan": frameworks.torchtitan,
    "torchtitan-at-two-sites": frameworks.torchtitan_at_two_sites,
    "trainer": frameworks.trainer,
    "astra-sim-on-exports": exported.astra_sim_on_exports,
    "ns3-on-exports": exported.ns3_on_exports,
    "lab-vm": lab_vm.lab_vm,
    **{f"netem-{each.__name__}": each for each in netem.BENCHMARKS},
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(known := BENCHMARKS | ON_REQUEST):
        sys.exit(f"{', '.join(unknown)}: not a benchmark; use some of: {', '.join(known)}")
    for name in sys.argv[1:] or BENCHMARKS:
        known[name]()
    sys.exit(f"\n{Table.missed} targets missed" if Table.missed else 0)
