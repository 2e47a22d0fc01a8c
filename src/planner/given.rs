//! Plans whose moves the search has not chosen: a reassignment file, a plan that was reviewed, or a release.

use super::{
    attempt::new_move,
    check::{Violation, check_limits},
    cost, describe, failover, outcomes, warnings,
};
use crate::{
    load::{
        brokers::{BrokerLoads, is_offline},
        log_dirs::unknown_dir,
        skip,
    },
    model::{
        ids::{BrokerDir, BrokerId, PartitionId},
        plan::{Assignment, Cost, DirMove, Move, Plan, PlanRequest, Purpose},
        rules::Rules,
        snapshot::{Partition, Snapshot, Storage, Topic},
    },
};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}: {1}")]
    Partition(PartitionId, String),
    #[error(transparent)]
    Limit(#[from] Violation),
}

/// To exactly this order of replicas.
pub fn move_to(topic: &Topic, partition: &Partition, replicas: &[BrokerId], serves: Purpose) -> Move {
    Move { to: replicas.to_vec(), ..new_move(topic, partition, replicas, serves) }
}

/// The plan of these moves, with its cost, loads and risks. Nothing is checked.
pub fn priced(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, moves: Vec<Move>) -> Plan {
    let before = BrokerLoads::new(snapshot, rules, request.horizon);
    let judged = rules.goals.iter().filter(|&(&goal, band)| skip(&before, goal, band).is_none());
    let cost = cost::cost(snapshot, request, &moves);
    let mut plan = Plan {
        goals: outcomes(snapshot, rules, &before, &moves, judged.map(|(&goal, _)| goal).collect()),
        warnings: warnings::warnings(snapshot, rules, request, &before, &moves),
        ..Plan::new(request.kind, moves, Cost { lower_bound_bytes: cost.bytes_to_copy, ..cost })
    };
    failover::judge(&mut plan, snapshot, rules, request, &before);
    describe(&mut plan, snapshot, rules, &before);
    plan
}

/// The moves of a reassignment file. An entry that changes nothing gives none.
pub fn assigned(snapshot: &Snapshot, rules: &Rules, assignments: &[Assignment]) -> Result<Vec<Move>, Refusal> {
    let mut moves = Vec::new();
    for assignment in assignments {
        let found = moves_for(snapshot, rules, assignment);
        moves.extend(found.map_err(|why| Refusal::Partition(assignment.partition.clone(), why))?);
    }
    Ok(moves)
}

/// The moves of an earlier plan with today's sizes, unless one of its partitions has changed.
pub fn reviewed(snapshot: &Snapshot, rules: &Rules, earlier: &[Move]) -> Result<Vec<Move>, Refusal> {
    let again = |step: &Move| {
        let (topic, partition) = snapshot.find(&step.id()).ok_or("it does not exist")?;
        let is_moved =
            |dirs: &DirMove| dir_of(snapshot, partition, dirs.broker).is_none_or(|dir| dir.path != dirs.from);
        if step.topic_id.is_some() && step.topic_id != topic.id {
            return Err("its topic has been made again, or the plan is for another cluster".to_owned());
        }
        if partition.replicas != step.from || step.dirs.as_deref().is_some_and(is_moved) {
            return Err("it has changed since the plan was made".to_owned());
        }
        let mut fresh = Move { new_dirs: step.new_dirs.clone(), ..move_to(topic, partition, &step.to, step.serves) };
        if let Some(dirs) = &step.dirs {
            fresh = between_dirs(fresh, partition, (**dirs).clone());
        }
        check_move(snapshot, rules, topic, partition, &fresh).map(|()| fresh)
    };
    earlier.iter().map(|step| again(step).map_err(|why| Refusal::Partition(step.id(), why))).collect()
}

/// Refuses moves that would cross a hard limit.
pub fn checked(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, moves: Vec<Move>) -> Result<Plan, Refusal> {
    check_limits(snapshot, rules, request, &moves)?;
    Ok(priced(snapshot, rules, request, moves))
}

fn dir_of(snapshot: &Snapshot, partition: &Partition, broker: BrokerId) -> Option<BrokerDir> {
    let dir = snapshot.broker(broker)?.log_dirs.get(usize::from(partition.log_on(broker)?.dir))?;
    Some(BrokerDir::new(broker, &dir.path))
}

fn between_dirs(step: Move, partition: &Partition, dirs: DirMove) -> Move {
    let bytes = partition.log_on(dirs.broker).map(|log| log.size_bytes).unwrap_or_default();
    Move { bytes, dirs: Some(Box::new(dirs)), ..step }
}

fn moves_for(snapshot: &Snapshot, rules: &Rules, assignment: &Assignment) -> Result<Vec<Move>, String> {
    let (topic, partition) = snapshot.find(&assignment.partition).ok_or("it does not exist")?;
    if partition.moving.is_some() {
        return Err("it is being reassigned; wait for that to end, or cancel it".into());
    }
    // Its partition is a replica short, so it must not wait until the cluster is healthy.
    let is_dead = |&id: &BrokerId| snapshot.broker(id).is_none_or(|broker| broker.down && !broker.unreachable);
    let repairs = partition.replicas.iter().any(|id| !assignment.replicas.contains(id) && is_dead(id));
    let serves = if repairs { Purpose::Repair } else { Purpose::Reassignment };
    let (staying, new_dirs): (Vec<_>, Vec<_>) =
        assignment.log_dirs.iter().cloned().partition(|dir| partition.replicas.contains(&dir.broker));
    let step = Move { new_dirs, ..move_to(topic, partition, &assignment.replicas, serves) };

    let mut moves = Vec::new();
    for to in staying {
        let from = dir_of(snapshot, partition, to.broker);
        let from = from.ok_or_else(|| format!("its log dir on broker {} is not known", to.broker))?;
        let dirs = DirMove { broker: to.broker, from: from.path, to: to.path };
        moves.extend((dirs.from != dirs.to).then(|| between_dirs(step.clone(), partition, dirs)));
    }
    match step.from == step.to {
        false if !moves.is_empty() => {
            return Err("it changes its replicas and the log dir of one that stays; give those in two files".into());
        }
        false => moves.push(step),
        true => {}
    }
    moves.iter().try_for_each(|step| check_move(snapshot, rules, topic, partition, step))?;
    Ok(moves)
}

fn check_move(
    snapshot: &Snapshot,
    rules: &Rules,
    topic: &Topic,
    partition: &Partition,
    step: &Move,
) -> Result<(), String> {
    let is_repeated = |at: usize| step.to[..at].contains(&step.to[at]);
    let needed = topic.needed_in_sync(step.from.len());
    let forbidden = topic.forbids(snapshot, partition, &step.to);
    let leaves_freely = |id: &BrokerId| !step.to.contains(id) && snapshot.is_up(*id) && !rules.drain.contains(id);
    // A broker that is gained and down is named below.
    let live = |ids: &[BrokerId]| ids.iter().filter(|id| snapshot.is_up(**id) || !step.from.contains(id)).count();
    let own = match () {
        () if partition.moving.is_some() => Some("it is being reassigned".to_owned()),
        () if is_offline(snapshot, partition) => Some("it is offline".to_owned()),
        () if rules.pinned_topics.matches(&topic.name) => Some("its topic is in topics.pinned".to_owned()),
        () if forbidden.is_some() => forbidden,
        () if topic.diskless.is_some() && step.from.iter().any(leaves_freely) => {
            Some("its topic is diskless, and moves only off a broker that is drained or down".to_owned())
        }
        () if (0..step.to.len()).any(is_repeated) => Some("it names a broker twice".to_owned()),
        () if step.dirs.is_some() && step.from != step.to => Some("it changes both log dirs and brokers".to_owned()),
        () if topic.storage == Storage::Shared && step.to.len() != step.from.len() => {
            Some("it is on shared storage, which has no replication factor to change".to_owned())
        }
        () if step.to.len() < needed => {
            Some(format!("it would have fewer replicas than the {needed} that a write needs"))
        }
        () if live(&step.to) < needed.min(live(&step.from)) => {
            Some(format!("fewer of its replicas would be up than the {needed} that a write needs"))
        }
        () => None,
    };
    let of_broker = |id: BrokerId| {
        let state = match snapshot.broker(id) {
            None if !snapshot.knows(id) => "is not in this cluster",
            Some(broker) if !broker.down && rules.drain.contains(&id) => "is in brokers.drain",
            Some(broker) if !broker.down && rules.exclude.contains(&id) => "is in brokers.exclude",
            Some(broker) if !rules.allows(&topic.name, step.partition, broker) => "is barred by topics.placement",
            Some(broker) if !broker.down => return None,
            _ => "is down",
        };
        Some(format!("broker {id} {state}"))
    };
    let inside = step.dirs.iter().map(|dirs| BrokerDir::new(dirs.broker, &dirs.to));
    let of_dir = |wanted: BrokerDir| {
        let mut dirs = snapshot.broker(wanted.broker).into_iter().flat_map(|broker| &broker.log_dirs);
        let is_open = dirs.any(|dir| dir.path == wanted.path && dir.is_open());
        (!is_open).then(|| unknown_dir(snapshot, &wanted).unwrap_or_else(|| format!("{wanted} takes no new log")))
    };
    let why = own.or_else(|| step.gained().find_map(of_broker));
    why.or_else(|| step.new_dirs.iter().cloned().chain(inside).find_map(of_dir)).map_or(Ok(()), Err)
}
