//! Moves between the log dirs of one broker: those that empty a dir, and those that even the volumes.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeSet};

use super::{Impossible, attempt::new_move, forecast::forecast, outcome, plan_brokers};
use crate::{
    load::{
        BrokerLoad,
        brokers::{BrokerLoads, Moment, is_offline},
        copy::outruns,
        disk::{Volume, disk_room},
        finder::Source,
        log_dirs::{DirChooser, drained_dir},
        volumes::{Volumes, log_dirs_load, with_several_volumes},
    },
    model::{
        ids::{PartitionId, named, some_of},
        plan::{DirMove, Kind, Move, Plan, PlanRequest, Purpose},
        rules::{Goal, Rules},
        snapshot::{Broker, Partition, Snapshot, Topic},
        units::Bytes,
    },
};

fn dir_move((topic, partition): Source, dirs: DirMove, serves: Purpose) -> Move {
    let bytes = partition.log_on(dirs.broker).map(|log| log.size_bytes).unwrap_or_default();
    Move { bytes, dirs: Some(Box::new(dirs)), ..new_move(topic, partition, &partition.replicas, serves) }
}

/// A log that is larger than the whole budget could never move, unless it may have a plan to itself.
fn is_in_budget(rules: &Rules, spent: Bytes, size: Bytes) -> bool {
    spent == Bytes(0) || rules.max_bytes_per_plan.is_none_or(|budget| spent + size <= budget)
}

/// Empties the drained dirs into their brokers' other dirs, and plans the rest on the cluster as that leaves it. Only
/// what those dirs cannot take goes to other brokers.
pub fn plan_with_drains(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> Result<Plan, Impossible> {
    let mut marked = Cow::Borrowed(snapshot);
    let is_marked =
        |broker: &Broker| broker.log_dirs.iter().all(|dir| dir.drained || !rules.drains_dir(broker.id, &dir.path));
    if !snapshot.brokers.iter().all(is_marked) {
        rules.overlay(marked.to_mut());
    }
    let mut rest = request.clone();
    let (moves, waiting) = drain_inside(&marked, rules, &mut rest);
    let spent: Bytes = moves.iter().map(|step| step.bytes).sum();
    rest.has_spent = spent > Bytes(0);
    rest.left_alone.extend(moves.iter().map(Move::id));
    let next = forecast(&marked, rules, request.horizon, &moves);
    drop(marked);
    let rules = &Rules { max_bytes_per_plan: rules.max_bytes_per_plan.map(|budget| budget - spent), ..rules.clone() };
    let before = BrokerLoads::new(&next, rules, request.horizon);
    let mut plan = plan_brokers(&next, rules, &rest, &before).map_err(|impossible| explain(impossible, rules))?;
    plan.cost.lower_bound_bytes = plan.cost.lower_bound_bytes.max(spent);
    let is_urgent = |step: &Move| matches!(step.serves, Purpose::Repair | Purpose::Limit | Purpose::Demote);
    let place = plan.moves.iter().rposition(is_urgent).map_or(0, |last| last + 1);
    plan.moves.splice(place..place, moves);
    if !waiting.is_empty() {
        plan.advice.push(format!(
            "{} will still be in a drained log dir, because of the byte budget or another move of the same partition. \
             The next plan goes on from here.",
            some_of(waiting)
        ));
    }
    Ok(plan)
}

/// Largest first. Returns the moves, and the partitions that must wait for the next plan.
fn drain_inside(snapshot: &Snapshot, rules: &Rules, request: &mut PlanRequest) -> (Vec<Move>, BTreeSet<PartitionId>) {
    let mut due = Vec::new();
    for (topic, partition) in snapshot.partitions() {
        let staying = partition.replicas.iter().filter(|id| !rules.drain.contains(id));
        let drained = staying.filter_map(|&id| drained_dir(snapshot, rules, (topic, partition), id));
        due.extend(drained.map(|dir| (topic, partition, dir, partition.log_on(dir.broker).map(|log| log.size_bytes))));
    }
    due.sort_by_key(|&(.., size)| Reverse(size));
    let (mut chooser, mut spent) = (DirChooser::new(snapshot, rules), Bytes(0));
    let (mut moves, mut waiting) = (Vec::new(), BTreeSet::new());
    for (topic, partition, dir, size) in due {
        let id = PartitionId::new(&topic.name, partition.partition);
        if !is_free(snapshot, request, topic, partition) {
            continue;
        }
        // While a dir is offline, Kafka refuses every move between the broker's other dirs.
        let is_whole = snapshot.broker(dir.broker).is_some_and(|it| it.log_dirs.iter().all(|dir| !dir.failed));
        let size = size.filter(|_| is_whole && !rules.pins(topic));
        match size.and_then(|size| Some((size, chooser.place(dir.broker, size)?))) {
            None => _ = request.evicted.insert((id, dir.broker)),
            Some((size, _)) if has_other_work(rules, request, partition) || !is_in_budget(rules, spent, size) => {
                waiting.insert(id);
            }
            Some((size, to)) => {
                spent += size;
                let dirs = DirMove { broker: dir.broker, from: dir.path.clone(), to: to.path.clone() };
                moves.push(dir_move((topic, partition), dirs, Purpose::Drain));
            }
        }
    }
    // A partition cannot change brokers and dirs in one plan.
    let evicted: BTreeSet<_> = request.evicted.iter().map(|(id, _)| id).collect();
    waiting.extend(moves.extract_if(.., |step| evicted.contains(&step.id())).map(|step| step.id()));
    (moves, waiting)
}

fn is_free(snapshot: &Snapshot, request: &PlanRequest, topic: &Topic, partition: &Partition) -> bool {
    let id = PartitionId::new(&topic.name, partition.partition);
    partition.moving.is_none()
        && partition.logs.iter().all(|log| !log.future)
        && !is_offline(snapshot, partition)
        && !request.left_alone.contains(&id)
        && !request.set_aside.contains(&id)
}

/// Whether the same plan has a more urgent move for the partition.
fn has_other_work(rules: &Rules, request: &PlanRequest, partition: &Partition) -> bool {
    let mut leaders = partition.leader().into_iter().chain(partition.replicas.first().copied());
    let is_lost = |id| request.lost.contains(id) || request.lost_dirs.contains(id) && !partition.isr().contains(id);
    let needs_repair = partition.replicas.iter().any(is_lost);
    partition.replicas.iter().any(|id| rules.drain.contains(id))
        || request.kind != Kind::Drain && (needs_repair || leaders.any(|id| rules.demote.contains(&id)))
}

fn explain(Impossible { brokers, message }: Impossible, rules: &Rules) -> Impossible {
    let is_blocked = |id| brokers.contains(&id) && !rules.drain.contains(&id);
    let message = match some_of(rules.drain_log_dirs.iter().filter(|dir| is_blocked(dir.broker))) {
        dirs if dirs.is_empty() => message,
        dirs => {
            format!("{message} The replicas of {dirs} would have to leave, since not all can move inside the broker.")
        }
    };
    Impossible { brokers, message }
}

/// Evens each broker's volumes as the plan's other moves leave them, with the partitions that have no such move.
pub fn even_out(plan: &mut Plan, snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) {
    let Some(band) = rules.log_dirs else { return };
    let may_copy = matches!(request.kind, Kind::Fill | Kind::Balance);
    let without_size = with_several_volumes(snapshot, rules).filter(|it| Volume::all_of(it, &rules.limits).is_empty());
    let without_size: Vec<_> = without_size.map(|broker| broker.id).collect();
    if may_copy && !without_size.is_empty() {
        let brokers = named(&without_size);
        plan.warnings.push(format!("The logDirs goal is skipped for {brokers}: the sizes of the volumes are unknown."));
    }
    let Some(before) = log_dirs_load(snapshot, rules, Moment::Target) else { return };
    if may_copy {
        let next = forecast(snapshot, rules, request.horizon, &plan.moves);
        let taken: BTreeSet<_> = plan.moves.iter().map(Move::id).collect();
        let may_move = |topic: &Topic, partition: &Partition| {
            is_free(snapshot, request, topic, partition)
                && partition.replicas.iter().all(|id| partition.isr().contains(id) && snapshot.is_up(*id))
                && outruns(partition, request.throttle).is_none()
                && !taken.contains(&PartitionId::new(&topic.name, partition.partition))
        };
        let mut spent: Bytes = plan.moves.iter().map(|step| step.bytes).sum();
        for mut volumes in Volumes::all(&next, rules, Moment::Target, may_move) {
            // Nothing shows when Kafka deletes a log that has left, so until it must have, the volumes' use is a guess.
            let Some(broker) = snapshot.broker(volumes.broker.id).filter(|it| it.freeing.is_empty()) else { continue };
            // Space that other moves free may come too late to be counted on.
            let mut room = disk_room(broker, &rules.limits, 0.0);
            for (step, dirs) in plan.moves.iter().filter_map(|step| Some((step, step.dirs.as_ref()?))) {
                let to = broker.log_dirs.iter().find(|dir| dirs.broker == broker.id && dir.path == dirs.to);
                room.promise(to, step.bytes.0 as f64);
            }
            volumes.limit_room(|dir| room.in_dir(&broker.log_dirs[dir]));
            for (log, to) in volumes.moves(&band) {
                if is_in_budget(rules, spent, log.size) {
                    spent += log.size;
                    let [from, to] = [log.dir, to].map(|dir| broker.log_dirs[dir].path.clone());
                    let dirs = DirMove { broker: broker.id, from, to };
                    plan.moves.push(dir_move(log.source, dirs, Purpose::Goal(Goal::LogDirs)));
                }
            }
        }
    }
    let next = forecast(snapshot, rules, request.horizon, &plan.moves);
    let Some(after) = log_dirs_load(&next, rules, Moment::Target) else { return };
    plan.goals.push(outcome(&before, &after));
    let uneven = after.brokers.iter().filter(|it| may_copy && it.load > f64::from(band.tolerance_percent) + 1e-6);
    let (unfinished, stuck): (Vec<&BrokerLoad>, Vec<_>) = uneven.partition(|it| it.load > it.high);
    for (brokers, why) in [
        (stuck, "no log that may move both fits another volume and is small enough to help"),
        (
            unfinished,
            "the byte budget, the throttle, other work on the partitions or logs that await deletion allow no more. \
             The next plan goes on from here",
        ),
    ] {
        if !brokers.is_empty() {
            let brokers = named(brokers.iter().map(|it| &it.broker));
            plan.advice.push(format!("The volumes of {brokers} stay uneven: {why}."));
        }
    }
}
