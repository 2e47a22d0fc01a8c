# For a Strimzi cluster named "prod" in the namespace "kafka", with a SCRAM listener over TLS and simple authorization.
# Its Kafka resource needs strimzi-patch.yaml too. See docs/strimzi.md.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: evenkeel
  labels: {strimzi.io/cluster: prod}
spec:
  authentication: {type: scram-sha-512}
  # The User Operator removes every ACL of this user that is not listed here.
  authorization:
    type: simple
    acls:
      - resource: {type: cluster}
        operations: [Describe, DescribeConfigs, Alter, AlterConfigs]
      - resource: {type: topic, name: "*", patternType: literal}
        operations: [Describe, DescribeConfigs, AlterConfigs]
      - resource: {type: group, name: "*", patternType: literal}
        operations: [Describe]
  template:
    secret:
      metadata:
        labels: {evenkeel.dev/credentials: "true"}
---
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: strimzi
spec:
  kafka:
    bootstrapServers: ["prod-kafka-bootstrap.kafka.svc:9093"]
    tls:
      # With no key, the old CA is trusted beside the new one while Strimzi replaces it.
      caSecret: {name: prod-cluster-ca-cert}
    sasl:
      mechanism: SCRAM-SHA-512
      passwordSecret: {name: evenkeel}
  prometheus:
    url: http://prometheus-operated.monitoring.svc:9090
    selector: strimzi_io_cluster="prod"
  autoApprove: [Demote, Drain, Fill, Leadership]
  autoscaling:
    # Lower a KafkaNodePool's replicas in Git, and the brokers that Strimzi wants to remove are drained.
    shrunkPools: {strimziCluster: prod}
