//! Version 1 of the journal, frozen. It is only read.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    active_move::{ActiveMove, MoveIntent, StepState},
    changes::{ChangeState, ConfigChanges, ListChange, RateChange, Unanswered},
    memory::{Backoff, DaySpend, Freeing, GateMemory, Memory, SetAside, Stability},
    run::{Direction, Run, RunState},
};
use crate::model::{
    ids::{BrokerId, DirPath, PartitionId, PlanName, Rack, TopicId},
    marks::Marks,
    plan::{DirMove, Kind},
    progress::{Changes, Dropped, TimelineEntry},
    snapshot::Storage,
    status::{Activity, Reason},
    units::Bytes,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct JournalV1 {
    actor: String,
    run: Option<RunV1>,
    flights: Vec<MoveV1>,
    owed: ChangesV1,
    memory: MemoryV1,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunV1 {
    plan: PlanName,
    kind: Kind,
    direction: Direction,
    started_at: Timestamp,
    done: Marks,
    dropped: Marks,
    skipped: Marks,
    named_drops: Vec<Dropped>,
    failed: bool,
    landed_at: Option<Timestamp>,
    baselines: BTreeMap<String, f64>,
    held_by: Option<Reason>,
    timeline: Vec<TimelineEntry>,
}

#[derive(Deserialize)]
enum IntentV1 {
    Move(usize),
    Finish,
    Abort,
    Restore,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MoveV1 {
    plan: PlanName,
    kind: Kind,
    errand: IntentV1,
    partition: PartitionId,
    topic_id: Option<TopicId>,
    storage: Storage,
    goal: Vec<BrokerId>,
    least_replicas: usize,
    from: Vec<BrokerId>,
    to: Vec<BrokerId>,
    leg: StepState,
    since: Timestamp,
    dirs: Option<DirMove>,
    dir: Option<DirPath>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChangesV1 {
    rates: Vec<RateChange>,
    lists: Vec<ListChange>,
}

#[derive(Deserialize)]
struct FreeingV1 {
    broker: BrokerId,
    bytes: Bytes,
    until: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct MemoryV1 {
    known: BTreeMap<BrokerId, Option<Rack>>,
    live: BTreeSet<BrokerId>,
    live_changed_at: Option<Timestamp>,
    newcomers: BTreeSet<BrokerId>,
    down_since: BTreeMap<BrokerId, Timestamp>,
    back_since: BTreeMap<BrokerId, Timestamp>,
    dir_failed_since: BTreeMap<BrokerId, Timestamp>,
    calm: Stability,
    demoted: BTreeSet<BrokerId>,
    reinstated: BTreeSet<BrokerId>,
    due_since: BTreeMap<Kind, Timestamp>,
    traffic_unknown_since: Option<Timestamp>,
    gates_with_data: BTreeSet<String>,
    pace: Backoff,
    spent: Option<DaySpend>,
    freeing: Vec<FreeingV1>,
    bytes_moved: Bytes,
    last_moved_at: Option<Timestamp>,
    last_plan_ended_at: Option<Timestamp>,
    failed_once: Vec<PartitionId>,
    set_aside: Vec<SetAside>,
    unhelpful_plans: u32,
    halt: Option<Activity>,
    resumed: Option<(String, Timestamp)>,
}

/// The parts of a journal of today, and its actor.
pub fn parse(json: &str) -> serde_json::Result<(RunState, Vec<ActiveMove>, ConfigChanges, Memory, String)> {
    let JournalV1 { actor, run, flights, owed, memory } = serde_json::from_str(json)?;
    let moves = flights.into_iter().map(|old| active_move(old, run.as_ref())).collect();
    let memory = self::memory(memory, run.as_ref());
    Ok((run.map_or(RunState::Idle, run_state), moves, changes(owed), memory, actor))
}

fn run_state(old: RunV1) -> RunState {
    let RunV1 { plan, kind, direction, started_at, done, dropped, skipped, named_drops, failed, .. } = old;
    // Only the moves that were done are on record, and a rollback has lost even those.
    let changes = Changes { moves: (direction == Direction::Forward).then(|| done.clone()), ..Changes::none() };
    let (held_by, timeline) = (old.held_by, old.timeline);
    let run = Run {
        plan,
        kind,
        direction,
        started_at,
        done,
        dropped,
        skipped,
        named_drops,
        failed,
        changes,
        held_by,
        timeline,
    };
    if old.landed_at.is_some() { RunState::RemovingThrottles(run) } else { RunState::begin(run) }
}

fn active_move(old: MoveV1, run: Option<&RunV1>) -> ActiveMove {
    let (intent, position) = match old.errand {
        IntentV1::Move(position) => (MoveIntent::Planned, Some(position)),
        IntentV1::Finish => (MoveIntent::Finish, None),
        IntentV1::Abort => (MoveIntent::Abort, None),
        IntentV1::Restore => (MoveIntent::Restore, None),
    };
    ActiveMove {
        direction: run.filter(|_| position.is_some()).map_or(Direction::Forward, |run| run.direction),
        position,
        intent,
        topic_id: old.topic_id,
        storage: old.storage,
        least_replicas: old.least_replicas,
        most_replicas: old.from.len().max(old.goal.len()),
        goal: old.goal,
        to: old.to,
        state: old.leg,
        has_changed: true,
        unanswered: (old.leg == StepState::Sent && old.dirs.is_none()).then_some(old.since),
        dirs: old.dirs,
        dir: old.dir,
        ..ActiveMove::new(old.plan, old.kind, old.partition, old.from, old.since)
    }
}

fn changes(ChangesV1 { rates, mut lists }: ChangesV1) -> ConfigChanges {
    for list in lists.iter_mut().filter(|list| list.entries.iter().any(|entry| entry.state == ChangeState::Asked)) {
        list.unanswered = Unanswered::since(list.written_at);
    }
    ConfigChanges { rates, lists, min_isr: Vec::new() }
}

fn memory(old: MemoryV1, run: Option<&RunV1>) -> Memory {
    let gate = |name: String| {
        let before = run.and_then(|run| run.baselines.get(&name).copied());
        (name, GateMemory { before, normal: before, ..GateMemory::default() })
    };
    let freeing = |FreeingV1 { broker, bytes, until }| Freeing { broker, volume: 0, bytes, until };
    Memory {
        known: old.known,
        live: old.live,
        live_changed_at: old.live_changed_at,
        newcomers: old.newcomers,
        down_since: old.down_since,
        back_since: old.back_since,
        dir_failed_since: old.dir_failed_since,
        stability: old.calm,
        demoted: old.demoted,
        reinstated: old.reinstated,
        due_since: old.due_since,
        traffic_unknown_since: old.traffic_unknown_since,
        gates: old.gates_with_data.into_iter().map(gate).collect(),
        backoff: old.pace,
        spent: old.spent,
        freeing: old.freeing.into_iter().map(freeing).collect(),
        bytes_moved: old.bytes_moved,
        last_moved_at: old.last_moved_at,
        last_plan_ended_at: old.last_plan_ended_at,
        failed_once: old.failed_once,
        set_aside: old.set_aside,
        unhelpful_plans: old.unhelpful_plans,
        halt: old.halt,
        resumed: old.resumed,
        ..Memory::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_move_keeps_its_state_and_intent_and_one_that_was_sent_may_still_land() {
        let intents = [
            (json!({"Move": 7}), MoveIntent::Planned, Some(7)),
            (json!("Finish"), MoveIntent::Finish, None),
            (json!("Abort"), MoveIntent::Abort, None),
            (json!("Restore"), MoveIntent::Restore, None),
        ];
        for state in ["Resting", "Cleared", "Sent", "Accepted", "Cancelling", "Electing", "Warming"] {
            for (errand, intent, position) in &intents {
                let saved = json!({"version": 1, "flights": [{
                    "plan": "p", "kind": "Repair", "errand": errand, "partition": {"topic": "t", "partition": 0},
                    "topicId": null, "storage": "Local", "goal": [0, 4, 5], "leastReplicas": 3, "from": [0, 4],
                    "to": [0, 4, 5], "leg": state, "since": "2026-03-02T12:00:00Z", "dirs": null, "dir": "/b",
                }]});
                let (_, moves, ..) = parse(&saved.to_string()).unwrap();
                let active = &moves[0];
                assert_eq!(format!("{:?}", active.state), state);
                assert_eq!((active.intent, active.position), (*intent, *position));
                assert!(active.is_short_of_replicas() && active.adding() == Some(BrokerId(5)));
                assert_eq!(active.may_land_late(active.since), state == "Sent");
            }
        }
    }

    #[test]
    fn what_was_renamed_is_still_read() {
        let saved = json!({"version": 1, "memory": {
            "calm": "Broken", "pace": {"halvings": 2}, "gatesWithData": ["errors"],
            "freeing": [{"broker": 1, "bytes": 5, "until": "2026-03-02T12:00:00Z"}],
        }});
        let (.., memory, _) = parse(&saved.to_string()).unwrap();
        assert_eq!((memory.stability, memory.backoff.halvings), (Stability::Broken, 2.0));
        assert!(memory.gates.contains_key("errors") && memory.freeing[0].bytes == Bytes(5));
    }
}
