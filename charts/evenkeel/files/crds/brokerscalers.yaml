---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brokerscalers.evenkeel.dev
spec:
  group: evenkeel.dev
  names:
    categories:
    - evenkeel
    kind: BrokerScaler
    plural: brokerscalers
    shortNames:
    - bs
    singular: brokerscaler
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .spec.replicas
      name: Wanted
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Scales the workload that runs the brokers, and drains them before it removes them.
        properties:
          spec:
            description: The wanted size, and the workload that runs the brokers.
            properties:
              firstBrokerId:
                description: "For a StatefulSet: a broker's id is this plus its pod's ordinal. Default: 0, if the brokers' hosts name their pods."
                format: int32
                minimum: 0.0
                type: integer
              limits:
                description: Sizes outside these are refused.
                properties:
                  maxReplicas:
                    description: "The most brokers. Default: any number."
                    format: int32
                    minimum: 0.0
                    type: integer
                  minReplicas:
                    description: "The fewest brokers. Default: 1."
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: minReplicas must not be above maxReplicas
                  rule: "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
              policy:
                description: The `BalancePolicy` of the cluster, in this namespace. Its mode, approval and gates apply.
                maxLength: 253
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              replicas:
                description: "The wanted number of brokers. Leave it out under an HPA: the operator fills in the present size once."
                format: int32
                minimum: 0.0
                type: integer
              target:
                description: The workload that runs the brokers, in this namespace. Its own `replicas` must be left out of Git.
                properties:
                  apiVersion:
                    description: "`apps/v1`, or Strimzi's, such as `kafka.strimzi.io/v1`."
                    maxLength: 63
                    pattern: ^(apps/v1|kafka\.strimzi\.io/v[0-9a-z]+)$
                    type: string
                  kind:
                    description: Its kind.
                    enum:
                    - StatefulSet
                    - KafkaNodePool
                    type: string
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - apiVersion
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: the target must be an apps/v1 StatefulSet or a kafka.strimzi.io KafkaNodePool
                  rule: (self.kind == 'StatefulSet') == (self.apiVersion == 'apps/v1')
            required:
            - policy
            - target
            type: object
            x-kubernetes-validations:
            - message: a KafkaNodePool lists its own ids, and takes no firstBrokerId
              rule: self.target.kind == 'StatefulSet' || !has(self.firstBrokerId)
            - message: policy and target cannot be changed; make another scaler
              rule: self.policy == oldSelf.policy && self.target.kind == oldSelf.target.kind && self.target.name == oldSelf.target.name
          status:
            default:
              observedGeneration: -1
            description: How far the scaling has come.
            properties:
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled`."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              draining:
                description: The brokers that are being emptied, or kept empty until they have left.
                items:
                  format: int32
                  type: integer
                type: array
              guardedReplicas:
                description: The size that the workload is put back to, if it falls with no drain.
                format: int32
                minimum: 0.0
                type: integer
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              replicas:
                description: The workload's size.
                format: int32
                minimum: 0.0
                type: integer
              selector:
                description: The label selector of the workload's pods, which an HPA needs.
                type: string
            type: object
        required:
        - spec
        title: BrokerScaler
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
