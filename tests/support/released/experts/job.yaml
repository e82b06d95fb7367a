# The release 60becc7 ran this job on a tiny Qwen3-MoE with --volume in=in --volume out=out, and wrote out/output.
# Its last checkpoint is left out.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata: {name: released}
spec:
  model: {uri: 'pvc://in/model'}
  dataset: {uri: 'pvc://in/rows.jsonl', evalFraction: 0.1}
  output: {uri: 'pvc://out/output'}
  lora: {rank: 1, alpha: 4}
  training: {maxSteps: 4, batchSize: 4, learningRate: 0.02, checkpointEverySteps: 2}
  distributed: {gpusPerPod: 0}
