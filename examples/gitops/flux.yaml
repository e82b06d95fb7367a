# These Flux resources install the operator from this repository, and apply the jobs in your own repository.
# With `wait`, a sync ends once each job has made its first training step.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: qlorajob, namespace: flux-system}
spec:
  interval: 1h
  url: https://example.com/qlorajob.git
  ref: {branch: main}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: qlorajob, namespace: flux-system}
spec:
  interval: 1h
  releaseName: qlorajob
  targetNamespace: qlorajob
  install: {createNamespace: true}
  chart:
    spec:
      chart: charts/qlorajob
      sourceRef: {kind: GitRepository, name: qlorajob}
      reconcileStrategy: Revision  # by default, a commit is ignored unless it changes the chart's version
  values:
    image: {repository: REGISTRY/qlorajob-operator}
    trainerImage: {repository: REGISTRY/qlorajob-trainer-cuda}
---
apiVersion: v1
kind: Namespace
metadata: {name: training}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: trainings, namespace: flux-system}
spec:
  interval: 10m
  retryInterval: 1m  # the first sync fails until the chart has installed the CRD
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./trainings
  targetNamespace: training  # Flux refuses a job that has no namespace, and does not create this one
  prune: true
  wait: true
  timeout: 40m
