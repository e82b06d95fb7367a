# etcd, the API server, the controller manager and the scheduler.

start_recorded() { start "$@"; echo $! >>"$1.pid"; }

start_again_and_again() { # For the soak, which kills the API server.
  local log=$1; shift
  while true; do
    "$@" </dev/null &>>"$STATE/log/$log.log" &
    echo $! >"$log.pid"
    wait $! || true
  done &
}

start_control_plane() {
  local keep=start_recorded
  ((NODES == 0)) || keep=start_again_and_again
  local etcd=http://127.0.0.1:$ETCD_PORT endpoints=none
  ((NODES == 0)) || endpoints=lease
  start_recorded etcd etcd --data-dir etcd --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "http://127.0.0.1:$ETCD_PEER_PORT"
  $keep apiserver kube-apiserver --etcd-servers "$etcd" \
    --bind-address "$API_ADDRESS" --advertise-address "$API_ADDRESS" --secure-port "$API_PORT" \
    --endpoint-reconciler-type $endpoints --service-cluster-ip-range 10.96.0.0/16 \
    --tls-cert-file api.crt --tls-private-key-file api.key --client-ca-file ca.crt --token-auth-file tokens.csv \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --feature-gates MutatingAdmissionPolicy=true,ImageVolume=true \
    --runtime-config admissionregistration.k8s.io/v1beta1=true \
    --service-account-key-file service-accounts.key --service-account-signing-key-file service-accounts.key \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --kubelet-client-certificate api.crt --kubelet-client-key api.key --kubelet-preferred-address-types InternalIP
  await kubectl get --raw /readyz
  start_recorded controller-manager kube-controller-manager --kubeconfig controller-manager.conf \
    --leader-elect=false --secure-port 0 --use-service-account-credentials --root-ca-file ca.crt \
    --service-account-private-key-file service-accounts.key --flex-volume-plugin-dir "$STATE/flex"
  start_recorded scheduler kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0
}
