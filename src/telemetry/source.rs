//! The queries for one cluster's figures, once its dialect and mapping are known.

use std::collections::{BTreeMap, HashMap};

use super::{
    answer::{Row, excerpt},
    client::Client,
    dialect::{Flow, Names},
    mapping::Mapping,
    promql::{range, undotted},
};
use crate::{
    engine::ports::MetricsError,
    model::{ids::BrokerId, prometheus::Series},
};

/// Over a longer range, reading every sample of every log costs too much, and most logs have been trimmed anyway.
const LONGEST_SIZE_RANGE: u64 = 30 * 60;

/// An answer's series take far more memory when each has a topic of its own.
const MAX_TOPICS: usize = 200_000;

/// Something for each topic, under the name that the exporter gives it.
#[derive(Debug, Default)]
pub struct ByTopic<T>(HashMap<String, T>);

impl<T: Default> ByTopic<T> {
    pub fn get(&self, topic: &str) -> Option<&T> {
        self.0.get(topic).or_else(|| self.0.get(&undotted(topic)))
    }

    pub fn entry(&mut self, topic: &str) -> &mut T {
        self.0.entry(topic.to_owned()).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Hands each row of an answer to `take`, which fills the map.
    pub async fn read(
        client: &Client,
        query: &str,
        at: i64,
        mut take: impl FnMut(&mut Self, Row),
    ) -> Result<Self, MetricsError> {
        let mut values = Self::default();
        let take_while_room = |row| {
            if values.0.len() <= MAX_TOPICS {
                take(&mut values, row);
            }
        };
        client.each_row(query, at, take_while_room).await?;
        if values.0.len() > MAX_TOPICS {
            let query = excerpt(query);
            return Err(MetricsError::Unusable(format!("{query} gave more topics than the limit of {MAX_TOPICS}")));
        }
        Ok(values)
    }
}

pub type ByPartition = ByTopic<BTreeMap<i32, f64>>;
pub type ByBroker = BTreeMap<BrokerId, f64>;

/// How fast each partition's log grew over a range.
#[derive(Debug, Default)]
pub struct Growth {
    /// Bytes a second, of the logs that were not trimmed meanwhile.
    pub bytes: ByPartition,
    /// Offsets a second.
    pub offsets: ByPartition,
    /// Each log's mean, at the end of the range.
    pub bytes_per_offset: ByPartition,
}

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub names: Names,
    pub mapping: Mapping,
}

impl Source {
    pub fn select(&self, series: &Series) -> String {
        series.select(&self.mapping.matchers)
    }

    /// The rows that hold a usable amount.
    pub async fn amounts(&self, query: &str, at: i64) -> Result<impl Iterator<Item = Row> + use<>, MetricsError> {
        Ok(self.client.rows(query, at).await?.into_iter().filter(Row::is_amount))
    }

    /// A rate for each broker and each value of `labels`. Taking the largest counts an HA pair's copies once.
    pub fn rate_by(&self, labels: &str, flow: &Flow, seconds: u64) -> String {
        format!("max by ({},{labels}) ({})", self.mapping.key, flow.rate(&self.mapping.matchers, seconds))
    }

    /// Adds up a broker's shards, where it has any.
    pub async fn broker_rates(&self, flow: &Flow, seconds: u64, at: i64) -> Result<ByBroker, MetricsError> {
        let query = format!("sum by ({}) ({})", self.mapping.key, self.rate_by("shard", flow, seconds));
        let rows = self.amounts(&query, at).await?;
        Ok(rows.filter_map(|row| Some((self.mapping.broker_of(&row.labels)?, row.value))).collect())
    }

    pub async fn topic_rates(&self, flow: &Flow, seconds: u64, at: i64) -> Result<ByTopic<ByBroker>, MetricsError> {
        let label = self.names.topic_label;
        let query = self.rate_by(label, flow, seconds);
        let mut unusable = None;
        let take = |rates: &mut ByTopic<ByBroker>, row: Row| match row
            .labels
            .get(label)
            .zip(self.mapping.broker_of(&row.labels))
        {
            Some((topic, broker)) if row.is_amount() => drop(rates.entry(topic).insert(broker, row.value)),
            _ => unusable = Some(row),
        };
        let rates = ByTopic::read(&self.client, &query, at, take).await?;
        unusable.map_or(Ok(rates), |Row { labels, value }| {
            Err(MetricsError::Unusable(format!(
                "{} gave {value} for {labels}. It must give a rate with the labels {label} and {}",
                excerpt(&query),
                self.mapping.key
            )))
        })
    }

    pub async fn growth(&self, seconds: u64, at: i64) -> Result<Growth, MetricsError> {
        let (by, key, back) = (self.partition_labels(), &self.mapping.key, range(seconds));
        let untrimmed = |size: &Series| {
            let size = self.select(size);
            let left = format!("{size} offset {back} unless on ({key},{by}) {size}");
            format!("{} unless on ({by}) (resets({size}[{back}]) > 0 or ({left}))", self.slope(&size, seconds))
        };
        let bytes = self.names.log_size.as_ref().filter(|_| seconds <= LONGEST_SIZE_RANGE).map(untrimmed);
        let offsets = self.names.log_end.as_ref().map(|end| self.slope(&self.select(end), seconds));
        let (bytes, offsets) = tokio::try_join!(self.by_partition(bytes, at), self.by_partition(offsets, at))?;
        Ok(Growth { bytes, offsets, bytes_per_offset: self.bytes_per_offset(at).await? })
    }

    /// Of each partition's furthest replica.
    pub async fn log_ends(&self, at: i64) -> Result<ByPartition, MetricsError> {
        let furthest = |end| format!("max by ({}) ({})", self.partition_labels(), self.select(end));
        self.by_partition(self.names.log_end.as_ref().map(furthest), at).await
    }

    /// Follows the furthest replica, whichever that is at each end of the range. So a replica that catches up, falls
    /// behind, comes or goes changes nothing, and a truncation is not taken for a counter's reset.
    fn slope(&self, series: &str, seconds: u64) -> String {
        let (by, then) = (self.partition_labels(), format!("{series} offset {}", range(seconds)));
        let change = |now: &str, then: &str| format!("(max by ({by}) ({now}) - max by ({by}) ({then}))");
        let elapsed = change(&format!("timestamp({series})"), &format!("timestamp({then})"));
        format!("({} / {elapsed})", change(series, &then))
    }

    async fn bytes_per_offset(&self, at: i64) -> Result<ByPartition, MetricsError> {
        let by = self.partition_labels();
        let sum = |series: &Option<Series>| Some(format!("sum by ({by}) ({})", self.select(series.as_ref()?)));
        let Names { log_size, log_start, log_end, .. } = &self.names;
        let query = || Some(format!("{} / ({} - {})", sum(log_size)?, sum(log_end)?, sum(log_start)?));
        self.by_partition(query(), at).await
    }

    pub fn partition_labels(&self) -> String {
        format!("{},{}", self.names.topic_label, self.names.partition_label)
    }

    pub fn partition_of<'a>(&self, row: &'a Row) -> Option<(&'a str, i32)> {
        Some((row.labels.get(self.names.topic_label)?, row.labels.get(self.names.partition_label)?.parse().ok()?))
    }

    async fn by_partition(&self, query: Option<String>, at: i64) -> Result<ByPartition, MetricsError> {
        let Some(query) = query else { return Ok(ByPartition::default()) };
        let take = |values: &mut ByPartition, row: Row| {
            if let Some((topic, partition)) = self.partition_of(&row).filter(|_| row.is_amount()) {
                values.entry(topic).insert(partition, row.value);
            }
        };
        ByTopic::read(&self.client, &query, at, take).await
    }
}
