"""GPU profiles: what a real GPU, its links and NCCL achieve. docs/real-clusters.md gives each figure's source."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from stepwire.errors import SettingError
from stepwire.interconnects import Factor, KnownInterconnect, NetworkConstants
from stepwire.settings import MAX_GPUS, Rate, Share, Size, Time, first_problem, suggest

InNetwork = Literal["none", "scale-up", "all"]
_MAX_PROFILE_BYTES = 2**20

_A100 = {
    "compute_capability": 80,
    "peak_tflops": 312,
    "fp8_tflops": 312,
    "memory": "80 GiB",
    "memory_bandwidth": "1.6 TB/s",
    "matmul_efficiency": 0.896,
    "attention_efficiency": 0.6,
    "flash_2_efficiency": 0.58,
    "scale_up_rate": "300 GB/s",
    "scale_up_efficiency": 0.774,
    "nccl_startup": "3.9 us",
    "nccl_ll_bandwidth": "87.7 GB/s",
}
_H100 = {
    "compute_capability": 90,
    "peak_tflops": 989,
    "fp8_tflops": 1979,
    "memory": "80 GiB",
    "memory_bandwidth": "2.9 TB/s",
    "matmul_efficiency": 0.73,
    "attention_efficiency": 0.58,
    "flash_2_efficiency": 0.22,
    "scale_up_rate": "450 GB/s",
    "scale_up_efficiency": 0.806,
    "nvls_efficiency": 0.844,
    "nccl_startup": "2.4 us",
    "nccl_ll_bandwidth": "141 GB/s",
}
_B200 = {
    "compute_capability": 100,
    "peak_tflops": 2250,
    "fp8_tflops": 4500,
    "memory": "179 GiB",
    "memory_bandwidth": "6.6 TB/s",
    "matmul_efficiency": 0.65,
    "attention_efficiency": 0.45,
    "flash_2_efficiency": 0.12,
    "scale_up_rate": "900 GB/s",
    "scale_up_efficiency": 0.747,
    "nvls_efficiency": 0.759,
    "nccl_startup": "3.8 us",
    "nccl_ll_bandwidth": "282 GB/s",
}
_GB200 = {
    "peak_tflops": 2500,
    "fp8_tflops": 5000,
    "memory": "185 GiB",
    "nvls_efficiency": 0.654,
    "nccl_nics": 9,
}
PRESETS: dict[str, dict[str, Any]] = {
    "a100": _A100,
    "a100-40gb": _A100 | {"memory": "40 GiB", "memory_bandwidth": "1.35 TB/s"},
    "h100": _H100,
    "h100-500w": _H100 | {"memory": "95 GiB", "memory_bandwidth": "2.1 TB/s", "compute_slowdown": 1.13},
    "h800": _H100 | {"scale_up_rate": "200 GB/s"},
    "h200": _H100 | {"memory": "140 GiB", "memory_bandwidth": "4 TB/s"},
    "b200": _H100 | _B200,
    "gb200": _H100 | _B200 | _GB200,
}


class GpuProfile(NetworkConstants):
    """One kind of GPU in its server. A key that is left out comes from the preset, or from the interconnect."""

    preset: str
    interconnect: KnownInterconnect | None = None  # the only one that its network constants hold for
    compute_capability: int = Field(ge=80, le=100, multiple_of=10)  # which chooses among NCCL's tables
    peak_tflops: float = Field(ge=0.001)  # dense, in 16 bits
    fp8_tflops: float = Field(ge=0.001)
    memory: Size
    memory_bandwidth: Rate  # that a memory-bound kernel reaches
    matmul_efficiency: Share  # of the peak, for a large matmul at the power limit
    attention_efficiency: Share  # of the peak, for the vendor's fused attention
    flash_2_efficiency: Share  # the same for FlashAttention-2
    kernel_launch: Time = 5e-6
    compute_slowdown: Annotated[float, Field(ge=0.01, le=100)] = 1.0  # on every kernel, as from a lower power limit
    speed_spread: Annotated[float, Field(ge=0, le=0.2)] = 0.011  # between GPUs, as a standard deviation
    scale_up_rate: Rate  # the line rate in each direction
    scale_up_delay: Time = 250e-9
    scale_up_efficiency: Share  # payload, as a share of the line rate
    nvls_efficiency: Share | None = None  # of the payload rate, where the scale-up switch can reduce
    nccl_startup: Time  # beyond the base latency in NCCL's tuner
    nccl_scale_up_latency: Factor = 1.04  # times the tuner's latency for a hop
    nccl_ramp: Factor = 0.54  # how slowly the rate rises with the size
    nvls_ramp: Factor = 0.68  # the same for NVLS
    nccl_send_efficiency: Share = 0.95  # of the payload rate, for sends and all-to-all on NVLink
    nccl_nics: Annotated[float, Field(ge=1, le=MAX_GPUS)] = 16  # the most of a server's that one ring or tree drives
    nccl_ll_bandwidth: Rate  # the most that the LL protocol moves inside a server

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        name = str(given.get("preset", "")).lower()
        if name not in PRESETS:
            problem = f'"{name}" is not a GPU preset' if name else "missing; a profile starts from a preset"
            raise SettingError("preset", f"{problem}; {suggest(name, PRESETS)}")
        return PRESETS[name] | given | {"preset": name}

    @property
    def is_its_preset(self) -> bool:
        return self == self.named(self.preset)

    @classmethod
    def named(cls, preset: str) -> "GpuProfile":
        return cls.model_validate({"preset": preset})


def _read_profile(path: Path) -> GpuProfile:
    if path.stat().st_size > _MAX_PROFILE_BYTES:
        raise ValueError(f"{path} is too large to be a GPU profile; name the file that `stepwire calibrate` wrote")
    try:
        return GpuProfile.model_validate(yaml.safe_load(path.read_bytes()))
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as YAML ({' '.join(str(error).split())}); correct it") from None
    except ValidationError as error:
        raise ValueError(f"{path}: {first_problem(error, 'profile')}") from None


def _preset_or_file(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, list):
        raise ValueError(
            "the links and NCCL are those of one GPU; name it here, and list each server's in workload.gpu"
        )
    if not isinstance(given, str):
        return given
    if given.lower() in PRESETS:
        return {"preset": given}
    path = (info.context or {}).get("folder", Path()) / Path(given).expanduser()
    if not path.is_file():
        raise ValueError(f'"{given}" is not a GPU preset, and there is no file {path}; {suggest(given, PRESETS)}')
    return _read_profile(path)


RealGpu = Annotated[GpuProfile, BeforeValidator(_preset_or_file)]
