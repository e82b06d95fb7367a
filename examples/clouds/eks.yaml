# This job runs on EKS's spot nodes, and keeps its data and results in S3. docs/eks.md sets up what it needs.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: support
spec:
  model: {uri: hf://Qwen/Qwen3-8B}
  dataset: {uri: s3://acme-training/support.jsonl, s3: {region: us-west-2}}
  output: {uri: s3://acme-training/support, s3: {region: us-west-2}}
  training: {batchSize: 64, checkpointEverySeconds: 600}
  distributed: {pods: 2, minPods: 1, gpusPerPod: 4}
  pod:
    serviceAccountName: trainer
    nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
