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
        scaleUp:
          policies:
            - {type: Pods, value: 2, periodSeconds: 1800}
        scaleDown:
          stabilizationWindowSeconds: 3600
          policies:
            - {type: Pods, value: 1, periodSeconds: 1800}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(evenkeel_brokers_wanted{policy_namespace="kafka", policy="prod"})
        # The figure is for the whole cluster. With three equal pools, give each a ScaledObject with "3" here.
        threshold: "1"
        ignoreNullValues: "false" # an absent figure is an error, and the size stays as it is
