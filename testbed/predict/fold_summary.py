"""What results say about a folded job."""

from stepwire.notices import doubts_in
from stepwire.results.figures import (
    Folded,
)
from stepwire.testbed.predict.manifest_parts import level_infos
from stepwire.testbed.predict.notices.folding import fold_doubts
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.scenario import Scenario


def _circuit_scale(scenario: Scenario, whole_bytes: float) -> float:
    """The whole job's bytes between servers ÷ the folded job's."""
    if not whole_bytes:
        return 0.0
    own_bytes = AlphaBeta(Paths(scenario.fabric)).tier_bytes(scenario.plan).get("circuit", 0)
    return whole_bytes / own_bytes if own_bytes else 0.0


def fold_summary(scenario: Scenario, time_s: float) -> Folded | None:
    if (folding := scenario.folding) is None:
        return None
    return {
        "ranks": scenario.ranks,
        "whole_ranks": folding.whole_fabric.gpus,
        "kept": folding.fold.ranks,
        "link_shares": folding.fold.link_shares,
        "levels": [
            {"name": each.name, "tier": each.tier, "rate_bps": each.rate_bps, "capacity_bps": each.capacity_bps}
            for each in level_infos(folding.whole_fabric, folding.whole_effects)
        ],
        "tier_bytes": folding.fold.tier_bytes,
        "circuit_scale": _circuit_scale(scenario, folding.fold.tier_bytes.get("circuit", 0)),
        "difference": folding.difference,
        "doubts": doubts_in(fold_doubts(scenario, time_s)),
    }
