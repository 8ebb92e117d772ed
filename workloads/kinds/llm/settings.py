"""The `llm` workload: from its keys to a plan."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from stepwire.errors import SettingError, under
from stepwire.notices import Notice, note
from stepwire.workloads.algorithms.settings import point_to_point
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.configuring import check_size, compute_times, configured
from stepwire.workloads.kinds.llm.job import TrainingJob
from stepwire.workloads.kinds.llm.keys import LayoutSwitchSettings, LlmKeys
from stepwire.workloads.kinds.llm.memory import OPTIMIZER_BYTES, PARAMETER_BYTES
from stepwire.workloads.kinds.llm.pipeline import tasks
from stepwire.workloads.kinds.llm.replicas import GpuKind, Replicas, in_blocks
from stepwire.workloads.kinds.llm.resharding import transfer_tasks, transfers
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Plan, Training

NOTHING_TO_MOVE = "every GPU already has the state that it needs there"


class LlmSettings(LlmKeys, WorkloadSettings):
    real_defaults: ClassVar[dict[str, object]] = {"algorithm": "nccl", "stack": "megatron", "gpu": None}

    def build(self, cluster: Cluster) -> Plan:
        return self._switch(cluster, self.switch_to) if self.switch_to else self._plan(cluster, bool(self.merge))

    def before_and_after(self, ranks: int) -> "tuple[LlmSettings, LlmSettings]":
        """The job in its first layout and in that of `switch_to`, with the same global batch."""
        layout = self.switch_to
        assert layout
        changes = {
            "parallel": layout.parallel,
            "placement": layout.placement or self.placement,
            "global_batch": None if layout.micro_batches else self.sequences(ranks),
            "micro_batches": layout.micro_batches,
            "layers": layout.layers,
            "virtual_stages": self.chunks_with(layout.parallel.pp),
        }
        before = self.model_copy(update={"switch_to": None})
        return before, before.model_copy(update=changes)

    def _switch(self, cluster: Cluster, layout: LayoutSwitchSettings) -> Plan:
        before, after = self.before_and_after(cluster.ranks)
        old = before.job(cluster)
        with under("switch_to"):
            new = after.job(cluster)
            moved_bytes = OPTIMIZER_BYTES + (PARAMETER_BYTES if layout.weights else 0)
            new_config = new.pipelines[0][0]
            sequences = after.sequences(cluster.ranks)
            wanted = before.sequences(cluster.ranks)
            if sequences != wanted:
                raise SettingError("micro_batches", f"they make a global batch of {sequences}; keep it at {wanted}")
        sizes = transfers(old.pipelines[0][0], new_config, cluster, moved_bytes)
        if not sizes:
            raise SettingError("switch_to", f"{NOTHING_TO_MOVE}; remove it")
        scope = "An iteration here is the change of layout alone. Forming the new groups is left out."
        notices = (
            note("layout-switch", scope, "workload.switch_to"),
            *old.memory_warning("the model"),
            *new.memory_warning("in the layout of `switch_to`, the model"),
        )
        sends = transfer_tasks(sizes, point_to_point(self.algorithm))
        return Plan(cluster.ranks, tuple(sends), self.model.parameters, notices=notices)

    def simpler(self, cluster: Cluster) -> Plan | None:
        undecided = self.merge is None and self.switch_to is None
        return self._plan(cluster, True) if undecided and self.config(cluster, None).merged else None

    def config(self, cluster: Cluster, merged: bool | None) -> TrainingConfig:
        return configured(self, cluster, merged)

    def job(
        self, cluster: Cluster, merged: bool | None = None, slowdowns: Mapping[int, float] | None = None
    ) -> TrainingJob:
        """A global batch is shared out to suit the GPUs, and any ranks that are slowed by these factors."""
        config = self.config(cluster, self.merge if merged is None else merged)
        gpus = list(dict.fromkeys(self.gpus))
        check_size(self, config)
        kinds = [
            GpuKind(compute_times(self, gpu, cluster, config.batch) if n else config.times, own.memory if own else None)
            for n, (gpu, own) in enumerate((gpu, gpu or cluster.gpu) for gpu in gpus)
        ]
        servers = list(dict.fromkeys(cluster.server_of))
        kind_of = dict(
            zip(servers, in_blocks(list(map(gpus.index, self.gpus)), len(servers), "gpu", "servers"), strict=True)
        )
        replicas = Replicas(config, kinds, [kind_of[server] for server in cluster.server_of])
        given = self.micro_batches if isinstance(self.micro_batches, tuple) else (config.micro_batches,)
        return TrainingJob(config, replicas, self.layers, None if self.global_batch else given, slowdowns or {})

    def _plan(self, cluster: Cluster, merged: bool | None) -> Plan:
        job = self.job(cluster, merged)
        return Plan(
            cluster.ranks,
            tasks(job.pipelines),
            self.model.parameters,
            training=Training(job.sequences * self.sequence, self.sync_every, self.train_tokens),
            notices=(*job.notices(), *self._notices(job.config, cluster)),
            memory_bytes=job.memory.needed_bytes,
        )

    def _notices(self, config: TrainingConfig, cluster: Cluster) -> Iterator[Notice]:
        batch = config.batch
        if cluster.gpu and (self.gpu or self.layer_times):
            key = "layer_times" if self.layer_times else "gpu"
            text = f"Compute times come from the workload's `{key}`, and not from `fabric.gpu`."
            yield note("own-compute-times", text, f"workload.{key}")
        if config.stack and not config.times.optimizer_s:
            yield note("no-optimizer", "Compute is not timed by kernel here, so the optimizer's step takes no time.")
        if self.sync_every > 1:
            text = f"The iteration is a step that syncs between sites, as one in {self.sync_every} does."
            yield note("syncing-step", text, "workload.sync_every")
        if self.dispatch == "deepep" and batch.ep > 1 and not self.dispatch_dtype and self.dtype != "fp8":
            text = "DeepEP dispatches tokens in FP8 here. If the job's stay in 16 bits, set `dispatch_dtype: bf16`."
            yield note("fp8-dispatch", text, "workload.dispatch_dtype")
        is_whole = self.scatter_gather is None and not config.scatter_gather
        if is_whole and not config.stack and config.stages > 1 and batch.tp > 1:
            text = (
                "Each tensor-parallel rank sends the whole activation down the pipeline. With `sequence_parallel` or "
                f"`scatter_gather`, each sends 1/{batch.tp}. That matters where the pipeline crosses a slow link."
            )
            yield note("whole-activations", text, "workload.scatter_gather")
