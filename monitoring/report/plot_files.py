"""Saves plots into a folder, each beside its data."""

from collections.abc import Iterable
from pathlib import Path

from stepwire.errors import InputError
from stepwire.monitoring.report.drawing import Plot
from stepwire.monitoring.run_folder.files import write_atomically
from stepwire.monitoring.run_folder.outputs import PLOT_MARK, check_plots_folder, check_unnamed

_FIX = "name another folder with --plots, or move it"


def save_plots(plots: Iterable[Plot], folder: Path, kind: str) -> None:
    """Nothing is written if a file in the way is not an earlier plot or its data."""
    check_plots_folder(folder)
    drawn = {plot.name: plot.drawn(kind, is_for_a_file=True) for plot in plots}
    for name, (_, data) in drawn.items():
        table = folder / f"{name}.csv"
        check_unnamed(folder / f"{name}.{kind}", PLOT_MARK, _FIX)
        check_unnamed(table, data.splitlines()[0].encode(), _FIX)
        if table.exists() and not any(table.with_suffix(suffix).exists() for suffix in (".svg", ".png")):
            raise InputError(f"{table} belongs to no plot here, and would be replaced; {_FIX}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, (picture, data) in drawn.items():
        write_atomically(folder / f"{name}.{kind}", picture)
        write_atomically(folder / f"{name}.csv", data)
