//! The leaders of Kafka's internal topics change one at a time.

use super::*;
use crate::model::coordinators::Coordinator;

#[test]
fn each_new_coordinator_has_loaded_before_the_next_one_changes() {
    for is_drain in [false, true] {
        let mut kafka = cluster(4);
        for name in ["__consumer_offsets", "__transaction_state", "orders"] {
            kafka.create_topic(NewTopic::new(name, vec![(ids(&[0, 1, 2]), 2 * MIB); 2]));
        }
        let mut settings = balancing(&[]);
        *(if is_drain { &mut settings.rules.drain } else { &mut settings.rules.demote }) = [BrokerId(0)].into();
        let mut sim = start(kafka, settings);
        sim.until("it leads nothing", |sim| sim.leads(0) == 0);
        sim.settles();
        let kafka = &sim.world().kafka;
        let internal = kafka.partitions().into_iter().filter(|id| Coordinator::of(&id.topic).is_some());
        let mut changes: Vec<_> = internal.map(|id| kafka.data(&id).led_since).collect();
        changes.sort();
        // The model's coordinators load for 8 s, which is longer than `warmUp`.
        assert!(changes.len() == 4 && changes.windows(2).all(|it| it[1] >= it[0] + 8 * SECOND), "{changes:?}");
    }
}
