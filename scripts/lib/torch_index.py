"""Serves a folder of wheels on loopback, laid out like https://download.pytorch.org/whl/cpu, and prints its address.

As there, each wheel's metadata lies beside it (PEP 658). That is what makes Debian 12's pip reject typing_extensions.
"""

import hashlib
import sys
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote
from zipfile import ZipFile


def publish(wheel: Path, site: Path) -> None:
    with ZipFile(wheel) as archive:
        metadata = archive.read(min((name for name in archive.namelist() if name.endswith("/METADATA")), key=len))
    with wheel.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    files = site / "whl/cpu"
    project = files / wheel.name.partition("-")[0].replace("_", "-").lower()
    project.mkdir(parents=True, exist_ok=True)
    (files / wheel.name).symlink_to(wheel.resolve())
    (files / f"{wheel.name}.metadata").write_bytes(metadata)
    metadata_digest = f"sha256={hashlib.sha256(metadata).hexdigest()}"
    with (project / "index.html").open("a") as page:
        page.write(
            f'<a href="/whl/cpu/{quote(wheel.name)}#sha256={digest}" data-dist-info-metadata="{metadata_digest}" '
            f'data-core-metadata="{metadata_digest}">{wheel.name}</a><br/>\n'
        )


def serve(wheels: Path) -> None:
    with tempfile.TemporaryDirectory(dir=wheels) as site:
        for wheel in wheels.glob("*.whl"):
            publish(wheel, Path(site))
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
            print(f"http://127.0.0.1:{server.server_port}/whl/cpu", flush=True)
            server.serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
