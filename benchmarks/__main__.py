"""The figures in docs/figures.md: `.venv/bin/python -m benchmarks [NAME]...`, on a machine with nothing else to do."""

import sys
from functools import partial

from benchmarks import (
    accuracy,
    baseline,
    basics,
    design,
    first_release,
    generated,
    interruptions,
    lab_vm,
    many_ranks,
    nccl,
    netem,
    optical,
    preset_fit,
    real_clusters,
    roce,
    run_costs,
    scheduling,
    sites,
    size,
    tenfold,
    training,
    trust,
    validating,
    watching,
)
from benchmarks.harness import Table

_PLAIN = (
    *(basics.circuits, basics.engines, basics.repeatability, basics.overload, basics.links, basics.speed),
    *(sites.distance, sites.optics, sites.far, sites.buffers, sites.cuts, scheduling.paper, scheduling.themis),
    *(training.layers, training.llama, training.switching, training.overlap, training.learning),
    *(watching.captures, watching.monitoring, validating.astra, validating.hpcc, accuracy.scales, accuracy.studies),
    *(
        size.startup,
        size.wide,
        size.large,
        size.predictions,
        size.growth,
        size.refusals,
        trust.contention,
    ),
    *(interruptions.kills, interruptions.full_disk, tenfold.tenfold, first_release.compatibility),
    run_costs.run_costs,
    *(generated.generated, generated.blind, real_clusters.real, real_clusters.calibration, real_clusters.real_emulated),
    generated.relations,
    *(preset_fit.fit_collectives, preset_fit.fit_training, preset_fit.slowdowns, preset_fit.fit_ranges),
    *(roce.roce_forms, roce.roce_ns3, roce.roce_losses, roce.roce_scales, roce.roce_speed, roce.roce_studies),
    roce.best_effort,
    *(nccl.windows, nccl.sockets),
    *(many_ranks.ranks_1024, many_ranks.themis_1024, many_ranks.ring_speed_up, many_ranks.live_speed_up),
    *(design.folding, design.folded_405b, design.flow_speed, design.layout_search, design.changing),
    *(design.fabric_study, optical.optical_systems, optical.railx_cost, optical.policy_study),
)
BENCHMARKS = {
    "live": partial(basics.accuracy, "live", 0.05),
    "virtual": partial(basics.accuracy, "virtual", 0.02),
    **{f"matrix-{engine}": partial(accuracy.matrix, engine) for engine in ("virtual", "live")},
    **{each.__name__.replace("_", "-"): each for each in _PLAIN},
}
# These run only when named. They need another checkout, a VM, or a kernel with netem, such as that VM's.
ON_REQUEST = {
    "predict-speed": baseline.predict_speed,
    "lab-vm": lab_vm.lab_vm,
    **{f"netem-{each.__name__}": each for each in netem.BENCHMARKS},
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(known := BENCHMARKS | ON_REQUEST):
        sys.exit(f"{', '.join(unknown)}: not a benchmark; use some of: {', '.join(known)}")
    for name in sys.argv[1:] or BENCHMARKS:
        known[name]()
    sys.exit(f"\n{Table.missed} targets missed" if Table.missed else 0)
