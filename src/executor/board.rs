//! Makes a flight of a planned move, if the move still holds.

use super::{Scene, outcome::Outcome, room};
use crate::model::{
    ids::BrokerId,
    journal::{ActiveMove, Direction, MoveIntent, Run, StepState},
    plan::{Kind, Move, Purpose},
    snapshot::{Storage, Topic},
};

/// `apply` puts all that is due into one plan, and each move in it is held like the work that it serves.
pub fn kind_of(run: &Run, planned: &Move) -> Kind {
    match (run.direction, planned.serves) {
        (Direction::Back, _) => Kind::Balance,
        (_, Purpose::Repair) => Kind::Repair,
        (_, Purpose::Demote) => run.kind.min(Kind::Demote),
        (_, Purpose::Drain) => run.kind.min(Kind::Drain),
        _ => run.kind,
    }
}

/// A move whose partition has changed is dropped, never adapted.
pub fn board(scene: &Scene, run: &Run, index: usize, planned: &Move) -> Result<ActiveMove, Outcome> {
    let dropped = |why: String| Err(Outcome::Dropped(why));
    let snapshot = scene.snapshot;
    let found = snapshot.find(&planned.id());
    let Some((topic, partition)) = found.filter(|(t, _)| planned.topic_id.is_none() || t.id == planned.topic_id) else {
        return dropped("its topic was deleted".into());
    };
    let present = &partition.replicas;
    if *present != planned.from && !(run.direction == Direction::Back && was_stopped_halfway(planned, present)) {
        return dropped("its replicas have changed since the plan was made".into());
    }
    if let Some(dirs) = &planned.dirs {
        match room::dir_of(snapshot, partition, dirs.broker) {
            Some(dir) if *dir == dirs.to => return Err(Outcome::Done),
            Some(dir) if *dir != dirs.from => return dropped(format!("its log is no longer in {}", dirs.from)),
            _ => {}
        }
    }
    if let Some(why) = broken_rule(scene, run, topic, planned) {
        return dropped(why);
    }
    if partition.leader().is_none() {
        return dropped("it is offline".into());
    }
    let goal = goal(scene, run, planned, present)?;
    Ok(ActiveMove {
        plan: run.plan.clone(),
        kind: kind_of(run, planned),
        errand: MoveIntent::Move(index),
        partition: planned.id(),
        topic_id: topic.id.clone(),
        storage: planned.storage,
        goal,
        least_replicas: present.len().min(planned.to.len()),
        from: present.clone(),
        to: present.clone(),
        leg: StepState::Resting,
        since: scene.now,
        dirs: planned.dirs.as_deref().cloned(),
        dir: None,
    })
}

/// Whether the move that `undo` turns round has left these replicas. One that never began has not, and its plan may
/// have recorded the long list of a move that had just ended.
fn was_stopped_halfway(undo: &Move, present: &[BrokerId]) -> bool {
    let is_known = |broker| undo.from.contains(broker) || undo.to.contains(broker);
    let has_gained = present.iter().any(|broker| !undo.to.contains(broker));
    present.iter().all(is_known) && (has_gained || present.len() == undo.to.len())
}

/// A rollback gives a demoted broker its replicas back but not their leadership, which a demotion would take again.
fn goal(scene: &Scene, run: &Run, planned: &Move, present: &[BrokerId]) -> Result<Vec<BrokerId>, Outcome> {
    let is_demoted = |broker: &BrokerId| scene.rules.demote.contains(broker);
    let mut goal = planned.to.clone();
    let goes_back = run.direction == Direction::Back && planned.dirs.is_none();
    if let Some(leader) = goal.first().copied().filter(|leader| goes_back && is_demoted(leader)) {
        goal.sort_by_key(is_demoted);
        if goal == present || planned.storage == Storage::Shared {
            return Err(Outcome::Dropped(format!("broker {leader} is demoted")));
        }
    }
    Ok(goal)
}

/// The policy may have changed since the plan was approved.
fn broken_rule(scene: &Scene, run: &Run, topic: &Topic, planned: &Move) -> Option<String> {
    let rules = scene.rules;
    if let Some(broker) = planned.gained().find(|broker| rules.drain.contains(broker)) {
        return Some(format!("broker {broker} is being drained"));
    }
    if run.direction == Direction::Back {
        return None;
    }
    let for_balance = matches!(planned.serves, Purpose::Goal(_));
    if rules.pinned_topics.matches(&topic.name) && planned.from != planned.to
        || for_balance && (rules.excluded_topics.matches(&topic.name) || rules.ignored_topics.matches(&topic.name))
    {
        return Some("the policy now keeps its topic in place".into());
    }
    let is_barred = |&id: &BrokerId| {
        rules.exclude.contains(&id) || scene.snapshot.broker(id).is_some_and(|b| !rules.allows(&topic.name, b))
    };
    if let Some(broker) = planned.gained().find(is_barred) {
        return Some(format!("the policy now keeps it off broker {broker}"));
    }
    let leader = planned.to.first().filter(|leader| for_balance && rules.demote.contains(leader));
    leader.filter(|&leader| planned.from.first() != Some(leader)).map(|leader| format!("broker {leader} is demoted"))
}
