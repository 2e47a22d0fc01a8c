# A pipeline step. Apply it, and stop the broker only after:
#   kubectl wait --for=condition=Complete --timeout=6h brokermaintenance/retire-7
apiVersion: evenkeel.dev/v1alpha1
kind: BrokerMaintenance
metadata:
  name: retire-7
spec:
  policy: prod
  action: Drain
  brokers: [7]
