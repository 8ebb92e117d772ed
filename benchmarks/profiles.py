"""Replays of torch.profiler's files: closed forms, real samples, and a file of 1 GB."""

import json
import tarfile

import stepwire
from benchmarks.table import Table
from tests.support.harness import SAMPLES, ms, run, scratch, timed
from tests.support.profiles import CLOSED_FORMS, Profile, closed_form, replay
from tests.support.real_gpus import best_s

_SAMPLES = {"nccl_data.json.gz": 2, "rank0.json.gz": 16, "sampled_rank-0.json.gz": 128, "dlrm_kineto": 8}


def profiles():
    table = Table("Profiles with closed forms (target: 1%)", "case", "right", "predicted", "emulated", "verdict")
    with scratch() as folder:
        for name in CLOSED_FORMS:
            scenario, right_s = closed_form(name, folder)
            outcome = run(scenario | {"iterations": 1}, "virtual")
            errors = [time_s / right_s - 1 for time_s in (best_s(scenario), outcome.time_s)]
            met = outcome.valid and max(map(abs, errors)) <= 0.01
            table.row(name, ms(right_s), *(f"{error:+.2%}" for error in errors), outcome.verdict, met=met)
        table = Table("Real profiles, with their recorded times (target: 3%)", "file", "step", "replayed")
        with tarfile.open(SAMPLES / "profiler/dlrm_kineto.tar.gz") as archive:
            archive.extractall(folder)
        for name, ranks in _SAMPLES.items():
            path = folder / name if (folder / name).exists() else SAMPLES / "profiler" / name
            summary = stepwire.predict(replay(path, ranks, collectives="recorded")).summary
            error = summary["best"]["iteration_time_s"] / summary["recorded"]["iteration_time_s"] - 1
            table.row(name, ms(summary["recorded"]["iteration_time_s"]), f"{error:+.1%}", met=abs(error) <= 0.03)


def _write_large(path, size_bytes):
    """Steps of 20,000 kernels and 100 calls. As in real files, each kernel has operators around its launch."""
    with path.open("w") as file:
        file.write('{"distributedInfo": {"rank": 0, "world_size": 4}, "traceEvents": [{}')
        profile = Profile(0, 4)
        number = 0
        while file.tell() < size_bytes:
            start = number * 1e6
            for at in range(0, 1_000_000, 50):
                for depth in range(3):
                    profile.event("cpu_op", "aten::mm", start + at + depth, 9, **{"Input Dims": [[4096, 4096]] * 2})
                profile.kernel(start + at, start + at, 40, name="sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128")
                if at % 10_000 == 0:
                    profile.call(start + at + 1, start + at + 40, 3000)
            file.write(", " + json.dumps(profile.step(start, 1e6, number).events)[1:-1])
            profile.events.clear()
            number += 1
        file.write("]}")


def large_profile():
    table = Table("A profile of 1 GB (targets: 2 minutes and 2 GB, and quick refusals)", "case", "time", "memory")
    with scratch() as folder:
        path = folder / "rank0.json"
        _write_large(path, 10**9)
        summary, wall_s, peak_bytes = timed("predict", replay(path))
        is_right = abs(summary["best"]["iteration_time_s"] - 1) < 0.01
        table.row(
            "read",
            f"{wall_s:.0f} s",
            f"{peak_bytes / 1e9:.2f} GB",
            met=is_right and wall_s <= 120 and peak_bytes <= 2e9,
        )
        for name, size_bytes in (("cut short", 9 * 10**8 + 3), ("over 4 GiB", 5 * 2**30)):
            with path.open("r+") as file:
                file.truncate(size_bytes)
            summary, wall_s, peak_bytes = timed("predict", replay(path))
            table.row(name, f"{wall_s:.1f} s", f"{peak_bytes / 1e9:.2f} GB", met=summary is None and wall_s <= 10)
