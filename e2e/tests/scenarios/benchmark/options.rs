//! What the environment asks of the benchmark.

use std::env;

use evenkeel_e2e::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Apply,
    Operator,
}

impl Variant {
    pub fn name(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Operator => "operator",
        }
    }
}

pub fn variants(default: &str) -> Result<Vec<Variant>> {
    list("EVENKEEL_VARIANTS", default, |word| {
        [Variant::Apply, Variant::Operator].into_iter().find(|variant| variant.name() == word)
    })
}

/// In MB/s.
pub fn link_rates() -> Result<Vec<u64>> {
    list("EVENKEEL_LINKS", "10,20,40", |word| word.parse().ok().filter(|rate| (1..=10_000).contains(rate)))
}

/// How many topics share this many small partitions.
pub fn topics(partitions: usize) -> Result<usize> {
    let text = env::var("EVENKEEL_TOPICS").unwrap_or_else(|_| "20".to_owned());
    let topics = text.parse().ok().filter(|&topics| partitions.is_multiple_of(topics));
    topics.with_context(|| format!("EVENKEEL_TOPICS is {text:?}, and must divide {partitions}"))
}

pub fn wants_plain() -> bool {
    env::var_os("EVENKEEL_SKIP_PLAIN").is_none_or(|value| value.is_empty())
}

fn list<T>(variable: &str, default: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let text = env::var(variable).unwrap_or_else(|_| default.to_owned());
    let item = |word| parse(word).with_context(|| format!("{variable} has {word:?}; its default is {default}"));
    text.split(',').map(item).collect()
}
