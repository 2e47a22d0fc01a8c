# A patch for the ConfigMap argocd-cm. Without it, Argo CD shows a failing policy as healthy.
#
#   kubectl --namespace argocd patch configmap argocd-cm --type merge --patch-file charts/argocd/health.yaml
data:
  resource.customizations.health.evenkeel.dev_BalancePolicy: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end
    local function verdict(health, name)
      return {status = health, message = conditions[name].message}
    end

    if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
      return {status = "Progressing", message = "Waiting for Evenkeel to see this change"}
    elseif holds("Stalled") then
      return verdict("Degraded", "Stalled")
    elseif not holds("Ready") then
      return verdict("Progressing", "Ready")
    elseif conditions.Ready.reason == "Suspended" then
      return verdict("Suspended", "Ready")
    end
    -- A plan that awaits approval is healthy, or the sync that approves it could never start.
    return verdict("Healthy", "Ready")
  resource.customizations.health.evenkeel.dev_RebalancePlan: *health
  resource.customizations.health.evenkeel.dev_BrokerMaintenance: *health
  resource.customizations.health.evenkeel.dev_BrokerScaler: *health
