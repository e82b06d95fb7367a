# This job runs under the RuntimeClass `nvidia`, for a cluster where NVIDIA's container runtime is not the default. To give
# it to every job with GPUs, set the chart's jobDefaults.runtimeClassName instead.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support
spec:
  model: {uri: hf://Qwen/Qwen3-8B}
  dataset: {uri: pvc://training/support.jsonl}
  output: {uri: pvc://training/support}
  distributed: {gpusPerPod: 2}
  pod:
    runtimeClassName: nvidia
