{{- define "qlorajob.name" -}}
{{- ternary .Release.Name (printf "%s-qlorajob" .Release.Name) (contains "qlorajob" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "qlorajob.selector" -}}
app.kubernetes.io/name: qlorajob
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "qlorajob.labels" -}}
{{ include "qlorajob.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "qlorajob.operatorImage" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "qlorajob.defaults" -}}
supervisorImage: {{ include "qlorajob.operatorImage" . | quote }}
trainerImage: {{ printf "%s:%v" .Values.trainerImage.repository (.Values.trainerImage.tag | default .Chart.AppVersion) | quote }}
imagePullSecrets: {{ .Values.imagePullSecrets | default list | toJson }}
gpuResourceName: {{ .Values.jobDefaults.gpuResourceName | quote }}
securityContext: {{ .Values.jobDefaults.securityContext | default dict | toJson }}
tolerations: {{ .Values.jobDefaults.tolerations | default list | toJson }}
nccl: {{ .Values.jobDefaults.nccl | default dict | toJson }}
{{- range $name := list "runtimeClassName" "schedulerName" "hubEndpoint" }}
{{- with get $.Values.jobDefaults $name }}
{{ $name }}: {{ quote . }}
{{- end }}
{{- end }}
allowedImages: {{ .Values.policy.allowedImages | default list | toJson }}
allowedServiceAccounts: {{ .Values.policy.allowedServiceAccounts | default list | toJson }}
{{- /* After `helm upgrade --reuse-values`, a newer value is missing, and the operator's default applies. */}}
{{- range $name, $value := merge (pick .Values.jobDefaults "podGroups" "labelAvoidedNodes") (pick .Values.policy "allowedRuntimeClasses") }}
{{ $name }}: {{ toJson $value }}
{{- end }}
allowIpcLock: {{ .Values.policy.allowIpcLock }}
{{- end -}}

{{- define "qlorajob.metadata" -}}
name: {{ include "qlorajob.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "qlorajob.labels" . | nindent 2 }}
{{- end -}}

{{- /* These pod settings are shared by the operator and the pod that `helm test` runs. */ -}}
{{- define "qlorajob.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $name := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $name }}
{{ $name }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "qlorajob.container" -}}
image: {{ include "qlorajob.operatorImage" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
