"""The utilisation of each level of a fabric. The measurement and the models use the same definition."""

from collections.abc import Mapping, Sequence

from stepwire.monitoring.run_folder.schema import LevelInfo
from stepwire.results.figures import (
    Folded,
    Utilisation,
)


def utilisation(levels: Sequence[LevelInfo], tier_bytes: Mapping[str, float], time_s: float) -> Utilisation:
    """What each level's links carried ÷ what they could have. The mean weighs each by a GPU's rate there."""
    shares = {level.name: 8 * tier_bytes.get(level.tier, 0) / (level.capacity_bps * time_s) for level in levels}
    mean = sum(shares[level.name] * level.rate_bps for level in levels) / sum(level.rate_bps for level in levels)
    return {"mean": mean, "levels": shares}


def whole_job_utilisation(folded: Folded, carried: Mapping[str, float], time_s: float) -> Utilisation | None:
    """A folded job leaves out links and whole tiers, so this is from the bytes that the whole job sends.

    Only a policy knows what crosses circuits. There, the folded job's `carried` bytes are scaled up.
    """
    levels = [LevelInfo(**level) for level in folded["levels"]]
    by_policy = {"circuit": carried.get("circuit", 0) * folded["circuit_scale"]}
    return utilisation(levels, folded["tier_bytes"] | by_policy, time_s) if levels else None
