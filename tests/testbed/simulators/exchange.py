"""Small inputs in other tools' formats, and the ways in which people save them."""

import json

from hypothesis import strategies as st
from typer.testing import CliRunner

import stepwire
from stepwire.testbed.cli.app import app

TOPOLOGY = "6 1 4\n0\n0 1 100Gbps 0.001ms 0\n0 2 100Gbps 0.001ms 0\n0 3 100Gbps 0.001ms 0\n0 5 25Gbps 1000ns 0\n"
FLOWS = "3\n2 1 3 100 2000000 2\n3 1 3 100 2000000 2\n2 3 3 100 1000000 2.001\n"
NETWORK = "topology: [ Ring, Switch ]\nnpus_count: [ 2, 2 ]\nbandwidth: [ 100.0, 12.5 ]\nlatency: [ 500.0, 1000.0 ]\n"
LAYERS = (
    "DATA\n2\n"
    "first\t-1\t1000000\tNONE\t0\t2000000\tNONE\t0\t3000000\tALLREDUCE\t4194304\t0\n"
    "second\t-1\t4000000\tNONE\t0\t5000000\tNONE\t0\t6000000\tALLREDUCE\t8388608\t0\n"
)


def system(dims, **more):
    rings = {f"{op}-implementation": ["ring"] * dims for op in ("all-reduce", "all-gather", "reduce-scatter")}
    usual = {"preferred-dataset-splits": 1, "endpoint-delay": 0, "collective-optimization": "localBWAware"}
    return json.dumps(usual | rings | {key.replace("_", "-"): value for key, value in more.items()}, indent=1)


def _spreadsheet(text):
    """Semicolons and decimal commas."""
    rows = (line.split(",") if "," in line else line.split() for line in text.splitlines())
    return "".join(
        ";".join(cell.replace(".", ",") if cell[:1].isdigit() else cell for cell in row) + "\n" for row in rows
    )


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "title": lambda text: f"Results of Tuesday's run\n\n{text}".encode(),
    "log prefixes": lambda text: "".join(f"[1,0]<stdout>:{line}" for line in text.splitlines(True)).encode(),
    "upper case": lambda text: text.upper().encode(),
    "spreadsheet": lambda text: _spreadsheet(text).encode(),
}


@st.composite
def damaged(draw, whole):
    at, length = draw(st.integers(0, len(whole))), draw(st.integers(0, 12))
    odd = st.sampled_from([b"", b"-1", b"0", b"nan", b"1e999", b"9" * 30, b"\n", b"[]", b"{}", b"null", b",", b'"'])
    return whole[:at] + draw(odd | st.binary(max_size=4)) + whole[at + length :] * draw(st.sampled_from([1, 1, 1, 0]))


def files(folder, **texts):
    """As options: `--name path` for each."""
    for name, text in texts.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [each for name in texts for each in (f"--{name}", folder / name)]


def command(*arguments):
    """In this process. Returns its exit code and output, and raises what the command line would print."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.stdout


def imported(folder, *arguments):
    command("import", *arguments, "-o", folder / "imported.yaml", "--force")
    return stepwire.load(folder / "imported.yaml")


def predicted_s(scenario, model="flow"):
    return stepwire.predict(scenario, model=model).summary["predicted"][model.replace("-", "_")]["iteration_time_s"]
