//! A stand-in for a Prometheus that is too large to run, to measure what reading its answers costs. It knows each
//! query by its shape and evaluates none: every partition takes [`RATE`] bytes a second.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Form;
use bytes::Bytes;

use crate::admin::Layout;
use crate::{http, locked};

pub const RATE: usize = 1000;

pub struct FakePrometheus {
    server: http::Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    layout: Layout,
    requests: u64,
    /// Only of the queries whose answers do not depend on the time.
    answers: HashMap<String, Bytes>,
}

impl FakePrometheus {
    /// It has a day of Strimzi's series for these partitions, each led by its first replica.
    pub fn start(layout: Layout) -> Result<Self> {
        let state = Arc::new(Mutex::new(State { layout, ..State::default() }));
        let shared = Arc::clone(&state);
        let query = async move |Form(form): Form<HashMap<String, String>>| {
            locked(&shared).answer(&form["query"], form["time"].parse().unwrap_or_default())
        };
        let server = http::Server::start(axum::Router::new().route("/api/v1/query", axum::routing::post(query)))?;
        Ok(Self { server, state })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address())
    }

    /// The requests since this was last asked.
    pub fn take_requests(&self) -> u64 {
        std::mem::take(&mut locked(&self.state).requests)
    }
}

fn body(kind: &str, series: impl Iterator<Item = String>) -> Bytes {
    let series = series.collect::<Vec<_>>().join(",");
    format!(r#"{{"status":"success","data":{{"resultType":"{kind}","result":[{series}]}}}}"#).into()
}

/// Values have as many digits as real rates do.
fn vector(rows: impl IntoIterator<Item = (String, usize)>) -> Bytes {
    let row = |(labels, value)| format!(r#"{{"metric":{{{labels}}},"value":[1700000000,"{value}.000000000001"]}}"#);
    body("vector", rows.into_iter().map(row))
}

fn pod(broker: i32) -> String {
    format!(r#""pod":"kafka-{broker}""#)
}

impl State {
    fn answer(&mut self, query: &str, now: usize) -> Bytes {
        self.requests += 1;
        if query.starts_with("min_over_time") {
            return vector([(String::new(), now - 24 * 3600)]);
        }
        if query.ends_with("s]") {
            let samples: Vec<_> = (now - 420..=now).step_by(15).map(|time| format!(r#"[{time},"{time}"]"#)).collect();
            let brokers: std::collections::BTreeSet<_> = self.layout.values().map(|replicas| replicas[0]).collect();
            let series = |id| format!(r#"{{"metric":{{{}}},"values":[{}]}}"#, pod(id), samples.join(","));
            return body("matrix", brokers.into_iter().map(series));
        }
        if !self.answers.contains_key(query) {
            self.answers.insert(query.to_owned(), self.work_out(query));
        }
        self.answers[query].clone()
    }

    fn work_out(&self, query: &str) -> Bytes {
        let summed = |labels: &dyn Fn(&str, i32, i32) -> String| {
            let mut sums = BTreeMap::new();
            for ((topic, partition), replicas) in &self.layout {
                *sums.entry(labels(topic, *partition, replicas[0])).or_default() += RATE;
            }
            vector(sums)
        };
        let log = |topic: &str, partition| format!(r#""partition":"{partition}","topic":"{topic}""#);
        match query.split(['(', '{']).next().unwrap_or_default() {
            "label_replace" => vector([(r#""dialect":"StrimziJmx""#.to_owned(), 1)]),
            "kafka_log_log_size" => {
                let named = self.layout.iter().filter(|((topic, _), _)| query.contains(topic));
                let copies = named.flat_map(|(id, replicas)| replicas.iter().map(move |broker| (id, *broker)));
                vector(copies.map(|((topic, number), broker)| (format!("{},{}", pod(broker), log(topic, *number)), 1)))
            }
            "sum_over_time" => summed(&|topic, _, _| format!(r#""topic":"{topic}""#)),
            "max_over_time" => summed(&|_, _, _| String::new()),
            _ if query.contains("by (topic,partition)") => summed(&|topic, partition, _| log(topic, partition)),
            _ if query.contains("by (pod,topic)") => {
                summed(&|topic, _, id| format!(r#"{},"topic":"{topic}""#, pod(id)))
            }
            _ if query.contains("by (pod)") => summed(&|_, _, leader| pod(leader)),
            _ => vector([]),
        }
    }
}
