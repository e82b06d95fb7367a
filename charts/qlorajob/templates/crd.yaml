{{- /* The CRD is a template, because Helm never upgrades the files in a chart's crds/ folder. */ -}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
{{- toYaml $crd }}
{{- end }}
