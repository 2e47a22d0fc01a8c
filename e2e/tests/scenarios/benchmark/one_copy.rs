//! Kafka alone at its gentlest, which shows what no pacing can spare a write: one copy, at a tenth of the link.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use evenkeel_e2e::admin::{LEADER_RATE, LEADER_REPLICAS, Resource};
use evenkeel_e2e::paths;
use evenkeel_e2e::prelude::*;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::links::AFTERMATH;
use super::runs::Run;

/// Kafka judges a rate over this many seconds, so one that is set at once begins with a burst.
const CLIMBS_FOR: u64 = 11;
const LASTS: u64 = 20;
const LOOK_EVERY: Duration = Duration::from_millis(2);
const APPEND_TAKES: Duration = Duration::from_millis(10);

/// Adds one of the replicas in `targets`, and cancels that before it ends. `NAME-fetches.csv` says when its log grew.
pub fn copy(cluster: &Cluster, targets: &Layout, link: u64, name: &str) -> Result<Run> {
    let (admin, layout) = (cluster.admin(), cluster.admin().layout()?);
    let gain = |(id, target): (_, &Vec<_>)| Some((id, *target.iter().find(|broker| !layout[id].contains(broker))?));
    let (id @ (topic, index), receiver) = targets.iter().find_map(gain).context("the plan copies nothing")?;
    let leader = layout[id][0];
    let set_rate = |second: u64| {
        let rate = link / 10 * second.min(CLIMBS_FOR) / CLIMBS_FOR;
        admin.set_config(&Resource::Broker(leader), LEADER_RATE, &rate.to_string())
    };
    set_rate(1)?;
    admin.set_config(&Resource::topic(topic), LEADER_REPLICAS, &format!("{index}:{leader}"))?;

    let segment = cluster.kafka.log_dirs(receiver)?[0].join(format!("{topic}-{index}/{:020}.log", 0));
    let (start, clock) = (Timestamp::now(), Instant::now());
    admin.reassign(topic, *index, &[&layout[id][..], &[receiver]].concat())?;
    let mut fetches = Vec::new();
    for second in 1..=LASTS {
        set_rate(second)?;
        note_growth(&segment, clock + seconds(second), &mut fetches);
    }
    ensure!(fetches.len() > 1, "{} has not grown", segment.display());
    admin.cancel_reassignment(topic, *index)?;
    admin.alter_configs(&Resource::topic(topic), &[(LEADER_REPLICAS, None)])?;
    admin.alter_configs(&Resource::Broker(leader), &[(LEADER_RATE, None)])?;

    let mut text = "stored,seconds,log_bytes,sender\n".to_owned();
    for (at, size) in fetches {
        writeln!(text, "{at:.6},{:.3},{size},{leader}", at.duration_since(start).as_secs_f64())?;
    }
    fs::write(paths::logs()?.join(format!("{name}-fetches.csv")), text)?;
    // Cancelling starts a leader epoch, whose stall is none of the copy's.
    let done = seconds(LASTS) - AFTERMATH;
    Ok(Run { start, done, ended: done })
}

fn note_growth(segment: &Path, until: Instant, sizes: &mut Vec<(Timestamp, u64)>) {
    while Instant::now() < until {
        let size = fs::metadata(segment).map_or(0, |file| file.len());
        if size > sizes.last().map_or(0, |&(_, last)| last) {
            let now = Timestamp::now();
            sizes.pop_if(|&mut (at, _)| now < at + APPEND_TAKES);
            sizes.push((now, size));
        }
        thread::sleep(LOOK_EVERY);
    }
}
