{{- with .Values.krb5Conf }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evenkeel.name" $ }}-kerberos
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "evenkeel.labels" $ | nindent 4 }}
data:
  krb5.conf: {{ . | quote }}
  # DNS would let a policy choose any host as its KDC. A value in krb5.conf comes first.
  defaults.conf: |
    [libdefaults]
    dns_lookup_kdc = false
{{- end }}
