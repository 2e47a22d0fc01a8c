# Then: kubectl scale brokerscaler/kafka --replicas=5
apiVersion: evenkeel.dev/v1alpha1
kind: BrokerScaler
metadata:
  name: kafka
spec:
  policy: prod
  target: {apiVersion: apps/v1, kind: StatefulSet, name: kafka}
  limits: {minReplicas: 3, maxReplicas: 12}
