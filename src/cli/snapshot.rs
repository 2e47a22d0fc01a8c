//! `evenkeel snapshot`.

use std::path::PathBuf;

use super::{
    Failure, block_on,
    source::{Sampling, Source},
    terminal,
};
use crate::{
    import::stock,
    model::{ids::BrokerId, snapshot::Broker},
    report::json,
};

#[derive(clap::Args)]
pub struct Options {
    /// Saved output of kafka-topics --describe, kafka-log-dirs or kafka-reassign-partitions; - for standard input
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["policy", "bootstrap_server", "command_config"])]
    from: Vec<PathBuf>,
    /// With --from: adds an empty broker, or gives a broker its rack
    #[arg(long, value_name = "ID[=RACK],...", value_delimiter = ',', value_parser = broker, requires = "from")]
    broker: Vec<Broker>,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    source: Source,
}

fn broker(text: &str) -> Result<Broker, String> {
    let (id, rack) = text.split_once('=').map_or((text, None), |(id, rack)| (id, Some(rack.into())));
    let id = id.parse().map_err(|_| "give a broker id, and perhaps its rack, such as 4 or 4=zone-a")?;
    Ok(Broker::new(BrokerId(id), rack))
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let snapshot = match &options.from[..] {
        [] => block_on(async { options.source.live().await?.snapshot(&options.sampling).await })?,
        files => stock::read(files, &options.broker)?,
    };
    snapshot.warnings.iter().for_each(terminal::warn);
    terminal::print(|out| json::pretty(out, &snapshot))
}
