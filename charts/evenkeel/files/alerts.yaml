groups:
  - name: evenkeel
    rules:
      - alert: EvenkeelHasNoLeader
        expr: max by (namespace, job) (evenkeel_leader) == 0 or absent(evenkeel_leader)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Evenkeel replica is working.
          description: Moves in flight stay throttled, and nothing new starts. Read the operator's log.
      - alert: EvenkeelPolicyStalled
        expr: max by (policy_namespace, policy) (evenkeel_policy_condition{condition="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} needs a person."
          description: Its Stalled condition says why, and what to do.
      - alert: EvenkeelUrgentWorkWaits
        expr: max by (policy_namespace, policy) (evenkeel_urgent_work_waits) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A repair, a demotion or an urgent drain of {{ $labels.policy_namespace }}/{{ $labels.policy }} is not moving."
          description: "`evenkeel status` says what it waits for, which may be an approval."
      - alert: EvenkeelDiskPastLimit
        expr: max by (policy_namespace, policy, broker) (evenkeel_disk_past_limit) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A disk of broker {{ $labels.broker }} of {{ $labels.policy_namespace }}/{{ $labels.policy }} is past its limit."
          description: "`evenkeel status` gives its fill, and the Repair plan that frees it."
      - alert: EvenkeelBrokerDown
        expr: max by (policy_namespace, policy) (evenkeel_brokers_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A broker of {{ $labels.policy_namespace }}/{{ $labels.policy }} that holds replicas is down."
          description: Bring it back, or rebuild its replicas with `evenkeel drain`.
      - alert: EvenkeelReplicasOutOfSync
        expr: max by (policy_namespace, policy) (evenkeel_signal_value{signal="faults"}) > 0
          unless max by (policy_namespace, policy) (evenkeel_brokers_down) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas of {{ $labels.policy_namespace }}/{{ $labels.policy }} are out of sync."
          description: Balancing waits meanwhile. `evenkeel top` shows where they are.
      - alert: EvenkeelCannotSeeCluster
        expr: sum by (policy_namespace, policy) (increase(evenkeel_errors_total{source!="prometheus"}[10m])) > 0
          unless time() - max by (policy_namespace, policy) (evenkeel_last_look_timestamp_seconds) < 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The looks of {{ $labels.policy_namespace }}/{{ $labels.policy }} keep failing."
          description: Its Ready condition names the cause.
      - alert: EvenkeelThrottlesUnattended
        expr: max by (policy_namespace, policy) (evenkeel_unattended_throttles) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Brokers of {{ $labels.policy_namespace }}/{{ $labels.policy }} stay throttled, with nobody to restore them."
          description: Its Ready condition names the brokers and the cause.
      - alert: EvenkeelNamespaceNotServed
        expr: max by (policy_namespace) (evenkeel_namespace_served) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The operator has lost its Role in the namespace {{ $labels.policy_namespace }}."
          description: Upgrade the release to make the Role again, or take the namespace out of watch.namespaces.
      - alert: EvenkeelMetricsUnavailable
        expr: max by (policy_namespace, policy) (evenkeel_policy_condition{condition="MetricsAvailable"}) == 0
          unless max by (policy_namespace, policy) (evenkeel_policy_has_prometheus) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus gives no traffic for {{ $labels.policy_namespace }}/{{ $labels.policy }}."
          description: Balancing may be held meanwhile. Its MetricsAvailable condition names the cause.
      - alert: EvenkeelBrokerSlow
        expr: max by (policy_namespace, policy, broker) (evenkeel_broker_slow) == 1
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} of {{ $labels.policy_namespace }}/{{ $labels.policy }} is far slower than its peers."
          description: Check its disk, its link and its node. The policy's status.slowBrokers has its time.
      - alert: EvenkeelPlanNotAdvancing
        expr: max by (policy_namespace, policy) (evenkeel_moves_in_flight) > 0
          and max by (policy_namespace, policy) (changes(evenkeel_plan_remaining_bytes[15m])) == 0
          and max by (policy_namespace, policy) (changes(evenkeel_plan_progress_ratio[15m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The moves of {{ $labels.policy_namespace }}/{{ $labels.policy }} gain nothing."
          description: "`evenkeel status` shows the moves and their throttles."
      - alert: EvenkeelPlanAwaitsApproval
        expr: max by (policy_namespace, policy) (evenkeel_policy_reason{reason="AwaitingApproval"}) == 1
        for: 24h
        labels: {severity: info}
        annotations:
          summary: "A plan of {{ $labels.policy_namespace }}/{{ $labels.policy }} has waited a day for approval."
          description: Read it with `evenkeel report`, and start it with `evenkeel approve`.
      - alert: EvenkeelClusterUnbalanced
        expr: max by (policy_namespace, policy) (evenkeel_policy_condition{condition="Balanced"}) == 0
        for: 48h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} has been out of balance for two days."
          description: Its Ready condition says what it is waiting for.
