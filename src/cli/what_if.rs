//! The flags of `evenkeel plan` that suppose another cluster.

use std::collections::BTreeSet;

use super::{Failure, broker_id};
use crate::{
    model::{
        ids::{BrokerId, Rack, brokers_are, counted, named, some_of},
        rules::Rules,
        snapshot::Snapshot,
    },
    planner::what_if::{add_broker, grow, lose},
};

const MOST_BROKERS: u32 = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "What if; such a plan can never be applied")]
pub struct WhatIf {
    /// Add empty brokers like the others of their rack, as in zone-a=2; with no racks, only the number
    #[arg(long, value_name = "[RACK=]N,...", value_delimiter = ',', value_parser = new_brokers)]
    add_brokers: Vec<(Option<Rack>, u32)>,
    /// Lose a broker or a whole rack for good, and rebuild its replicas
    #[arg(long, value_name = "ID_OR_RACK,...", value_delimiter = ',')]
    lose: Vec<String>,
    /// Raise all traffic, and the size of every log, by this much
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    grow: Option<f64>,
}

fn new_brokers(text: &str) -> Result<(Option<Rack>, u32), String> {
    let (rack, count) = text.rsplit_once('=').map_or((None, text), |(rack, count)| (Some(rack.trim().into()), count));
    let count = count.trim().parse().ok().filter(|count| (1..=MOST_BROKERS).contains(count));
    count
        .map(|count| (rack, count))
        .ok_or_else(|| format!("give a rack and 1 to {MOST_BROKERS} brokers, such as zone-a=2"))
}

fn percent(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|&percent| percent > 0.0 && percent <= 10_000.0);
    percent.ok_or_else(|| "give a percentage above 0 and up to 10000, such as 50".to_owned())
}

pub struct Supposed {
    pub sentence: String,
    pub lost: BTreeSet<BrokerId>,
    /// Nothing else is supposed, so the question is what the repair costs.
    pub is_only_a_loss: bool,
}

impl WhatIf {
    /// Changes the snapshot, if anything is supposed.
    pub fn suppose(&self, snapshot: &mut Snapshot, rules: &Rules) -> Result<Option<Supposed>, Failure> {
        let racks: BTreeSet<_> = snapshot.brokers.iter().filter_map(|broker| broker.rack.clone()).collect();
        let (mut parts, mut lost) = (Vec::new(), BTreeSet::new());
        for name in &self.lose {
            let in_rack = snapshot.brokers.iter().filter(|it| it.rack.as_deref() == Some(name)).map(|it| it.id);
            let (in_rack, id) = (Vec::from_iter(in_rack), broker_id(name).ok().filter(|&id| snapshot.knows(id)));
            let problem = match (id, in_rack.is_empty()) {
                (Some(_), false) => "is both a broker and a rack; write the broker with a + before it",
                (None, true) => "is neither a broker nor a rack of this cluster",
                _ => {
                    lost.extend(in_rack.into_iter().chain(id));
                    continue;
                }
            };
            return Err(Failure::Input(format!("--lose: {name} {problem}")));
        }
        if let Some(percent) = self.grow {
            grow(snapshot, 1.0 + percent / 100.0);
            parts.push(format!("traffic and logs grow by {percent}%"));
        }
        for (rack, count) in &self.add_brokers {
            if rack.is_none() && !racks.is_empty() {
                return Err(Failure::Input(format!(
                    "--add-brokers: name a rack, of {}, as in RACK={count}",
                    some_of(&racks)
                )));
            }
            let added: Vec<_> = (0..*count).map(|_| add_broker(snapshot, rack.clone())).collect();
            let place =
                rack.as_ref().map(|rack| format!(" {}{rack}", if racks.contains(rack) { "" } else { "the new rack " }));
            parts.push(format!(
                "{} join{}{}",
                named(&added),
                if *count == 1 { "s" } else { "" },
                place.unwrap_or_default()
            ));
        }
        let is_only_a_loss = parts.is_empty();
        if !lost.is_empty() {
            let is_gone = |replicas: &[BrokerId]| replicas.iter().all(|id| lost.contains(id));
            let gone = snapshot.partitions().filter(|(topic, it)| topic.has_local_records() && is_gone(&it.replicas));
            let data = match gone.count() {
                0 => String::new(),
                count => format!(", with every replica of {}", counted(count, "partition")),
            };
            lose(snapshot, &lost);
            parts.push(format!("{} lost{data}", brokers_are(&lost)));
        }
        rules.overlay(snapshot);
        Ok((!parts.is_empty()).then(|| Supposed { sentence: parts.join(", and "), lost, is_only_a_loss }))
    }
}
