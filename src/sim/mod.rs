//! The real engine against a model of Kafka, Prometheus and the API server. See `docs/simulator.md`.

mod clock;
mod contract;
mod dice;
mod driver;
mod judge;
mod kafka;
mod ports;
mod prometheus;
mod sabotage;
mod scenarios;
mod seeds;
mod store;
mod world;
mod writes;

fn patterns(pattern: &str) -> crate::model::rules::Patterns {
    crate::model::rules::PatternCompiler::default().compile(&[pattern]).expect("a test's own pattern is valid")
}
