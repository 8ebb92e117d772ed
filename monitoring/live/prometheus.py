"""Prometheus's configuration and command line, and queries to it."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from stepwire.monitoring.run_folder.files import write_atomically

SCRAPE_S = 1


def configure(home: Path, exporter: str, listen: str) -> list[str]:
    """Write Prometheus's configuration beside its storage, and return its arguments. Both addresses are HOST:PORT."""
    job = {"job_name": "stepwire", "static_configs": [{"targets": [exporter]}]}
    # JSON is YAML.
    write_atomically(
        home / "prometheus.yml", json.dumps({"global": {"scrape_interval": f"{SCRAPE_S}s"}, "scrape_configs": [job]})
    )
    return [
        f"--config.file={home / 'prometheus.yml'}",
        f"--storage.tsdb.path={home / 'prometheus'}",
        "--storage.tsdb.retention.time=1y",
        "--storage.tsdb.retention.size=2GB",
        f"--web.listen-address={listen}",
    ]


def query(url: str, expression: str) -> list[dict[str, Any]]:
    """Each series' `metric` and `value` now. Raises `OSError` if Prometheus does not answer."""
    with build_opener(ProxyHandler({})).open(
        f"{url}/api/v1/query?{urlencode({'query': expression})}", timeout=5
    ) as answer:
        try:
            return list(json.load(answer)["data"]["result"])
        except (ValueError, LookupError, TypeError):
            raise OSError(f"{url} is not a Prometheus") from None
