"""The `monitor` command, and `run --monitor`."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from stepwire.errors import InputError, PrerequisiteError

PORT = 9464
LOOPBACK = "127.0.0.1"
PortOption = Annotated[
    int, typer.Option(min=1, max=65533, help="Of the live page and /metrics. Prometheus has the next.")
]
GrafanaOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Set up this Grafana, with the token in GRAFANA_TOKEN, and annotate it."),
]
MonitorOption = Annotated[bool, typer.Option("--monitor", help="Serve the live page and Prometheus meanwhile.")]
CaptureOption = Annotated[
    list[str] | None,
    typer.Option(metavar="LINK", help="Write a pcap of a link, like gpu0,rail0, or of a node's. May be repeated."),
]


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def monitor(
    runs: Annotated[Path, typer.Option(help="The folder that holds run folders.")] = Path("runs"),
    port: PortOption = PORT,
    grafana: GrafanaOption = None,
    host: Annotated[str, typer.Option(help="Where to listen. 0.0.0.0 lets anyone in, with no password.")] = LOOPBACK,
    prometheus_port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: the port after]")] = None,
    local_grafana: Annotated[bool, typer.Option(help="Start the installed Grafana, unless --grafana is given.")] = True,
    provision: Annotated[Path | None, typer.Option(help="Only write Grafana's provisioning files here.")] = None,
) -> None:
    """Watch runs on a live page, in Prometheus and in Grafana."""
    from stepwire.monitoring.grafana import provisioning
    from stepwire.monitoring.grafana.client import Grafana
    from stepwire.testbed.run.monitor import Addresses, Monitor

    addresses = Addresses(host, port, prometheus_port)
    client = Grafana(grafana) if grafana else None
    if provision:
        provisioning.provision(provision, addresses.prometheus_url)
        return
    if runs.exists() and not runs.is_dir():
        raise InputError(f"--runs: {runs} is not a folder; name the one that holds your run folders")
    with Monitor(runs, None, addresses, _say).running(client, local_grafana and not client):
        _say(f"following {runs}/; Ctrl-C stops it")
        while True:
            time.sleep(0.2)  # `signal.pause` would miss a signal that the kernel gave to another thread


@contextmanager
def watching(out: Path | None, port: int, grafana: str | None) -> Iterator[None]:
    """Run the monitor for the length of one run. Any failure of the monitor is only a warning."""
    from stepwire.monitoring.grafana.client import Grafana
    from stepwire.testbed.run.monitor import Addresses, Monitor

    root, only = (out.resolve().parent, out.resolve().name) if out else (Path("runs"), None)
    watcher = Monitor(root, only, Addresses(LOOPBACK, port), _say, for_one_run=True)
    client = Grafana(grafana) if grafana else None
    with ExitStack() as stack:
        try:
            stack.enter_context(watcher.running(client, local_grafana=not client))
        except PrerequisiteError as error:
            _say(f"warning: {error}")
        watcher.await_grafana()
        try:
            yield
        finally:
            watcher.await_last_readers()
