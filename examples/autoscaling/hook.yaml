# A template for the Helm chart of a StatefulSet named "kafka", whose size is the value `replicas` and whose broker ids
# are its ordinals. It empties the brokers that an upgrade removes, and is left out of every other upgrade.
# Give `helm upgrade` a --timeout that is long enough for the drain. Argo CD has no `lookup`: use argo-hook.yaml there.
#
# {{ $running := lookup "apps/v1" "StatefulSet" .Release.Namespace "kafka" | dig "spec" "replicas" 0 | int }}
# {{ $wanted := required "set the value replicas" .Values.replicas | int }}
# {{ if gt $running $wanted }}
apiVersion: batch/v1
kind: Job
metadata:
  name: drain-brokers
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: evenkeel-hook
      restartPolicy: Never
      containers:
        - name: drain
          image: registry.example.com/evenkeel:0.1.0
          args:
            - drain
            - '{{ untilStep $wanted $running 1 | join "," }}'
            - --policy=prod
            - --wait
            # Helm deletes the Job, but not the request that it made.
            - --ttl=5m
# {{ end }}
