# These Argo CD applications install the operator from this repository, and apply the jobs in your own repository.
# Install the health check first, as docs/gitops.md describes.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: qlorajob, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://example.com/qlorajob.git
    path: charts/qlorajob
    helm:
      valuesObject:
        image: {repository: REGISTRY/qlorajob-operator}
        trainerImage: {repository: REGISTRY/qlorajob-trainer-cuda}
  destination: {name: in-cluster, namespace: qlorajob}
  syncPolicy:
    automated: {}
    syncOptions: [CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: trainings, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://example.com/your-repository.git", path: trainings}
  destination: {name: in-cluster, namespace: training}
  syncPolicy:
    automated: {prune: true}
    syncOptions: [CreateNamespace=true]
