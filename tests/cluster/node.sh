#!/bin/bash
# Usage: node.sh N. One node: containerd, kubelet and kube-proxy, in namespaces that init.sh has made.
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$HERE/cgroups.sh"
NUMBER=$1 NAME=node$1 ADDRESS=$(node_address "$1")

if [ -z "${IN_OWN_CGROUP:-}" ]; then # A cgroup namespace is rooted where its creator stands, so move first.
  mkdir -p "$NAME"/{lib,log,cni}
  join_cgroups "$NAME"
  touch "$NAME/booting"
  IN_OWN_CGROUP=1 exec unshare --cgroup "$0" "$NUMBER"
fi

cd "$NAME"
hostname "$NAME"
mount_cgroups
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run
THRESHOLDS="memory.available: 100Mi"
if [ -s disk-size ]; then
  mount --mkdir -t tmpfs -o "size=$(<disk-size)" tmpfs /var/lib/kubelet
  THRESHOLDS+=", nodefs.available: 20%"
fi
mount --make-rshared /

await ip link set eth0 up
ip link set lo up
ip addr add "$ADDRESS/24" dev eth0
ip route add 10.96.0.0/16 dev eth0
sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
for peer in $(seq "$NODES"); do
  ((peer == NUMBER)) || ip route add "10.244.$peer.0/24" via "$(node_address "$peer")"
done

cat >cni/10-embedded.conflist <<END
{"cniVersion": "1.0.0", "name": "embedded", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.$NUMBER.0/24"}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:embedded"
restrict_oom_score_adj = true # needed without CAP_SYS_RESOURCE
cni = { bin_dir = "$(cni_folder)", conf_dir = "$PWD/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$STATE/ca.crt"}}
clusterDNS: [$BRIDGE_ADDRESS]
clusterDomain: cluster.local
resolvConf: ""
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true # fail rather than write a sysctl
oomScoreAdj: $(</proc/self/oom_score_adj)
volumePluginDir: /var/lib/flex
imageGCHighThresholdPercent: 100 # images cannot be pulled again
evictionHard: {$THRESHOLDS}
END

# containerd keeps its usual socket in the node's own /run: a socket's path holds too few bytes for a deep checkout.
start "$NAME-containerd" containerd --config containerd.toml
await ctr version
echo $$ >pid
ctr -n k8s.io images import "$STATE/pause.tar"
start "$NAME-kubelet" kubelet --config kubelet.yaml --kubeconfig "$STATE/$NAME.conf" --node-ip "$ADDRESS"
start "$NAME-proxy" kube-proxy --kubeconfig "$STATE/proxy.conf" --cluster-cidr 10.244.0.0/16 \
  --conntrack-max-per-core 0 --oom-score-adj "$(</proc/self/oom_score_adj)"
wait
