# Follows evenkeel_brokers_wanted through KEDA, which needs no adapter.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: kafka
spec:
  scaleTargetRef: {apiVersion: evenkeel.dev/v1alpha1, kind: BrokerScaler, name: kafka}
  minReplicaCount: 3 # KEDA's default is 0
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 3600
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(evenkeel_brokers_wanted{policy_namespace="kafka", policy="prod"})
        threshold: "1"
        ignoreNullValues: "false" # an absent figure is an error, and the size stays as it is
