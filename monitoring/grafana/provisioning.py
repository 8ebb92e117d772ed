"""The files from which a Grafana on this machine sets itself up."""

import json
from pathlib import Path
from typing import Any

from stepwire.monitoring.grafana.dashboards import UID, dashboards
from stepwire.monitoring.live.prometheus import SCRAPE_S
from stepwire.monitoring.run_folder.files import write_atomically


def data_source(prometheus_url: str) -> dict[str, Any]:
    about = {"name": UID, "uid": UID, "type": "prometheus", "access": "proxy", "url": prometheus_url}
    return about | {"jsonData": {"timeInterval": f"{SCRAPE_S}s"}}


def provision(folder: Path, prometheus_url: str) -> None:
    """`folder` is Grafana's provisioning folder. Only files named for stepwire are written."""
    boards = folder.resolve() / "dashboards" / UID
    provider = {"name": UID, "folder": UID, "folderUid": UID, "type": "file", "options": {"path": str(boards)}}
    contents = {
        folder / f"datasources/{UID}.yaml": {"apiVersion": 1, "datasources": [data_source(prometheus_url)]},
        folder / f"dashboards/{UID}.yaml": {"apiVersion": 1, "providers": [provider]},
        **{boards / f"{board['uid']}.json": board for board in dashboards()},
    }
    for path, data in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(data, indent=2) + "\n")  # JSON is YAML
