//! `evenkeel drain`: makes a `BrokerMaintenance`, and waits for it.

use std::{collections::BTreeSet, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Kube, Namespace, condition, object_name,
    waiting::{Outcome, Seen, Waiting},
};
use crate::{
    api::{
        BrokerMaintenance,
        names::{COMPLETE, STALLED},
    },
    cli::{Failure, duration, terminal},
};

#[derive(clap::Args)]
pub struct Options {
    /// The brokers' ids
    #[arg(required = true, value_name = "BROKER", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    brokers: Vec<i32>,
    /// The BalancePolicy of their cluster [default: the only one in the namespace]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    policy: Option<String>,
    /// Move only their leadership, and copy nothing
    #[arg(long)]
    demote: bool,
    /// Empty only this log dir of each broker; may be given several times
    #[arg(long, value_name = "PATH", conflicts_with_all = ["demote", "urgent", "hold_for"], value_parser = NonEmptyStringValueParser::new())]
    log_dir: Vec<String>,
    /// Ignore maintenance windows and byte budgets; also raises a request that stands
    #[arg(long, conflicts_with = "demote")]
    urgent: bool,
    /// Keep the brokers empty for this long after the request is deleted [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "demote")]
    hold_for: Option<Duration>,
    /// Delete the request this long after a drain is complete, or after a demotion was asked for [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    ttl: Option<Duration>,
    /// The name of the request [default: made from the policy and the brokers]
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let namespace = options.kube.connect(None).await?;
    let policy = match &options.policy {
        Some(name) => name.clone(),
        None => namespace.policy(None, "with --policy").await?.name_any(),
    };
    let name = request(&namespace, options, &policy).await?;
    let asked = format!("brokermaintenance.evenkeel.dev/{name}");
    options.waiting.follow(&name, &asked, async || look(&namespace, &name).await).await
}

/// The same request has the same name, so a hook that runs twice asks once.
fn default_name(policy: &str, action: &str, brokers: &BTreeSet<i32>) -> String {
    const LONGEST: usize = 63;
    let ids: Vec<_> = brokers.iter().map(i32::to_string).collect();
    let name = format!("{policy}-{}-{}", action.to_lowercase(), ids.join("-"));
    match name.len() {
        ..=LONGEST => name,
        _ => format!("{}-{:.10x}", name[..LONGEST - 11].trim_end_matches(['-', '.']), Sha256::digest(&name)),
    }
}

async fn request(namespace: &Namespace, options: &Options, policy: &str) -> Result<String, Failure> {
    let action = if options.demote { "Demote" } else { "Drain" };
    let brokers: BTreeSet<_> = options.brokers.iter().copied().collect();
    let dirs: BTreeSet<_> = options.log_dir.iter().collect();
    let of_dirs = format!("{action}-dirs-{:.6x}", Sha256::digest(json!(dirs).to_string()));
    let job = if dirs.is_empty() { action } else { &of_dirs };
    let name = options.name.clone().unwrap_or_else(|| default_name(policy, job, &brokers));
    let mut spec = json!({"policy": policy, "action": action, "brokers": brokers, "urgent": options.urgent});
    for (field, time) in [("holdFor", options.hold_for), ("ttl", options.ttl)] {
        spec[field] = json!(time.map(|time| format!("{}s", time.as_secs())));
    }
    if !dirs.is_empty() {
        spec["logDirs"] = json!(dirs);
    }
    let spec = serde_json::from_value(spec).map_err(|error| Failure::Input(error.to_string()))?;
    let wanted = BrokerMaintenance::new(&name, spec);
    let requests = kube::Api::<BrokerMaintenance>::namespaced(namespace.client.clone(), &namespace.name);
    // An older CRD would drop the field, and leave a request to drain the whole broker.
    if !dirs.is_empty() && namespace.find::<BrokerMaintenance>(&name).await?.is_none() {
        let trial = PostParams { dry_run: true, ..PostParams::default() };
        if namespace.ask(requests.create(&trial, &wanted)).await?.log_dirs().is_empty() {
            return Err(Failure::because("the installed CRDs do not know logDirs; apply those of this release"));
        }
    }
    let refusal = match namespace.ask(requests.create(&PostParams::default(), &wanted)).await {
        Ok(_) => return Ok(name),
        Err(refusal) => refusal,
    };
    let Ok(Some(found)) = namespace.find::<BrokerMaintenance>(&name).await else { return Err(refusal) };
    if !stands_for(&found, &wanted) {
        return Err(Failure::Failed(format!("another request is called {name}: delete it, or choose a --name")));
    }
    if options.urgent && !found.spec.urgent {
        // The uid keeps this from raising another request that has taken the name meanwhile.
        let raise = Patch::Merge(json!({"metadata": {"uid": found.uid()}, "spec": {"urgent": true}}));
        namespace.ask(namespace.api::<BrokerMaintenance>().patch(&name, &PatchParams::default(), &raise)).await?;
        terminal::say(format!("{name} is now urgent."));
    }
    Ok(name)
}

/// Urgency is left out: it can be raised, and a hook that asks again must not lower it.
fn stands_for(found: &BrokerMaintenance, wanted: &BrokerMaintenance) -> bool {
    let asks = |it: &BrokerMaintenance| (it.spec.policy.clone(), it.spec.action, it.brokers(), it.log_dirs());
    asks(found) == asks(wanted)
        && (wanted.spec.hold_for.is_none() || found.hold_for() == wanted.hold_for())
        && found.metadata.deletion_timestamp.is_none()
}

async fn look(namespace: &Namespace, name: &str) -> Result<Seen, Failure> {
    let found = namespace.find::<BrokerMaintenance>(name).await?;
    let Some(request) = found.filter(|request| request.metadata.deletion_timestamp.is_none()) else {
        return Ok(Seen::new(Outcome::Failed, "Deleted", format!("{name} was deleted before it was complete")));
    };
    let status = request.status.unwrap_or_default();
    let seen = match (condition(&status.conditions, COMPLETE), condition(&status.conditions, STALLED)) {
        (Some(it), _) if it.status == "True" => Seen::new(Outcome::Complete, &it.reason, &it.message),
        (_, Some(it)) if it.status == "True" => {
            Seen::new(Outcome::Failed, &it.reason, format!("{name} is stalled, and stands: {}", it.message))
        }
        (Some(it), _) => Seen::new(Outcome::Pending, &it.reason, &it.message),
        (None, _) => Seen::unseen(),
    };
    Ok(Seen { plan: status.plan, ..seen })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::manifests::is_object_name;

    #[test]
    fn a_name_is_short_and_tells_requests_apart() {
        assert_eq!(default_name("prod", "Drain", &[8, 7].into()), "prod-drain-7-8");
        let [first, second] = [100, 101].map(|end| default_name("prod", "Drain", &(0..end).collect()));
        assert!(first != second && first.len() <= 63 && is_object_name(&first), "{first}");
    }

    #[test]
    fn a_request_stands_for_the_same_brokers_whatever_its_urgency() {
        let request = |brokers: &[i32], urgent: bool, hold_for: Option<&str>| {
            let spec =
                json!({"policy": "prod", "action": "Drain", "brokers": brokers, "urgent": urgent, "holdFor": hold_for});
            BrokerMaintenance::new("a", serde_json::from_value(spec).unwrap())
        };
        let standing = request(&[1], false, Some("5m"));
        assert!(stands_for(&standing, &request(&[1], true, None)));
        assert!(stands_for(&request(&[1], true, None), &request(&[1], false, None)));
        assert!(!stands_for(&standing, &request(&[1, 2], true, None)));
        assert!(!stands_for(&standing, &request(&[1], true, Some("1h"))));
    }
}
