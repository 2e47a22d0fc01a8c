# Evenkeel and its policies under Flux. Replace the addresses; see docs/gitops.md.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: evenkeel, namespace: flux-system}
spec:
  url: https://git.example.com/platform/evenkeel
  ref: {branch: main}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: evenkeel, namespace: flux-system}
spec:
  releaseName: evenkeel
  targetNamespace: evenkeel
  install: {createNamespace: true}
  interval: 1h
  chart:
    spec:
      chart: charts/evenkeel
      sourceRef: {kind: GitRepository, name: evenkeel}
  values:
    image: {repository: registry.example.com/evenkeel}
    watch: {namespaces: [kafka]}
---
# The policies are applied apart from the release, and retried until it has installed their CRDs.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: kafka-policies, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./kafka/policies
  targetNamespace: kafka
  interval: 10m
  retryInterval: 1m
  prune: true
  wait: true
  # Flux applies no newer commit while it waits for health, and that commit may be the one that ends the wait.
  timeout: 2m
---
# BrokerMaintenance requests, which take hours. This is not ready until they are complete, and is tried again until then.
# Name it in the dependsOn of the Kustomization that removes the brokers.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: kafka-maintenance, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./kafka/maintenance
  targetNamespace: kafka
  interval: 10m
  retryInterval: 1m
  prune: true
  wait: true
  timeout: 5m
