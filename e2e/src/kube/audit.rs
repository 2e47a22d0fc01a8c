//! The API server's own record of what ServiceAccounts write.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) const POLICY_FILE: &str = "audit-policy.json";
pub(super) const LOG_FILE: &str = "audit.log";

/// A request that would change something, whether or not it was granted.
#[derive(Debug)]
pub struct ApiWrite {
    pub at: Timestamp,
    /// In the plural, such as `leases`.
    pub resource: String,
}

pub(super) fn policy() -> Value {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": verbs}],
    })
}

pub(super) fn writes_from(log: &Path, namespace: &str) -> Result<Vec<ApiWrite>> {
    let (text, account) = (fs::read_to_string(log)?, format!("system:serviceaccount:{namespace}:"));
    let mut writes = Vec::new();
    // The last line may be half written.
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let entry: Value = serde_json::from_str(line)?;
        let field = |path| entry.pointer(path).and_then(Value::as_str).with_context(|| format!("no {path} in {line}"));
        if field("/user/username")?.starts_with(&account) {
            let at = field("/requestReceivedTimestamp")?.parse()?;
            writes.push(ApiWrite { at, resource: field("/objectRef/resource")?.to_owned() });
        }
    }
    writes.sort_by_key(|write| write.at);
    Ok(writes)
}
