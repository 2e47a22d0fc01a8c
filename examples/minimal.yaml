# The smallest policy: it balances disk and counts, and waits for each plan to be approved.
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: minimal
spec:
  kafka:
    bootstrapServers: ["kafka-bootstrap.kafka.svc:9092"]
