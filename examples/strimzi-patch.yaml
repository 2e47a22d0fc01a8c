# A patch for your Kafka resource, and not a whole one. It replaces any other variables of that container.
#   kubectl patch kafka prod --type merge --patch-file examples/strimzi-patch.yaml
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: prod
spec:
  entityOperator:
    template:
      topicOperatorContainer:
        env:
          # Has the Topic Operator leave the lists of throttled replicas alone. It starts no Cruise Control.
          - {name: STRIMZI_CRUISE_CONTROL_ENABLED, value: "true"}
