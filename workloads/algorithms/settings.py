"""The keys by which a workload chooses its algorithm."""

from collections.abc import Container
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from stepwire.errors import SettingError
from stepwire.settings import Settings
from stepwire.users_code import function_or
from stepwire.workloads.algorithms.catalogue import ALGORITHMS
from stepwire.workloads.plan.tasks import Key, Tuning


def _known(name: str, info: ValidationInfo) -> str:
    offered = (spec.name for spec in ALGORITHMS.values() if spec.is_offered)
    return function_or((*offered, "auto"), "an algorithm", name, info)


AlgorithmName = Annotated[str, AfterValidator(_known)]


def point_to_point(algorithm: str) -> str:
    """The algorithm for the sends and all-to-alls that a workload issues beside collectives of this algorithm."""
    return "nccl" if algorithm == "nccl" else "direct"


class TuningSettings(Settings):
    chunks: Annotated[int, Field(ge=1, le=4096)] | None = None
    chunk_order: Literal["fifo", "smallest-first"] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None

    def tuning(self, used: Container[str], key: Key = ()) -> Tuning:
        """The tuning that was given. Raises `SettingError` for a key that none of the algorithms in use takes."""
        for name in Tuning._fields:
            takers = [spec.name for spec in ALGORITHMS.values() if name in spec.tuning_keys]
            if any(ALGORITHMS[taker].auto_max_ranks for taker in takers):
                takers.append("auto")
            if getattr(self, name) and not any(taker in used for taker in takers):
                raise SettingError((*key, name), f"it is only for {', '.join(takers)}; remove it, or use one")
        return Tuning(self.chunks, self.chunk_order, self.channels)
