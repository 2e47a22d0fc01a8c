# A Strimzi cluster named "prod", with TLS and a SCRAM KafkaUser named "evenkeel", all in this namespace.
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: strimzi
spec:
  kafka:
    bootstrapServers: ["prod-kafka-bootstrap.kafka:9093"]
    tls:
      caSecret: {name: prod-cluster-ca-cert}
    sasl:
      mechanism: SCRAM-SHA-512
      passwordSecret: {name: evenkeel}
  prometheus:
    url: http://prometheus-operated.monitoring:9090
    selector: strimzi_io_cluster="prod"
  autoApprove: [Demote, Drain, Fill, Leadership]
  autoscaling:
    # Lower a KafkaNodePool's replicas in Git, and the brokers that Strimzi wants to remove are drained.
    shrunkPools: {strimziCluster: prod}
