# Empties broker 5 before the release that removes it. Argo CD reads Helm's hook annotations, and runs it as PreSync.
# Give `helm upgrade` a --timeout that is long enough for the drain.
apiVersion: batch/v1
kind: Job
metadata:
  name: drain-5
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
          args: [drain, "5", --policy, prod, --wait]
