# This job trains a gated model on two pods with four GPUs each. Both pods mount the PersistentVolumeClaim `training`,
# so it must be ReadWriteMany.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: llama-3.1-support
spec:
  model:
    uri: hf://meta-llama/Llama-3.1-8B-Instruct
    tokenSecret: {name: hugging-face, key: token}
    cache: pvc://training/models
  dataset:
    uri: pvc://training/support.jsonl
  output:
    uri: pvc://training/llama-3.1-support
  training:
    epochs: 2
    batchSize: 64
    microBatchSize: 2
    learningRate: 1e-4
  distributed:
    pods: 2
    gpusPerPod: 4
    launcher: accelerate
    nccl: {socketInterface: eth0, debug: WARN}
  pod:
    resources:
      requests: {cpu: 16, memory: 96Gi}
