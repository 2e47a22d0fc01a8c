//! Tells when the operator loses its Role in a namespace. A watch that is open goes on without it, and so cannot.

use std::{sync::Arc, time::Duration};

use kube::api::ListParams;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{calls::call, context::Context};
use crate::api::BalancePolicy;

const EVERY: Duration = Duration::from_secs(15);

pub async fn check(context: Arc<Context>) {
    loop {
        for namespace in &context.options.namespaces {
            let policies = context.objects::<BalancePolicy>(namespace);
            let refusal = match call("list the policies", policies.list_metadata(&ListParams::default().limit(1))).await
            {
                Err(error) if !error.is_forbidden() => continue,
                listed => listed.err(),
            };
            match (context.board.set_served(namespace, refusal.is_none()), refusal) {
                (None | Some(true), Some(error)) => {
                    warn!(namespace, %error, "a namespace cannot be served until its Role is back")
                }
                (Some(false), None) => info!(namespace, "a namespace is served again"),
                _ => {}
            }
        }
        sleep(EVERY).await;
    }
}
