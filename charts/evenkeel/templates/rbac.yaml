{{- define "evenkeel.rules.policies" -}}
# Patches set finalizers, and a scaler's replicas where they were left out.
- apiGroups: [evenkeel.dev]
  resources: [balancepolicies, brokerscalers]
  verbs: [get, list, watch, patch]
# A request is deleted when its ttl is over.
- apiGroups: [evenkeel.dev]
  resources: [brokermaintenances]
  verbs: [list, watch, delete]
- apiGroups: [evenkeel.dev]
  resources: [rebalanceplans]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [evenkeel.dev]
  resources: [balancepolicies/status, rebalanceplans/status, brokermaintenances/status, brokerscalers/status]
  verbs: [patch]
# Only the Secrets that a policy names are read, and they cannot be listed.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
# The moves of a plan that is too large for one object.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
# The workloads that a BrokerScaler points at.
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get]
- apiGroups: [apps]
  resources: [statefulsets/scale]
  verbs: [patch]
- apiGroups: [kafka.strimzi.io]
  resources: [kafkanodepools]
  verbs: [get, list]
- apiGroups: [kafka.strimzi.io]
  resources: [kafkanodepools/scale]
  verbs: [patch]
# To see whether something else scales them.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
# A Service of type ExternalName may stand for any host, so it does not count as the namespace's own.
- apiGroups: [""]
  resources: [services]
  verbs: [list]
{{- if .Values.watch.nodes }}
# To find the node that each broker is on.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}
{{- end }}

{{- define "evenkeel.rules.state" -}}
# The leader's Lease, and each Kafka cluster's Lease and journal.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, update]
{{- end }}

{{- define "evenkeel.rules.nodes" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}

{{- /* A role with its binding: in `namespace`, or in the whole cluster if that is empty. */}}
{{- define "evenkeel.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s:%s" (include "evenkeel.globalName" .root) .rules }}
{{- $metadata := dict "name" $name "labels" (include "evenkeel.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (print "evenkeel.rules." .rules) .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "evenkeel.serviceAccount" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- if .Values.rbac.create }}
{{- range include "evenkeel.namespaces" . | splitList "," }}
{{- include "evenkeel.grant" (dict "root" $ "rules" "policies" "namespace" .) }}
{{- end }}
{{- include "evenkeel.grant" (dict "root" . "rules" "state" "namespace" (include "evenkeel.leaseNamespace" .)) }}
{{- if .Values.watch.nodes }}
{{- include "evenkeel.grant" (dict "root" . "rules" "nodes" "namespace" "") }}
{{- end }}
{{- end }}
