# For `promtool test rules`.
rule_files: [../../charts/evenkeel/files/alerts.yaml]
tests:
  - name: A standby alone is no leader
    interval: 1m
    input_series:
      - series: evenkeel_leader{pod="a"}
        values: 1x10 0x10
      - series: evenkeel_leader{pod="b"}
        values: 0x21
    alert_rule_test:
      - {alertname: EvenkeelHasNoLeader, eval_time: 14m, exp_alerts: []}
      - alertname: EvenkeelHasNoLeader
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No Evenkeel replica is working.
              description: Moves in flight stay throttled, and nothing new starts. Read the operator's log.
  - name: An operator that has vanished is no leader
    interval: 1m
    input_series:
      - series: evenkeel_leader{pod="a"}
        values: 1x10 stale
    alert_rule_test:
      - {alertname: EvenkeelHasNoLeader, eval_time: 14m, exp_alerts: []}
      - alertname: EvenkeelHasNoLeader
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No Evenkeel replica is working.
              description: Moves in flight stay throttled, and nothing new starts. Read the operator's log.
  - name: Only the stalled policy is named
    interval: 1m
    input_series:
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="prod",condition="Stalled"}
        values: 1x10
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="fine",condition="Stalled"}
        values: 0x10
    alert_rule_test:
      - {alertname: EvenkeelPolicyStalled, eval_time: 4m, exp_alerts: []}
      - alertname: EvenkeelPolicyStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: kafka, policy: prod}
            exp_annotations:
              summary: "kafka/prod needs a person."
              description: Its Stalled condition says why, and what to do.
  - name: Errors count only while no look succeeds
    interval: 1m
    input_series:
      - series: evenkeel_errors_total{policy_namespace="kafka",policy="prod",source="kafka"}
        values: 0+1x30
      - series: evenkeel_errors_total{policy_namespace="kafka",policy="fine",source="kafka"}
        values: 0+1x30
      - series: evenkeel_last_look_timestamp_seconds{policy_namespace="kafka",policy="fine"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: EvenkeelCannotSeeCluster, eval_time: 10m, exp_alerts: []}
      - alertname: EvenkeelCannotSeeCluster
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: kafka, policy: prod}
            exp_annotations:
              summary: "The looks of kafka/prod keep failing."
              description: Its Ready condition names the cause.
  - name: A Prometheus may fail for half an hour, and a policy need name none
    interval: 1m
    input_series:
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="prod",condition="MetricsAvailable"}
        values: 0x40
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="fine",condition="MetricsAvailable"}
        values: 1x40
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="plain",condition="MetricsAvailable"}
        values: 0x40
      - series: evenkeel_policy_has_prometheus{policy_namespace="kafka",policy="prod"}
        values: 1x40
      - series: evenkeel_policy_has_prometheus{policy_namespace="kafka",policy="plain"}
        values: 0x40
    alert_rule_test:
      - {alertname: EvenkeelMetricsUnavailable, eval_time: 29m, exp_alerts: []}
      - alertname: EvenkeelMetricsUnavailable
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: kafka, policy: prod}
            exp_annotations:
              summary: "Prometheus gives no traffic for kafka/prod."
              description: Balancing may be held meanwhile. Its MetricsAvailable condition names the cause.
  - name: A slow broker is named
    interval: 1m
    input_series:
      - series: evenkeel_broker_slow{policy_namespace="kafka",policy="prod",broker="2"}
        values: 1x3 stale
    alert_rule_test:
      - alertname: EvenkeelBrokerSlow
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: kafka, policy: prod, broker: "2"}
            exp_annotations:
              summary: "Broker 2 of kafka/prod is far slower than its peers."
              description: Check its disk, its link and its node. The policy's status.slowBrokers has its time.
      - {alertname: EvenkeelBrokerSlow, eval_time: 6m, exp_alerts: []}
  - name: A slow copy is no stuck one
    interval: 1m
    input_series:
      - series: evenkeel_moves_in_flight{policy_namespace="kafka",policy="prod"}
        values: 2x20
      - series: evenkeel_plan_remaining_bytes{policy_namespace="kafka",policy="prod"}
        values: 900x20
      - series: evenkeel_plan_progress_ratio{policy_namespace="kafka",policy="prod"}
        values: 0.5x20
      - series: evenkeel_moves_in_flight{policy_namespace="kafka",policy="fine"}
        values: 2x20
      - series: evenkeel_plan_remaining_bytes{policy_namespace="kafka",policy="fine"}
        values: 900-1x20
      - series: evenkeel_plan_progress_ratio{policy_namespace="kafka",policy="fine"}
        values: 0.5x20
    alert_rule_test:
      - {alertname: EvenkeelPlanNotAdvancing, eval_time: 14m, exp_alerts: []}
      - alertname: EvenkeelPlanNotAdvancing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: kafka, policy: prod}
            exp_annotations:
              summary: "The moves of kafka/prod gain nothing."
              description: "`evenkeel status` shows the moves and their throttles."
  - name: Approval may take a day
    interval: 4m
    input_series:
      - series: evenkeel_policy_reason{policy_namespace="kafka",policy="prod",reason="AwaitingApproval"}
        values: 1x400
      - series: evenkeel_policy_reason{policy_namespace="kafka",policy="fine",reason="Balanced"}
        values: 1x400
    alert_rule_test:
      - {alertname: EvenkeelPlanAwaitsApproval, eval_time: 23h, exp_alerts: []}
      - alertname: EvenkeelPlanAwaitsApproval
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: info, policy_namespace: kafka, policy: prod}
            exp_annotations:
              summary: "A plan of kafka/prod has waited a day for approval."
              description: Read it with `evenkeel report`, and start it with `evenkeel approve`.
  - name: Imbalance may last two days
    interval: 4m
    input_series:
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="prod",condition="Balanced"}
        values: 0x750
      - series: evenkeel_policy_condition{policy_namespace="kafka",policy="fine",condition="Balanced"}
        values: 1x750
    alert_rule_test:
      - {alertname: EvenkeelClusterUnbalanced, eval_time: 47h, exp_alerts: []}
      - alertname: EvenkeelClusterUnbalanced
        eval_time: 49h
        exp_alerts:
          - exp_labels: {severity: info, policy_namespace: kafka, policy: prod}
            exp_annotations:
              summary: "kafka/prod has been out of balance for two days."
              description: Its Ready condition says what it is waiting for.
  - name: EvenkeelUrgentWorkWaits fires within minutes
    interval: 1m
    input_series:
      - series: evenkeel_urgent_work_waits{policy_namespace="kafka",policy="prod"}
        values: 0x5 1x10
    alert_rule_test:
      - {alertname: EvenkeelUrgentWorkWaits, eval_time: 7m, exp_alerts: []}
      - alertname: EvenkeelUrgentWorkWaits
        eval_time: 10m
        exp_alerts:
          - exp_labels: {policy_namespace: kafka, policy: prod, severity: critical}
            exp_annotations:
              summary: A repair, a demotion or an urgent drain of kafka/prod is not moving.
              description: "`evenkeel status` says what it waits for, which may be an approval."
  - name: EvenkeelDiskPastLimit fires within minutes
    interval: 1m
    input_series:
      - series: evenkeel_disk_past_limit{policy_namespace="kafka",policy="prod",broker="0",path="/data"}
        values: 0x5 1x10
    alert_rule_test:
      - {alertname: EvenkeelDiskPastLimit, eval_time: 7m, exp_alerts: []}
      - alertname: EvenkeelDiskPastLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: {policy_namespace: kafka, policy: prod, broker: "0", severity: critical}
            exp_annotations:
              summary: A disk of broker 0 of kafka/prod is past its limit.
              description: "`evenkeel status` gives its fill, and the Repair plan that frees it."
  - name: EvenkeelBrokerDown fires within minutes
    interval: 1m
    input_series:
      - series: evenkeel_brokers_down{policy_namespace="kafka",policy="prod"}
        values: 0x5 1x10
    alert_rule_test:
      - {alertname: EvenkeelBrokerDown, eval_time: 9m, exp_alerts: []}
      - alertname: EvenkeelBrokerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {policy_namespace: kafka, policy: prod, severity: warning}
            exp_annotations:
              summary: A broker of kafka/prod that holds replicas is down.
              description: Bring it back, or rebuild its replicas with `evenkeel drain`.
  - name: EvenkeelReplicasOutOfSync fires within minutes
    interval: 1m
    input_series:
      - series: evenkeel_signal_value{policy_namespace="kafka",policy="prod",signal="faults"}
        values: 0x5 3x20
    alert_rule_test:
      - {alertname: EvenkeelReplicasOutOfSync, eval_time: 19m, exp_alerts: []}
      - alertname: EvenkeelReplicasOutOfSync
        eval_time: 22m
        exp_alerts:
          - exp_labels: {policy_namespace: kafka, policy: prod, severity: warning}
            exp_annotations:
              summary: Replicas of kafka/prod are out of sync.
              description: Balancing waits meanwhile. `evenkeel top` shows where they are.
  - name: EvenkeelThrottlesUnattended fires within minutes
    interval: 1m
    input_series:
      - series: evenkeel_unattended_throttles{policy_namespace="kafka",policy="prod"}
        values: 0x5 3x20
    alert_rule_test:
      - {alertname: EvenkeelThrottlesUnattended, eval_time: 9m, exp_alerts: []}
      - alertname: EvenkeelThrottlesUnattended
        eval_time: 12m
        exp_alerts:
          - exp_labels: {policy_namespace: kafka, policy: prod, severity: warning}
            exp_annotations:
              summary: Brokers of kafka/prod stay throttled, with nobody to restore them.
              description: Its Ready condition names the brokers and the cause.
  - name: EvenkeelNamespaceNotServed fires within minutes
    interval: 1m
    input_series:
      - series: evenkeel_namespace_served{policy_namespace="kafka"}
        values: 1x5 0x20
    alert_rule_test:
      - {alertname: EvenkeelNamespaceNotServed, eval_time: 9m, exp_alerts: []}
      - alertname: EvenkeelNamespaceNotServed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {policy_namespace: kafka, severity: warning}
            exp_annotations:
              summary: The operator has lost its Role in the namespace kafka.
              description: Upgrade the release to make the Role again, or take the namespace out of watch.namespaces.
