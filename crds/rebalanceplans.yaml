---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rebalanceplans.evenkeel.dev
spec:
  group: evenkeel.dev
  names:
    categories:
    - evenkeel
    kind: RebalancePlan
    plural: rebalanceplans
    shortNames:
    - rp
    singular: rebalanceplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policy
      name: Policy
      type: string
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .spec.moveCount
      name: Moves
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Approved")].status
      name: Approved
      type: string
    - jsonPath: .status.summary
      name: Progress
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One job of moves, made by the operator for a BalancePolicy. Annotations approve it, cancel it and roll it back.
        properties:
          spec:
            description: Written by the operator, and never changed.
            properties:
              advice:
                description: "For each goal or rule that it leaves unmet: why, and what would help."
                items:
                  type: string
                type: array
              brokers:
                description: The brokers that it repairs, demotes, drains or fills.
                items:
                  format: int32
                  type: integer
                type: array
              cost:
                description: What it copies and changes, and the least that any plan could copy.
                properties:
                  bytesAcrossZones:
                    description: Arithmetic saturates, since sizes come from outside.
                    format: int64
                    minimum: 0.0
                    type: integer
                  bytesToCopy:
                    description: Arithmetic saturates, since sizes come from outside.
                    format: int64
                    minimum: 0.0
                    type: integer
                  expectedSeconds:
                    format: int64
                    minimum: 0.0
                    type: integer
                  leaderChanges:
                    format: int64
                    minimum: 0.0
                    type: integer
                  lowerBoundBytes:
                    description: No plan that keeps the rules and reaches the balance that this one reaches can copy less.
                    format: int64
                    minimum: 0.0
                    type: integer
                  price:
                    format: double
                    type: number
                  replicasToCopy:
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - bytesAcrossZones
                - bytesToCopy
                - expectedSeconds
                - leaderChanges
                - lowerBoundBytes
                - replicasToCopy
                type: object
              disks:
                description: How full the disks are, before and after. Past 300 disks, the fullest.
                items:
                  properties:
                    afterPercent:
                      description: How full it is once a plan has run.
                      format: int32
                      minimum: 0.0
                      type: integer
                    broker:
                      description: The broker.
                      format: int32
                      type: integer
                    pastLimit:
                      description: Whether it is past `brokers.limits.diskPercent` now.
                      type: boolean
                    path:
                      description: A log dir on the volume. Absent for the `diskBytes` of the whole broker.
                      type: string
                    percent:
                      description: How full it is now.
                      format: int32
                      minimum: 0.0
                      type: integer
                    totalBytes:
                      description: Its size.
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - broker
                  - pastLimit
                  - percent
                  - totalBytes
                  type: object
                type: array
              evidence:
                description: What the figures came from, and how good they were.
                type: string
              failover:
                description: The broker and the rack whose loss is worst, with the busiest survivor, before and after.
                properties:
                  after:
                    description: Each is absent where no such loss has a survivor.
                    properties:
                      broker:
                        properties:
                          load:
                            format: double
                            type: number
                          lost:
                            format: int32
                            type: integer
                          percentAboveMean:
                            description: Of the survivors.
                            format: double
                            type: number
                          survivor:
                            description: The busiest one, for its capacity.
                            format: int32
                            type: integer
                        required:
                        - load
                        - lost
                        - percentAboveMean
                        - survivor
                        type: object
                      rack:
                        properties:
                          load:
                            format: double
                            type: number
                          lost:
                            type: string
                          percentAboveMean:
                            description: Of the survivors.
                            format: double
                            type: number
                          survivor:
                            description: The busiest one, for its capacity.
                            format: int32
                            type: integer
                        required:
                        - load
                        - lost
                        - percentAboveMean
                        - survivor
                        type: object
                    type: object
                  before:
                    description: Each is absent where no such loss has a survivor.
                    properties:
                      broker:
                        properties:
                          load:
                            format: double
                            type: number
                          lost:
                            format: int32
                            type: integer
                          percentAboveMean:
                            description: Of the survivors.
                            format: double
                            type: number
                          survivor:
                            description: The busiest one, for its capacity.
                            format: int32
                            type: integer
                        required:
                        - load
                        - lost
                        - percentAboveMean
                        - survivor
                        type: object
                      rack:
                        properties:
                          load:
                            format: double
                            type: number
                          lost:
                            type: string
                          percentAboveMean:
                            description: Of the survivors.
                            format: double
                            type: number
                          survivor:
                            description: The busiest one, for its capacity.
                            format: int32
                            type: integer
                        required:
                        - load
                        - lost
                        - percentAboveMean
                        - survivor
                        type: object
                    type: object
                  goal:
                    description: "The load that is compared: `networkOut`, or `leaders` where there is no traffic to go by."
                    enum:
                    - disk
                    - networkIn
                    - networkOut
                    - replicas
                    - leaders
                    - cpu
                    - topicSpread
                    - logDirs
                    - failover
                    type: string
                required:
                - after
                - before
                - goal
                type: object
              goals:
                description: Each broker's load before and after, for each goal.
                items:
                  description: "One goal's loads, in its own unit: bytes, bytes a second, cores or a count."
                  properties:
                    brokers:
                      items:
                        properties:
                          after:
                            format: double
                            type: number
                          before:
                            format: double
                            type: number
                          broker:
                            format: int32
                            type: integer
                          high:
                            format: double
                            type: number
                          low:
                            description: The band.
                            format: double
                            type: number
                        required:
                        - after
                        - before
                        - broker
                        - high
                        - low
                        type: object
                      type: array
                    goal:
                      enum:
                      - disk
                      - networkIn
                      - networkOut
                      - replicas
                      - leaders
                      - cpu
                      - topicSpread
                      - logDirs
                      - failover
                      type: string
                    met:
                      description: Whether every broker ends in its band.
                      type: boolean
                    skewAfterPercent:
                      format: double
                      type: number
                    skewBeforePercent:
                      description: How far the worst broker is from its fair share.
                      format: double
                      type: number
                  required:
                  - brokers
                  - goal
                  - met
                  - skewAfterPercent
                  - skewBeforePercent
                  type: object
                type: array
              ignoredGoals:
                description: The same as `goals`, for those whose load is under `ignoreBelow` on every broker.
                items:
                  description: "One goal's loads, in its own unit: bytes, bytes a second, cores or a count."
                  properties:
                    brokers:
                      items:
                        properties:
                          after:
                            format: double
                            type: number
                          before:
                            format: double
                            type: number
                          broker:
                            format: int32
                            type: integer
                          high:
                            format: double
                            type: number
                          low:
                            description: The band.
                            format: double
                            type: number
                        required:
                        - after
                        - before
                        - broker
                        - high
                        - low
                        type: object
                      type: array
                    goal:
                      enum:
                      - disk
                      - networkIn
                      - networkOut
                      - replicas
                      - leaders
                      - cpu
                      - topicSpread
                      - logDirs
                      - failover
                      type: string
                    met:
                      description: Whether every broker ends in its band.
                      type: boolean
                    skewAfterPercent:
                      format: double
                      type: number
                    skewBeforePercent:
                      description: How far the worst broker is from its fair share.
                      format: double
                      type: number
                  required:
                  - brokers
                  - goal
                  - met
                  - skewAfterPercent
                  - skewBeforePercent
                  type: object
                type: array
              kind:
                description: Its kind of work.
                enum:
                - Repair
                - Demote
                - Release
                - Drain
                - Conform
                - Fill
                - Leadership
                - Balance
                type: string
              logDirs:
                description: The log dirs that it drains.
                items:
                  description: One log dir of one broker.
                  properties:
                    broker:
                      format: int32
                      type: integer
                    path:
                      description: The path of a log dir on a broker.
                      type: string
                  required:
                  - broker
                  - path
                  type: object
                type: array
              moveCount:
                description: How many moves it has, those in `overflow` included.
                format: int64
                minimum: 0.0
                type: integer
              moves:
                description: The moves, in the order in which they start, as far as they fit into 32 KiB, which is about 200.
                items:
                  description: With `from` equal to `to`, it is a move between log dirs if it has `dirs`, and else an election of the first replica.
                  properties:
                    bytes:
                      description: To copy, over all the replicas that it gains.
                      format: int64
                      minimum: 0.0
                      type: integer
                    dirs:
                      properties:
                        broker:
                          format: int32
                          type: integer
                        from:
                          description: The path of a log dir on a broker.
                          type: string
                        to:
                          description: The path of a log dir on a broker.
                          type: string
                      required:
                      - broker
                      - from
                      - to
                      type: object
                    from:
                      items:
                        format: int32
                        type: integer
                      type: array
                    newDirs:
                      description: The log dirs that a reassignment file names for the replicas that it gains. Others are chosen as a copy starts.
                      items:
                        description: One log dir of one broker.
                        properties:
                          broker:
                            format: int32
                            type: integer
                          path:
                            description: The path of a log dir on a broker.
                            type: string
                        required:
                        - broker
                        - path
                        type: object
                      type: array
                    partition:
                      format: int32
                      type: integer
                    serves:
                      type: string
                    storage:
                      description: Where a topic's data lives, which decides what a move costs.
                      enum:
                      - Local
                      - Tiered
                      - Shared
                      type: string
                    to:
                      items:
                        format: int32
                        type: integer
                      type: array
                    topic:
                      type: string
                    topicId:
                      description: Tells a topic from a later one of the same name. Spelled as Kafka's tools print it.
                      type: string
                  required:
                  - bytes
                  - from
                  - partition
                  - serves
                  - to
                  - topic
                  type: object
                type: array
              overflow:
                description: Where the remaining moves are.
                properties:
                  digest:
                    description: The SHA-256 of the parts, one after the other.
                    type: string
                  parts:
                    description: How many ConfigMaps hold them. They are named `<plan>-moves-0` and so on.
                    format: int32
                    minimum: 0.0
                    type: integer
                required:
                - digest
                - parts
                type: object
              policy:
                description: The `BalancePolicy` that it was made for.
                type: string
              risks:
                description: Each way in which data is less safe afterwards. A plan that has any starts only when it is approved by name.
                items:
                  type: string
                type: array
              rulesDigest:
                description: A digest of the goals and hard rules. A waiting plan is replaced when it no longer matches.
                type: string
              trafficSource:
                description: "Where the traffic that it goes by was measured: in Prometheus, or from Kafka's offsets."
                enum:
                - Prometheus
                - Kafka
                type: string
              trigger:
                type: string
              warnings:
                description: What was unknown or skipped.
                items:
                  type: string
                type: array
            required:
            - cost
            - kind
            - moveCount
            - policy
            type: object
            x-kubernetes-validations:
            - message: a plan cannot be changed
              rule: self == oldSelf
          status:
            description: How far the plan has come, and its timeline.
            properties:
              approvedAt:
                description: Once set, it stays.
                format: date-time
                type: string
              changes:
                description: What it has changed, which is what a rollback undoes.
                properties:
                  moves:
                    description: The moves that changed their partition, as a bitmap in base64. Where absent, any of them may have.
                    type: string
                  partial:
                    description: The partitions whose moves ended on the way.
                    items:
                      properties:
                        partition:
                          format: int32
                          type: integer
                        replicas:
                          items:
                            format: int32
                            type: integer
                          type: array
                        topic:
                          type: string
                      required:
                      - partition
                      - replicas
                      - topic
                      type: object
                    type: array
                type: object
              conditions:
                description: "`Approved` and `Complete`."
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
              dropped:
                description: The first few; `progress` counts them all.
                items:
                  properties:
                    partition:
                      format: int32
                      type: integer
                    topic:
                      type: string
                    why:
                      type: string
                  required:
                  - partition
                  - topic
                  - why
                  type: object
                type: array
              endedAt:
                format: date-time
                type: string
              message:
                description: What it is doing or waiting for, or how it ended.
                type: string
              phase:
                enum:
                - Running
                - RollingBack
                - Waiting
                - Verifying
                - Completed
                - Failed
                - RolledBack
                - Stopped
                - Replaced
                - Rejected
                type: string
              progress:
                properties:
                  bytesDone:
                    description: Arithmetic saturates, since sizes come from outside.
                    format: int64
                    minimum: 0.0
                    type: integer
                  bytesTotal:
                    description: Without the moves that were dropped.
                    format: int64
                    minimum: 0.0
                    type: integer
                  movesDone:
                    format: int64
                    minimum: 0.0
                    type: integer
                  movesDropped:
                    format: int64
                    minimum: 0.0
                    type: integer
                  movesInFlight:
                    format: int64
                    minimum: 0.0
                    type: integer
                  movesTotal:
                    format: int64
                    minimum: 0.0
                    type: integer
                  secondsLeft:
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              results:
                items:
                  description: The worst broker's distance from its fair share.
                  properties:
                    beforePercent:
                      format: double
                      type: number
                    goal:
                      enum:
                      - disk
                      - networkIn
                      - networkOut
                      - replicas
                      - leaders
                      - cpu
                      - topicSpread
                      - logDirs
                      - failover
                      type: string
                    measuredPercent:
                      description: Absent when the load was unknown at the close.
                      format: double
                      type: number
                    met:
                      description: Whether every broker was then in its band.
                      type: boolean
                    predictedPercent:
                      format: double
                      type: number
                  required:
                  - beforePercent
                  - goal
                  - predictedPercent
                  type: object
                type: array
              signals:
                description: As they last stood while it ran.
                items:
                  properties:
                    kind:
                      enum:
                      - Freshness
                      - Skew
                      - Movement
                      - Clients
                      - Recovery
                      type: string
                    limit:
                      format: double
                      type: number
                    message:
                      type: string
                    name:
                      description: Unique among a policy's signals.
                      type: string
                    state:
                      enum:
                      - Ok
                      - Breached
                      - Unknown
                      - "Off"
                      type: string
                    value:
                      format: double
                      type: number
                  required:
                  - kind
                  - message
                  - name
                  - state
                  type: object
                type: array
              startedAt:
                format: date-time
                type: string
              summary:
                description: Progress in words.
                type: string
              timeline:
                description: "Bounded: past its limit, the oldest `Impact` entries go."
                items:
                  properties:
                    at:
                      format: date-time
                      type: string
                    message:
                      type: string
                    stage:
                      enum:
                      - Trigger
                      - InputQuality
                      - Decision
                      - Impact
                      - Close
                      type: string
                  required:
                  - at
                  - message
                  - stage
                  type: object
                type: array
            type: object
        required:
        - spec
        title: RebalancePlan
        type: object
    served: true
    storage: true
    subresources:
      status: {}
