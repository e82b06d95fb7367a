#!/bin/bash
# Usage: power.sh STATE NODE off | power.sh STATE NODE on [DISK_SIZE]
# Cuts a node's power, or boots it again. Its disk outlasts that, and its processes, mounts and network do not.
# Given a size such as 256m, the node boots with a disk that small for its pods' volumes.
set -euo pipefail
source "$(dirname "$0")/common.sh"
STATE=$(realpath "${1:?state folder}") NODE=${2:?node}

processes() { find "$(head -n 1 "$STATE/cgroups")/$NODE" -name cgroup.procs -exec cat {} +; }
has_died() { processes | xargs --no-run-if-empty kill -KILL; [ -z "$(processes)" ]; }
heartbeat() { "$STATE/run" kubectl get node "$NODE" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].lastHeartbeatTime}'; }
has_reported() { [ "$(heartbeat)" != "$1" ]; }

if [ "${3:?off or on}" = off ]; then
  touch "$STATE/$NODE/off"
  await has_died
  await bash -c '! "$0" ip link show "$1"' "$STATE/run" "$NODE"
else
  before=$(heartbeat)
  echo -n "${4:-}" >"$STATE/$NODE/disk-size"
  rm "$STATE/$NODE/off"
  await has_reported "$before"
  await_node "$NODE"
fi
