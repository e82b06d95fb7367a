#!/bin/bash
# Usage: [NODES=2] [GPUS=4] up.sh STATE
# Starts a real Kubernetes cluster in namespaces of its own, with no route out. It changes no sysctl, route or mount
# of the host's. NODES=0 starts only the control plane, on free loopback ports, and needs no root.
#   STATE/run COMMAND...   runs kubectl, helm or anything else as the cluster's administrator
#   STATE/shared           a folder that all nodes see
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$HERE/cgroups.sh"
source "$HERE/control-plane.sh"
source "$HERE/credentials.sh"
STATE=$(realpath -m "${1:?state folder}")
export STATE NODES=${NODES:-2} KUBECONFIG=$STATE/admin.conf KUBECACHEDIR=$STATE/cache

build_pause_image() {
  mkdir -p pause/root/bin
  cp "$(command -v busybox)" pause/root/bin/sleep
  chmod -R 755 pause/root
  tar -C pause/root -cf pause/layer.tar .
  cat >pause/config.json <<END
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"Cmd": ["/bin/sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <pause/layer.tar | cut -c-64)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:embedded"], "Layers": ["layer.tar"]}]' >pause/manifest.json
  tar -C pause -cf pause.tar manifest.json config.json layer.tar
}

free_ports() { # COUNT
  python3 -c 'import socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(server.getsockname()[1] for server in held))' "$1"
}

write_run_script() { # [ENTER...]
  cat >run <<END
#!/bin/bash
export KUBECONFIG=${KUBECONFIG@Q} KUBECACHEDIR=${KUBECACHEDIR@Q} PATH=${CACHE@Q}/programs/bin:\$PATH
exec $* "\$@"
END
  chmod +x run
}

if "$STATE/run" kubectl get --raw /readyz --request-timeout 5s &>/dev/null; then exit 0; fi
command -v kube-apiserver >/dev/null || die "Kubernetes is not installed: run \`make programs\`."
if ((NODES)); then
  "$HERE/check-host.sh"
  case $STATE in /run/* | /var/lib/* | /var/log/*) die "Nodes cannot see $STATE: they cover /run, /var/lib and /var/log." ;; esac
  if cgroup_v2 && [ -d /run/systemd/system ] && [ -z "${IN_DELEGATED_SCOPE:-}" ]; then
    IN_DELEGATED_SCOPE=1 exec systemd-run --quiet --scope --property Delegate=yes "$0" "$STATE"
  fi
  API_ADDRESS=$BRIDGE_ADDRESS API_PORT=6443 ETCD_PORT=2379 ETCD_PEER_PORT=2380
else
  API_ADDRESS=127.0.0.1
  read -r API_PORT ETCD_PORT ETCD_PEER_PORT < <(free_ports 3)
fi
export API_ADDRESS API_PORT ETCD_PORT ETCD_PEER_PORT

"$HERE/down.sh" "$STATE" # what a reboot left behind
mkdir -p -m 700 "$STATE"
cd "$STATE"
touch .embedded-cluster
mkdir log
write_credentials
if ((NODES)); then
  mkdir -m 1777 shared shared/demo shared/tiny
  build_pause_image
  create_cgroups
  start init setsid unshare --net --mount-proc --pid --kill-child "$HERE/init.sh"
  holder=$!
  echo $holder >holder.pid
  await test -e resolv.conf
  pgrep --parent $holder >init.pid
  write_run_script nsenter --target $holder --net
else
  start_control_plane
  write_run_script
fi

await ./run kubectl get serviceaccount default
for i in $(seq "$NODES"); do await_node "node$i"; done
echo "The cluster is up after ${SECONDS}s."
