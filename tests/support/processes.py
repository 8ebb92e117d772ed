"""Watching processes from outside."""

import time
from contextlib import suppress
from pathlib import Path


def wait_until(condition, what, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def processes():
    """Each living process's name and parent."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            head, _, tail = stat.read_text().rpartition(")")
            state, parent = tail.split()[:2]
            if state != "Z":
                found[int(stat.parent.name)] = head.partition("(")[2], int(parent)
    return found


def descendants(pid):
    """By id, with their names."""
    everyone = processes()
    family = {pid: ""}
    while born := {p: name for p, (name, parent) in everyone.items() if parent in family and p not in family}:
        family |= born
    del family[pid]
    return family


def memory_bytes(pids):
    """With each shared page counted once among them."""
    total = 0
    for pid in pids:
        with suppress(OSError, StopIteration):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            total += next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
    return total
