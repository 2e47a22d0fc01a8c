//! Large partitions with no limit on the links, where the throttle alone should set the pace.

use evenkeel_e2e::admin::{FOLLOWER_RATE, round_robin};
use evenkeel_e2e::figures::{Figure, Figures};
use evenkeel_e2e::prelude::*;

use super::cluster::{Cluster, Job, spec};
use super::options;

const TOPIC: &str = "large";
const PARTITIONS: u64 = 16;
/// The product's default maximum.
const THROTTLE: u64 = 50 * MIB;
const SECONDS: u64 = 80;
const DRAINED: BrokerId = 2;
/// It has no replica at first, so it receives every copy and is the busiest.
const RECEIVER: BrokerId = 1;

pub fn drain(lab: &Lab) -> Result<()> {
    let kafka = lab.own_kafka(spec(3))?;
    // Three copies of everything must fit, well under the default disk limit.
    let room = kafka.admin().log_dirs(0)?.first().context("broker 0 has no log dir")?.free_bytes / 5;
    kafka.admin().create_topic(TOPIC, &round_robin(PARTITIONS as usize, 2, &[0, DRAINED]), &[])?;
    let each = room.min(THROTTLE * SECONDS) / PARTITIONS;
    Traffic::start_timed(&kafka)?.fill_in_bulk(TOPIC, PARTITIONS as i32, each)?;
    let cluster = Cluster::new(lab, kafka, Job::Drain(DRAINED), &[])?;
    let bytes: u64 = cluster.admin().sizes(DRAINED)?.values().sum();
    let ideal = bytes as f64 / THROTTLE as f64;

    let mut plain = None;
    if options::wants_plain() {
        plain = Some(cluster.plain(&cluster.targets()?)?.done.as_secs_f64());
        cluster.restore()?;
    }
    let mut at_maximum = None;
    let run = cluster.apply("long-job-apply", |so_far| {
        if at_maximum.is_none() && rate_of_receiver(cluster.admin())? >= THROTTLE {
            at_maximum = Some(so_far.as_secs_f64());
        }
        Ok(())
    })?;

    let (mut figures, took) = (Figures::default(), run.done.as_secs_f64());
    figures.heading(&format!("{} MiB, {ideal:.0} s at the throttle, apply", bytes / MIB));
    figures.row(Figure { name: "time to drain", unit: "s", evenkeel: took, plain, at_most: None });
    figures.row(Figure {
        name: "over bytes / throttle",
        unit: "times",
        evenkeel: took / ideal,
        plain: plain.map(|plain| plain / ideal),
        at_most: Some(1.10),
    });
    figures.row(Figure {
        name: "time until the rate is at its maximum",
        unit: "s",
        evenkeel: at_maximum.unwrap_or(f64::INFINITY),
        plain: None,
        at_most: Some(60.0),
    });
    figures.finish()
}

fn rate_of_receiver(admin: &Admin) -> Result<u64> {
    let rate = admin.override_at(RECEIVER, &Resource::Broker(RECEIVER), FOLLOWER_RATE)?;
    Ok(rate.map_or(Ok(0), |rate| rate.parse())?)
}
