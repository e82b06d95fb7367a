# This job gets its GPUs through dynamic resource allocation (DRA), and not from a device plugin. It needs Kubernetes 1.34
# and NVIDIA's DRA driver. Apply this file with kubectl, as `qlorajob submit` does not create the template.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, allocationMode: ExactCount, count: 4}
---
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support
spec:
  model: {uri: hf://Qwen/Qwen3-8B}
  dataset: {uri: pvc://training/support.jsonl}
  output: {uri: pvc://training/support}
  distributed: {gpusPerPod: 4}  # This must be the template's count.
  pod:
    resourceClaims:
      - {name: gpus, resourceClaimTemplateName: four-gpus, gpus: true}
