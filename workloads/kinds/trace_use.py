"""How a trace becomes a plan on some cluster. Scripts and replays share this."""

from abc import abstractmethod
from dataclasses import replace
from typing import Literal

from pydantic import TypeAdapter

from stepwire.errors import SettingError
from stepwire.gpus import GpuProfile
from stepwire.notices import note, warning
from stepwire.settings import Settings
from stepwire.workloads.algorithms.catalogue import algorithm_named
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.plan.tasks import Cluster, Collective, Plan, Task, Tuning
from stepwire.workloads.trace.trace import Trace, TracedCompute
from stepwire.workloads.transformer.compute import Gpu, GpuSettings

_H200: GpuSettings = TypeAdapter(Gpu).validate_python("h200")
_BARRIER_BYTES = 4  # on GPUs, PyTorch's barrier is an all-reduce of one value


class ChargedSettings(Settings):
    compute: Literal["measured", "flops"] | None = None
    gpu: Gpu | None = None

    def flop_s(self, cluster: Cluster, usual: float | None) -> float | None:
        if self.compute == "measured" and self.gpu:
            raise SettingError("gpu", "measured compute is charged to no GPU; remove it, or use compute: flops")
        if self.compute == "flops" or self.gpu:
            fabrics = GpuSettings(peak_tflops=cluster.gpu.peak_tflops) if cluster.gpu else _H200
            return (self.gpu or fabrics).flop_s
        return None if self.compute else usual


class TraceSettings(TuningSettings, ChargedSettings):
    algorithm: AlgorithmName | None = None  # by default NCCL on real GPUs, and otherwise each call's own

    @abstractmethod
    def trace_on(self, cluster: Cluster) -> Trace:
        """With as many ranks as the cluster has."""

    def plan_from(self, trace: Trace, cluster: Cluster) -> Plan:
        has_kernels = any(isinstance(task, TracedCompute) and task.kernels for task in trace.tasks)
        plan = self._by_kernel(trace, cluster) if has_kernels else self._by_flops(trace, cluster)
        tuning = self.tuning([self.algorithm] if self.algorithm else [])
        return replace(plan, tasks=tuple(self._with_algorithm(task, tuning, cluster) for task in plan.tasks))

    def _by_flops(self, trace: Trace, cluster: Cluster) -> Plan:
        flop_s = self.flop_s(cluster, trace.flop_s)
        if flop_s is None and trace.flop_s is not None:
            raise SettingError("compute", "the script's compute was charged by FLOPs, and not measured; remove this")
        computes = [task for task in trace.tasks if isinstance(task, TracedCompute) and task.op == "compute"]
        if flop_s is not None and any(task.flops is None for task in computes):
            raise SettingError("gpu" if self.gpu else "compute", "this trace has times, and no FLOPs; remove this")
        return trace.plan(lambda task: None if flop_s is None or task.flops is None else task.flops * flop_s)

    def _by_kernel(self, trace: Trace, cluster: Cluster) -> Plan:
        if self.compute == "measured":
            raise SettingError("compute", "fake tensors take no time that could be measured; remove this")
        gpu = self.gpu.profile if self.gpu else cluster.gpu or GpuProfile.named("h200")
        if self.compute == "flops" or gpu is None:
            flop_s = self.flop_s(cluster, None) or 0.0
            return trace.plan(lambda task: task.kernels.flops * flop_s if task.kernels else None)
        plan = trace.plan(lambda task: task.kernels.time_s(gpu, trace.ranks) if task.kernels else None)
        notices = list(plan.notices)
        if not (self.gpu or cluster.gpu):
            notices.append(note("assumed-gpu", "Kernels are timed on an H200. `fabric.gpu` names another.", "fabric"))
        if trace.memory_bytes and trace.memory_bytes > gpu.memory:
            sizes = f"{trace.memory_bytes / 2**30:,.0f} GiB at once, and a GPU has {gpu.memory / 2**30:,.0f}"
            notices.append(warning("too-little-memory", f"its tensors need {sizes}.", "workload"))
        return replace(plan, notices=tuple(notices))

    def _with_algorithm(self, task: Task, tuning: Tuning, cluster: Cluster) -> Task:
        if not isinstance(task, Collective):
            return task
        name = self.algorithm
        if name is None and task.algorithm == "gloo" and cluster.gpu:
            name = "nccl"
        elif name is None and task.algorithm == "nccl" and not cluster.gpu:
            name = "direct" if task.op == "all_to_all" else "ring"
        if name is None:
            return task
        if task.op == "send" and name not in ("gloo", "nccl"):
            name = "direct"
        if task.op == "barrier" and name == "nccl":
            task = replace(task, op="all_reduce", size_bytes=_BARRIER_BYTES)
        if task.op in algorithm_named(name).operations:
            return replace(task, algorithm=name, tuning=tuning)
        return replace(task, algorithm="direct") if task.algorithm == "nccl" and not cluster.gpu else task
