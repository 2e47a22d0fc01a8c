# With Evenkeel's health check in Argo CD, the request itself is the hook and needs no Job. Argo deletes it when the
# sync ends, and holdFor keeps the broker empty until it has gone.
# Take this file out of Git in the next commit. Argo runs a hook at every sync, and would drain a new broker 5 too.
apiVersion: evenkeel.dev/v1alpha1
kind: BrokerMaintenance
metadata:
  name: retire-5
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: HookSucceeded,HookFailed
spec:
  policy: prod
  action: Drain
  brokers: [5]
  holdFor: 1h
