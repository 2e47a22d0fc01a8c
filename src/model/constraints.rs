//! Confluent's placement constraints: how many of a topic's replicas, and of its observers, each rack has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    ids::{BrokerId, Rack},
    snapshot::Snapshot,
};

/// With no `replicas`, it stands for constraints that could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    pub replicas: BTreeMap<Rack, u16>,
    /// They end a partition's list of replicas, and are out of the ISR by design.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub observers: BTreeMap<Rack, u16>,
}

#[derive(Deserialize)]
struct Config {
    version: u32,
    replicas: Vec<Entry>,
    #[serde(default)]
    observers: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    count: u16,
    constraints: Place,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Place {
    rack: Rack,
}

impl Constraints {
    /// From the value of the topic's config. Absent if that sets none.
    pub fn parse(value: &str) -> Option<Self> {
        let by_rack = |entries: Vec<Entry>| {
            let mut counts = BTreeMap::<_, u16>::new();
            for entry in entries.into_iter().filter(|entry| entry.count > 0) {
                let count = counts.entry(entry.constraints.rack).or_default();
                *count = count.saturating_add(entry.count);
            }
            counts
        };
        match serde_json::from_str(value) {
            _ if matches!(value.trim(), "" | "{}") => None,
            Ok(Config { version: 1 | 2, replicas, observers }) => {
                Some(Self { replicas: by_rack(replicas), observers: by_rack(observers) })
            }
            _ => Some(Self::default()),
        }
    }

    /// The replicas that should be in sync. Absent if the constraints could not be read.
    pub fn in_sync(&self) -> Option<usize> {
        Some(self.replicas.values().map(|&count| usize::from(count)).sum()).filter(|&count| count > 0)
    }

    /// The rack that has every replica, where there are no observers, so that their order means nothing.
    pub fn sole_rack(&self) -> Option<&Rack> {
        self.replicas.keys().next().filter(|_| self.replicas.len() == 1 && self.observers.is_empty())
    }

    /// Whether each new replica takes the rack of one that leaves, and none becomes an observer or ceases to be one.
    pub fn allow(&self, snapshot: &Snapshot, from: &[BrokerId], to: &[BrokerId]) -> bool {
        let racks_of_others = |list: &[BrokerId], others: &[BrokerId]| {
            let changed = list.iter().filter(|id| !others.contains(id));
            let mut racks = changed.map(|&id| snapshot.broker(id)?.rack.as_ref()).collect::<Option<Vec<_>>>()?;
            racks.sort_unstable();
            Some(racks)
        };
        let keeps_racks = |old: &[BrokerId], new: &[BrokerId]| {
            let changes_role = new.iter().any(|id| from.contains(id) && !old.contains(id));
            !changes_role && racks_of_others(old, new).is_some_and(|left| Some(left) == racks_of_others(new, old))
        };
        self.in_sync().filter(|_| from.len() == to.len()).is_some_and(|count| {
            let count = count.min(from.len());
            keeps_racks(&from[..count], &to[..count]) && keeps_racks(&from[count..], &to[count..])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Broker;

    const TWO_AND_AN_OBSERVER: &str = r#"{"version": 2, "observerPromotionPolicy": "under-min-isr",
        "replicas": [{"count": 1, "constraints": {"rack": "0"}}, {"count": 1, "constraints": {"rack": "1"}}],
        "observers": [{"count": 1, "constraints": {"rack": "0"}}]}"#;

    #[test]
    fn what_is_not_understood_is_unreadable_and_never_absent() {
        assert_eq!(Constraints::parse(TWO_AND_AN_OBSERVER).unwrap().in_sync(), Some(2));
        assert_eq!(Constraints::parse(" "), None);
        let edits = [(r#""version": 2"#, r#""version": 3"#), ("rack", "cell"), (": 1,", ": -1,"), ("]}", "")];
        for (old, new) in edits {
            assert_eq!(Constraints::parse(&TWO_AND_AN_OBSERVER.replace(old, new)), Some(Constraints::default()));
        }
    }

    #[test]
    fn a_replica_keeps_its_rack_and_its_role() {
        let brokers = (0..6).map(|id| Broker::new(BrokerId(id), Some((id % 2).to_string().into())));
        let snapshot = Snapshot::new(brokers.collect(), Vec::new());
        let allows = |from: [i32; 3], to: &[i32]| {
            let to: Vec<_> = to.iter().copied().map(BrokerId).collect();
            Constraints::parse(TWO_AND_AN_OBSERVER).unwrap().allow(&snapshot, &from.map(BrokerId), &to)
        };
        assert!([[4, 1, 2], [0, 3, 4], [1, 0, 2]].iter().all(|to| allows([0, 1, 2], to)));
        assert!([[3, 1, 2], [0, 1, 3], [2, 1, 0], [2, 1, 4]].iter().all(|to| !allows([0, 1, 2], to)));
        assert!(!allows([0, 1, 2], &[0, 1]) && !allows([9, 1, 2], &[0, 1, 2]));
    }
}
