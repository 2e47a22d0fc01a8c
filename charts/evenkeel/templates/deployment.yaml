apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "evenkeel.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "evenkeel.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "evenkeel.serviceAccount" . }}
      # A Service named evenkeel would otherwise set variables that start with EVENKEEL_.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: operator
          {{- with .Values.image }}
          image: {{ ternary (print .repository ":" (.tag | default $.Chart.AppVersion)) (print .repository "@" .digest) (empty .digest) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - operator
            - "--listen={{ .Values.listenAddress }}:8080"
            - --log-format={{ .Values.log.format }}
            - --lease-namespace={{ include "evenkeel.leaseNamespace" . }}
            {{- with include "evenkeel.namespaces" . }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.watch.selector }}
            - {{ print "--selector=" . | quote }}
            {{- end }}
            {{- if .Values.watch.nodes }}
            - --watch-nodes
            {{- end }}
            {{- with .Values.cloudIdentityNamespaces }}
            - --cloud-identity-namespace={{ join "," . }}
            {{- end }}
            {{- with .Values.cloudIdentityHosts }}
            - {{ print "--cloud-identity-host=" (join "," .) | quote }}
            {{- end }}
          env:
            {{- if kindIs "slice" .Values.allowedAddresses }}
            - name: EVENKEEL_ALLOWED_ADDRESSES
              value: {{ toJson .Values.allowedAddresses | quote }}
            {{- else if or .Values.watch.allNamespaces (gt (len .Values.watch.namespaces) 1) }}
            {{- fail "with several namespaces, set allowedAddresses to what policies may reach beyond the Services of their own namespace, as in --set-json 'allowedAddresses=[{\"hosts\":[\"prometheus.monitoring.svc\"]},{\"hosts\":[\"*.kafka.example.com\"],\"namespaces\":[\"team-a\"]}]'" }}
            {{- end }}
            - name: EVENKEEL_IDENTITY
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: RUST_LOG
              value: warn,kube_client=off,evenkeel={{ .Values.log.level }}
            {{- if .Values.krb5Conf }}
            - name: KRB5_CONFIG
              value: /etc/kerberos/krb5.conf:/etc/kerberos/defaults.conf
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if .Values.krb5Conf }}
          volumeMounts:
            - {name: kerberos, mountPath: /etc/kerberos, readOnly: true}
      volumes:
        - name: kerberos
          configMap:
            name: {{ include "evenkeel.name" . }}-kerberos
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "evenkeel.selectorLabels" . | nindent 20 }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "evenkeel.selectorLabels" . | nindent 6 }}
{{- end }}
