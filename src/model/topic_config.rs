//! What a topic's configs say about moving it, whether a broker or a file has given them.

use super::{
    admin::MIN_ISR,
    constraints::Constraints,
    snapshot::{Storage, Topic},
    vendors::Diskless,
};

const CLEANUP: &str = "cleanup.policy";
const TIERED: [&str; 2] = ["remote.storage.enable", "confluent.tier.enable"];
pub const DISKLESS: [&str; 2] = ["diskless.enable", "inkless.enable"];
pub const CONSTRAINTS: &str = "confluent.placement.constraints";
pub const TOPIC_KEYS: [&str; 7] = [MIN_ISR, CLEANUP, TIERED[0], TIERED[1], DISKLESS[0], DISKLESS[1], CONSTRAINTS];

#[derive(Clone)]
pub struct TopicConfig {
    min_isr: Option<u32>,
    compacted: bool,
    tiered: bool,
    /// Absent where the broker has no such config.
    pub diskless: Option<bool>,
    constraints: Option<Box<Constraints>>,
}

impl TopicConfig {
    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Self {
        let any_on = |keys: [&str; 2]| {
            keys.into_iter().filter_map(&get).map(|value| value.trim().eq_ignore_ascii_case("true")).max()
        };
        Self {
            min_isr: get(MIN_ISR).and_then(|value| value.trim().parse().ok()),
            compacted: get(CLEANUP).is_some_and(|policy| policy.contains("compact")),
            tiered: any_on(TIERED) == Some(true),
            diskless: any_on(DISKLESS),
            constraints: get(CONSTRAINTS).and_then(Constraints::parse).map(Box::new),
        }
    }

    pub fn write(&self, topic: &mut Topic) {
        (topic.min_isr, topic.compacted) = (self.min_isr, self.compacted);
        topic.constraints.clone_from(&self.constraints);
        (topic.storage, topic.diskless) = match (self.diskless, self.tiered) {
            (Some(true), _) => (Storage::Shared, Some(Diskless::Unknown)),
            (_, true) => (Storage::Tiered, None),
            (_, false) => (Storage::Local, None),
        };
    }
}
