# Demotes the brokers on a node that is cordoned or about to be removed. The operator must run with --watch-nodes.
# For brokers whose disks go with the node, see karpenter.yaml.
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: prod
spec:
  kafka:
    bootstrapServers: ["kafka-bootstrap.kafka.svc:9092"]
  autoApprove: [Demote, Leadership]
  autoscaling:
    leavingNodes: {podSelector: app=kafka}
