//! The flags that name one job.

use std::{collections::BTreeSet, path::PathBuf};

use super::{Job, Task};
use crate::{
    api::values::Size,
    cli::{Failure, broker_id},
    import,
    model::{
        ids::BrokerId,
        rules::{ForTopics, PatternCompiler, exactly},
        settings::{Settings, Throttle},
        units::Rate,
    },
};

#[derive(clap::Args)]
#[command(next_help_heading = "One job, and no other moves")]
pub struct JobFlags {
    /// Empty these brokers
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = broker_id)]
    drain: Vec<BrokerId>,
    /// Move leadership off these brokers
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = broker_id)]
    demote: Vec<BrokerId>,
    /// Give the topics of --topic this many replicas
    #[arg(long, value_name = "N", requires = "topic", value_parser = clap::value_parser!(u32).range(1..=32))]
    replication_factor: Option<u32>,
    /// Your own moves, in the JSON of kafka-reassign-partitions
    #[arg(long, value_name = "FILE", conflicts_with_all = ["drain", "demote", "replication_factor"])]
    reassignment: Option<PathBuf>,
    /// Add all else that is due
    #[arg(long)]
    pub balance: bool,
    /// Move only these topics
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    topic: Vec<String>,
    /// The highest rate of copies for each broker, such as 50MiB, instead of the policy's
    #[arg(long, value_name = "RATE", value_parser = rate)]
    throttle: Option<Rate>,
}

fn rate(text: &str) -> Result<Rate, String> {
    Size::parse(text).ok_or("give bytes a second, such as 50MiB")?.meant().map(Size::rate)
}

impl JobFlags {
    pub const NAMES: [&str; 6] = ["drain", "demote", "replication_factor", "reassignment", "balance", "topic"];

    /// Also adds to the settings what the flags ask for, so that the executor keeps to it.
    pub fn job(&self, settings: &mut Settings) -> Result<Job, Failure> {
        let (drain, demote) = (BTreeSet::from_iter(self.drain.clone()), BTreeSet::from_iter(self.demote.clone()));
        let rules = &mut settings.rules;
        rules.drain.extend(&drain);
        rules.demote.extend(&demote);
        if let Some(value) = self.replication_factor {
            let topics =
                PatternCompiler::default().compile(&Vec::from_iter(self.topic.iter().map(|name| exactly(name))));
            let topics = topics.map_err(|error| Failure::Input(format!("--topic: {error}")))?;
            rules.replication_factor.insert(0, ForTopics { topics, value });
        }
        if let Some(rate) = self.throttle {
            settings.execution.throttle = Throttle::up_to(rate);
            settings.execution.windows.iter_mut().for_each(|window| _ = window.throttle.take_if(|own| own.max > rate));
        }
        let given = self.reassignment.as_deref().map(import::plan::reassignment).transpose()?;
        let task = match (given, !drain.is_empty(), !demote.is_empty(), self.replication_factor.is_some()) {
            (Some(assignments), ..) => Task::Reassignment { assignments, balances: self.balance },
            (None, false, false, false) => Task::Everything,
            _ if self.balance => Task::Everything,
            (None, true, false, false) => Task::Drain,
            (None, false, true, false) => Task::Demote,
            (None, false, false, true) => Task::Factor,
            _ => {
                let cure = "give one of --drain, --demote and --replication-factor at a time, or add --balance";
                return Err(Failure::Input(cure.into()));
            }
        };
        let topics = self.topic.iter().map(|name| name.as_str().into()).collect();
        Ok(Job { task, drain, demote, topics, ..Job::default() })
    }
}
