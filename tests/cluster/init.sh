#!/bin/bash
# PID 1 of the cluster's namespaces. When it dies, the kernel ends every process and removes every link and mount.
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$HERE/control-plane.sh"

shield_host_sysctls() { # kubelet insists on host-wide values: show it files that hold them.
  for folder in /proc/sys/vm /proc/sys/kernel; do mount -o bind,ro $folder $folder; done
  mkdir sysctls
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local name=${setting%=*}
    echo "${setting#*=}" >"sysctls/${name##*/}"
    mount --bind "sysctls/${name##*/}" "/proc/sys/$name"
  done
}

start_dns() {
  cat >Corefile <<END
cluster.local in-addr.arpa {
  bind $BRIDGE_ADDRESS
  kubernetes {
    kubeconfig admin.conf embedded
  }
}
. {
  bind $BRIDGE_ADDRESS
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
  start coredns coredns -conf Corefile
}

keep_node_up() { # N. Boots the node, and does so again after power.sh has switched it off and on.
  local name=node$1 pid
  while true; do
    while [ -e "$name/off" ]; do sleep 0.3; done
    start "$name" unshare --net --mount --uts "$HERE/node.sh" "$1"
    pid=$!
    await rm "$name/booting"
    ip link add "$name" master lan up type veth peer name eth0 netns $pid
    wait $pid || true
    ip link delete "$name" || true
    [ -e "$name/off" ] || break
  done
}

shield_host_sysctls
echo "nameserver $BRIDGE_ADDRESS" >resolv.conf
mount --bind resolv.conf /etc/resolv.conf
ip link set lo up
ip link add lan type bridge
ip addr add "$BRIDGE_ADDRESS/24" dev lan
ip link set lan up
mount -t tmpfs -o size=1m,mode=1777 tmpfs shared/tiny # a real disk to fill
start_control_plane
start_dns
for i in $(seq "$NODES"); do
  ip route add "10.244.$i.0/24" via "$(node_address "$i")"
  keep_node_up "$i" &
done
wait
