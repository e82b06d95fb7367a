#!/bin/bash
# Usage: deploy.sh STATE. Builds the images, starts the cluster, installs the chart and adds the claim `demo`.
set -euo pipefail
source "$(dirname "$0")/common.sh"
STATE=$(realpath -m "${1:?state folder}")

"$HERE/check-host.sh"
"$HERE/build-images.sh" # first, because even an idle cluster takes processor time from the builds
"$HERE/up.sh" "$STATE"
echo "Loading the images on the nodes"
"$HERE/load.sh" "$STATE" "$CACHE"/images/{operator,trainer-cpu}.tar

for claim in demo tiny; do
  cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $claim}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteMany]
  hostPath: {path: "$STATE/shared/$claim"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $claim, namespace: default}
spec:
  volumeName: $claim
  storageClassName: ""
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
END
done | "$STATE/run" kubectl apply --filename - >/dev/null

echo "Installing the chart"
# The tag stays the same from build to build, so an operator that is already there has to be restarted.
"$STATE/run" kubectl delete pods --namespace qlorajob --all --wait=false >/dev/null
"$STATE/run" helm upgrade --install qlorajob "$ROOT/charts/qlorajob" --namespace qlorajob --create-namespace --wait \
  --set image.repository=localhost/qlorajob-operator,image.tag=local \
  --set trainerImage.repository=localhost/qlorajob-trainer-cpu,trainerImage.tag=local >/dev/null
