"""The `explain` command."""

from typing import Annotated

import typer

import stepwire
from stepwire.testbed.cli.options import JsonOption, SetOption, overrides_of, print_json
from stepwire.testbed.cli.progress import progress


def explain(
    subjects: Annotated[
        list[str], typer.Argument(metavar="SCENARIO|RUN...", help="Scenarios or run folders. Several are compared.")
    ],
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say where an iteration's time goes, and what lifting each limit would save."""
    from stepwire.monitoring.views.causes import lifted_rows, why_each_is_slower
    from stepwire.results.critical_path import Explanations
    from stepwire.testbed.cli import display
    from stepwire.testbed.scenario.parsing.document import CommandLineOverrides

    with progress("explaining"):
        each = {name: stepwire.explain(name, CommandLineOverrides(overrides_of(settings))) for name in subjects}
    why = why_each_is_slower({name: path for name, one in each.items() if (path := one["critical_path"])})
    if as_json:
        several: Explanations = {"explained": list(each.values()), "sentences": why}
        print_json(several if len(each) > 1 else each[subjects[0]])
        return
    for sentence in why:
        display.out.print(f"{sentence}\n")
    for name, explanation in each.items():
        display.out.print(f"{name}: " + "\n".join(explanation["sentences"]) + "\n")
        display.fields(("doubt", doubt) for doubt in explanation["doubts"])
        if explanation["predicted_s"]:
            display.rows_of(lifted_rows(explanation["lifted"], explanation["predicted_s"]))
