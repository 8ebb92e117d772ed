"""Small profiles in torch.profiler's format, whose steps can be worked out by hand. Times are in microseconds."""

import gzip
import json
from itertools import count

MB = 10**6
NCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"


class Profile:
    def __init__(self, rank, ranks, clock=0, **info):
        self.info = {"backend": "nccl", "rank": rank, "world_size": ranks, **info}
        self.events = []
        self._clock = clock
        self._correlations = count(1)

    def event(self, category, name, start, duration, **args):
        where = {"pid": 1, "tid": args.get("stream", 1), "ts": self._clock + start, "dur": duration}
        self.events.append({"ph": "X", "cat": category, "name": name, **where, "args": args})

    def runtime(self, name, start, duration=0):
        correlation = next(self._correlations)
        self.event("cuda_runtime", name, start, duration, correlation=correlation)
        return correlation

    def kernel(self, launched, start, duration, stream=7, name="gemm", **args):
        correlation = self.runtime("cudaLaunchKernel", launched)
        self.event("kernel", name, start, duration, stream=stream, correlation=correlation, **args)

    def call(self, launched, start, duration, size_bytes=100 * MB, name="allreduce", members=None, stream=20, **more):
        members = members or list(range(self.info["world_size"]))
        described = {
            "Collective name": name,
            "In msg nelems": size_bytes // 4,
            "Out msg nelems": size_bytes // 4,
            "dtype": "Float",
            "Group size": len(members),
            "Process Group Name": str(stream),
            "Process Group Ranks": str(members),
        }
        self.kernel(launched, start, duration, stream, NCCL, **described | more)

    def step(self, start, duration, number=1):
        """It ends as the CPU has waited for the GPU."""
        self.event("user_annotation", f"ProfilerStep#{number}", start, duration)
        last_call = max(each["ts"] - self._clock for each in self.events if each["cat"] == "cuda_runtime")
        self.runtime("cudaDeviceSynchronize", last_call + 0.001, start + duration - last_call - 0.001)
        return self

    def text(self):
        return json.dumps({"schemaVersion": 1, "distributedInfo": self.info, "traceEvents": self.events})

    def write(self, folder, packed=False):
        folder.mkdir(exist_ok=True, parents=True)
        path = folder / f"rank{self.info['rank']}.pt.trace.json{'.gz' * packed}"
        path.write_bytes(gzip.compress(self.text().encode()) if packed else self.text().encode())
        return path


def serial(rank, ranks=4, compute=10_000, last_compute=10_000, clock=0):
    """Compute, an all-reduce of 3 ms once the last rank has come, and 2 ms more."""
    profile = Profile(rank, ranks, clock)
    profile.kernel(0, 0, compute)
    profile.call(1, compute, last_compute + 3000 - compute)
    profile.kernel(2, last_compute + 3000, 2000)
    return profile.step(0, last_compute + 5000)


def overlapped(rank):
    profile = Profile(rank, 4)
    for number in range(4):
        profile.kernel(2 * number, 5000 * number, 5000)
        profile.call(2 * number + 1, 5000 * (number + 1), 3000)
    profile.kernel(9, 23_000, 1000, name="adam")
    return profile.step(0, 24_000)


def slow_cpu(rank):
    profile = Profile(rank, 4)
    for number in range(1000):
        profile.kernel(20 * number, 20 * number, 5)
    profile.call(20_000, 20_000, 1000, size_bytes=100 * MB // 3)
    return profile.step(0, 21_000)


def _straggler(rank):
    return serial(rank, compute=14_000 if rank == 2 else 10_000, last_compute=14_000)


# Each rank's profile, a payload rate in Gb/s, and the step in ms. A ring of four takes 1.5 x its size / the rate.
CLOSED_FORMS = {
    "serial": (serial, 400, 15),
    "serial, slower": (serial, 100, 24),
    "overlap": (overlapped, 400, 24),
    "overlap, slower": (overlapped, 100, 54),
    "a straggler": (_straggler, 400, 19),
    "a straggler, faster": (_straggler, 800, 17.5),
    "clocks": (lambda rank: serial(rank, clock=3e6 * (rank == 1)), 400, 15),
    "a slow CPU": (slow_cpu, 400, 21),
}


def replay(trace, ranks=4, gbps=400, **more):
    fabric = {"kind": "rail", "servers": ranks, "gpus_per_server": 1, "nic": {"rate": f"{gbps} Gb/s", "delay": "0 s"}}
    return {"fabric": fabric, "workload": {"kind": "replay", "trace": str(trace), **more}}


def closed_form(name, folder, **more):
    """Its scenario, and its step in seconds."""
    profile_of, gbps, step_ms = CLOSED_FORMS[name]
    for rank in range(4):
        profile_of(rank).write(folder / name)
    return replay(folder / name, gbps=gbps, **more), step_ms / 1e3
