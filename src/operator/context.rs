//! What every task of the operator shares.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher, RandomState},
    sync::atomic::AtomicBool,
};

use kube::{Api, Client, Resource, api::ApiResource};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::{
    Options,
    calls::{KubeError, Objects},
    hooks::nodes::Marks,
    lease::LeaseLock,
    liveness::Liveness,
    metrics::Board,
};

pub struct Context {
    pub client: Client,
    pub options: Options,
    pub lease_namespace: String,
    /// Names the replicas that serve the same policies, and so must elect one of them.
    pub install: String,
    pub leader: LeaseLock,
    /// The API server answered when it was last asked for the leader's Lease.
    pub is_ready: AtomicBool,
    pub liveness: Liveness,
    pub board: Board,
    /// Absent until the nodes have been listed.
    pub node_marks: watch::Sender<Option<Marks>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PolicyKey {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for PolicyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Context {
    pub fn new(client: Client, mut options: Options) -> Self {
        options.namespaces = BTreeSet::from_iter(options.namespaces).into_iter().collect();
        let scope = format!("{};{}", options.namespaces.join(","), options.selector.as_deref().unwrap_or_default());
        let install = format!("evenkeel-operator-{}", short_hash(&scope));
        let lease_namespace = options.lease_namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        let identity = options.identity.clone().unwrap_or_else(|| {
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "evenkeel".into());
            format!("{host}-{:016x}", RandomState::new().hash_one(std::process::id()))
        });
        Self {
            leader: LeaseLock::new(Api::namespaced(client.clone(), &lease_namespace), install.clone(), identity),
            client,
            options,
            lease_namespace,
            install,
            is_ready: AtomicBool::new(false),
            liveness: Liveness::default(),
            board: Board::default(),
            node_marks: watch::Sender::new(None),
        }
    }

    /// The namespaces to watch, where none stands for all.
    pub fn scopes(&self) -> Vec<Option<&str>> {
        match self.options.namespaces.as_slice() {
            [] => vec![None],
            named => named.iter().map(|namespace| Some(namespace.as_str())).collect(),
        }
    }

    pub fn api_in(&self, namespace: Option<&str>, resource: &ApiResource) -> Objects {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }

    /// Untyped, so that one malformed object cannot spoil a whole list.
    pub fn objects<K: Resource<DynamicType = ()>>(&self, namespace: &str) -> Objects {
        self.api_in(Some(namespace), &ApiResource::erase::<K>(&()))
    }

    /// Called before every write, since another replica may take over while this one is cut off or paused.
    pub fn check_leading(&self) -> Result<(), KubeError> {
        match self.leader.is_held() {
            true => Ok(()),
            false => Err(KubeError::new("act", "this replica has not been able to renew the leader's Lease")),
        }
    }
}

/// For names of objects. Stored names depend on it, so it never changes.
pub fn short_hash(text: &str) -> String {
    format!("{:.16x}", Sha256::digest(text))
}

/// Cuts a text to at most this many bytes.
pub fn clipped(text: &str, most: usize) -> String {
    match text.len() <= most {
        true => text.to_owned(),
        false => format!("{}...", &text[..text.floor_char_boundary(most - 3)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_in_a_journals_name_never_changes() {
        assert_eq!(short_hash("abc"), "ba7816bf8f01cfea");
    }
}
