---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brokermaintenances.evenkeel.dev
spec:
  group: evenkeel.dev
  names:
    categories:
    - evenkeel
    kind: BrokerMaintenance
    plural: brokermaintenances
    shortNames:
    - bm
    singular: brokermaintenance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policy
      name: Policy
      type: string
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .spec.brokers
      name: Brokers
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].status
      name: Complete
      type: string
    - jsonPath: .status.remaining
      name: Left
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Complete")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Asks for brokers to be drained or demoted. Wait for its condition Complete.
        properties:
          spec:
            description: What is asked. Only `urgent` and `ttl` can be changed; delete the request to put the brokers back in service.
            properties:
              action:
                description: "`Drain` empties the brokers. `Demote` moves only their leadership."
                enum:
                - Drain
                - Demote
                type: string
              brokers:
                description: The brokers' ids.
                items:
                  format: int32
                  minimum: 0.0
                  type: integer
                maxItems: 1000
                minItems: 1
                type: array
              holdFor:
                description: "How long a completed drain keeps its brokers empty after this request is deleted. Default: `1h`."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
              logDirs:
                description: With `Drain`, only these log dirs of each broker are emptied. They are kept empty while this request exists.
                items:
                  maxLength: 4096
                  minLength: 1
                  type: string
                maxItems: 100
                minItems: 1
                type: array
              policy:
                description: The `BalancePolicy` of the cluster, in this namespace. Its mode, approval and gates apply.
                maxLength: 253
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              ttl:
                description: "The operator deletes a drain this long after it is complete, and a demotion this long after it was made. Default: it stands until someone deletes it."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
              urgent:
                description: Moves off these brokers ignore windows and byte budgets. Set on a request that stands, it keeps its plan and that plan's approval.
                type: boolean
            required:
            - action
            - brokers
            - policy
            type: object
            x-kubernetes-validations:
            - message: only urgent and ttl can be changed; delete the request and make another
              rule: self.policy == oldSelf.policy && self.action == oldSelf.action && self.brokers == oldSelf.brokers && has(self.holdFor) == has(oldSelf.holdFor) && (!has(self.holdFor) || self.holdFor == oldSelf.holdFor) && has(self.logDirs) == has(oldSelf.logDirs) && (!has(self.logDirs) || self.logDirs == oldSelf.logDirs)
            - message: logDirs needs the action Drain, and goes with neither urgent nor holdFor
              rule: "!has(self.logDirs) || self.action == 'Drain' && !has(self.holdFor) && !(has(self.urgent) && self.urgent)"
          status:
            default:
              observedGeneration: -1
            description: How far the request has come.
            properties:
              accepted:
                description: Kafka knew every broker, and the request was found to fit. Until then nothing moves for it.
                type: boolean
              conditions:
                description: "`Complete`, `Ready`, `Reconciling` and `Stalled`."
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
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              plan:
                description: The `RebalancePlan` that runs or waits while the request is not complete.
                type: string
              remaining:
                description: The replicas, or for `Demote` the leaderships, that the brokers or their `logDirs` still have.
                format: int64
                minimum: 0.0
                type: integer
              unknownBrokers:
                description: The ids that Kafka did not know when it was asked. Such a request never completes.
                items:
                  format: int32
                  type: integer
                type: array
            type: object
        required:
        - spec
        title: BrokerMaintenance
        type: object
    served: true
    storage: true
    subresources:
      status: {}
