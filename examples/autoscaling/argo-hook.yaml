# With Evenkeel's health check in Argo CD, the request itself is the hook and needs no Job. Argo deletes it when it
# succeeds, and holdFor keeps the broker empty until the sync has removed it.
apiVersion: evenkeel.dev/v1alpha1
kind: BrokerMaintenance
metadata:
  name: retire-5
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: HookSucceeded
spec:
  policy: prod
  action: Drain
  brokers: [5]
  holdFor: 1h
