"""One collective at several sizes, in the terms of nccl-tests."""

from collections.abc import Mapping, Sequence
from typing import Any


def bus_factor(op: str, ranks: int) -> float:
    """busbw ÷ algbw.

    >>> bus_factor("all_reduce", 8), bus_factor("all_gather", 16), bus_factor("broadcast", 4)
    (1.75, 0.9375, 1.0)
    """
    return 1.0 if op == "broadcast" else (1 + (op == "all_reduce")) * (ranks - 1) / ranks


def size_row(op: str, ranks: int, size_bytes: int, time_s: float | None) -> dict[str, Any]:
    algbw = size_bytes / time_s if time_s else None
    busbw = algbw and algbw * bus_factor(op, ranks)
    return {"size_bytes": size_bytes, "time_s": time_s, "algbw_bytes_per_s": algbw, "busbw_bytes_per_s": busbw}


def size_table(rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """The titles, and a row for each size. GB is decimal."""
    measured = "verdict" in rows[0]
    table = [["size (B)", "time (us)", "algbw (GB/s)", "busbw (GB/s)", *["predicted (us)", "verdict"] * measured]]
    for row in rows:
        values = [(row["time_s"], 1e6), (row["algbw_bytes_per_s"], 1e-9), (row["busbw_bytes_per_s"], 1e-9)]
        values += [(row.get("predicted_s"), 1e6)] * measured
        cells = ("-" if value is None else f"{value * factor:.2f}" for value, factor in values)
        table.append([str(row["size_bytes"]), *cells, *[row.get("verdict", "")] * measured])
    return table
