# The release 60becc7 ran this job with --volume in=in --volume out=out, and wrote out/output.
# Its last checkpoint is left out. The model's widths are multiples of 64, since that release got others wrong on a CPU
# with AVX-512.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata: {name: released}
spec:
  model: {uri: pvc://in/model}
  dataset: {uri: pvc://in/rows.jsonl, evalFraction: 0.1}
  output: {uri: pvc://out/output}
  lora: {rank: 2, alpha: 8, targetModules: [q_proj, down_proj]}
  training:
    {maxSteps: 12, batchSize: 4, learningRate: 0.02, schedule: cosine, warmupSteps: 2, weightDecay: 0.1, maxGradNorm: 0.1,
     checkpointEverySteps: 6}
  distributed: {gpusPerPod: 0}
