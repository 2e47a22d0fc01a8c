# Moves leadership off a broker before it stops. The image must also hold evenkeel. A preStop cannot veto anything and
# shares the grace period with Kafka, so never drain in one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  # As long as the ttl, so that a rollout demotes one broker at a time.
  minReadySeconds: 180
  selector:
    matchLabels: {app: kafka}
  template:
    metadata:
      labels: {app: kafka}
    spec:
      serviceAccountName: evenkeel-hook
      terminationGracePeriodSeconds: 150
      containers:
        - name: kafka
          image: registry.example.com/kafka-with-tools:4.3.1
          lifecycle:
            preStop:
              exec:
                # The ttl outlasts the grace period, or the broker would lead again while it stops.
                # Each stop has a request of its own, and so a whole ttl.
                command:
                  - sh
                  - -c
                  - >-
                    evenkeel drain "${HOSTNAME##*-}" --demote --policy=prod --name="stop-$HOSTNAME-$(date +%s)"
                    --ttl=180s --wait --timeout=60s
