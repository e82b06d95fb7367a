#!/bin/bash
# Usage: check-host.sh [--install]
# Says what this host lacks to run nodes, and exits 1 if it lacks anything.
# With --install, missing programs come from Debian first. Those already there (Docker's containerd) are left alone.
set -euo pipefail
source "$(dirname "$0")/common.sh"

declare -A PACKAGE_OF=(
  [containerd]=containerd [ctr]=containerd [runc]=runc [iptables]=iptables [ip]=iproute2 [openssl]=openssl
  [buildah]=buildah [debootstrap]=debootstrap [unshare]=util-linux [nsenter]=util-linux [sysctl]=procps
  [pgrep]=procps [hostname]=hostname
)

missing_packages() {
  for program in "${!PACKAGE_OF[@]}"; do command -v "$program" >/dev/null || echo "${PACKAGE_OF[$program]}"; done
  cni_folder >/dev/null || echo containernetworking-plugins
  if ! command -v busybox >/dev/null || ldd "$(command -v busybox)" &>/dev/null; then echo busybox-static; fi
}

kernel_gaps() {
  [ "$(uname -s)" = Linux ] || { echo "Linux"; return; }
  ((EUID == 0)) || { echo "root (try sudo)"; return; }
  if command -v unshare >/dev/null; then
    unshare --net --mount --pid --cgroup --fork true 2>/dev/null || echo "the right to create namespaces"
  fi
  grep -qw overlay /proc/filesystems || echo "overlayfs (modprobe overlay)"
  [ -d /proc/sys/net/bridge ] || echo "bridge netfilter (modprobe br_netfilter)"
  [ -r /dev/kmsg ] || echo "/dev/kmsg"
  if ! cgroup_v2; then
    [ -w /sys/fs/cgroup/memory ] || echo "a writable memory cgroup"
  elif [ ! -d /run/systemd/system ] && [ -e "/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/cgroup.type" ]; then
    echo "systemd or the root cgroup (under cgroup v2, a cgroup that holds processes cannot delegate)"
  fi
}

install_packages() {
  echo "Installing $*" >&2
  apt-get update -qq >&2 || true # one unreachable source of the host's must not stop the rest
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

# The tests of outputs on FUSE mounts need s3fs, and the nodes do not.
if [ "${1:-}" = --install ] && ((EUID == 0)) && [ -c /dev/fuse ] && command -v apt-get >/dev/null; then
  command -v s3fs >/dev/null || install_packages s3fs || true
fi

gaps=$(kernel_gaps)
packages=$(missing_packages | sort -u | xargs)
if [ "${1:-}" = --install ] && [ -z "$gaps" ] && [ -n "$packages" ] && command -v apt-get >/dev/null; then
  install_packages $packages
  packages=$(missing_packages | sort -u | xargs)
fi
[ -z "$packages" ] || gaps+="${gaps:+$'\n'}the Debian packages $packages"
[ -z "$gaps" ] || die "This host cannot run the embedded cluster. It needs:"$'\n'"$(sed 's/^/  - /' <<<"$gaps")"
