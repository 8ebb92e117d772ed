"""A rough estimate of the memory that training needs on a GPU."""

from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel
from stepwire.workloads.kinds.llm.schedules import peak_in_flight

_ACTIVATION_VALUES = 17  # for each token, layer and unit of width (Korthikanti et al., 2022, without attention scores)


def gpu_memory_bytes(config: TrainingConfig, strategy: type[DataParallel]) -> float:
    """On the fullest GPU, with no activations recomputed. That GPU is in the first stage or the last."""
    pass_bytes = config.layers_per_chunk * _ACTIVATION_VALUES * config.activation_bytes / config.placement.degrees["tp"]
    return max(
        strategy.state_bytes(config, config.parts(stage)) + peak_in_flight(config.passes(stage)) * pass_bytes
        for stage in {0, config.stages - 1}
    )
