# Amazon MSK with IAM. The operator uses its own role, so it must run with --cloud-identity-namespace for this namespace.
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: msk
spec:
  kafka:
    bootstrapServers: ["b-1.prod.abc123.c2.kafka.eu-west-1.amazonaws.com:9098"]
    tls: {}
    sasl:
      mechanism: AWS_MSK_IAM
  mode: Observe
  execution:
    pricePerGiBAcrossZones: 0.02
