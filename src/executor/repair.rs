//! Gives a partition its number of replicas back when a move has ended halfway.

use std::cmp::Reverse;

use super::{context::Context, room::Room};
use crate::model::{
    ids::BrokerId,
    journal::{ActiveMove, Journal},
    snapshot::{Broker, Partition, Topic},
    status::Notice,
};

/// The replicas that stay, and a new one for each that is missing, as far as brokers can take them. A replica that is
/// out of sync goes only if the plan said so or its broker has been given up.
pub fn goal(
    active: &ActiveMove,
    topic: &Topic,
    partition: &Partition,
    journal: &Journal,
    context: &Context,
) -> Vec<BrokerId> {
    let stays = |&broker: &BrokerId| {
        partition.isr().contains(&broker) || active.goal.contains(&broker) && !context.is_given_up(broker)
    };
    let mut goal: Vec<_> = active.from.iter().copied().filter(stays).collect();
    while goal.len() < active.least_replicas {
        let Some(broker) = destination(active, &goal, topic, partition, journal, context) else { break };
        goal.push(broker);
    }
    goal
}

/// The best broker for one more replica beside `kept`: not one that has failed, in a rack of its own, the plan's choice,
/// and with the fewest bytes. Under placement constraints, that is left to a new plan.
pub fn destination(
    active: &ActiveMove,
    kept: &[BrokerId],
    topic: &Topic,
    partition: &Partition,
    journal: &Journal,
    context: &Context,
) -> Option<BrokerId> {
    let Context { snapshot, rules, health, .. } = *context;
    let room = Room::new(journal, context);
    let may_take = |broker: &&Broker| {
        let id = &broker.id;
        let has_one = kept.contains(id) || partition.replicas.contains(id);
        let is_barred = rules.drain.contains(id) || rules.exclude.contains(id) || health.lagging.contains(id);
        !has_one
            && topic.constraints.is_none()
            && !is_barred
            && rules.allows(&topic.name, active.partition.partition, broker)
            && room.place(broker, partition.size_bytes.unwrap_or_default()).is_ok()
    };
    let in_its_rack = |broker: &Broker| {
        let others = kept.iter().filter_map(|&id| snapshot.broker(id)).filter(|other| !other.down);
        others.filter(|other| other.rack.is_some() && other.rack == broker.rack).count()
    };
    let best = snapshot.live_brokers().filter(may_take).min_by_key(|broker| {
        let failed_lately = active.avoid.iter().position(|id| *id == broker.id);
        (failed_lately, in_its_rack(broker), Reverse(active.goal.contains(&broker.id)), room.logs_on(broker.id))
    });
    best.map(|broker| broker.id)
}

/// A repair that cannot go on is named, and is tried again for as long as it takes.
pub fn block(active: &mut ActiveMove, why: &str, notices: &mut Vec<Notice>) {
    let is_short = active.is_short_of_replicas();
    let wanted = if is_short { active.least_replicas } else { active.most_replicas };
    let message = format!("{} has {} of {wanted} replicas: {why}", active.partition, active.from.len());
    if active.blocked.replace(message.clone()).is_none() {
        notices.push(Notice::warning(if is_short { "ReplicaMissing" } else { "MoveStalled" }, message));
    }
}
