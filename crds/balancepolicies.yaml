---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancepolicies.evenkeel.dev
spec:
  group: evenkeel.dev
  names:
    categories:
    - evenkeel
    kind: BalancePolicy
    plural: balancepolicies
    shortNames:
    - bp
    singular: balancepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Balanced")].status
      name: Balanced
      type: string
    - jsonPath: .status.plan.summary
      name: Progress
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.plan.name
      name: Plan
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps one Kafka cluster balanced.
        properties:
          spec:
            description: The standing wish for one Kafka cluster. Only `kafka` is required. The operator never changes it.
            properties:
              approvedPlan:
                description: "The name of a plan that may start: any plan in `Manual` mode, and one with risks in `Auto`."
                type: string
              autoApprove:
                description: "In `Manual` mode, the kinds of work that need no approval, unless a plan has risks. Default: none."
                items:
                  description: Kinds of work, most urgent first.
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
                type: array
              autoscaling:
                description: How the cluster follows changes of its size and of the nodes under it.
                properties:
                  leavingNodes:
                    description: Demotes or drains the brokers on a node that is cordoned, or tainted by Karpenter or the cluster autoscaler. The operator must run with `--watch-nodes`.
                    properties:
                      firstBrokerId:
                        description: "For brokers whose hosts name no pod: a broker's id is this plus the number that ends its pod's name."
                        format: int32
                        minimum: 0.0
                        type: integer
                      localDisks:
                        description: The brokers' disks go with their nodes, so they are drained too, one at a time.
                        type: boolean
                      podSelector:
                        description: The label selector of the broker pods, in this namespace, as in `app=kafka,role=broker`.
                        maxLength: 1024
                        minLength: 1
                        type: string
                    required:
                    - podSelector
                    type: object
                  shrunkPools:
                    description: Drains the brokers that a Strimzi node pool is waiting to remove, when its owner has lowered its `replicas`.
                    properties:
                      strimziCluster:
                        description: The name of Strimzi's `Kafka` resource, in this namespace.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - strimziCluster
                    type: object
                  targetUtilizationPercent:
                    description: "How much of the brokers' capacity the peak load should use, for `status.brokersWanted`. Default: 70."
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                type: object
              brokers:
                description: Brokers to treat specially, and what brokers can carry.
                properties:
                  capacity:
                    description: What brokers can carry. Fair shares follow it. A figure that is not given is what the broker reports, if anything.
                    properties:
                      classes:
                        description: Figures for groups of brokers. A class with no `ids` and no `racks` is for every broker. Later classes override earlier ones, figure by figure.
                        items:
                          properties:
                            cpuCores:
                              description: The cores that a broker has.
                              minimum: 0.0
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                              x-kubernetes-int-or-string: true
                            diskBytes:
                              description: The size of all of a broker's log dirs together.
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                            ids:
                              description: The brokers in this class.
                              items:
                                format: int32
                                minimum: 0.0
                                type: integer
                              type: array
                            networkInBytesPerSec:
                              description: What a broker can receive.
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                            networkOutBytesPerSec:
                              description: What a broker can send.
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                            racks:
                              description: The racks whose brokers are in this class.
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      overrides:
                        description: Figures for single brokers. They override every class.
                        items:
                          properties:
                            cpuCores:
                              description: The cores that it has.
                              minimum: 0.0
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                              x-kubernetes-int-or-string: true
                            diskBytes:
                              description: The size of all of its log dirs together.
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                            id:
                              description: The broker.
                              format: int32
                              minimum: 0.0
                              type: integer
                            networkInBytesPerSec:
                              description: What it can receive.
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                            networkOutBytesPerSec:
                              description: What it can send.
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                          required:
                          - id
                          type: object
                        type: array
                    type: object
                  demote:
                    description: Brokers that lead no partition that another replica can lead.
                    items:
                      format: int32
                      minimum: 0.0
                      type: integer
                    type: array
                  drain:
                    description: Brokers to empty and keep empty. A hook uses a `BrokerMaintenance` instead.
                    items:
                      format: int32
                      minimum: 0.0
                      type: integer
                    type: array
                  drainLogDirs:
                    description: Log dirs to empty and keep empty. Their replicas go to the broker's other dirs, and to other brokers only if those cannot take them.
                    items:
                      properties:
                        broker:
                          description: The broker.
                          format: int32
                          minimum: 0.0
                          type: integer
                        path:
                          description: The dir's absolute path, as `kafka-log-dirs` shows it.
                          maxLength: 4096
                          minLength: 1
                          type: string
                      required:
                      - broker
                      - path
                      type: object
                    type: array
                  exclude:
                    description: "Brokers that are left as they are: they get no new replica, and give up none for balance."
                    items:
                      format: int32
                      minimum: 0.0
                      type: integer
                    type: array
                  limits:
                    description: Never crossed by a plan, and restored first when a broker is already past one.
                    properties:
                      diskPercent:
                        description: "How full a disk may be. Default: 85."
                        format: int32
                        maximum: 100.0
                        minimum: 1.0
                        type: integer
                      networkPercent:
                        description: "How much of a broker's network capacity may be in use, in each direction. Default: 90."
                        format: int32
                        maximum: 100.0
                        minimum: 1.0
                        type: integer
                      replicas:
                        description: "How many replicas a broker may hold. Default: any number."
                        format: int32
                        minimum: 1.0
                        type: integer
                    type: object
                  steadyFor:
                    description: "How long the set of brokers must be unchanged before a new broker is filled. Default: `30s`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                type: object
              coolDown:
                description: "The time after a plan ends before balancing starts again. Default: `10m`."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
              execution:
                description: How fast, how much and when data may move.
                properties:
                  maxBytesPerDay:
                    description: "What may be copied in one day of `timeZone`. Repairs and urgent drains ignore it. Default: no limit."
                    minimum: 1.0
                    pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                    x-kubernetes-int-or-string: true
                  maxBytesPerPlan:
                    description: "What one plan may copy for balance. It is spent where it helps most. Default: no limit."
                    minimum: 1.0
                    pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                    x-kubernetes-int-or-string: true
                  maxConcurrentLeaderChanges:
                    description: "Moves that copy nothing, at a time. Default: 500."
                    format: int32
                    minimum: 1.0
                    type: integer
                  maxConcurrentMoves:
                    description: "Copies, or moves on shared storage, at a time in the whole cluster. A partition under 1 MiB counts as its share of one. Default: 20."
                    format: int32
                    minimum: 1.0
                    type: integer
                  maxMovesPerBroker:
                    description: "Copies that one broker may send, and copies that it may receive, at a time. A slow link gets fewer. Default: 5."
                    format: int32
                    minimum: 1.0
                    type: integer
                  pricePerGiBAcrossZones:
                    description: What a GiB costs between zones, in your own currency. Plans then show their price.
                    format: double
                    minimum: 0.0
                    type: number
                  stallDeadline:
                    description: "A move whose new replica makes no progress for this long is cancelled, if that is safe. Default: `30m`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  throttle:
                    description: The rate of copies, for each broker and in each direction. It adapts between its two bounds, and is always on.
                    properties:
                      maxBytesPerSec:
                        description: "The highest rate. Default: `50Mi`; in a window, the policy's own."
                        minimum: 1.0
                        pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                        x-kubernetes-int-or-string: true
                      minBytesPerSec:
                        description: "The rate below which neither a slow link nor a breached gate takes it. Default: a twentieth of the highest."
                        minimum: 1.0
                        pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                        x-kubernetes-int-or-string: true
                    type: object
                  timeZone:
                    description: "The IANA time zone of the windows and of the day, such as `Europe/Berlin`. Default: `UTC`."
                    type: string
                  warmUp:
                    description: "On shared storage, how long a move keeps its slot after its new leader serves. Also how long a new coordinator is given where it cannot be asked. Default: `5s`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  windows:
                    description: "The times at which copies may start. Where they overlap, the first applies. Repairs and urgent drains ignore them. Default: always."
                    items:
                      properties:
                        days:
                          description: "The days on which it opens. Default: every day."
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          type: array
                        end:
                          description: When it closes. At or before `start`, that is on the next day.
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$
                          type: string
                        start:
                          description: When it opens, as in `"22:00"`.
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$
                          type: string
                        throttle:
                          description: "The throttle while it is open. Default: the policy's own."
                          properties:
                            maxBytesPerSec:
                              description: "The highest rate. Default: `50Mi`; in a window, the policy's own."
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                            minBytesPerSec:
                              description: "The rate below which neither a slow link nor a breached gate takes it. Default: a twentieth of the highest."
                              minimum: 1.0
                              pattern: ^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$
                              x-kubernetes-int-or-string: true
                          type: object
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 64
                    type: array
                type: object
              gates:
                description: What must be healthy for work to go on. Gating on in-sync replicas cannot be switched off.
                properties:
                  canary:
                    description: How long the slowest of Evenkeel's own `acks=all` writes to a topic takes, in milliseconds up to 2000. Off unless named.
                    properties:
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both. With neither, the gate is breached when doubled and above 500.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                      topic:
                        description: A topic that you have created for this alone, with a partition led by each broker. Evenkeel needs the ACL Write on it.
                        maxLength: 249
                        pattern: ^[A-Za-z0-9._-]+$
                        type: string
                    required:
                    - topic
                    type: object
                  consumerLag:
                    description: Records that the furthest consumer group is behind, read from Kafka. Off unless named.
                    properties:
                      enabled:
                        description: "`false` turns the gate off."
                        type: boolean
                      groups:
                        description: "Regular expressions of the groups to watch. Default: every group."
                        items:
                          type: string
                        type: array
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: needs max or maxIncreasePercent
                      rule: (has(self.enabled) && !self.enabled) || has(self.max) || has(self.maxIncreasePercent)
                  custom:
                    description: Gates on your own PromQL.
                    items:
                      properties:
                        max:
                          description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                          format: double
                          type: number
                        maxIncreasePercent:
                          description: A value this much above the level before the plan is a breach.
                          format: int32
                          minimum: 0.0
                          type: integer
                        name:
                          description: Its name in status and metrics.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                          type: string
                        query:
                          description: An instant query, of which more is worse. Its largest value counts, and an empty result pauses balancing.
                          maxLength: 8192
                          minLength: 1
                          type: string
                      required:
                      - name
                      - query
                      type: object
                      x-kubernetes-validations:
                      - message: needs max or maxIncreasePercent
                        rule: has(self.max) || has(self.maxIncreasePercent)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  errors:
                    description: "Failed produce and fetch results a second. Default: breached when doubled and above 5."
                    properties:
                      enabled:
                        description: "`false` turns the gate off. A gate that is named and on pauses balancing while it has no data."
                        type: boolean
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                  fetchLatency:
                    description: "The worst broker's 99th percentile for consumers' fetches, long poll included, in milliseconds. Default: breached when doubled and above 2000."
                    properties:
                      enabled:
                        description: "`false` turns the gate off. A gate that is named and on pauses balancing while it has no data."
                        type: boolean
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                  holdAfter:
                    description: "How long a breached client gate only lowers the throttle before it pauses new moves too. Default: `30s`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  ignoreTopics:
                    description: Regular expressions of topics that pause no work when they are under-replicated or offline. They are not moved for balance.
                    items:
                      type: string
                    type: array
                  produceLatency:
                    description: "The worst broker's 99th percentile for produce requests, in milliseconds. Default: breached when doubled and above 500, or 2000 on shared storage."
                    properties:
                      enabled:
                        description: "`false` turns the gate off. A gate that is named and on pauses balancing while it has no data."
                        type: boolean
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                  rebalancingGroups:
                    description: How many consumer groups are rebalancing, read from Kafka. Off unless named.
                    properties:
                      enabled:
                        description: "`false` turns the gate off."
                        type: boolean
                      groups:
                        description: "Regular expressions of the groups to watch. Default: every group."
                        items:
                          type: string
                        type: array
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: needs max or maxIncreasePercent
                      rule: (has(self.enabled) && !self.enabled) || has(self.max) || has(self.maxIncreasePercent)
                  replicationDelay:
                    description: "How long the worst leader's high watermark trails the end of its log, which is what an `acks=all` write waits, in milliseconds up to 2000. Read from Kafka. Default: breached when doubled and above 500."
                    properties:
                      enabled:
                        description: "`false` turns the gate off. A gate that is named and on pauses balancing while it has no data."
                        type: boolean
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                  requestQueueTime:
                    description: "The worst broker's 99th percentile of time in the request queue, in milliseconds. Default: breached when doubled and above 200."
                    properties:
                      enabled:
                        description: "`false` turns the gate off. A gate that is named and on pauses balancing while it has no data."
                        type: boolean
                      max:
                        description: A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
                        format: double
                        type: number
                      maxIncreasePercent:
                        description: A value this much above the level before the plan is a breach.
                        format: int32
                        minimum: 0.0
                        type: integer
                    type: object
                  rollbackAfter:
                    description: "How long a client gate may stay breached before the plan is rolled back. Default: never."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  stableFor:
                    description: "How long all replicas must be back in sync before work goes on, so that none runs during a rolling restart. Default: `2m`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                type: object
              goals:
                description: What to even out. `disk`, `networkIn`, `networkOut`, `replicas`, `leaders` and `logDirs` are on; naming another turns it on.
                properties:
                  cpu:
                    description: Cores in use. Needs Prometheus. Off unless named. `ignoreBelow` is `100m` by default.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  disk:
                    description: Bytes stored. `ignoreBelow` is `1Gi` by default.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  failover:
                    description: Orders followers so that no survivor of a broker's or a rack's failure takes too much. Copies nothing. Off unless named.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                    type: object
                  leaders:
                    description: The number of partitions led.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  logDirs:
                    description: How full the volumes inside each broker are. Its moves cross no network. `ignoreBelow` is `1Gi` by default, of replicas on a volume.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  networkIn:
                    description: Bytes a second received, as leader or follower. `ignoreBelow` is `256Ki` by default.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  networkOut:
                    description: Bytes a second sent to consumers and followers. `ignoreBelow` is `256Ki` by default.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  replicas:
                    description: The number of replicas.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                  topicSpread:
                    description: Each topic's own replicas and leaders. Off unless named.
                    properties:
                      enabled:
                        description: "`false` turns the goal off."
                        type: boolean
                      ignoreBelow:
                        description: A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
                        minimum: 0.0
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$
                        x-kubernetes-int-or-string: true
                      tolerancePercent:
                        description: "A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10."
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      triggerPercent:
                        description: "A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of 15 or more."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: triggerPercent must not be below tolerancePercent, which is 10 by default
                      rule: "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)"
                type: object
                x-kubernetes-validations:
                - fieldPath: .disk.tolerancePercent
                  message: only counts accept a tolerancePercent of 0
                  rule: "!has(self.disk) || !has(self.disk.tolerancePercent) || self.disk.tolerancePercent > 0"
                - fieldPath: .networkIn.tolerancePercent
                  message: only counts accept a tolerancePercent of 0
                  rule: "!has(self.networkIn) || !has(self.networkIn.tolerancePercent) || self.networkIn.tolerancePercent > 0"
                - fieldPath: .networkOut.tolerancePercent
                  message: only counts accept a tolerancePercent of 0
                  rule: "!has(self.networkOut) || !has(self.networkOut.tolerancePercent) || self.networkOut.tolerancePercent > 0"
                - fieldPath: .cpu.tolerancePercent
                  message: only counts accept a tolerancePercent of 0
                  rule: "!has(self.cpu) || !has(self.cpu.tolerancePercent) || self.cpu.tolerancePercent > 0"
                - fieldPath: .logDirs.tolerancePercent
                  message: only counts accept a tolerancePercent of 0
                  rule: "!has(self.logDirs) || !has(self.logDirs.tolerancePercent) || self.logDirs.tolerancePercent > 0"
              interval:
                description: "The time between metadata reads of a quiet cluster, at least `1s`. A change of spec is acted on at once. Default: `1m`."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
              kafka:
                description: How to reach the cluster.
                properties:
                  bootstrapServers:
                    description: Brokers to ask first, each as `host:port`. Every broker's advertised address must be reachable too.
                    items:
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  expectedClusterId:
                    description: Nothing is done to a cluster with another id.
                    minLength: 1
                    type: string
                  sasl:
                    description: How to log in.
                    properties:
                      aws:
                        description: For `AWS_MSK_IAM`.
                        properties:
                          credentialsSecret:
                            description: Holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and perhaps `AWS_SESSION_TOKEN`. Without it the operator uses its own identity, if `--cloud-identity-namespace` names this namespace.
                            properties:
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          region:
                            description: "Default: the region in the first bootstrap server's name."
                            pattern: ^[a-z0-9-]+$
                            type: string
                        type: object
                      extensions:
                        additionalProperties:
                          type: string
                        description: "For `OAUTHBEARER`: sent beside the token, such as Confluent Cloud's `logicalCluster` and `identityPoolId`."
                        type: object
                      kerberos:
                        description: For `GSSAPI`.
                        properties:
                          keytabSecret:
                            description: "That principal's keytab. Default key: `keytab`."
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          principal:
                            description: Whom to log in as, such as `evenkeel@EXAMPLE.COM`. The operator's `krb5.conf` must name its realm's KDC.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          serviceName:
                            description: "The first part of the brokers' principals. Default: `kafka`."
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - keytabSecret
                        - principal
                        type: object
                      mechanism:
                        description: As Kafka names it.
                        enum:
                        - PLAIN
                        - SCRAM-SHA-256
                        - SCRAM-SHA-512
                        - OAUTHBEARER
                        - GSSAPI
                        - AWS_MSK_IAM
                        type: string
                      oauth:
                        description: "For `OAUTHBEARER`: the client credentials grant."
                        properties:
                          audience:
                            description: The audience to ask for.
                            type: string
                          caSecret:
                            description: "The authorities to trust at the token endpoint, in PEM. Default keys: every `ca*.crt`. Without it, the system's."
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          clientId:
                            description: The client's id.
                            type: string
                          clientSecret:
                            description: "The client's secret. Default key: `clientSecret`."
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          scope:
                            description: The scope to ask for.
                            type: string
                          tokenUrl:
                            description: The token endpoint.
                            pattern: ^https?://[^/@\s]+(/\S*)?$
                            type: string
                        required:
                        - clientId
                        - clientSecret
                        - tokenUrl
                        type: object
                      passwordSecret:
                        description: "For `PLAIN` and `SCRAM`. Default key: `password`."
                        properties:
                          key:
                            description: The key in it, where that is not the default.
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      tokenSecret:
                        description: "For `OAUTHBEARER`, in place of `oauth`: a token that something else keeps fresh. Default key: `token`."
                        properties:
                          key:
                            description: The key in it, where that is not the default.
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      username:
                        description: "For `PLAIN` and `SCRAM`. Default: the key `username` of the password's Secret, or else that Secret's name, as for a Strimzi `KafkaUser`."
                        type: string
                    required:
                    - mechanism
                    type: object
                    x-kubernetes-validations:
                    - message: PLAIN and SCRAM need passwordSecret, and no other mechanism takes it
                      rule: has(self.passwordSecret) == !(self.mechanism in ['OAUTHBEARER', 'GSSAPI', 'AWS_MSK_IAM'])
                    - message: OAUTHBEARER needs oauth or tokenSecret, and no other mechanism takes those or extensions
                      rule: "self.mechanism == 'OAUTHBEARER' ? has(self.oauth) != has(self.tokenSecret) : !has(self.oauth) && !has(self.tokenSecret) && !has(self.extensions)"
                    - message: GSSAPI needs kerberos, and no other mechanism takes it
                      rule: has(self.kerberos) == (self.mechanism == 'GSSAPI')
                    - message: only AWS_MSK_IAM takes aws
                      rule: "!has(self.aws) || self.mechanism == 'AWS_MSK_IAM'"
                  tls:
                    description: Naming it turns TLS on; `{}` trusts the system's authorities.
                    properties:
                      caSecret:
                        description: "The authorities to trust, in PEM. Default keys: every `ca*.crt`. Without it or `trustStore`, the system's are trusted."
                        properties:
                          key:
                            description: The key in it, where that is not the default.
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      certificateSecret:
                        description: "For mutual TLS: a certificate and its key in PEM, as cert-manager or a Strimzi `KafkaUser` writes them."
                        properties:
                          certificateKey:
                            description: "The key of the certificate chain. Default: `tls.crt` or `user.crt`."
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                          privateKeyKey:
                            description: "The key of the private key, which is not encrypted. Default: `tls.key` or `user.key`."
                            type: string
                        required:
                        - name
                        type: object
                      keyStore:
                        description: "For mutual TLS: the same in PKCS12 or JKS. Default keys: `user.p12`, `keystore.p12` or `keystore.jks`, and `user.password` or `password`."
                        properties:
                          passwordSecret:
                            description: "Its password. Default: in the store's own Secret."
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          storeSecret:
                            description: The store.
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - storeSecret
                        type: object
                      skipHostnameCheck:
                        description: Accepts a trusted certificate whatever host it names.
                        type: boolean
                      trustStore:
                        description: "The authorities to trust, in PKCS12 or JKS. Default keys: `ca.p12`, `truststore.p12` or `truststore.jks`, and `ca.password` or `password`."
                        properties:
                          passwordSecret:
                            description: "Its password. Default: in the store's own Secret."
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          storeSecret:
                            description: The store.
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - storeSecret
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: give caSecret or trustStore, not both
                      rule: "!(has(self.caSecret) && has(self.trustStore))"
                    - message: give certificateSecret or keyStore, not both
                      rule: "!(has(self.certificateSecret) && has(self.keyStore))"
                required:
                - bootstrapServers
                type: object
              mode:
                default: Manual
                description: "`Observe` only advises. `Manual` waits for each plan to be approved. `Auto` acts, unless a plan has risks. Default: `Manual`."
                enum:
                - Observe
                - Manual
                - Auto
                type: string
              notifications:
                description: Webhooks that are told when a person is needed, and when a plan ends.
                items:
                  properties:
                    events:
                      description: "What to tell of. Default: all but `Started`."
                      items:
                        enum:
                        - AwaitingApproval
                        - Started
                        - Ended
                        - Stalled
                        - UrgentWorkWaits
                        type: string
                      minItems: 1
                      type: array
                    format:
                      description: "`Slack` is text that Slack, Mattermost and their like take. Default: `Slack`."
                      enum:
                      - Slack
                      - CloudEvents
                      type: string
                    urlSecret:
                      description: "The address to post to. Default key: `url`."
                      properties:
                        key:
                          description: The key in it, where that is not the default.
                          type: string
                        name:
                          description: A Secret in the policy's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - urlSecret
                  type: object
                maxItems: 8
                type: array
              planRetention:
                description: "How long a plan that copied data is kept after it has ended, up to 200 plans. Default: `30d`."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
              planTTL:
                description: "A plan that has not started within this time expires. Default: `72h`."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
              prometheus:
                description: Where traffic and client metrics come from. Without it, traffic is measured from Kafka's offsets.
                properties:
                  auth:
                    description: How to log in.
                    properties:
                      basic:
                        description: A user name and a password.
                        properties:
                          passwordSecret:
                            description: "Default key: `password`."
                            properties:
                              key:
                                description: The key in it, where that is not the default.
                                type: string
                              name:
                                description: A Secret in the policy's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          username:
                            description: "Default: the key `username` of the password's Secret, or else that Secret's name."
                            type: string
                        required:
                        - passwordSecret
                        type: object
                      bearerSecret:
                        description: "A bearer token. Default key: `token`."
                        properties:
                          key:
                            description: The key in it, where that is not the default.
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: give either basic or bearerSecret
                      rule: has(self.basic) != has(self.bearerSecret)
                  brokerLabel:
                    description: "The label that names a series' broker. Default: detected."
                    properties:
                      name:
                        description: The label.
                        type: string
                      offset:
                        description: "A broker's id is this plus the number that the label's value ends with. Default: 0."
                        format: int32
                        type: integer
                      values:
                        additionalProperties:
                          format: int32
                          minimum: 0.0
                          type: integer
                        description: "In place of `offset`: the broker that each value of the label stands for."
                        type: object
                    required:
                    - name
                    type: object
                  dialect:
                    description: "The exporter's names for Kafka's metrics. Default: detected."
                    enum:
                    - StrimziJmx
                    - JmxExample
                    - StrimziReporter
                    - NoRules
                    - NoRulesLowercase
                    - Bitnami
                    - Confluent
                    - AutoMQ
                    - Redpanda
                    - OpenTelemetry
                    type: string
                  headers:
                    description: More headers for every request.
                    items:
                      properties:
                        name:
                          description: The header's name.
                          pattern: ^[A-Za-z0-9_-]+$
                          type: string
                        valueSecret:
                          description: "Its value. Default key: `value`."
                          properties:
                            key:
                              description: The key in it, where that is not the default.
                              type: string
                            name:
                              description: A Secret in the policy's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - name
                      - valueSecret
                      type: object
                    maxItems: 32
                    type: array
                  history:
                    description: "Lasting load, which drives copies, is taken over as much of this as exists. Default: `24h`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  maxAge:
                    description: "A broker whose newest sample is older than this has unknown traffic. Default: `2m`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  queries:
                    description: Your own PromQL, for an exporter that is no known dialect.
                    properties:
                      brokerSeries:
                        description: Any series that each broker has exactly once. Its labels name the broker, and its samples show freshness.
                        maxLength: 8192
                        type: string
                      bytesIn:
                        description: Bytes a second that producers write, with the label `topic` and the labels of `brokerSeries`. Write `$selector` between each series' braces, and `$window` for its range.
                        maxLength: 8192
                        type: string
                      bytesOut:
                        description: Bytes a second that consumers read, likewise.
                        maxLength: 8192
                        type: string
                      cpu:
                        description: Cores in use, with the labels of `brokerSeries`.
                        maxLength: 8192
                        type: string
                      logEndOffset:
                        description: The series of each log's end offset, likewise.
                        maxLength: 8192
                        type: string
                      logSize:
                        description: The series of each log's size, with the labels `topic` and `partition`.
                        maxLength: 8192
                        type: string
                      logStartOffset:
                        description: The series of each log's first offset, likewise.
                        maxLength: 8192
                        type: string
                    required:
                    - brokerSeries
                    - bytesIn
                    - bytesOut
                    type: object
                  selector:
                    description: Label matchers that pick this cluster's series, as in `namespace="kafka"`. Needed when Prometheus holds several.
                    maxLength: 4096
                    type: string
                  tenant:
                    description: For Mimir, Cortex and Thanos. Sent as `X-Scope-OrgID` and `THANOS-TENANT`.
                    type: string
                  tls:
                    description: For an `https` address.
                    properties:
                      caSecret:
                        description: "The authorities to trust, in PEM. Default keys: every `ca*.crt`. Without it, the system's are trusted."
                        properties:
                          key:
                            description: The key in it, where that is not the default.
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      certificateSecret:
                        description: "For mutual TLS: a certificate and its key, in PEM."
                        properties:
                          certificateKey:
                            description: "The key of the certificate chain. Default: `tls.crt` or `user.crt`."
                            type: string
                          name:
                            description: A Secret in the policy's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                          privateKeyKey:
                            description: "The key of the private key, which is not encrypted. Default: `tls.key` or `user.key`."
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  url:
                    description: Everything before `/api/v1/query`, such as `http://prometheus.monitoring.svc:9090`. A login goes into `auth`.
                    pattern: ^https?://[^/@\s]+(/\S*)?$
                    type: string
                  window:
                    description: "Recent load, which drives leadership and gates. At least four scrapes long. Default: `5m`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                required:
                - url
                type: object
              selfHealing:
                description: Rebuilds the replicas of a broker or log dir that stays down. Naming it turns it on.
                properties:
                  enabled:
                    description: "`false` turns it off."
                    type: boolean
                  grace:
                    description: "How long a broker or a log dir must be down before its replicas are rebuilt. Default: `30m`."
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                    type: string
                  maxBrokersDown:
                    description: "With more brokers down than this, or a whole rack, nothing is rebuilt and a person is asked. Default: 1."
                    format: int32
                    minimum: 1.0
                    type: integer
                  slowBrokers:
                    description: Demotes a broker that is far slower than its peers, one at a time, until it recovers. Naming it turns it on. A slow broker is reported either way.
                    properties:
                      after:
                        description: "How long a broker must be slow to be named, and then well to have recovered. Default: `5m`."
                        maxLength: 32
                        pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                        type: string
                      enabled:
                        description: "Default: as `selfHealing.enabled`."
                        type: boolean
                    type: object
                type: object
              suspend:
                description: Starts nothing new. Moves in flight and their throttles are still looked after.
                type: boolean
              topics:
                description: Rules for topics. Their regular expressions match anywhere in a name unless anchored, and their classes are ASCII. All of a policy's together may take 32 MiB once compiled.
                properties:
                  exclude:
                    description: Topics that are not moved for balance, but are still drained and repaired.
                    items:
                      type: string
                    type: array
                  include:
                    description: If there are any, only these topics are moved for balance, and all others are as under `exclude`.
                    items:
                      type: string
                    type: array
                  pinned:
                    description: Topics that are never moved. A drain that needs one moved is refused.
                    items:
                      type: string
                    type: array
                  placement:
                    description: Keeps topics on, or off, some brokers. Every rule that matches applies.
                    items:
                      properties:
                        avoid:
                          description: Brokers that may not hold them.
                          properties:
                            ids:
                              description: These brokers.
                              items:
                                format: int32
                                minimum: 0.0
                                type: integer
                              type: array
                            racks:
                              description: And every broker in these racks.
                              items:
                                type: string
                              type: array
                          type: object
                        only:
                          description: The only brokers that may hold them.
                          properties:
                            ids:
                              description: These brokers.
                              items:
                                format: int32
                                minimum: 0.0
                                type: integer
                              type: array
                            racks:
                              description: And every broker in these racks.
                              items:
                                type: string
                              type: array
                          type: object
                        partitions:
                          description: "The partitions of those topics that it is for. Default: all."
                          items:
                            format: int32
                            minimum: 0.0
                            type: integer
                          maxItems: 1000
                          type: array
                        topics:
                          description: The topics that the rule is for.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      required:
                      - topics
                      type: object
                    type: array
                  replicationFactor:
                    description: The wanted number of replicas, never below a topic's min ISR. The first rule that matches applies. Here a plain name means that topic alone.
                    items:
                      properties:
                        replicas:
                          description: Replicas for each partition.
                          format: int32
                          maximum: 32.0
                          minimum: 1.0
                          type: integer
                        topics:
                          description: The topics that the rule is for.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      required:
                      - replicas
                      - topics
                      type: object
                    type: array
                  storage:
                    description: Overrides the detected kind of storage. The first rule that matches applies.
                    items:
                      properties:
                        topics:
                          description: The topics that the rule is for.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        type:
                          description: A move copies the whole log of a `Local` topic, the local part of a `Tiered` one, and nothing of a `Shared` one.
                          enum:
                          - Local
                          - Tiered
                          - Shared
                          type: string
                      required:
                      - topics
                      - type
                      type: object
                    type: array
                type: object
              triggerFor:
                description: "How long an imbalance must last to start a plan. Default: `5m`."
                maxLength: 32
                pattern: ^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$
                type: string
            required:
            - kafka
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw, and what it is doing or waiting for.
            properties:
              brokers:
                description: How many brokers are up.
                format: int32
                minimum: 0.0
                type: integer
              brokersDown:
                description: The brokers that hold replicas and are down.
                items:
                  format: int32
                  type: integer
                type: array
              brokersWanted:
                description: How many brokers the peak load needs, with room to lose one. Absent while load or capacity is unknown.
                format: int32
                minimum: 0.0
                type: integer
              clusterId:
                description: Kafka's id for the cluster.
                type: string
              clusterKey:
                description: What the Lease and the journal are named after, where another cluster has the same id.
                type: string
              conditions:
                description: "`Ready`, `Reconciling`, `Stalled`, `Balanced` and `MetricsAvailable`."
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
              demoted:
                description: The brokers that are demoted, for any reason.
                items:
                  format: int32
                  type: integer
                type: array
              disks:
                description: How full the disks are. Past 200 disks, the fullest.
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
              goals:
                description: The load on each broker now, for each goal whose load is known.
                items:
                  properties:
                    brokers:
                      description: In the goal's own unit, to three digits. Past 200 brokers, those furthest from their share.
                      items:
                        properties:
                          broker:
                            description: The broker.
                            format: int32
                            type: integer
                          high:
                            description: The high end of its band.
                            format: double
                            type: number
                          load:
                            description: Its load now, with what it has received of copies in flight.
                            format: double
                            type: number
                          low:
                            description: The low end of its band.
                            format: double
                            type: number
                          target:
                            description: Its load once the moves in flight have ended. Absent when they do not change it.
                            format: double
                            type: number
                        required:
                        - broker
                        - high
                        - load
                        - low
                        type: object
                      type: array
                    goal:
                      description: The goal.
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
                    ignored:
                      description: The load is under `ignoreBelow` on every broker, and so is not balanced.
                      type: boolean
                    inBand:
                      description: Whether every broker is within the tolerance.
                      type: boolean
                    skewPercent:
                      description: How far the worst broker is from its fair share.
                      format: double
                      type: number
                    triggered:
                      description: Whether some broker is beyond the trigger.
                      type: boolean
                  required:
                  - brokers
                  - goal
                  - inBand
                  - skewPercent
                  - triggered
                  type: object
                type: array
              holds:
                description: Completed drains, whose brokers are kept empty for a while after their request is deleted.
                items:
                  properties:
                    brokers:
                      description: The brokers that are kept empty.
                      items:
                        format: int32
                        type: integer
                      type: array
                    request:
                      description: The `BrokerMaintenance` that asked for the drain.
                      type: string
                    seconds:
                      description: The request's `holdFor`.
                      format: int64
                      minimum: 0.0
                      type: integer
                    until:
                      description: When the brokers are given back. Absent while the request exists.
                      format: date-time
                      type: string
                  required:
                  - brokers
                  - request
                  - seconds
                  type: object
                type: array
              inFlight:
                description: The first few moves that are running.
                items:
                  properties:
                    bytesDone:
                      description: Copied so far.
                      format: int64
                      minimum: 0.0
                      type: integer
                    bytesTotal:
                      description: To copy in all.
                      format: int64
                      minimum: 0.0
                      type: integer
                    from:
                      description: Its replicas before.
                      items:
                        format: int32
                        type: integer
                      type: array
                    partition:
                      description: The partition.
                      format: int32
                      type: integer
                    to:
                      description: Its replicas after.
                      items:
                        format: int32
                        type: integer
                      type: array
                    topic:
                      description: The topic.
                      type: string
                  required:
                  - bytesDone
                  - bytesTotal
                  - from
                  - partition
                  - to
                  - topic
                  type: object
                type: array
              leaving:
                description: The brokers that are demoted or drained because their nodes are leaving.
                properties:
                  demoted:
                    description: At most a third of the brokers, rounded up.
                    items:
                      format: int32
                      type: integer
                    type: array
                  drained:
                    description: Those that are empty, and the one that is being emptied.
                    items:
                      format: int32
                      type: integer
                    type: array
                type: object
              observedAnnotations:
                additionalProperties:
                  type: string
                description: The values of the policy's annotations that this status takes into account.
                type: object
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              plan:
                description: The plan that runs, or else the one that waits.
                properties:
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
                  name:
                    description: The `RebalancePlan`.
                    type: string
                  percent:
                    description: By bytes, or by moves when nothing is copied.
                    format: int32
                    minimum: 0.0
                    type: integer
                  phase:
                    description: How far it has come.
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
                    description: In moves and bytes.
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
                  summary:
                    description: The same in words, with the time left.
                    type: string
                required:
                - kind
                - name
                - percent
                - phase
                - progress
                - summary
                type: object
              plansNow:
                description: A request to plan now has yet to be dealt with.
                type: boolean
              problems:
                description: What is wrong with the cluster, worst first.
                items:
                  type: string
                type: array
              releasing:
                description: The brokers that are no longer demoted, and have yet to get their leadership back.
                items:
                  properties:
                    broker:
                      description: The broker.
                      format: int32
                      type: integer
                    partitions:
                      description: How many partitions it has yet to lead again.
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - broker
                  - partitions
                  type: object
                type: array
              signals:
                description: What is checked before each batch, each with its value and its limit.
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
              slowBrokers:
                description: Brokers that are up, and far slower than their peers under like load.
                items:
                  properties:
                    broker:
                      description: The broker.
                      format: int32
                      type: integer
                    demoted:
                      description: Whether `selfHealing.slowBrokers` keeps leadership off it.
                      type: boolean
                    message:
                      description: Its time then, beside its peers'.
                      type: string
                    since:
                      description: When it was found slow.
                      format: date-time
                      type: string
                  required:
                  - broker
                  - demoted
                  - message
                  - since
                  type: object
                type: array
              throttles:
                description: The throttles that are held on brokers now.
                items:
                  properties:
                    broker:
                      description: The broker.
                      format: int32
                      type: integer
                    bytesPerSec:
                      description: Its rate.
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - broker
                  - bytesPerSec
                  type: object
                type: array
              trafficSource:
                description: "Where traffic is measured now: in Prometheus, or from Kafka's offsets. Absent while it is unknown."
                enum:
                - Prometheus
                - Kafka
                type: string
              trafficSpan:
                description: The time that the traffic in `goals` covers.
                type: string
              urgentWorkWaits:
                description: The kind of the most urgent work that is due and has not been moving for a minute.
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
              warnings:
                description: What is unknown, skipped or looks wrong.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: BalancePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
