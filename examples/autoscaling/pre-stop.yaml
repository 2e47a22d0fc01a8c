# Moves leadership off a broker before it stops, and gives it back when the pod starts again. The image must also hold
# evenkeel and kubectl. A preStop cannot veto anything and shares the grace period with Kafka, so never drain in one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  selector:
    matchLabels: {app: kafka}
  template:
    metadata:
      labels: {app: kafka}
    spec:
      serviceAccountName: evenkeel-hook
      terminationGracePeriodSeconds: 180
      containers:
        - name: kafka
          image: registry.example.com/kafka-with-tools:4.3.1
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - evenkeel drain "${HOSTNAME##*-}" --demote --policy prod --name "stop-$HOSTNAME" --wait --timeout 60s
            postStart:
              exec:
                command:
                  - sh
                  - -c
                  - kubectl delete brokermaintenance "stop-$HOSTNAME" --ignore-not-found --wait=false || true
