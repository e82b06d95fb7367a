# `make demo` runs this job, in which a small model learns to sort support tickets. It uses two pods and no GPUs.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: tickets
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    cache: pvc://demo/models
  dataset:
    uri: pvc://demo/tickets.jsonl
    evalFraction: 0.1
  output:
    uri: pvc://demo/tickets
  training:
    maxSteps: 12
    batchSize: 8
    learningRate: 0.002
  distributed:
    pods: 2
    gpusPerPod: 0
  pod:
    env:
      # The embedded cluster cannot reach the internet, so the demo downloads the model into the cache first.
      - {name: HF_HUB_OFFLINE, value: "1"}
