# Follows evenkeel_brokers_wanted, which prometheus-adapter serves by the rule in hpa-adapter.yaml.
# It belongs in the policy's namespace.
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
            matchLabels: {policy: prod}
        # The figure is for the whole cluster. With three equal pools, give each an HPA with "3" here.
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 1800}
    scaleDown:
      stabilizationWindowSeconds: 3600
      policies:
        - {type: Pods, value: 1, periodSeconds: 1800}
