# Empties a broker with a local disk before Karpenter replaces its node. The operator must run with --watch-nodes.
# Add each field that has a comment to your own NodePool and StatefulSet; see docs/autoscaling.md.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: kafka
spec:
  disruption:
    consolidateAfter: 10m
    # Brokers are drained one at a time, and each node's period starts when it is chosen.
    budgets: [{nodes: "1"}]
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: kafka}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      # Longer than a drain and the pod's own grace period. Without it, Karpenter never takes the node.
      terminationGracePeriod: 6h
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  selector:
    matchLabels: {app: kafka}
  template:
    metadata:
      labels: {app: kafka}
      # Keeps the pod on its node for that period. Without it, the pod is evicted at once.
      annotations: {karpenter.sh/do-not-disrupt: "true"}
    spec:
      nodeSelector: {karpenter.sh/nodepool: kafka}
      terminationGracePeriodSeconds: 120
      containers:
        - name: kafka
          image: registry.example.com/kafka:4.3.1
---
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: prod
spec:
  kafka:
    bootstrapServers: ["kafka-bootstrap.kafka.svc:9092"]
  autoApprove: [Demote, Drain, Fill, Leadership]
  autoscaling:
    leavingNodes: {podSelector: app=kafka, localDisks: true}
