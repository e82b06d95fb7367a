# This long job runs on spot GPUs with InfiniBand, in a cluster that other teams use too. Kueue decides when it starts.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: spot
  labels: {kueue.x-k8s.io/queue-name: research}
spec:
  model: {uri: hf://Qwen/Qwen2.5-72B-Instruct, cache: pvc://models}
  dataset: {uri: s3://data/support/}
  output: {uri: s3://adapters/spot}
  training: {batchSize: 128, checkpointEverySeconds: 600}
  distributed: {pods: 2, gpusPerPod: 8, strategy: fsdp, nccl: {infiniband: enabled}}
  activeDeadlineSeconds: 172800
  ttlSecondsAfterFinished: 86400
  pod:
    serviceAccountName: trainer  # Its workload identity gives access to the S3 buckets.
    priorityClassName: batch
    labels: {team: support}
    annotations: {k8s.v1.cni.cncf.io/networks: infiniband}
    resources:
      limits: {rdma/ib: 1, memory: 512Gi}
    volumes:
      - {name: certificates, configMap: {name: company-ca}}
    volumeMounts:
      - {name: certificates, mountPath: /etc/company, readOnly: true}
    affinity:
      podAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: topology.kubernetes.io/zone
              labelSelector: {matchLabels: {qlorajob.dev/job: spot}}
