//! The jobs of `docs/recipes.md`, on real brokers.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;

use self::{terminal::*, with_operator::*};

mod terminal;
mod with_operator;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(one_job_at_a_time_is_reviewed_run_and_undone),
        scenario!(a_drain_is_cancelled_and_lost_throttles_are_removed),
        scenario!(a_rule_is_approved_alone_and_maintenance_is_paused_cancelled_and_undone).slow(),
        scenario!(a_full_disk_and_a_dead_broker_reach_people),
        scenario!(a_rolling_restart_ends_in_the_layout_that_it_began_with).slow(),
    ]
}

/// `orders` has three replicas and `clicks` two, evenly over four brokers, and both are written to.
fn two_topics(kafka: &Kafka, size: u64) -> Result<Traffic> {
    let traffic = Traffic::start(kafka)?;
    for (topic, replicas, min_isr) in [("orders", 3, "2"), ("clicks", 2, "1")] {
        kafka.admin().create_topic(
            topic,
            &round_robin(4, replicas, &[0, 1, 2, 3]),
            &[("min.insync.replicas", min_isr)],
        )?;
        traffic.fill(topic, [size; 4])?;
        traffic.set_rates(topic, [2 * KIB; 4]);
    }
    Ok(traffic)
}

/// The topic of each partition that is not as it was.
fn changed(before: &Layout, admin: &Admin) -> Result<Vec<String>> {
    let layout = admin.layout()?.into_iter();
    Ok(layout.filter(|(id, replicas)| before.get(id) != Some(replicas)).map(|((topic, _), _)| topic).collect())
}
