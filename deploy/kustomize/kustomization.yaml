# This base is the Helm chart, rendered with its default values. Your overlay must name your images in two places:
#   - Under `images`, replace the operator's image, qlorajob-operator.
#   - Under `patches`, set supervisorImage and trainerImage in the ConfigMap qlorajob.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, chart.yaml]
