# Rendered from the chart by `UPDATE_GENERATED=1 ./e2e/test plain_manifests`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evenkeel
  namespace: "evenkeel"
  labels:
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/instance: "evenkeel"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: evenkeel
      app.kubernetes.io/instance: "evenkeel"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: evenkeel
  namespace: "evenkeel"
  labels:
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/instance: "evenkeel"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: evenkeel
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/version: 0.1.0
  name: evenkeel:evenkeel:policies
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: evenkeel
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/version: 0.1.0
  name: evenkeel:evenkeel:policies
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: evenkeel:evenkeel:policies
subjects:
  - kind: ServiceAccount
    name: evenkeel
    namespace: "evenkeel"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: evenkeel
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/version: 0.1.0
  name: evenkeel:evenkeel:state
  namespace: evenkeel
rules:
  # The leader's Lease, and each Kafka cluster's Lease and journal.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: evenkeel
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/version: 0.1.0
  name: evenkeel:evenkeel:state
  namespace: evenkeel
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: evenkeel:evenkeel:state
subjects:
  - kind: ServiceAccount
    name: evenkeel
    namespace: "evenkeel"
---
apiVersion: v1
kind: Service
metadata:
  name: evenkeel
  namespace: "evenkeel"
  labels:
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/instance: "evenkeel"
    app.kubernetes.io/version: "0.1.0"
spec:
  # Each replica is scraped by itself, and only the leader has a policy's series.
  clusterIP: None
  selector:
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/instance: "evenkeel"
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evenkeel
  namespace: "evenkeel"
  labels:
    app.kubernetes.io/name: evenkeel
    app.kubernetes.io/instance: "evenkeel"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: evenkeel
      app.kubernetes.io/instance: "evenkeel"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: evenkeel
        app.kubernetes.io/instance: "evenkeel"
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: evenkeel
      # A Service named evenkeel would otherwise set variables that start with EVENKEEL_.
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "evenkeel:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - "--listen=0.0.0.0:8080"
            - --log-format=json
            - --lease-namespace=evenkeel
          env:
            - name: EVENKEEL_ALLOWED_ADDRESSES
              value: "[]"
            - name: EVENKEEL_IDENTITY
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: RUST_LOG
              value: warn,kube_client=off,evenkeel=info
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
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: evenkeel
                    app.kubernetes.io/instance: "evenkeel"
