"""Starts and supervises the exporter, Prometheus and Grafana. Only the exporter has to work."""

import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stepwire.emulator.engines.engine import child_process_group, describe_exit, last_lines
from stepwire.emulator.host.system import tool_path
from stepwire.errors import PrerequisiteError, StepwireError
from stepwire.monitoring.grafana import local
from stepwire.monitoring.grafana.checks import check_grafana, check_health
from stepwire.monitoring.grafana.client import TOKEN, Grafana
from stepwire.monitoring.grafana.dashboards import overview_url
from stepwire.monitoring.live import prometheus
from stepwire.monitoring.live.run_watcher import RunWatcher
from stepwire.monitoring.live.server import serving

HOME = ".monitor"
_START_S = 30
_GRAFANA_START_S = 90
_LAST_SCRAPE_S = 15
_ROUND_S = 2
_PAGE_POLL_S = 1.5


@dataclass(frozen=True)
class Addresses:
    """Prometheus and a local Grafana take the two ports after the exporter's, unless they are given others."""

    host: str
    port: int
    prometheus_port: int | None = None

    @property
    def ports(self) -> tuple[int, int, int]:
        return self.port, self.prometheus_port or self.port + 1, self.port + 2

    def reach(self, port: int) -> str:
        return f"{'127.0.0.1' if self.host == '0.0.0.0' else self.host}:{port}"

    @property
    def prometheus_url(self) -> str:
        return f"http://{self.reach(self.ports[1])}"


class Monitor:
    def __init__(
        self, root: Path, only: str | None, addresses: Addresses, say: Callable[[str], None], for_one_run: bool = False
    ) -> None:
        self._for_one_run = for_one_run
        self._watcher = RunWatcher(root, only)
        self._home = root.resolve() / HOME
        self._addresses = addresses
        self._say = say
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._grafana: Grafana | None = None
        self._local_grafana: Grafana | None = None
        self._local_deadline_s = 0.0
        self._grafana_checked = threading.Event()
        self._announced: set[str] = set()  # runs that need no address printed
        self._last_trouble = ""

    @contextmanager
    def running(self, grafana: Grafana | None, local_grafana: bool) -> Iterator[None]:
        """Run the servers during this block. Raises `PrerequisiteError` only if the exporter cannot listen."""
        self._grafana = grafana
        stop = threading.Event()
        with self._watcher.runs() as runs:
            self._announced = {watched.name for watched in runs if watched.state != "running"}
        with ExitStack() as stack:
            stack.enter_context(serving(self._watcher, self._addresses.host, self._addresses.port))
            self._say(f"live page: http://{self._addresses.reach(self._addresses.port)}/")
            for start in (self._start_prometheus, self._start_grafana) if local_grafana else (self._start_prometheus,):
                try:
                    start(stack)
                except (StepwireError, OSError) as error:
                    self._say(f"warning: {error}")
            supervisor = threading.Thread(target=self._supervise, args=(stop,), daemon=True)
            supervisor.start()
            try:
                yield
            finally:
                stop.set()
                supervisor.join(_LAST_SCRAPE_S)
                self._stop_children()

    def _start(self, name: str, argv: list[str], port: int, stack: ExitStack, **settings: str) -> None:
        with socket.socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                trial.bind((self._addresses.host, port))
            except OSError as error:
                raise PrerequisiteError(
                    f"{name} cannot listen on port {port} ({error.strerror}); choose another"
                ) from None
        env = {key: value for key, value in os.environ.items() if key != TOKEN} | settings
        self._children[name] = stack.enter_context(
            child_process_group(["nice", "-n", "19", *argv], self._log(name), env)
        )

    def _log(self, name: str) -> Path:
        return self._home / f"{name.lower()}.log"

    def _ended(self, name: str) -> str | None:
        if (status := self._children[name].poll()) is None:
            return None
        del self._children[name]
        log = self._log(name)
        return f"{name} {describe_exit(status)}; runs go on without it. {log} ends:\n{last_lines(log, 2)}"

    def _start_prometheus(self, stack: ExitStack) -> None:
        if (program := shutil.which("prometheus", path=tool_path())) is None:
            fix = "run: sudo apt-get install --no-install-recommends prometheus"
            raise PrerequisiteError(f"Prometheus is not installed, so no history is kept; {fix}")
        addresses = self._addresses
        port = self._addresses.ports[1]
        self._home.mkdir(parents=True, exist_ok=True)
        arguments = prometheus.configure(self._home, addresses.reach(addresses.port), f"{addresses.host}:{port}")
        self._start("Prometheus", [program, *arguments], port, stack)
        if not self._answers("vector(1)", _START_S):
            raise PrerequisiteError(
                self._ended("Prometheus") or f"Prometheus is slow to start; see {self._log('Prometheus')}"
            )
        self._say(f"Prometheus: {addresses.prometheus_url}/")

    def _answers(self, expression: str, patience_s: float) -> bool:
        deadline_s = time.monotonic() + patience_s
        while (
            "Prometheus" in self._children
            and self._children["Prometheus"].poll() is None
            and time.monotonic() < deadline_s
        ):
            with suppress(OSError):
                if prometheus.query(self._addresses.prometheus_url, expression):
                    return True
            time.sleep(0.2)
        return False

    def _start_grafana(self, stack: ExitStack) -> None:
        if (program := shutil.which("grafana", path=tool_path())) is None:
            return
        addresses = self._addresses
        port = self._addresses.ports[2]
        argv, env = local.configure(
            Path(program), self._home / "grafana", addresses.host, port, addresses.prometheus_url
        )
        self._start("Grafana", argv, port, stack, **env)
        self._local_grafana = Grafana(f"http://{addresses.reach(port)}", anonymous=True)
        self._local_deadline_s = time.monotonic() + _GRAFANA_START_S

    def await_grafana(self) -> None:
        """Wait for a local Grafana to start, so that its start-up does not take CPU from a timed run."""
        while "Grafana" in self._children and time.monotonic() < self._local_deadline_s:
            if self._grafana_checked.wait(0.2):
                return

    def _supervise(self, stop: threading.Event) -> None:
        """Report each problem once, and keep trying Grafana until it answers."""
        last = False
        while not last:
            last = stop.is_set()
            for trouble in filter(None, map(self._ended, list(self._children))):
                self._say(f"warning: {trouble}")
            try:
                self._tell_grafana()
            except PrerequisiteError as error:
                if str(error) != self._last_trouble:
                    self._say(f"warning: {error}")
                self._last_trouble = str(error)
            stop.wait(_ROUND_S)

    def _tell_grafana(self) -> None:
        grafana = self._local_grafana if "Grafana" in self._children else self._grafana
        if grafana is None or not self._prepare(grafana):
            return
        with self._watcher.runs() as runs:
            pass  # Grafana may be slow, and no scrape should wait for it
        for watched in reversed(runs):
            if watched.name not in self._announced:
                self._say(f"Grafana: {overview_url(grafana.url, watched.name)}")
                self._announced.add(watched.name)
            if grafana is self._grafana:  # nobody may write to a local one
                grafana.annotate(watched)

    def _prepare(self, grafana: Grafana) -> bool:
        """Set Grafana up and check it, once. Returns False while a local Grafana is still starting."""
        if self._grafana_checked.is_set():
            return True
        if grafana is self._grafana:
            grafana.set_up(self._addresses.prometheus_url)
        elif not check_health(grafana).ok and time.monotonic() < self._local_deadline_s:
            return False
        self._answers("up", _LAST_SCRAPE_S)  # which the check asks Grafana for
        for check in check_grafana(grafana):
            if not check.ok:
                self._say(f"warning: Grafana's {check.what}: {check.detail}; {check.fix}")
        if not self._for_one_run:
            self._say(f"Grafana: {overview_url(grafana.url)}")
        self._grafana_checked.set()
        return True

    def await_last_readers(self) -> None:
        """Wait until Prometheus and any open live page have the runs' final state, however short the runs were."""
        pages_have_polled_s = time.monotonic() + _PAGE_POLL_S
        scraped = f"timestamp(up) > {time.time()} and up == 1"
        if "Prometheus" in self._children and not self._answers(scraped, _LAST_SCRAPE_S):
            self._say("warning: Prometheus did not record the run's end; `stepwire monitor` will serve it later")
        time.sleep(max(pages_have_polled_s - time.monotonic(), 0))

    def _stop_children(self) -> None:
        """Send SIGTERM first, so that Prometheus closes its storage."""
        for child in self._children.values():
            child.terminate()
        for child in self._children.values():
            with suppress(subprocess.TimeoutExpired):
                child.wait(10)
