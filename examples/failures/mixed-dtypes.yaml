# Training mT5 in 4 bits under ZeRO-3 with offload, in fp16 on three T4s, usually fails with:
#   "expected there to be only one unique element"
# The trainer stores the packed 4-bit weights in the compute dtype. mT5 overflows in fp16, so `precision: auto` chooses
# fp32 on a T4, and a job with `precision: fp16` is refused before the model is downloaded.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: mixed-dtypes
spec:
  model: {uri: hf://google/mt5-large}
  dataset: {uri: pvc://training/translations.csv}
  output: {uri: pvc://training/mixed-dtypes}
  training: {batchSize: 96, precision: auto, gradientCheckpointing: always}
  distributed: {gpusPerPod: 3, strategy: zero3, offload: all, launcher: accelerate}
