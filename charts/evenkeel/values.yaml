image:
  # No image is published: build one, push it, and name it here. See docs/install.md.
  repository: evenkeel
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

watch:
  # The namespaces whose policies are served. Each must exist, and gets a Role. Default: the release's own.
  namespaces: []
  # Serve every namespace instead, under a ClusterRole.
  allNamespaces: false
  # Serve only the policies that match this label selector, such as shard=a.
  selector: ""
  # Watch nodes, for policies that set autoscaling.leavingNodes.
  nodes: false

# Where Leases and journals are kept. Installs that may reach one Kafka cluster must share it. Default: the release's own.
leaseNamespace: ""
# The namespaces whose policies may use the operator's own cloud identity, as MSK IAM does.
cloudIdentityNamespaces: []
# Hosts that stand before MSK, and so may get the token of that identity too, such as "*.kafka.example.com".
cloudIdentityHosts: []
# The text of a krb5.conf, for policies that log in with Kerberos. They reach only the KDCs that it names.
krb5Conf: ""
# What policies may reach beyond the Services of their own namespace: Kafka, Prometheus, token endpoints and webhooks.
# Default: anything, if one namespace is served. With several it must be set, if only to []. For example:
#   - {hosts: [hooks.slack.com, prometheus.monitoring.svc]}
#   - {hosts: ["*.kafka.example.com", 10.8.0.0/16], namespaces: [team-a]}
#   - {hosts: [mimir.example.com], namespaces: [team-a], tenants: [team-a]}
allowedAddresses: null

# One works, and the others stand by.
replicas: 2
podDisruptionBudget:
  enabled: true

crds:
  # They are upgraded with the chart, and stay after an uninstall. Only one install in a cluster may have this on.
  enabled: true

rbac:
  create: true
serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}

log:
  # json or text.
  format: json
  # error, warn, info or debug.
  level: info

# The address of the probes and metrics, on port 8080. Use "[::]" in an IPv6 cluster.
listenAddress: 0.0.0.0

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  # Set these two to null on OpenShift, which assigns its own.
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# Default: replicas prefer different nodes.
affinity: {}
priorityClassName: ""
extraEnv: []

# These two need the Prometheus Operator's CRDs. `labels` are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: false
  # The peers that may read /metrics. Default: any.
  from: []
  # Rules that must reach DNS, the API server, Kafka and Prometheus. Default: egress is not limited.
  egress: []
