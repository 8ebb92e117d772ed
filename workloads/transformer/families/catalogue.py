"""The families, by `model_type`."""

from stepwire.workloads.transformer.families.deepseek import DeepseekV2, DeepseekV3
from stepwire.workloads.transformer.families.family import Family
from stepwire.workloads.transformer.families.gemma3 import Gemma3
from stepwire.workloads.transformer.families.glm4_moe import Glm4Moe
from stepwire.workloads.transformer.families.gpt2 import Gpt2
from stepwire.workloads.transformer.families.gpt_oss import GptOss
from stepwire.workloads.transformer.families.llama import Llama
from stepwire.workloads.transformer.families.llama4 import Llama4
from stepwire.workloads.transformer.families.mistral import Mistral, Mixtral
from stepwire.workloads.transformer.families.qwen2 import Qwen2, Qwen2Moe
from stepwire.workloads.transformer.families.qwen3 import Qwen3, Qwen3Moe

_LISTED = (
    Gpt2,
    Llama,
    Mistral,
    Mixtral,
    Qwen2,
    Qwen2Moe,
    Qwen3,
    Qwen3Moe,
    DeepseekV2,
    DeepseekV3,
    Llama4,
    GptOss,
    Glm4Moe,
    Gemma3,
)
FAMILIES: dict[str, type[Family]] = {family.name: family for family in _LISTED}
