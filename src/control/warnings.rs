//! What is worth knowing beside what a pass does.

use std::collections::BTreeSet;

use super::{demotion, situation::Situation, slow, state::State};
use crate::{
    load::{Assessment, Skip, log_dirs::unknown_dir, unmatched::unmatched_rules},
    model::{admin::MIN_ISR, ids::some_of, snapshot::Storage},
};

pub fn warnings(state: &State, situation: &Situation) -> Vec<String> {
    let Situation { snapshot, settings, facts, .. } = *situation;
    let (journal, health, rules) = (&state.journal, &facts.health, &settings.rules);
    let copies_data = snapshot.topics.iter().any(|topic| topic.storage != Storage::Shared);
    let unbounded = snapshot.live_brokers().filter(|broker| copies_data && broker.capacity.disk_bytes.is_none());
    let unknown = |load: &Assessment| -> BTreeSet<_> {
        load.skipped.iter().filter(|(_, skip)| *skip == Skip::Unknown).map(|&(goal, _)| goal).collect()
    };
    let unknown_goals = unknown(&facts.recent);
    let only_recent = &unknown(&facts.lasting) - &unknown_goals;
    let unknown_why =
        facts.no_traffic.as_deref().filter(|_| settings.metrics.is_none()).unwrap_or("the load is unknown");
    let asked = rules.drain.iter().chain(&rules.demote).chain(rules.drain_log_dirs.iter().map(|dir| &dir.broker));
    let absent: BTreeSet<_> =
        journal.changes.rates.iter().map(|it| it.broker).filter(|&id| !snapshot.is_up(id)).collect();
    let is_idle = journal.runs().next().is_none() && journal.moves.is_empty();
    let uneven = snapshot.topics.iter().filter(|topic| is_idle && topic.has_mixed_factors());
    let wedged = health.others_moves.iter().filter(|id| snapshot.find(id).is_some_and(|(_, it)| it.is_wedged()));
    let short = journal.moves.iter().filter(|active| active.is_short_of_replicas());
    let short = short.map(|it| format!("{} ({} of {})", it.partition, it.from.len(), it.least_replicas));
    let pinned = demotion::led_by(&rules.demote, true, snapshot, rules).map(|(id, _)| id);
    let sharing = state.caches.others_lists.topics().into_iter().filter(|_| !journal.changes.rates.is_empty());
    let lists = [
        ("short of replicas".into(), some_of(short)),
        ("brokers that we cannot reach, though Kafka has them in sync".into(), some_of(&health.unreachable)),
        (format!("not balanced, since {unknown_why}"), some_of(unknown_goals)),
        ("balanced by leaders alone, until traffic has been measured for longer".into(), some_of(only_recent)),
        ("disk capacity is unknown, so no limit guards it, on brokers".into(), some_of(unbounded.map(|b| b.id))),
        (
            "brokers that this cluster has never had".into(),
            some_of(asked.filter(|id| !journal.memory.known.contains_key(id))),
        ),
        ("not drained".into(), some_of(rules.drain_log_dirs.iter().filter_map(|dir| unknown_dir(snapshot, dir)))),
        ("offline with their only replica, and skipped".into(), some_of(&health.stranded)),
        ("topics whose partitions differ in their number of replicas".into(), some_of(uneven.map(|it| &it.name))),
        ("reassignments that are not ours".into(), some_of(&health.others_moves)),
        ("reassignments that can never end, and must be cancelled".into(), some_of(wedged)),
        ("set aside".into(), some_of(journal.memory.set_aside.iter().map(|aside| &aside.partition))),
        ("pinned or diskless, and so still led by a demoted broker".into(), some_of(pinned)),
        (
            "throttle lists that are not ours share our rate, which is raised by their traffic, on topics".into(),
            some_of(sharing),
        ),
        (
            format!("{MIN_ISR} is lowered for a move, and will be restored, on topics"),
            some_of(journal.changes.min_isr.iter().map(|it| &it.topic)),
        ),
        ("a throttle rate will be restored on the return of brokers".into(), some_of(absent)),
    ];
    let own = lists.into_iter().filter(|(_, items)| !items.is_empty()).map(|(what, items)| format!("{what}: {items}"));
    let unused = state.caches.unused_throttles.clone().and_then(|(_, warning)| warning);
    let first = journal.memory.slow.iter().map(slow::describe).chain(snapshot.warnings.iter().cloned());
    first.chain(own).chain(unused).chain(unmatched_rules(snapshot, rules)).collect()
}
