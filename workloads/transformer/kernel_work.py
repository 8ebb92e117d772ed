"""What some recorded kernels ask of a GPU, and how long a given GPU takes for it."""

from dataclasses import astuple, dataclass
from operator import add
from typing import Annotated

from pydantic import Field

from stepwire.gpus import GpuProfile
from stepwire.workloads.transformer.kernels import FP8_EFFICIENCY, slowest_of

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_FP32_TFLOPS = {80: 19.5, 90: 67.0, 100: 75.0}  # without tensor cores, by compute capability, from the data sheets
_CUDNN_FROM = 90  # the compute capability from which PyTorch prefers cuDNN's attention to FlashAttention-2


@dataclass(frozen=True)
class KernelWork:
    """Amounts add up, and none depends on the GPU. All but the last two are FLOPs."""

    matmul_fp8: Amount = 0.0
    matmul_16_bit: Amount = 0.0
    matmul_tf32: Amount = 0.0
    matmul_fp32: Amount = 0.0
    attention: Amount = 0.0  # by whichever fused kernel PyTorch picks
    flash_2: Amount = 0.0  # attention by FlashAttention-2, or by a kernel that is about as fast
    memory_bytes: Amount = 0.0
    launches: Amount = 0.0

    def __add__(self, other: "KernelWork") -> "KernelWork":
        return KernelWork(*map(add, vars(self).values(), vars(other).values()))

    @property
    def flops(self) -> float:
        return float(sum(astuple(self)[:-2]))

    def time_s(self, gpu: GpuProfile, gpus: int) -> float:
        """As for an `llm`, a kernel's arithmetic, memory traffic and launch add up. `gpus` are the whole job's."""
        peak = gpu.peak_tflops * 1e12
        fp8_peak = max(FP8_EFFICIENCY * gpu.fp8_tflops * 1e12, peak)
        at_peak_s = (self.matmul_16_bit + 2 * self.matmul_tf32) / peak + self.matmul_fp8 / fp8_peak
        at_peak_s += self.matmul_fp32 / (_FP32_TFLOPS[gpu.compute_capability] * 1e12)
        preferred = gpu.attention_efficiency if gpu.compute_capability >= _CUDNN_FROM else gpu.flash_2_efficiency
        attention_s = (self.attention / preferred + self.flash_2 / gpu.flash_2_efficiency) / peak
        moving_s = 8 * self.memory_bytes / gpu.memory_bandwidth
        own_s = at_peak_s / gpu.matmul_efficiency + attention_s + moving_s + self.launches * gpu.kernel_launch
        return own_s * gpu.compute_slowdown * slowest_of(gpus, gpu.speed_spread)
