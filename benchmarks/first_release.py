"""The first release, from git's history, beside today's: what was written against it must still work."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.table import Table
from tests.support.harness import STEPWIRE, scratch, stepwire

COMMIT = "ebd9cf651683f38d4f3eb168d70f603ad29139e8"


@contextmanager
def first_release():
    """Yields the command. That release is pure Python, and today's dependencies serve it."""
    with scratch() as folder:
        archive = subprocess.run(
            ["git", "archive", COMMIT], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True
        )
        subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=folder, check=True)
        yield "env", f"PYTHONPATH={folder / 'src'}", sys.executable, "-P", "-m", "stepwire"


# Prints what a program can depend on: public names and their parameters, commands and their flags, and scenario keys.
_SURFACE = """
import inspect, json, typer, stepwire
from stepwire.testbed.cli.app import app

def flags(command, path):
    yield from (f"{path} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield f"{path} {name}"
        yield from flags(inner, f"{path} {name}")

found = list(flags(typer.main.get_command(app), "stepwire"))
for name in stepwire.__all__:
    found.append(name)
    if name != "Scenario" and not name.endswith("Error"):
        found += [f"{name}({each})" for each in inspect.signature(getattr(stepwire, name)).parameters]
print(json.dumps(found))
"""


def _output(*argv, cwd=None):
    return subprocess.run(
        argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, check=True
    ).stdout


def _keys(data, path=""):
    """The path of every key in some JSON."""
    if isinstance(data, list):
        return {key for each in data for key in _keys(each, path)}
    items = data.items() if isinstance(data, dict) else ()
    return {key for name, each in items for key in (f"{path}.{name}", *_keys(each, f"{path}.{name}"))}


def lost_from_the_interface(earlier):
    then, now = (set(json.loads(_output(*python, "-c", _SURFACE))) for python in (earlier[:-2], [sys.executable]))
    for found, command in ((then, earlier), (now, [STEPWIRE])):
        schema = json.loads(_output(*command, "schema"))
        found |= {
            f"the key {key}" for each in (schema, *schema["$defs"].values()) for key in each.get("properties", ())
        }
    return len(then), sorted(then - now)


def lost_from_an_example(earlier, name, folder):
    """The keys of `predict --json` that today's release no longer gives for an example as it was then."""
    path = folder / f"{name}.yaml"
    path.write_text(_output(*earlier, "examples", name))
    then, now = (_keys(json.loads(_output(*command, "predict", path, "--json"))) for command in (earlier, [STEPWIRE]))
    return sorted(then - now)


def _lost_from_a_run(earlier, name, folder):
    out = folder / name
    _output(*earlier, "run", name, "--engine", "virtual", "--set", "iterations=2", "--out", out)
    stored = {path.name: path.read_bytes() for path in out.glob("*.*") if path.name != "report.html"}
    stepwire("report", out)
    stepwire("check", out / "scenario.yaml", "--engine", "virtual")
    return [file for file, data in stored.items() if not _still_holds(out / file, data)]


def _still_holds(path, data):
    """A table may gain columns, and a summary keys."""
    if path.suffix == ".csv":
        rows = zip(data.splitlines(), path.read_bytes().splitlines(), strict=True)
        return all(now.startswith(then) for then, now in rows)
    return (
        _keys(json.loads(data)) <= _keys(json.loads(path.read_text()))
        if path.suffix == ".json"
        else path.read_bytes() == data
    )


def compatibility():
    table = Table("What was written against the first release", "what", "tried", "lost")

    def row(what, count, lost):
        table.row(what, str(count), ", ".join(lost) or "nothing", met=not lost)

    with first_release() as earlier, scratch() as folder:
        row("names, parameters, commands, flags and keys", *lost_from_the_interface(earlier))
        names = re.findall(r"^[a-z\d-]+", _output(*earlier, "examples"), re.MULTILINE)
        lost = [f"{name}{key}" for name in names for key in lost_from_an_example(earlier, name, folder)]
        row("its examples, predicted", len(names), lost)
        _output(*earlier, "kernel", "build")
        runs = "ring-all-reduce", "circuits", "fibre-cut", "shared-link"
        row(
            "its run folders",
            len(runs),
            [f"{name}/{file}" for name in runs for file in _lost_from_a_run(earlier, name, folder)],
        )
        sweep = "sweep", "incast", "--vary", "seed=1,2", "--engine", "virtual", "--out", folder / "sweep", "--json"
        then, now = (json.loads(_output(*command, *sweep)) for command in (earlier, [STEPWIRE]))
        gone = [point["folder"] for point in then["points"] if not Path(point["folder"], "summary.json").exists()]
        row("its sweep, run again", 1, sorted(_keys(then) - _keys(now)) + gone)
        manual = _output("git", "show", f"{COMMIT}:docs/commands.md", cwd=Path(__file__).parents[1])
        program = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
        row(
            "its manual's program",
            1,
            [] if "valid" in _output(sys.executable, "-c", program, cwd=folder) else ["its run"],
        )
