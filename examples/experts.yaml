# This job trains a mixture of experts on one GPU of 24 GiB. Its experts are held in 4 bits, and only attention gets an
# adapter. With 48 GiB, leave `lora` out, and the experts are adapted too.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: qwen3-support
spec:
  model:
    uri: hf://Qwen/Qwen3-30B-A3B
    cache: pvc://training/models
  dataset:
    uri: pvc://training/support.jsonl
  output:
    uri: pvc://training/qwen3-support
  lora:
    targetModules: [q_proj, k_proj, v_proj, o_proj]
