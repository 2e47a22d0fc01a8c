# A cluster that balances itself at night, watches its clients, and heals a lost broker.
# The operator sends a Secret that proves who it is only once that has this label:
#   kubectl label secret evenkeel-tls mimir-token evenkeel.dev/credentials=true
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: production
spec:
  kafka:
    bootstrapServers: ["kafka-0.kafka:9093", "kafka-1.kafka:9093"]
    expectedClusterId: MkU3OEVBNTcwNTJENDM2Qk
    tls:
      caSecret: {name: evenkeel-tls}
      certificateSecret: {name: evenkeel-tls}
  prometheus:
    url: https://mimir.monitoring/prometheus
    selector: cluster="prod", job="kafka"
    tenant: platform
    auth:
      bearerSecret: {name: mimir-token}
    history: 168h
  mode: Auto
  goals:
    disk: {tolerancePercent: 5, triggerPercent: 10}
    topicSpread: {}
  brokers:
    capacity:
      classes:
        - {diskBytes: 2Ti, networkInBytesPerSec: 600Mi, networkOutBytesPerSec: 600Mi}
      overrides:
        - {id: 9, diskBytes: 4Ti}
    limits: {diskPercent: 80}
  topics:
    exclude: ['^audit\.']
    pinned: ["^legacy-"]
    placement:
      - topics: ["^payments-"]
        avoid: {racks: [spot]}
    replicationFactor:
      - {topics: ["^orders$"], replicas: 3}
  execution:
    throttle: {maxBytesPerSec: 20Mi}
    maxBytesPerDay: 2Ti
    timeZone: Europe/Berlin
    windows:
      - start: "22:00"
        end: "06:00"
        throttle: {maxBytesPerSec: 150Mi}
      - {days: [Sat, Sun], start: "06:00", end: "22:00"}
  gates:
    rollbackAfter: 15m
    produceLatency: {max: 100}
    consumerLag: {groups: ["^billing-"], max: 50000}
    custom:
      - name: checkoutErrors
        query: sum(rate(checkout_errors_total[2m]))
        max: 0.5
  selfHealing: {grace: 30m}
