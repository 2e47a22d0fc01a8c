//! Rules that apply to nothing, which is what a slip in a name looks like.

use crate::model::{
    ids::some_of,
    rules::{BrokerSet, Patterns, Rules},
    snapshot::Snapshot,
};

/// One sentence for each field.
pub fn unmatched_rules(snapshot: &Snapshot, rules: &Rules) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut check = |field: String, patterns: &Patterns| {
        let unmatched = patterns.unmatched(snapshot.topics.iter().map(|topic| &*topic.name));
        warnings.extend((!unmatched.is_empty()).then(|| format!("{field}: no topic matches {}", some_of(unmatched))));
    };
    check("topics.include".into(), &rules.included_topics);
    check("topics.exclude".into(), &rules.excluded_topics);
    check("topics.pinned".into(), &rules.pinned_topics);
    check("gates.ignoreTopics".into(), &rules.ignored_topics);
    rules.placement.iter().zip(0..).for_each(|(rule, at)| check(format!("topics.placement[{at}]"), &rule.topics));
    rules.replication_factor.iter().for_each(|rule| check("topics.replicationFactor".into(), &rule.topics));
    rules.storage.iter().for_each(|rule| check("topics.storage".into(), &rule.topics));

    for (at, rule) in rules.placement.iter().enumerate() {
        let field = format!("topics.placement[{at}]");
        warnings.extend(rule.only.iter().chain([&rule.avoid]).flat_map(|set| unknown_brokers(&field, set, snapshot)));
        let topics = || snapshot.topics.iter().filter(|topic| rule.topics.matches(&topic.name));
        let absent = some_of(rule.partitions.iter().filter(|&&it| topics().all(|topic| topic.partition(it).is_none())));
        warnings.extend((!absent.is_empty()).then(|| format!("{field}: none of its topics has a partition {absent}")));
    }
    let sized = rules.capacity.iter().filter_map(|rule| rule.brokers.as_ref());
    warnings.extend(sized.flat_map(|set| unknown_brokers("brokers.capacity", set, snapshot)));
    let excluded = BrokerSet { ids: rules.exclude.clone(), ..BrokerSet::default() };
    warnings.extend(unknown_brokers("brokers.exclude", &excluded, snapshot));
    warnings
}

fn unknown_brokers(field: &str, set: &BrokerSet, snapshot: &Snapshot) -> Vec<String> {
    let ids = some_of(set.ids.iter().filter(|&&id| !snapshot.knows(id)));
    let has_rack = |rack| snapshot.brokers.iter().any(|broker| broker.rack.as_ref() == Some(rack));
    let racks = some_of(set.racks.iter().filter(|&rack| !has_rack(rack)));
    let unknown = [("broker", ids), ("rack", racks)].into_iter().filter(|(_, names)| !names.is_empty());
    unknown.map(|(noun, names)| format!("{field} names {noun} {names}, which this cluster does not have")).collect()
}
