//! Brings a broker's latency percentiles down to those of a broker in service.
//!
//! Kafka takes them from about a thousand requests of the last minutes. A new JVM's first answers, or a scenario that
//! killed a follower, would keep the default gates breached for that long, since the lab has so few clients.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use crate::admin::wire;
use crate::http;
use crate::wait::wait_until;

/// Enough to fill Kafka's sample.
const REQUESTS: usize = 1100;

/// The series that the default gates read, each with half of the gate's floor, in milliseconds.
const LIMITS: [(&str, &str, f64); 4] = [
    ("kafka_network_requestmetrics_totaltimems", "Produce", 250.0),
    ("kafka_network_requestmetrics_totaltimems", "FetchConsumer", 1000.0),
    ("kafka_network_requestmetrics_requestqueuetimems", "Produce", 100.0),
    ("kafka_network_requestmetrics_requestqueuetimems", "FetchConsumer", 100.0),
];

/// Each of those series as a selector, which is also how the exporter prints it, with its limit.
pub(crate) fn latency_limits() -> impl Iterator<Item = (String, f64)> {
    LIMITS
        .into_iter()
        .map(|(name, request, limit)| (format!(r#"{name}{{quantile="0.99",request="{request}"}}"#), limit))
}

/// Sends empty requests until the broker's exporter shows low percentiles.
pub(super) fn warm_up(broker: SocketAddr, exporter: SocketAddr) -> Result<()> {
    wait_until("the broker's latencies are low", || {
        wire::repeat(broker, &ProduceRequest::default().with_acks(1), REQUESTS)?;
        wire::repeat(broker, &FetchRequest::default(), REQUESTS)?;
        let scrape = http::get(&format!("http://{exporter}/metrics"))?;
        latency_limits().try_for_each(|(series, limit)| {
            let value = scrape.lines().find_map(|line| line.strip_prefix(&series)?.trim().parse::<f64>().ok());
            ensure!(value.is_some_and(|value| value < limit), "{series} is {value:?}");
            Ok(())
        })
    })
}
