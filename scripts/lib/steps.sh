# shellcheck shell=bash
# Quiet installation: one line for each step, and the output in a log that is kept only if a step fails.

say() { echo "$*" >&2; }

# fail EXIT-CODE MESSAGE
fail() {
  say "error: $2"
  exit "$1"
}

# try COMMAND...: returns the command's status, and keeps its output for `show_log`.
try() {
  log=${log:-$(mktemp --tmpdir stepwire-install-XXXXXX.log)}
  echo "+ $*" >>"$log"
  "$@" >>"$log" 2>&1 </dev/null
}

# The log stays on disk, and the next step starts another.
show_log() {
  tail --lines 15 "$log" | awk '{ print "  | " $0 }' >&2
  say "The whole log is $log"
  log=""
}

drop_log() {
  rm --force "${log:-}"
  log=""
}

# step TITLE COMMAND...: ends the script if the command fails. `set -e` does not apply inside it, so join its parts with &&.
step() {
  say "$1"
  if ! try "${@:2}"; then
    show_log
    fail 3 "this step failed: $1"
  fi
  drop_log
}

as_root() {
  if [[ $EUID -eq 0 ]]; then
    "$@"
  else
    # sudo would drop the proxy that apt may need.
    sudo env ${http_proxy:+"http_proxy=$http_proxy"} ${https_proxy:+"https_proxy=$https_proxy"} "$@"
  fi
}

# require_root PURPOSE: asks for a password now, and not in the middle of a step.
require_root() {
  if [[ $EUID -ne 0 ]] && ! { command -v sudo >/dev/null && sudo true; }; then
    fail 3 "root is needed to $1, and sudo is not available; run this once as root"
  fi
}
