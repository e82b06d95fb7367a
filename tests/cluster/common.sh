# Sourced by the scripts here. STATE is the cluster's folder; its processes have it as their working directory.
HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=$(realpath "$HERE/../..")
CACHE=$ROOT/.cache
export PATH=$CACHE/programs/bin:$PATH:/usr/sbin:/sbin
BRIDGE_ADDRESS=10.200.0.1

die() { echo "$*" >&2; exit 1; }
node_address() { echo "10.200.0.1$1"; }
cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

cni_folder() {
  for folder in /usr/lib/cni /opt/cni/bin; do
    if [ -x $folder/bridge ]; then echo $folder; return; fi
  done
  return 1
}

start() { # LOG COMMAND...
  local log=$STATE/log/$1.log; shift
  "$@" </dev/null >"$log" 2>&1 &
}

await() { # COMMAND...
  local deadline=$((SECONDS + ${PATIENCE:-120}))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for: $* (logs are in $STATE/log)"
    sleep 0.3
  done
}

await_node() { # NODE. Its GPUs are advertised and scheduled, but no device is behind them.
  await "$STATE/run" kubectl wait --for condition=Ready "node/$1" --timeout 5s
  "$STATE/run" kubectl patch node "$1" --subresource status \
    --patch "{\"status\": {\"capacity\": {\"nvidia.com/gpu\": \"${GPUS:-4}\"}}}" >/dev/null
}
