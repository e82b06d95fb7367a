# On an old version of PyTorch, ZeRO-3 fails in its first backward pass with:
#   "ProcessGroup nccl does not support _reduce_scatter_base"
# The trainer tests each collective operation that the strategy needs before it downloads the model.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: missing-collective
spec:
  model: {uri: hf://Salesforce/codegen-2B-multi}
  dataset: {uri: hf://datasets/Salesforce/wikitext/wikitext-103-v1}
  output: {uri: pvc://training/missing-collective}
  training: {maxSteps: 20, warmupSteps: 5, batchSize: 64, learningRate: 0.00001}
  distributed: {gpusPerPod: 16, strategy: zero3, launcher: accelerate}
