# shellcheck shell=bash
# Makes a minimal Debian system in a folder, and runs commands in it. Needs root.

# bootstrap RELEASE FOLDER: with the package sources that Debian's installer writes.
bootstrap() {
  local release=$1 system=$2 mirror=${STEPWIRE_DEBIAN_MIRROR:-http://deb.debian.org}
  debootstrap --variant=minbase --include=ca-certificates "$release" "$system" "$mirror/debian" || return
  cat >"$system/etc/apt/sources.list" <<SOURCES || return
deb $mirror/debian $release main
deb $mirror/debian $release-updates main
deb $mirror/debian-security $release-security main
SOURCES
  printf '127.0.0.1 localhost %s\n::1 localhost\n' "$(uname --nodename)" >"$system/etc/hosts" || return
  # Behind a proxy that inspects TLS, the new system must trust what this one does.
  if [[ -d /usr/local/share/ca-certificates ]]; then
    cp --recursive --dereference /usr/local/share/ca-certificates "$system/usr/local/share/" &&
      chroot "$system" update-ca-certificates
  fi
}

# inside FOLDER COMMAND...: with a clean environment, on this machine's network. Its mounts and processes end with it.
inside() {
  unshare --mount --pid --fork --kill-child bash -euc "$(declare -f _enter); _enter \"\$@\"" bash "$@"
}

_enter() {
  local device
  mount --bind "$1" "$1"
  cd "$1" || exit
  mount --types proc proc proc
  mount --types sysfs sysfs sys
  mount --types tmpfs --options mode=755 tmpfs dev
  mkdir dev/net dev/pts dev/shm
  for device in null zero full random urandom tty net/tun; do
    cp --archive "/dev/$device" "dev/$device"
    chmod 666 "dev/$device" # as Debian's udev rules have them
  done
  mount --types devpts --options newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
  mount --types tmpfs tmpfs dev/shm
  ln --symbolic pts/ptmx /proc/self/fd dev/
  ln --symbolic fd/0 dev/stdin
  ln --symbolic fd/1 dev/stdout
  ln --symbolic fd/2 dev/stderr
  # Not chroot, inside which the kernel refuses to make user namespaces.
  pivot_root . mnt
  hash -r
  umount --lazy /mnt
  # The shell stays as the first process, to reap orphans.
  env --ignore-environment HOME=/root LANG=C.UTF-8 PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    ${http_proxy:+"http_proxy=$http_proxy"} ${https_proxy:+"https_proxy=$https_proxy"} "${@:2}"
  exit
}
