//! Compares a cluster with what the policy asks of it, since a script relies on the exit code.

use std::collections::{BTreeMap, BTreeSet};

use super::Failure;
use crate::{
    load::{
        finder::located,
        log_dirs::{drained_dir, undrained, unknown_dir},
        unmet::unmet_rules,
    },
    model::{
        ids::{BrokerId, PartitionId, counted, named, some_of},
        plan::Plan,
        progress::{Phase, PlanRecord},
        rules::{Rules, first_match},
        snapshot::{Partition, Snapshot, Topic},
    },
};

/// `place` is the flag or the field that names them.
pub fn check_known(place: &str, ids: &BTreeSet<BrokerId>, snapshot: &Snapshot) -> Result<(), Failure> {
    let unknown: Vec<_> = ids.iter().filter(|&&id| !snapshot.knows(id)).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let known = named(snapshot.brokers.iter().map(|broker| &broker.id));
    Err(Failure::Input(format!("{place} names {}, which this cluster does not have; it has {known}", named(unknown))))
}

/// A mistyped id would pass for a broker that is already empty. `once_seen` are brokers that may have been removed since.
pub fn check_ids(snapshot: &Snapshot, rules: &Rules, once_seen: &BTreeSet<BrokerId>) -> Result<(), Failure> {
    let placements = rules.placement.iter().enumerate().flat_map(|(index, rule)| {
        let sets = rule.only.iter().map(|only| ("only", only)).chain([("avoid", &rule.avoid)]);
        sets.map(move |(field, set)| (format!("topics.placement[{index}].{field}"), &set.ids))
    });
    let with_dirs = rules.drain_log_dirs.iter().map(|dir| dir.broker).collect();
    let brokers = [("drain", &rules.drain), ("demote", &rules.demote), ("drainLogDirs", &with_dirs)]
        .map(|(field, ids)| (format!("brokers.{field}"), ids));
    for (field, ids) in brokers.into_iter().chain(placements) {
        check_known(&format!("spec.{field}"), &(ids - once_seen), snapshot).map_err(|unknown| {
            Failure::Input(format!(
                "{unknown}. Correct the id, or take it out of the policy if the broker has been removed"
            ))
        })?;
    }
    match rules.drain_log_dirs.iter().find_map(|dir| unknown_dir(snapshot, dir)) {
        Some(why) => Err(Failure::Input(format!("spec.brokers.drainLogDirs: {why}"))),
        None => Ok(()),
    }
}

/// One sentence for each drained broker or log dir that the plan does not empty. Under a byte budget, a plan that
/// copies something has done its part.
pub fn undrained_by(plan: &Plan, snapshot: &Snapshot, rules: &Rules) -> Vec<String> {
    let is_a_portion = rules.max_bytes_per_plan.is_some() && plan.moves.iter().any(|step| step.copies());
    if is_a_portion || rules.drain.is_empty() && rules.drain_log_dirs.is_empty() {
        return Vec::new();
    }
    let is_drained = |source, id| rules.drain.contains(&id) || drained_dir(snapshot, rules, source, id).is_some();
    let mut left = BTreeMap::<_, BTreeSet<_>>::new();
    for (topic, partition) in snapshot.occupying() {
        for id in partition.target().filter(|&id| is_drained((topic, partition), id)) {
            left.entry(id).or_default().insert((&topic.name, partition.partition));
        }
    }
    for (step, (topic, _)) in located(snapshot, &plan.moves) {
        let inside = step.dirs.iter().map(|dirs| &dirs.broker).filter(|id| !rules.drain.contains(id));
        for id in step.from.iter().filter(|id| !step.to.contains(id)).chain(inside) {
            left.get_mut(id).into_iter().for_each(|left| _ = left.remove(&(&topic.name, step.partition)));
        }
    }
    let sentences = left.into_iter().filter(|(_, left)| !left.is_empty()).map(|(id, left)| {
        let what = if rules.drain.contains(&id) { "" } else { "a drained log dir of " };
        let names = some_of(left.into_iter().map(|(topic, partition)| PartitionId::new(topic, partition)));
        format!("{what}broker {id} will not be empty: the plan leaves {names}")
    });
    sentences.chain(unread_dirs(snapshot, rules)).collect()
}

fn unread_dirs(snapshot: &Snapshot, rules: &Rules) -> impl Iterator<Item = String> {
    let is_read = |id| snapshot.broker(id).is_some_and(|broker| !broker.down && !broker.log_dirs.is_empty());
    let unread =
        rules.drain_log_dirs.iter().filter(move |dir| !is_read(dir.broker) && !rules.drain.contains(&dir.broker));
    unread.map(|dir| format!("{dir} is not known to be empty: the broker's log dirs could not be read"))
}

/// One sentence for each drain, demotion, placement or replication factor that the cluster does not meet now, and
/// one for each that it cannot meet.
pub fn not_done(snapshot: &Snapshot, rules: &Rules) -> Vec<String> {
    let partitions = |problem: &str, is_wrong: &dyn Fn(&Topic, &Partition) -> bool| {
        let movable = snapshot.topics.iter().filter(|topic| !rules.keeps_leaders(topic));
        let wrong = movable.flat_map(|topic| {
            let wrong = topic.partitions.iter().filter(|partition| is_wrong(topic, partition));
            wrong.map(|partition| PartitionId::new(&topic.name, partition.partition))
        });
        Some(some_of(wrong)).filter(|names| !names.is_empty()).map(|names| format!("{problem}: {names}"))
    };
    let still_led =
        partitions("a demoted broker is still the leader or the preferred leader of", &|topic, partition| {
            let mut leaders = partition.leader().into_iter().chain(partition.replicas.first().copied());
            let mut successors = partition.target().take(topic.without_observers(partition.replicas.len()));
            leaders.any(|id| rules.demote.contains(&id)) && successors.any(|id| !rules.demote.contains(&id))
        });
    let misplaced = partitions("topics.placement is not met for", &|topic, partition| {
        let mut holders = partition.replicas.iter().filter_map(|&id| snapshot.broker(id));
        holders.any(|broker| !rules.allows(&topic.name, partition.partition, broker))
    });
    let miscounted = partitions("topics.replicationFactor is not met for", &|topic, partition| {
        let wanted = first_match(&rules.replication_factor, &topic.name).filter(|_| topic.has_free_factor());
        wanted.is_some_and(|&wanted| partition.target().count() != wanted as usize)
    });
    let dirs = undrained(snapshot, rules).into_iter();
    let dirs = dirs.map(|(dir, left)| format!("{dir} is not drained: it still holds {}", counted(left, "replica")));
    let may_hide = |id| snapshot.broker(id).is_some_and(|broker| broker.hidden_replicas > 0);
    let hiding = rules.drain_log_dirs.iter().filter(|dir| may_hide(dir.broker));
    let hiding = hiding.map(|dir| format!("{dir} may hold replicas of topics that Evenkeel may not describe"));
    let undrained =
        rules.drain.iter().filter_map(|&id| Some(format!("broker {id} is not drained: {}", left_on(snapshot, id)?)));
    let causes = unmet_rules(snapshot, rules).into_iter().map(|rule| rule.to_string());
    let undrained = undrained.chain(dirs).chain(hiding).chain(unread_dirs(snapshot, rules));
    undrained.chain(still_led).chain(misplaced).chain(miscounted).chain(causes).collect()
}

fn left_on(snapshot: &Snapshot, id: BrokerId) -> Option<&'static str> {
    if snapshot.occupying().any(|(_, partition)| partition.replicas.contains(&id)) {
        return Some("it still holds replicas");
    }
    if snapshot.may_hide_a_switched_log(id) {
        return Some("it may hold the only log of a topic that was switched to diskless");
    }
    // A broker that is down cannot be asked for its logs, so hidden topics elsewhere may be on it too.
    let mut witnesses = snapshot.live_brokers().filter(|broker| broker.id == id || !snapshot.is_up(id));
    let may_hold_hidden = witnesses.any(|broker| broker.hidden_replicas > 0);
    may_hold_hidden.then_some("it may hold replicas of topics that Evenkeel may not describe")
}

/// Why a plan that has ended has not done all that it was to do.
pub fn shortfall(record: &PlanRecord, wanted: Phase) -> Option<String> {
    let PlanRecord { name, status, .. } = record;
    match status.progress.moves_dropped {
        _ if status.phase != wanted => Some(format!("{name} is {:?}: {}", status.phase, status.message)),
        0 => None,
        dropped if wanted == Phase::RolledBack => Some(format!("{} could not be undone", counted(dropped, "move"))),
        dropped => Some(format!("{} did not run, and must be planned anew", counted(dropped, "move"))),
    }
}

pub fn fail_on(problems: &[impl ToString]) -> Result<(), Failure> {
    let lines: Vec<_> = problems.iter().map(ToString::to_string).collect();
    if lines.is_empty() { Ok(()) } else { Err(Failure::Failed(lines.join("\n"))) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::BalancePolicy;

    /// Broker 2 is empty, and broker 7 is dead.
    fn cluster() -> Snapshot {
        let partitions = json!([{"partition": 0, "replicas": [0, 1]}, {"partition": 1, "replicas": [1, 7]}]);
        let topics = json!([{"name": "orders", "partitions": partitions}]);
        serde_json::from_value(json!({"version": 1, "brokers": [{"id": 0}, {"id": 1}, {"id": 2}], "topics": topics}))
            .unwrap()
    }

    fn rules(mut spec: Value) -> Rules {
        spec["kafka"] = json!({"bootstrapServers": ["kafka:9092"]});
        BalancePolicy::new("prod", serde_json::from_value(spec).unwrap()).settings().unwrap().rules
    }

    #[test]
    fn an_unknown_id_is_bad_input_unless_the_broker_is_dead_or_was_removed() {
        let placing = |field: &str, id| json!({"topics": {"placement": [{"topics": ["a"], field: {"ids": [0, id]}}]}});
        let specs = |id: i32| {
            [
                (json!({"brokers": {"drain": [id]}}), "spec.brokers.drain"),
                (json!({"brokers": {"demote": [id]}}), "spec.brokers.demote"),
                (placing("only", id), "spec.topics.placement[0].only"),
                (placing("avoid", id), "spec.topics.placement[0].avoid"),
            ]
        };
        for (spec, field) in specs(33) {
            let refusal = check_ids(&cluster(), &rules(spec.clone()), &[].into());
            assert!(
                matches!(refusal, Err(Failure::Input(why)) if why.starts_with(&format!("{field} names broker 33,")))
            );
            assert!(check_ids(&cluster(), &rules(spec), &[BrokerId(33)].into()).is_ok());
        }
        for (spec, _) in [specs(2), specs(7)].concat() {
            assert!(check_ids(&cluster(), &rules(spec), &[].into()).is_ok());
        }
    }

    #[test]
    fn each_kind_of_job_is_checked_against_the_cluster() {
        let avoiding = |id| json!({"topics": {"placement": [{"topics": ["orders"], "avoid": {"ids": [id]}}]}});
        let factor = |count| json!({"topics": {"replicationFactor": [{"topics": ["orders"], "replicas": count}]}});
        for (done, undone, ending) in [
            (json!({"brokers": {"drain": [2]}}), json!({"brokers": {"drain": [7]}}), "it still holds replicas"),
            (json!({"brokers": {"demote": [2]}}), json!({"brokers": {"demote": [1]}}), "leader of: orders-1"),
            (avoiding(2), avoiding(0), "placement is not met for: orders-0"),
            (factor(2), factor(3), "replicationFactor is not met for: orders-0, orders-1"),
        ] {
            assert_eq!(not_done(&cluster(), &rules(done)), [""; 0]);
            let problems = not_done(&cluster(), &rules(undone));
            assert!(matches!(&problems[..], [only] if only.ends_with(ending)), "{problems:?}");
        }
    }

    #[test]
    fn a_rule_that_cannot_be_met_comes_with_its_cause() {
        let rules = rules(json!({"topics": {"replicationFactor": [{"topics": ["orders"], "replicas": 9}]}}));
        let failure = fail_on(&not_done(&cluster(), &rules));
        assert!(matches!(failure, Err(Failure::Failed(why)) if why.contains("cannot get a replication factor of 9")));
    }

    #[test]
    fn a_plan_that_leaves_a_replica_on_a_drained_broker_names_it() {
        let rules = rules(json!({"brokers": {"drain": [7]}}));
        let settings = crate::model::settings::Settings { rules: rules.clone(), ..Default::default() };
        let left = |snapshot| {
            undrained_by(&crate::cli::job::Job::default().plan(&snapshot, &settings).unwrap(), &snapshot, &rules)
        };
        assert_eq!(left(cluster()), [""; 0]);
        let mut offline = cluster();
        offline.topics[0].partitions[1].replicas = vec![BrokerId(7)];
        assert_eq!(left(offline), ["broker 7 will not be empty: the plan leaves orders-1"]);
    }

    #[test]
    fn a_drained_dir_must_exist_be_read_and_be_empty() {
        let draining = |id, path| rules(json!({"brokers": {"drainLogDirs": [{"broker": id, "path": path}]}}));
        let mut snapshot = cluster();
        snapshot.brokers[0].log_dirs = serde_json::from_value(json!([{"path": "/a"}, {"path": "/b"}])).unwrap();
        snapshot.topics[0].partitions[0].logs = serde_json::from_value(json!([{"broker": 0, "sizeBytes": 1}])).unwrap();
        let refusal = check_ids(&snapshot, &draining(0, "/c"), &[].into()).unwrap_err().to_string();
        assert!(refusal.ends_with("broker 0 has no log dir /c; it has /a, /b"), "{refusal}");
        assert!(check_ids(&snapshot, &draining(33, "/a"), &[].into()).is_err());
        assert_eq!(not_done(&snapshot, &draining(0, "/b/")), [""; 0]);
        assert!(not_done(&snapshot, &draining(0, "/a"))[0].ends_with("still holds 1 replica"));
        assert!(not_done(&snapshot, &draining(1, "/a"))[0].ends_with("could not be read"));
    }

    #[test]
    fn hidden_topics_keep_a_broker_that_is_down_from_being_called_drained() {
        let mut snapshot = cluster();
        snapshot.brokers[0].hidden_replicas = 1;
        assert!(left_on(&snapshot, BrokerId(2)).is_none() && left_on(&snapshot, BrokerId(9)).is_some());
    }
}
