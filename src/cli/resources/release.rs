//! `evenkeel release`: deletes the requests that drain or demote brokers, and waits for their leadership to come back.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use super::{
    Kube, object_name,
    policies::{fresh_status, seen_in},
    waiting::{Outcome, Seen, Waiting},
};
use crate::{
    api::{BalancePolicy, BrokerMaintenance, names::RELEASE_ANNOTATION},
    cli::{Failure, broker_id},
    model::ids::{BrokerId, brokers_are, counted, named},
};

#[derive(clap::Args)]
pub struct Options {
    /// The brokers' ids
    #[arg(required = true, value_name = "BROKER", value_delimiter = ',', value_parser = broker_id)]
    brokers: Vec<BrokerId>,
    /// The BalancePolicy of their cluster [default: the only one in the namespace]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    policy: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let (namespace, brokers) = (options.kube.connect(None).await?, BTreeSet::from_iter(options.brokers.clone()));
    let policy = namespace.policy(options.policy.as_deref(), "with --policy").await?;
    let name = &policy.name_any();
    let mut requests = namespace.list::<BrokerMaintenance>().await?;
    requests.retain(|request| request.spec.policy == *name && !request.brokers().is_disjoint(&brokers));
    check(&policy, &requests, &brokers)?;

    for request in &requests {
        let (api, request) = (namespace.api::<BrokerMaintenance>(), request.name_any());
        namespace.ask(api.delete(&request, &DeleteParams::default())).await?;
    }
    // After the deletions, so that a status which shows this value is newer than they are.
    let ids: Vec<_> = brokers.iter().map(BrokerId::to_string).collect();
    namespace
        .annotate::<BalancePolicy>(name, json!({RELEASE_ANNOTATION: format!("{}/{}", ids.join(","), Timestamp::now())}))
        .await?;

    let look = async || {
        let Some(status) = fresh_status(&namespace, name).await? else { return Ok(Seen::unseen()) };
        let demoted: BTreeSet<_> = status.demoted.iter().copied().filter(|id| brokers.contains(id)).collect();
        let left: u64 = status.releasing.iter().filter(|it| brokers.contains(&it.broker)).map(|it| it.partitions).sum();
        let seen = seen_in(&status, left == 0 && status.brokers.is_some());
        Ok(match seen.result {
            _ if !demoted.is_empty() => {
                let message = format!("{} still demoted, for being slow or on a leaving node", brokers_are(&demoted));
                Seen::new(Outcome::Failed, "Demoted", message)
            }
            Outcome::Complete => {
                Seen::new(Outcome::Complete, "Released", format!("{} in service", brokers_are(&brokers)))
            }
            _ => Seen { message: format!("{} to give back; {}", counted(left, "partition"), seen.message), ..seen },
        })
    };
    let asked = format!("Released {}, and deleted {}.", named(&brokers), counted(requests.len(), "request"));
    options.waiting.follow(name, &asked, look).await
}

fn check(policy: &BalancePolicy, requests: &[BrokerMaintenance], brokers: &BTreeSet<BrokerId>) -> Result<(), Failure> {
    let name = policy.name_any();
    let rules = policy.caretaker_settings().rules;
    let in_spec = brokers & &(&rules.drain | &rules.demote);
    if !in_spec.is_empty() {
        return Err(Failure::Failed(format!(
            "the spec of {name} drains or demotes {}; change it where it is kept",
            named(&in_spec)
        )));
    }
    if let Some(request) = requests.iter().find(|request| !request.brokers().is_subset(brokers)) {
        let (name, all) = (request.name_any(), named(&request.brokers()));
        return Err(Failure::Input(format!("{name} is one request for {all}; release them together")));
    }
    // A slip must not pass for a broker that is back in service.
    let status = policy.status.clone().unwrap_or_default();
    let in_loads = status.goals.iter().flat_map(|goal| &goal.brokers).map(|it| it.broker);
    let held = status.holds.iter().flat_map(|hold| &hold.brokers).copied();
    let known: BTreeSet<_> = in_loads.chain(held).chain(requests.iter().flat_map(BrokerMaintenance::brokers)).collect();
    let is_whole = status.goals.first().is_some_and(|goal| goal.brokers.len() as u32 >= status.brokers.unwrap_or(0));
    match brokers - &known {
        unknown if is_whole && !unknown.is_empty() => {
            Err(Failure::Input(format!("{name} knows no {}", named(&unknown))))
        }
        _ => Ok(()),
    }
}
