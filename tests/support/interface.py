"""What a program can depend on. Run it as a script to print a release's snapshot, for tests/fixtures/releases/."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import typer
import yaml

import stepwire
from stepwire.testbed.cli.app import app


def _printed(*arguments):
    return subprocess.check_output([sys.executable, "-P", "-m", "stepwire", *arguments], text=True)


def _flags(command, path):
    yield from (f"{path} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield f"{path} {name}"
        yield from _flags(inner, f"{path} {name}")


def names():
    """Public names and their parameters, commands and their flags, and scenario keys."""
    found = set(_flags(typer.main.get_command(app), "stepwire"))
    for name in stepwire.__all__:
        found.add(name)
        if inspect.isfunction(getattr(stepwire, name)):
            found |= {f"{name}({each})" for each in inspect.signature(getattr(stepwire, name)).parameters}
    schema = json.loads(_printed("schema"))
    return found | {
        f"the key {key}" for each in (schema, *schema["$defs"].values()) for key in each.get("properties", ())
    }


def keys_in(data, path=""):
    """The path of every key in some JSON. Keys that hold a space are a job's own names."""
    if isinstance(data, list):
        return {key for each in data for key in keys_in(each, path)}
    items = [(name, each) for name, each in data.items() if " " not in name] if isinstance(data, dict) else ()
    return {key for name, each in items for key in (f"{path}.{name}", *keys_in(each, f"{path}.{name}"))}


def _example(name):
    """The example as a run of it would store it, and the keys of its prediction."""
    scenario = stepwire.load(name)
    stored = scenario.to_yaml().replace(str(Path(stepwire.__file__).parent), "/home/lab/stepwire/src/stepwire")
    stored = stored.replace(str(Path(stepwire.__file__).parents[2]), "/home/lab/stepwire")
    return {"scenario": yaml.safe_load(stored), "keys": sorted(keys_in(stepwire.predict(scenario).summary))}


if __name__ == "__main__":
    examples = [line.split()[0] for line in _printed("examples").splitlines()]
    print(json.dumps({"names": sorted(names()), "examples": {name: _example(name) for name in examples}}))
