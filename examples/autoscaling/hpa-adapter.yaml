# The rule that hpa.yaml needs. Add it to prometheus-adapter's own configuration: in its Helm chart, to rules.external.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evenkeel-adapter-rule
data:
  config.yaml: |
    externalRules:
      - seriesQuery: evenkeel_brokers_wanted
        resources:
          # The adapter asks for the HPA's namespace, and the label `namespace` holds the operator's.
          overrides:
            policy_namespace: {resource: namespace}
        # An HPA adds up the rows, and two pods or two Prometheus replicas give two.
        metricsQuery: max by (policy_namespace, policy) (<<.Series>>{<<.LabelMatchers>>})
