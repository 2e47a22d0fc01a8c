{{- define "evenkeel.name" -}}
{{- ternary .Release.Name (printf "%s-evenkeel" .Release.Name) (contains "evenkeel" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "evenkeel.globalName" -}}
{{ .Release.Namespace }}:{{ include "evenkeel.name" . }}
{{- end }}

{{- define "evenkeel.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "evenkeel.name" .) -}}
{{- end }}

{{- define "evenkeel.leaseNamespace" -}}
{{- .Values.leaseNamespace | default .Release.Namespace -}}
{{- end }}

{{/* Joined by commas, and empty for all namespaces. */}}
{{- define "evenkeel.namespaces" -}}
{{- if not .Values.watch.allNamespaces -}}
{{- .Values.watch.namespaces | default (list .Release.Namespace) | join "," -}}
{{- else if .Values.watch.namespaces -}}
{{- fail "set watch.namespaces or watch.allNamespaces, not both" -}}
{{- end -}}
{{- end }}

{{- define "evenkeel.selectorLabels" -}}
app.kubernetes.io/name: evenkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "evenkeel.labels" -}}
{{ include "evenkeel.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Ends inside `labels`, so that more may follow. */}}
{{- define "evenkeel.metadata" -}}
name: {{ include "evenkeel.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "evenkeel.labels" . | nindent 2 }}
{{- end }}
