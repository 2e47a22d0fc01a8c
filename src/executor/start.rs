//! Makes an active move of a planned one, if the move still holds.

use super::{context::Context, exit::MoveEnd, room};
use crate::model::{
    ids::BrokerId,
    journal::{ActiveMove, Direction, Run},
    kinds::rules_of,
    plan::{Kind, Move, Purpose},
    snapshot::{Broker, Partition, Storage, Topic},
    status::Activity,
};

/// `apply` puts all that is due into one plan, and each move in it is held like the work that it serves.
fn kind_of(run: &Run, planned: &Move) -> Kind {
    match (run.direction, planned.serves) {
        (Direction::Back, _) => Kind::Balance,
        (_, Purpose::Repair) => Kind::Repair,
        (_, Purpose::Demote) => run.kind.min(Kind::Demote),
        (_, Purpose::Drain) => run.kind.min(Kind::Drain),
        _ => run.kind,
    }
}

/// How the gates see a move now.
#[derive(Clone, Copy)]
pub struct Urgency {
    kind: Kind,
    direction: Direction,
    /// It takes a replica off a broker whose drain is urgent, or that is down.
    pub goes_first: bool,
}

impl Urgency {
    pub fn of_planned(run: &Run, planned: &Move, context: &Context) -> Self {
        Self::new(kind_of(run, planned), run.direction, &planned.from, &planned.to, context)
    }

    pub fn of(active: &ActiveMove, context: &Context) -> Self {
        Self::new(active.kind, active.direction, &active.from, &active.goal, context)
    }

    fn new(kind: Kind, direction: Direction, from: &[BrokerId], goal: &[BrokerId], context: &Context) -> Self {
        let is_drain = kind == Kind::Drain && direction == Direction::Forward;
        let drained = || from.iter().filter(|id| is_drain && !goal.contains(id) && context.rules.drain.contains(id));
        let rebuilds = drained().any(|&broker| context.is_down(broker));
        let goes_first = rebuilds || drained().any(|broker| context.settings.urgent_drain.contains(broker));
        Self { kind: if rebuilds { Kind::Repair } else { kind }, direction, goes_first }
    }

    /// Whether it obeys windows and the day's budget.
    pub fn is_scheduled(self) -> bool {
        rules_of(self.kind).obeys_windows && self.direction == Direction::Forward && !self.goes_first
    }

    pub fn hold<'a>(self, context: &Context<'a>) -> Option<&'a Activity> {
        let gates = context.gates;
        match self.direction {
            Direction::Back => gates.holds_rollback.as_ref(),
            Direction::Forward => gates.holds.get(&self.kind).or(gates.closed.as_ref().filter(|_| self.is_scheduled())),
        }
    }
}

/// The move as the journal would have it, before anything has been checked.
pub fn as_active(run: &Run, position: usize, planned: &Move, context: &Context) -> ActiveMove {
    ActiveMove {
        direction: run.direction,
        position: Some(position),
        topic_id: planned.topic_id.clone(),
        storage: planned.storage,
        goal: planned.to.clone(),
        dirs: planned.dirs.as_deref().cloned(),
        new_dirs: planned.new_dirs.clone(),
        ..ActiveMove::new(run.plan.clone(), kind_of(run, planned), planned.id(), planned.from.clone(), context.now)
    }
}

/// A move whose partition has changed is dropped, never adapted. `moves` are the run's.
pub fn start_move(run: &Run, moves: &[Move], position: usize, context: &Context) -> Result<ActiveMove, MoveEnd> {
    let (planned, snapshot) = (&moves[position], context.snapshot);
    let id = planned.id();
    let expected = match run.direction {
        Direction::Forward => &planned.from,
        Direction::Back => {
            run.changes.left_by(moves.len() - 1 - position, &id, &planned.from).ok_or(MoveEnd::NotNeeded)?
        }
    };
    let found = snapshot.find(&id).filter(|(topic, _)| planned.topic_id.is_none() || topic.id == planned.topic_id);
    let (topic, partition) = found.ok_or_else(MoveEnd::deleted)?;
    let present = &partition.replicas;
    if run.direction == Direction::Back && planned.dirs.is_none() && (*present == planned.to || expected == planned.to)
    {
        return Err(MoveEnd::NotNeeded);
    }
    if present != expected {
        return Err(MoveEnd::LeftAlone(match run.direction {
            Direction::Forward => "its replicas have changed since the plan was made".into(),
            Direction::Back => "its replicas have changed since the plan moved it".into(),
        }));
    }
    if let Some(why) = topic.forbids(snapshot, partition, &planned.to) {
        return Err(MoveEnd::LeftAlone(why));
    }
    if topic.diskless.is_some() && matches!(planned.serves, Purpose::Goal(_)) {
        return Err(MoveEnd::LeftAlone("its topic is diskless, so no move balances it".into()));
    }
    if is_out_of_date(topic, partition, context) {
        return Err(MoveEnd::Dropped("its metadata still shows a replica that has been removed".into()));
    }
    check_dir(planned, partition, context)?;
    if let Some(why) = broken_rule(run, topic, planned, present, context) {
        return Err(MoveEnd::LeftAlone(why));
    }
    if partition.leader().is_none() {
        return Err(MoveEnd::Dropped("it is offline".into()));
    }
    Ok(ActiveMove {
        topic_id: topic.id.clone(),
        goal: goal(run, planned, present, context)?,
        least_replicas: present.len().min(planned.to.len()),
        most_replicas: present.len().max(planned.to.len()),
        from: present.clone(),
        to: present.clone(),
        ..as_active(run, position, planned, context)
    })
}

/// Just after someone's reassignment, metadata can show its long list of replicas, and a move would make that last.
fn is_out_of_date(topic: &Topic, partition: &Partition, context: &Context) -> bool {
    let has_read_dirs = |id| context.snapshot.broker(id).is_some_and(Broker::shows_all_logs);
    topic.storage != Storage::Shared
        && !partition.logs.is_empty()
        && partition.isr().iter().any(|&broker| has_read_dirs(broker) && partition.log_on(broker).is_none())
}

fn check_dir(planned: &Move, partition: &Partition, context: &Context) -> Result<(), MoveEnd> {
    let Some(dirs) = &planned.dirs else { return Ok(()) };
    match room::dir_of(context.snapshot, partition, dirs.broker) {
        Some(dir) if dir.path == dirs.to => Err(MoveEnd::Done),
        _ if context.rules.drains_dir(dirs.broker, &dirs.to) => {
            Err(MoveEnd::LeftAlone(format!("{} on broker {} is being drained", dirs.to, dirs.broker)))
        }
        Some(dir) if dir.path != dirs.from => Err(MoveEnd::LeftAlone(format!("its log is no longer in {}", dirs.from))),
        _ => Ok(()),
    }
}

/// A rollback gives a demoted broker its replicas back but not their leadership, which a demotion would take again.
fn goal(run: &Run, planned: &Move, present: &[BrokerId], context: &Context) -> Result<Vec<BrokerId>, MoveEnd> {
    let is_demoted = |broker: &BrokerId| context.rules.demote.contains(broker);
    let mut goal = planned.to.clone();
    let goes_back = run.direction == Direction::Back && planned.dirs.is_none();
    if let Some(leader) = goal.first().copied().filter(|leader| goes_back && is_demoted(leader)) {
        goal.sort_by_key(is_demoted);
        if goal == present || planned.storage == Storage::Shared {
            return Err(MoveEnd::LeftAlone(format!("broker {leader} is demoted")));
        }
    }
    Ok(goal)
}

/// The policy may have changed since the plan was approved.
fn broken_rule(run: &Run, topic: &Topic, planned: &Move, present: &[BrokerId], context: &Context) -> Option<String> {
    let rules = context.rules;
    let gained = || planned.to.iter().copied().filter(|broker| !present.contains(broker));
    if let Some(broker) = gained().find(|broker| rules.drain.contains(broker)) {
        return Some(format!("broker {broker} is being drained"));
    }
    if run.direction == Direction::Back {
        return None;
    }
    let for_balance = matches!(planned.serves, Purpose::Goal(_));
    if rules.pinned_topics.matches(&topic.name) && planned.from != planned.to
        || for_balance && rules.kept_from_balance_by(&topic.name).is_some()
    {
        return Some("the policy now keeps its topic in place".into());
    }
    let is_barred = |&id: &BrokerId| {
        rules.exclude.contains(&id)
            || context.snapshot.broker(id).is_some_and(|b| !rules.allows(&topic.name, planned.partition, b))
    };
    if let Some(broker) = gained().find(is_barred) {
        return Some(format!("the policy now keeps it off broker {broker}"));
    }
    let gives_leadership = for_balance || planned.serves == Purpose::Release;
    let leader = planned.to.first().filter(|leader| gives_leadership && rules.demote.contains(leader));
    leader.filter(|&leader| planned.from.first() != Some(leader)).map(|leader| format!("broker {leader} is demoted"))
}
