apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - balancepolicies.yaml
  - brokermaintenances.yaml
  - brokerscalers.yaml
  - rebalanceplans.yaml
