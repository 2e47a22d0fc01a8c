apiVersion: v2
name: evenkeel
description: A Kubernetes operator that keeps existing Kafka clusters balanced
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs' validation rules need it.
kubeVersion: ">=1.29.0-0"
keywords: [kafka, operator, rebalance]
