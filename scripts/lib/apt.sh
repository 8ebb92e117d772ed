# shellcheck shell=bash
# Debian's and Ubuntu's packages. Source steps.sh first.

apt_get() {
  # A machine that has just booted may be upgrading itself.
  as_root env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes --option DPkg::Lock::Timeout=300 "$@"
}

is_installed() {
  [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

is_available() {
  [[ $(LC_ALL=C apt-cache policy "^$1\$" 2>/dev/null) =~ Candidate:\ [0-9] ]]
}

update_package_lists() {
  [[ -z ${lists_updated:-} ]] || return 0
  require_root "install system packages"
  say "Updating the package lists"
  # One unreachable source of someone else's must not stop the installation.
  try apt_get update || say "Some of apt's sources did not answer; going on without them"
  lists_updated=yes
}

# Recommended packages are left out: Mininet's include Open vSwitch, which stepwire does not use.
install_packages() {
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  update_package_lists
  step "Installing ${missing[*]}" apt_get install --no-install-recommends "${missing[@]}"
}

# Without one of these, only its own tests are skipped.
install_optional_packages() {
  local package
  for package in "$@"; do
    is_installed "$package" && continue
    update_package_lists
    if ! is_available "$package"; then
      say "This system has no $package package; the tests that need it will be skipped"
      continue
    fi
    say "Installing $package"
    if ! try apt_get install --no-install-recommends "$package"; then
      show_log
      say "$package could not be installed; the tests that need it will be skipped"
    fi
  done
  drop_log
}
