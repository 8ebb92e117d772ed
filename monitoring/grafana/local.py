"""The configuration and command line of a Grafana that the monitor starts as an ordinary user."""

import os
from pathlib import Path

from stepwire.monitoring.grafana.provisioning import provision
from stepwire.monitoring.run_folder.files import write_atomically

_PACKAGE_HOME = Path("/usr/share/grafana")
_PACKAGE_PLUGINS = Path("/var/lib/grafana/plugins-bundled")

# Anyone may look, and nobody can log in: not even as an administrator whom an older database holds.
_VIEWING_ONLY = {
    "auth": {"disable_login_form": "true"},
    "auth.basic": {"enabled": "false"},
    "auth.anonymous": {"enabled": "true", "org_role": "Viewer"},
    "security": {"disable_initial_admin_creation": "true", "disable_gravatar": "true"},
}
_NO_DOWNLOADS = {
    "analytics": {"reporting_enabled": "false", "check_for_updates": "false", "check_for_plugin_updates": "false"},
    "news": {"news_feed_enabled": "false"},
    "plugins": {
        "preinstall_disabled": "true",
        "preinstall_auto_update": "false",
        "plugin_admin_enabled": "false",
        "public_key_retrieval_disabled": "true",
    },
}


def _home(program: Path) -> Path:
    """The folder with Grafana's defaults and pages. A tarball has the program inside it, and a package beside it."""
    if given := os.environ.get("GF_PATHS_HOME"):
        return Path(given)
    prefix = program.resolve().parent.parent
    homes = (prefix, prefix / "share/grafana")
    return next((home for home in homes if (home / "conf/defaults.ini").exists()), _PACKAGE_HOME)


def configure(
    program: Path, folder: Path, host: str, port: int, prometheus_url: str
) -> tuple[list[str], dict[str, str]]:
    """Write all that it needs into `folder`, and return its command and the variables to run it with."""
    home = _home(program)
    config = folder / "grafana.ini"
    provision(folder / "provisioning", prometheus_url)
    paths = {part: str(folder / part) for part in ("provisioning", "data", "logs", "plugins")}
    # Since 13.2 Prometheus is a bundled plugin, which Debian's package moves out of the home.
    bundled = home / "data/plugins-bundled"
    paths["bundled_plugins"] = str(_PACKAGE_PLUGINS if home == _PACKAGE_HOME and not bundled.exists() else bundled)
    sections = {"paths": paths, "server": {"http_addr": host, "http_port": str(port)}, **_VIEWING_ONLY, **_NO_DOWNLOADS}

    lines = []
    variables = {}
    for section, settings in sections.items():
        lines.append(f"[{section}]")
        for key, value in settings.items():
            lines.append(f'{key} = """{value}"""' if set(value) & set("#;") else f"{key} = {value}")
            # Variables outrank the file, and the user's may be set for another Grafana.
            variables[f"GF_{section}_{key}".upper().replace(".", "_")] = value
    write_atomically(config, "\n".join(lines) + "\n")

    # The package's command on the PATH is a wrapper, which insists on a configuration that only root may read.
    server = home / "bin/grafana"
    return [
        str(server if server.exists() else program),
        "server",
        f"--homepath={home}",
        f"--config={config}",
    ], variables
