"""One collective at several sizes, in the terms of nccl-tests."""

from collections.abc import Sequence

from stepwire.results.figures import (
    SizeRow,
)


def bus_factor(op: str, ranks: int) -> float:
    """busbw ÷ algbw.

    >>> bus_factor("all_reduce", 8), bus_factor("all_gather", 16), bus_factor("broadcast", 4)
    (1.75, 0.9375, 1.0)
    """
    if op == "broadcast":
        return 1.0
    passes = 2 if op == "all_reduce" else 1
    return passes * (ranks - 1) / ranks


def size_row(op: str, ranks: int, size_bytes: int, time_s: float | None) -> SizeRow:
    algbw = size_bytes / time_s if time_s else None
    busbw = algbw and algbw * bus_factor(op, ranks)
    return {"size_bytes": size_bytes, "time_s": time_s, "algbw_bytes_per_s": algbw, "busbw_bytes_per_s": busbw}


def size_doubts(rows: Sequence[SizeRow]) -> list[str]:
    return [f"At {row['size_bytes']:,} B: {doubt}" for row in rows for doubt in row.get("doubts", ())]


def size_table(rows: Sequence[SizeRow]) -> list[list[str]]:
    """A header, and a row for each size. GB is decimal."""
    measured = "verdict" in rows[0]

    def cell(value: float | None, factor: float) -> str:
        return "-" if value is None else f"{value * factor:.2f}"

    table = [["size (B)", "time (us)", "algbw (GB/s)", "busbw (GB/s)"]]
    if measured:
        table[0] += ["predicted (us)", "verdict"]
    for row in rows:
        rates = cell(row["algbw_bytes_per_s"], 1e-9), cell(row["busbw_bytes_per_s"], 1e-9)
        table.append([str(row["size_bytes"]), cell(row["time_s"], 1e6), *rates])
        if measured:
            table[-1] += [cell(row["predicted_s"], 1e6), row["verdict"]]
    return table
