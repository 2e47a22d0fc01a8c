# Evenkeel in the namespace evenkeel, serving every namespace. Name your image in an overlay; see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../evenkeel/files/crds
  - namespace.yaml
  - operator.yaml
