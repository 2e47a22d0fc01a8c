//! The ways in which a target's labels may name its broker.

use std::{collections::BTreeSet, net::IpAddr};

use super::super::{
    answer::{Labels, Row},
    targets::{Target, origin},
};
use crate::model::{
    ids::BrokerId,
    prometheus::BrokerLabel,
    snapshot::{Broker, Snapshot},
};

pub const POD_LABELS: [&str; 4] = ["pod", "kubernetes_pod_name", "pod_name", "k8s_pod_name"];
pub const HOST_LABELS: [&str; 4] = ["instance", "hostname", "host", "host_name"];
pub const ID_LABELS: [&str; 8] =
    ["broker_id", "kafka_broker_id", "brokerId", "broker", "node_id", "kafka_node_id", "exported_instance", "instance"];
/// Series that carry the id of the process that exports them, each with the label that holds it.
pub const ID_SERIES: [(&str, &str); 3] = [
    ("kafka_server_app_info_StartTimeMs", "id"),
    ("kafka_server_app_info_starttimems", "id"),
    ("kafka_server_app_info_start_time_ms", "client_id"),
];
/// The Bitnami chart numbers its brokers from here.
const COMMON_FIRST_ID: i32 = 100;

/// One way, with the broker that it gives for each target's index.
pub struct Rule {
    pub description: String,
    pub guesses: Vec<(usize, BrokerId)>,
}

impl Rule {
    fn new(description: String, targets: &[Target], guess: impl Fn(&Target) -> Option<BrokerId>) -> Self {
        let guesses = targets.iter().enumerate().filter_map(|(at, target)| Some((at, guess(target)?))).collect();
        Self { description, guesses }
    }

    pub fn given(label: &BrokerLabel, targets: &[Target]) -> Self {
        let name = label.name.as_str();
        Self::new(format!("the label {name}, as prometheus.brokerLabel says"), targets, |target| {
            let value = target.labels.get(name)?;
            match label.values.is_empty() {
                true => ordinal(value)?.checked_add(label.offset).map(BrokerId),
                false => label.values.get(value).copied(),
            }
        })
    }

    /// The surest first. `id_series` are the rows of [`ID_SERIES`].
    pub fn all(targets: &[Target], snapshot: &Snapshot, id_series: &[Row]) -> Vec<Self> {
        let present = |label: &&str| targets.iter().any(|target| target.labels.get(label).is_some());
        let names = || POD_LABELS.into_iter().chain(HOST_LABELS).filter(present);
        let mut rules = Vec::new();
        for label in ID_LABELS.into_iter().filter(present) {
            let id = |target: &Target| target.labels.get(label)?.parse().ok().map(BrokerId);
            rules.push(Self::new(format!("the id in the label {label}"), targets, id));
        }
        let ids: Vec<_> = id_series.iter().filter_map(|row| Some((origin(&row.labels), own_id(row)?))).collect();
        let announced = |target: &Target| ids.iter().find(|(origin, _)| target.sent(origin)).map(|(_, id)| *id);
        rules.push(Self::new("the id in the app_info series".into(), targets, announced));
        for label in names() {
            let host = |target: &Target| by_host(snapshot, target, label);
            rules.push(Self::new(format!("the advertised host in the label {label}"), targets, host));
        }
        let lowest = snapshot.brokers.first().map_or(0, |broker| broker.id.0);
        for offset in BTreeSet::from([0, lowest, COMMON_FIRST_ID]) {
            let plus = if offset == 0 { String::new() } else { format!(", plus {offset}") };
            for label in names() {
                let id = |target: &Target| ordinal(target.labels.get(label)?)?.checked_add(offset).map(BrokerId);
                rules.push(Self::new(format!("the number that ends the label {label}{plus}"), targets, id));
            }
        }
        rules
    }
}

fn own_id(row: &Row) -> Option<BrokerId> {
    ID_SERIES.iter().find_map(|(_, label)| row.labels.get(label)?.parse().ok()).map(BrokerId)
}

/// The one broker whose advertised host is in this label.
pub fn by_host(snapshot: &Snapshot, target: &Target, label: &str) -> Option<BrokerId> {
    let mut brokers = snapshot.brokers.iter().filter(|broker| is_at(broker, &target.labels, label));
    let first = brokers.next()?;
    brokers.next().is_none().then_some(first.id)
}

fn without_port(address: &str) -> &str {
    match address.rsplit_once(':') {
        Some((host, _)) if address.parse::<IpAddr>().is_err() => host.trim_matches(['[', ']']),
        _ => address,
    }
}

fn is_at(broker: &Broker, labels: &Labels, label: &str) -> bool {
    let Some((host, value)) = broker.host.as_deref().zip(labels.get(label)) else { return false };
    let (host, value) = (host.to_lowercase(), without_port(value).to_lowercase());
    let extends = |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    // Pods of one name in two namespaces differ only in the rest of the service's name.
    let elsewhere = |namespace| host.contains(".svc") && !host.contains(&format!(".{namespace}.svc"));
    let by_name = host.parse::<IpAddr>().is_err() && (extends(&host, &value) || extends(&value, &host));
    host == value || by_name && !labels.get("namespace").is_some_and(elsewhere)
}

/// Splits `kafka-12.example.com:9404` into `kafka-` and `12`.
pub fn stem_and_number(value: &str) -> (&str, &str) {
    let host = without_port(value);
    let name = if host.parse::<IpAddr>().is_ok() { "" } else { host.split('.').next().unwrap_or_default() };
    name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len())
}

fn ordinal(value: &str) -> Option<i32> {
    stem_and_number(value).1.parse().ok()
}
