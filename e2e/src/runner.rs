//! Runs scenarios one at a time on one shared [`Lab`].

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clap::Parser;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::figures::Missed;
use crate::lab::Lab;
use crate::{kafka, paths};

/// A [`Scenario`] named after its module and its function, which is a `fn(&Lab) -> Result<()>`.
#[macro_export]
macro_rules! scenario {
    ($function:ident) => {
        $crate::Scenario::new(module_path!(), stringify!($function), $function)
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    Default,
    Slow,
    Extras,
    AutoMq,
    Benchmark,
}

type Body = Box<dyn FnOnce(&Lab) -> Result<()> + Send>;

pub struct Scenario {
    name: String,
    group: Group,
    body: Body,
}

impl Scenario {
    /// For one function run with several arguments; otherwise use [`scenario!`].
    pub fn new(module_path: &str, name: &str, body: impl FnOnce(&Lab) -> Result<()> + Send + 'static) -> Self {
        let theme = module_path.split_once("::").map_or(module_path, |(_, theme)| theme);
        Self { name: format!("{theme}::{name}"), group: Group::Default, body: Box::new(body) }
    }

    /// Left out of CI, and run by `./e2e/test slow`.
    pub fn slow(self) -> Self {
        Self { group: Group::Slow, ..self }
    }

    /// Needs a program that the lab does not fetch, and is run by `./e2e/test extras`.
    pub fn extras(self) -> Self {
        Self { group: Group::Extras, ..self }
    }

    /// Needs AutoMQ's jars, and is run by `./e2e/test automq`.
    pub fn automq(self) -> Self {
        Self { group: Group::AutoMq, ..self }
    }

    /// Needs a quiet machine and a network of its own, and is run by `./e2e/benchmark`.
    pub fn benchmark(self) -> Self {
        Self { group: Group::Benchmark, ..self }
    }

    fn run(self, lab: &Lab) -> Result<(), Failed> {
        let start = Instant::now();
        let outcome =
            catch_unwind(AssertUnwindSafe(|| (self.body)(lab))).unwrap_or_else(|_| Err(anyhow!("it panicked")));
        print!("{:.0} s ... ", start.elapsed().as_secs_f64());
        let outcome = outcome.map_err(|error| match error.downcast_ref::<Missed>() {
            Some(missed) => missed.to_string(),
            None => format!("{error:?}\n\n{}", lab.diagnosis()),
        });
        // The harness prints it only after the last scenario.
        if let (Err(report), Ok(logs)) = (&outcome, paths::logs()) {
            let _ = fs::write(logs.join(format!("{}.failure", self.name.replace("::", "."))), report);
        }
        lab.end_scenario();
        outcome.map_err(Failed::from)
    }
}

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    harness: Arguments,
    /// More parts of names. The words `slow`, `extras`, `automq` and `benchmark` choose those groups instead
    words: Vec<String>,
    /// Fail if a word matches no scenario
    #[arg(long)]
    must_match: bool,
    /// Only fetch what the default Kafka needs, for a later run that has no network
    #[arg(long)]
    fetch: bool,
}

pub fn run(scenarios: Vec<Scenario>) -> ExitCode {
    let Options { mut harness, mut words, must_match, fetch } = Options::parse();
    if fetch {
        let fetched = kafka::fetch_default().inspect_err(|error| eprintln!("{error:#}"));
        return fetched.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    words.extend(harness.filter.take());
    harness.test_threads = Some(1);
    let mut groups = Vec::new();
    for (word, group) in
        [("slow", Group::Slow), ("extras", Group::Extras), ("automq", Group::AutoMq), ("benchmark", Group::Benchmark)]
    {
        groups.extend(words.extract_if(.., |it| it == word).map(|_| group));
    }
    if groups.is_empty() {
        groups.push(Group::Default);
    }
    // A whole name finds its scenario in any group but the benchmark, whose parts have common words for names.
    let matches = |scenario: &Scenario, word: &String| {
        let is_whole_name = scenario.name.ends_with(&format!("::{word}")) || scenario.name == *word;
        (is_whole_name && scenario.group != Group::Benchmark)
            || (groups.contains(&scenario.group) && scenario.name.contains(word))
    };
    if must_match && let Some(word) = words.iter().find(|word| !scenarios.iter().any(|it| matches(it, word))) {
        eprintln!("No scenario matches {word:?}. `./e2e/test --list` lists them.");
        return ExitCode::from(2);
    }
    let chosen = scenarios.into_iter().filter(|scenario| match &words[..] {
        [] => groups.contains(&scenario.group),
        words => words.iter().any(|word| matches(scenario, word)),
    });
    let lab = Arc::new(Lab::default());
    let trials = chosen.map(|scenario| {
        let lab = Arc::clone(&lab);
        Trial::test(scenario.name.clone(), move || scenario.run(&lab))
    });
    libtest_mimic::run(&harness, trials.collect()).exit_code()
}
