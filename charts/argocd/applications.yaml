# Evenkeel and its policies under Argo CD. Replace the addresses; see docs/gitops.md.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: evenkeel, namespace: argocd}
spec:
  project: default
  destination: {server: "https://kubernetes.default.svc", namespace: evenkeel}
  source:
    repoURL: https://git.example.com/platform/evenkeel
    targetRevision: main
    path: charts/evenkeel
    helm:
      valuesObject:
        image: {repository: registry.example.com/evenkeel}
        watch: {namespaces: [kafka]}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: kafka-policies, namespace: argocd}
spec:
  project: default
  destination: {server: "https://kubernetes.default.svc", namespace: kafka}
  source:
    repoURL: https://git.example.com/platform/clusters
    targetRevision: main
    path: kafka/policies
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    retry: {limit: 10}
