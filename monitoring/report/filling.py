"""Fills a page's template. Every value is escaped unless the template says otherwise."""

import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from stepwire import units
from stepwire.monitoring.views.hardware import format_cost, format_power, hardware_table
from stepwire.monitoring.views.sentences import (
    accuracy_phrase,
    export_lines,
    ranks_phrase,
    switch_phrase,
    tuning_phrase,
)

_FORMATS: dict[str, Callable[[Any], str]] = {
    "time": units.format_time,
    "share": "{:.2%}".format,
    "error": "{:+.1%}".format,
    "decibels": "{:.2f} dB".format,
    "rate": units.format_rate,
    "cost": format_cost,
    "power": format_power,
    "size": units.format_decimal_size,
}


def _prose(text: str) -> Markup:
    """A terminal message as HTML, with its `keys` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _script(name: str) -> Markup:
    return Markup(files(__package__).joinpath("scripts", name).read_text(encoding="utf-8"))


def fill(template: str, **values: object) -> str:
    loader = PackageLoader("stepwire.monitoring.report", ".")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    for name, show in _FORMATS.items():
        jinja.filters[name] = lambda value, show=show: "–" if value is None else show(value)
    jinja.filters |= {"prose": _prose, "hardware_table": hardware_table, "ranks_phrase": ranks_phrase}
    jinja.filters["switch_phrase"] = switch_phrase
    jinja.filters["accuracy_phrase"] = accuracy_phrase
    jinja.filters["tuning_phrase"] = tuning_phrase
    jinja.filters["export_lines"] = export_lines
    return jinja.get_template(f"templates/{template}").render(script=_script, **values)
