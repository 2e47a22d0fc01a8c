# Follows evenkeel_brokers_wanted, which an adapter such as prometheus-adapter must serve as an external metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: kafka
spec:
  scaleTargetRef: {apiVersion: evenkeel.dev/v1alpha1, kind: BrokerScaler, name: kafka}
  minReplicas: 3
  maxReplicas: 12
  metrics:
    - type: External
      external:
        metric:
          name: evenkeel_brokers_wanted
          selector:
            matchLabels: {policy_namespace: kafka, policy: prod}
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 3600
      policies:
        - {type: Pods, value: 1, periodSeconds: 1800}
