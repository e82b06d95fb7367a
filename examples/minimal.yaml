# The smallest job trains on one GPU. It reads its data from the PersistentVolumeClaim `training`, and writes the
# adapter there too.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support-bot
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  dataset:
    uri: pvc://training/support.jsonl
  output:
    uri: pvc://training/support-bot
