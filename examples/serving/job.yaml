# This job publishes two images: the adapter for vllm-image.yaml, and the merged model for kserve.yaml.
# vllm-claim.yaml serves its output as it is. The Secret comes from `kubectl create secret docker-registry`.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support-bot
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  dataset:
    uri: pvc://training/support.jsonl
  lora:
    rank: 16
  output:
    uri: pvc://training/support-bot
    merge: true
    publish:
      - uri: oci://registry.example.com/acme/support-bot:v1-adapter
        oci:
          credentialsSecret: registry-push
          result: adapter
      - uri: oci://registry.example.com/acme/support-bot:v1
        oci:
          credentialsSecret: registry-push
          # A modelcar runs sh, ln, ls and sleep from the image.
          baseImage: registry.example.com/library/busybox:1.37
