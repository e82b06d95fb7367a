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
  values:
    image: {repository: REGISTRY/qlorajob-operator}
    trainerImage: {repository: REGISTRY/qlorajob-trainer-cuda}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: trainings, namespace: flux-system}
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./trainings
  prune: true
  wait: true
  timeout: 40m
