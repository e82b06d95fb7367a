# This job runs on GKE's Spot VMs, and keeps its data and results in Cloud Storage. docs/gke.md sets up what it needs.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support
spec:
  model: {uri: hf://Qwen/Qwen3-8B}
  dataset: {uri: gs://acme-training/support.jsonl}
  output: {uri: gs://acme-training/support}
  training: {batchSize: 64, checkpointEverySeconds: 300}
  distributed: {pods: 2, minPods: 1, gpusPerPod: 4}
  pod:
    serviceAccountName: trainer
    nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4, cloud.google.com/gke-spot: "true"}
