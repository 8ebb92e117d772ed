"""Runs points on a Ray cluster, and brings their run folders back."""

import io
import logging
import os
import shutil
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from stepwire.errors import PrerequisiteError, RunError
from stepwire.monitoring.run_folder.files import SCENARIO
from stepwire.temporary import temporary_folder
from stepwire.testbed.tools.sweeps.shipping import Files, files_of, unpack, with_files_moved
from stepwire.testbed.tools.sweeps.worker import PointSpec, measure

WorkerSlot = Callable[[PointSpec, Path], str]  # runs one point at a time
_RETRIES = 3  # after a worker or a node has died


def _packed(spec: PointSpec, files: Files) -> tuple[str, bytes]:
    """Run one point on the cluster, and return any problem with the zipped run folder."""
    with temporary_folder() as scratch:
        folder = scratch / "run"
        folder.mkdir()
        moved = unpack(files, scratch)
        problem = measure(spec._replace(scenario=with_files_moved(spec.scenario, moved)), folder)
        for stored in folder.rglob(SCENARIO):
            stored.write_text(with_files_moved(stored.read_text(), {new: old for old, new in moved.items()}))
        return problem, Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()


def _remotely(task: Any, spec: PointSpec, folder: Path) -> str:
    import zipfile

    import ray

    try:
        problem, data = ray.get(task.remote(spec, files_of(spec.scenario)))
    except ray.exceptions.RayError as error:
        return f"Ray could not run it: {str(error).strip().splitlines()[-1]}"
    # So that a folder is there whole or not at all.
    with temporary_folder(folder.parent) as scratch:
        arriving = scratch / "run"
        zipfile.ZipFile(io.BytesIO(data)).extractall(arriving)
        if arriving.exists():
            arriving.rename(folder)
    return str(problem)


def _check_reachable(address: str) -> None:
    """Fail quickly if nothing listens at the address. Ray itself would keep trying for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if port.isdecimal():
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


@contextmanager
def _connected(address: str) -> Iterator[list[dict[str, Any]]]:
    """The cluster's nodes that have a processor."""
    try:
        import ray
    except ImportError:
        raise PrerequisiteError("--ray needs Ray; run: pip install 'stepwire[ray]'") from None
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    no_cluster = f"--ray: no cluster answers at {address}"
    try:
        _check_reachable(address)
    except (OSError, OverflowError) as error:
        raise PrerequisiteError(f"{no_cluster} ({error}); start one: ray start --head") from None
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray has several kinds, and some of its own
        fix = (
            "check that a cluster runs there, that every machine has the same versions of Ray and Python, and any "
            "token. A ray:// address needs: pip install 'ray[client]'"
        )
        raise PrerequisiteError(f"--ray: Ray could not join the cluster at {address} ({error}); {fix}") from None
    try:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        if not nodes:
            raise PrerequisiteError(f"--ray: no node at {address} has a CPU; add one with: ray start --address")
        yield nodes
    finally:
        ray.shutdown()


@contextmanager
def cluster_slots(address: str, engine: str) -> Iterator[list[WorkerSlot]]:
    """One worker slot for each core of the cluster, or for live runs one for each machine."""
    with _connected(address) as nodes:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        task = ray.remote(_packed)
        slots: list[WorkerSlot] = []
        for node in {node["NodeManagerHostname"]: node for node in nodes}.values() if engine == "live" else nodes:
            near = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            slot = partial(_remotely, task.options(num_cpus=1, max_retries=_RETRIES, scheduling_strategy=near))
            slots += [slot] * (1 if engine == "live" else int(node["Resources"]["CPU"]))
        yield slots


@contextmanager
def cluster_map(
    address: str, function: Callable[[Any], Any]
) -> Iterator[tuple[Callable[[Sequence[Any]], list[Any]], int]]:
    """A function that applies this one to several items side by side, and the cluster's cores."""
    with _connected(address) as nodes:
        import ray

        task = ray.remote(function).options(num_cpus=1, max_retries=_RETRIES)

        def each(items: Sequence[Any]) -> list[Any]:
            try:
                return list(ray.get([task.remote(item) for item in items]))
            except ray.exceptions.RayError as error:
                raise RunError(f"Ray could not run it: {str(error).strip().splitlines()[-1]}") from None

        yield each, sum(int(node["Resources"]["CPU"]) for node in nodes)
