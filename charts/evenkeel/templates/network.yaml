apiVersion: v1
kind: Service
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
spec:
  # Each replica is scraped by itself, and only the leader has a policy's series.
  clusterIP: None
  selector:
    {{- include "evenkeel.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: 8080
      targetPort: http
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "evenkeel.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "evenkeel.selectorLabels" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: http
      {{- with .from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    {{- .egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
