# This job runs on AKS's spot nodes, and keeps its data and results in Blob Storage. docs/aks.md sets up what it needs.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support
spec:
  model: {uri: hf://Qwen/Qwen3-8B}
  dataset: {uri: az://training/support.jsonl, azure: {account: acme}}
  output: {uri: az://training/support, azure: {account: acme}}
  training: {batchSize: 64, checkpointEverySeconds: 300}
  distributed: {pods: 2, minPods: 1, gpusPerPod: 2}
  pod:
    serviceAccountName: trainer
    nodeSelector: {kubernetes.azure.com/agentpool: gpus}
    tolerations:
      - {key: sku, value: gpu, effect: NoSchedule}
      - {key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}
