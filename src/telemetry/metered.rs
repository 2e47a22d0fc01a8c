//! Writes traffic into a snapshot from AutoMQ, which counts bytes for each partition.
//!
//! A partition that moves has no series for about a minute, and then counts from zero. Its broker's total has no gap.
//! The broker that it has left can keep a series of its reads for an hour, which stays at zero.
//!
//! Behind the zone router, reads are counted by the proxies that serve them. Those follow the partition's broker, so
//! they are its load, and only the sum of all brokers' totals says what is missing.

use std::collections::{BTreeMap, HashMap};

use super::{
    answer::Row,
    dialect::{Flow, InAndOut},
    promql::range,
    source::{ByBroker, ByTopic, Source},
};
use crate::{
    engine::ports::MetricsError,
    model::{
        ids::{BrokerId, PartitionId},
        prometheus::Series,
        snapshot::{Partition, Snapshot, Traffic},
        units::Rate,
    },
};

/// Seconds, beyond the window, for which a load is remembered with no series to renew it.
const REMEMBERED_FOR: u64 = 5 * 60;
/// Seconds, beyond the window, within which a broker that has begun to serve a partition shows a whole series of it.
const SERIES_LATE_BY: u64 = 75;

/// One direction over one window.
#[derive(Default)]
pub struct Meters {
    /// Only the series that were there for the whole window, have not begun again, and have ever counted anything.
    partitions: ByTopic<BTreeMap<(i32, BrokerId), f64>>,
    totals: ByBroker,
}

impl Meters {
    pub async fn read(
        source: &Source,
        series: &Series,
        total: &Flow,
        seconds: u64,
        at: i64,
    ) -> Result<Self, MetricsError> {
        let (by, selected, back) = (source.partition_labels(), source.select(series), range(seconds));
        let whole = format!("rate({selected}[{back}]) and ({selected} >= {selected} offset {back}) > 0");
        let query = format!("max by ({},{by}) ({whole})", source.mapping.key);
        let take = |partitions: &mut ByTopic<BTreeMap<_, _>>, row: Row| {
            let place = source.partition_of(&row).zip(source.mapping.broker_of(&row.labels));
            if let Some(((topic, number), broker)) = place.filter(|_| row.is_amount()) {
                partitions.entry(topic).insert((number, broker), row.value);
            }
        };
        let (partitions, totals) =
            tokio::try_join!(ByTopic::read(&source.client, &query, at, take), source.broker_rates(total, seconds, at))?;
        Ok(Self { partitions, totals })
    }

    /// The sum of a partition's series in this account, and how many they are.
    fn sum(&self, id: &PartitionId, account: Account) -> Option<(f64, usize)> {
        let brokers = match account {
            Account::Broker(broker) => (id.partition, broker)..=(id.partition, broker),
            Account::Cluster => (id.partition, BrokerId(i32::MIN))..=(id.partition, BrokerId(i32::MAX)),
        };
        let series = self.partitions.get(&id.topic)?.range(brokers);
        series.map(|(_, rate)| (*rate, 1)).reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1))
    }
}

#[derive(Clone, Copy)]
enum Served<'a> {
    ByLeaders,
    /// With each partition's writes, in the snapshot's order.
    ByProxies(&'a [f64]),
}

impl Served<'_> {
    fn account(self, leader: BrokerId) -> Account {
        match self {
            Self::ByLeaders => Account::Broker(leader),
            Self::ByProxies(_) => Account::Cluster,
        }
    }

    /// What a partition with no known load weighs among the like. A whole cluster has too many idle ones to count alike.
    fn weight(self, at: usize) -> f64 {
        match self {
            Self::ByLeaders => 1.0,
            Self::ByProxies(writes) => writes[at] + f64::EPSILON,
        }
    }
}

/// Whose series and totals hold a partition's traffic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Broker(BrokerId),
    Cluster,
}

/// A moving partition has no leader for a moment, but its one replica is already the target.
fn home(partition: &Partition) -> Option<BrokerId> {
    partition.leader().or(partition.replicas.first().copied())
}

struct Remembered {
    rate: f64,
    /// How many series that was the sum of.
    series: usize,
    measured_at: i64,
    broker: Option<BrokerId>,
    /// When it was first seen on that broker, if it has moved.
    moved_at: Option<i64>,
}

impl Remembered {
    fn has_moved_within(&self, window: u64, at: i64) -> bool {
        self.moved_at.is_some_and(|moved_at| at.abs_diff(moved_at) < window)
    }
}

/// What some brokers have counted beyond the series of their partitions, and the partitions that have none.
#[derive(Default)]
struct Rest {
    left: f64,
    remembered: f64,
    /// The weight of those with no remembered load.
    unknown: f64,
}

impl Rest {
    /// What is beyond the remembered loads may be that of partitions with none.
    fn scale(&self) -> f64 {
        let scale = if self.remembered > 0.0 { self.left.max(0.0) / self.remembered } else { 1.0 };
        if self.unknown > 0.0 { scale.min(1.0) } else { scale }
    }

    fn excess(&self) -> f64 {
        (self.left - self.remembered).max(0.0)
    }
}

/// Each partition's last measured rate in one direction.
#[derive(Default)]
struct Loads(HashMap<PartitionId, Remembered>);

impl Loads {
    /// A rate for each partition, in the snapshot's order. Those with no series share what their broker counted beyond
    /// the others: by their remembered loads, or else evenly, which gives them nothing when they are idle.
    fn rates(&mut self, snapshot: &Snapshot, meters: &Meters, window: u64, at: i64) -> Vec<f64> {
        self.shared_out(snapshot, meters, Served::ByLeaders, window, at)
    }

    fn shared_out(&mut self, snapshot: &Snapshot, meters: &Meters, served: Served, window: u64, at: i64) -> Vec<f64> {
        self.0.retain(|id, it| at.abs_diff(it.measured_at) <= window + REMEMBERED_FOR && snapshot.find(id).is_some());
        let mut rests = BTreeMap::<Account, Rest>::new();
        for (&broker, total) in &meters.totals {
            rests.entry(served.account(broker)).or_default().left += total;
        }
        let (mut rates, mut unmetered, mut has_just_moved) = (Vec::new(), Vec::new(), false);
        for (topic, partition) in snapshot.partitions() {
            let (id, broker) = (PartitionId::new(&topic.name, partition.partition), home(partition));
            let (account, last) = (broker.map(|it| served.account(it)), self.0.get(&id));
            let lacks_a_series = |series| {
                last.is_some_and(|it| series < it.series && at.abs_diff(it.measured_at) <= window + SERIES_LATE_BY)
            };
            // A broker that has had it before has a series of it at once, with only a part of the window's traffic.
            let is_new_there = last.is_some_and(|it| it.broker != broker || it.has_moved_within(window, at));
            let metered = account.and_then(|it| meters.sum(&id, it));
            let metered = metered.filter(|(_, series)| !lacks_a_series(*series) && !is_new_there);
            let known = match metered {
                Some((rate, series)) => {
                    self.0.insert(id, Remembered { rate, series, measured_at: at, broker, moved_at: None });
                    Some(rate)
                }
                None => self.0.get_mut(&id).map(|it| {
                    if std::mem::replace(&mut it.broker, broker) != broker {
                        it.moved_at = Some(at);
                    }
                    has_just_moved |= it.has_moved_within(window, at);
                    it.rate
                }),
            };
            // With no total for its broker, a remembered load stands as it is.
            if let Some((account, rest)) = account.and_then(|it| Some((it, rests.get_mut(&it)?))) {
                match (metered, known) {
                    (Some((rate, _)), _) => rest.left -= rate,
                    (None, Some(rate)) => rest.remembered += rate,
                    (None, None) => rest.unknown += served.weight(rates.len()),
                }
                unmetered.extend(metered.is_none().then_some((rates.len(), account, known)));
            }
            rates.push(known.unwrap_or_default());
        }
        // For a window after a move, its load is partly in the old broker's total, and only the sum of all is right.
        let all = has_just_moved.then(|| Rest {
            left: rests.values().map(|rest| rest.left).sum(),
            remembered: rests.values().map(|rest| rest.remembered).sum(),
            unknown: rests.values().map(|rest| rest.unknown).sum(),
        });
        // Brokers are scraped at different moments, so even that sum can be off by one scrape of a window's four.
        let of_all =
            all.as_ref().map(Rest::scale).map(|scale| if (scale - 1.0).abs() <= 1.0 / 3.0 { 1.0 } else { scale });
        let excess: f64 = rests.values().map(Rest::excess).sum();
        let true_part = all.as_ref().filter(|_| excess > 0.0).map_or(1.0, |all| all.excess() / excess);
        for (at, account, known) in unmetered {
            let own = &rests[&account];
            rates[at] = match known {
                Some(rate) => rate * of_all.unwrap_or_else(|| own.scale()),
                None => own.excess() * true_part * served.weight(at) / own.unknown,
            };
        }
        rates
    }
}

#[derive(Default)]
pub struct PartitionMemory {
    bytes_in: Loads,
    bytes_out: Loads,
}

impl PartitionMemory {
    /// A move copies nothing here, so the recent traffic serves as the lasting traffic too.
    pub fn write(&mut self, snapshot: &mut Snapshot, meters: &InAndOut<Meters>, window: u64, at: i64) {
        let bytes_in = self.bytes_in.rates(snapshot, &meters.bytes_in, window, at);
        let served = if snapshot.has_proxies { Served::ByProxies(&bytes_in) } else { Served::ByLeaders };
        let bytes_out = self.bytes_out.shared_out(snapshot, &meters.bytes_out, served, window, at);
        let partitions = snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (partition, (bytes_in, bytes_out)) in partitions.zip(bytes_in.into_iter().zip(bytes_out)) {
            partition.bytes_in_per_sec = Some(Rate(bytes_in));
            partition.bytes_out_per_sec = Some(Rate(bytes_out));
            partition.recent = Some(Traffic { bytes_in_per_sec: Rate(bytes_in), bytes_out_per_sec: Rate(bytes_out) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Topic;

    fn placed(brokers: [i32; 2]) -> Snapshot {
        let on = |(partition, id)| Partition { partition, replicas: vec![BrokerId(id)], ..Partition::default() };
        Snapshot::new(Vec::new(), vec![Topic::new("orders".into(), (0..).zip(brokers).map(on).collect())])
    }

    fn meters(series: &[(i32, i32, f64)], totals: [f64; 2]) -> Meters {
        let mut meters = Meters { totals: (0..).map(BrokerId).zip(totals).collect(), ..Meters::default() };
        meters.partitions.entry("orders").extend(series.iter().map(|(p, b, rate)| ((*p, BrokerId(*b)), *rate)));
        meters
    }

    #[test]
    fn a_moved_partition_keeps_its_load_until_its_series_is_back() {
        let mut loads = Loads::default();
        loads.rates(&placed([0, 0]), &meters(&[(0, 0, 10.0), (1, 0, 70.0)], [80.0, 0.0]), 12, 0);
        let in_the_gap = meters(&[(0, 0, 10.0)], [45.0, 35.0]);
        assert_eq!(loads.rates(&placed([0, 1]), &in_the_gap, 12, 30), [10.0, 70.0]);
        let back = meters(&[(0, 0, 10.0), (1, 1, 50.0)], [10.0, 50.0]);
        assert_eq!(loads.rates(&placed([0, 1]), &back, 12, 90), [10.0, 50.0]);
    }

    #[test]
    fn a_remembered_load_follows_the_brokers_totals() {
        let mut loads = Loads::default();
        loads.rates(&placed([0, 0]), &meters(&[(0, 0, 10.0), (1, 0, 70.0)], [80.0, 0.0]), 12, 0);
        let mut in_the_gap = |totals, at| loads.rates(&placed([0, 1]), &meters(&[(0, 0, 10.0)], totals), 12, at);
        assert_eq!(in_the_gap([30.0, 15.0], 6), [10.0, 35.0]);
        assert_eq!(in_the_gap([10.0, 7.0], 30), [10.0, 7.0]);
        assert_eq!(in_the_gap([10.0, 140.0], 50), [10.0, 140.0]);
    }

    #[test]
    fn a_partition_that_has_just_returned_is_not_judged_by_a_part_of_the_window() {
        let mut loads = Loads::default();
        let mut read =
            |brokers, series: &[_], totals, at| loads.rates(&placed(brokers), &meters(series, totals), 12, at);
        read([0, 1], &[(0, 0, 10.0), (1, 1, 70.0)], [10.0, 70.0], 0);
        assert_eq!(read([0, 0], &[(0, 0, 10.0), (1, 0, 20.0)], [30.0, 50.0], 10), [10.0, 70.0]);
        assert_eq!(read([0, 0], &[(0, 0, 10.0), (1, 0, 0.0)], [10.0, 0.0], 30), [10.0, 0.0], "it has fallen idle");
    }

    /// The partitions' reads behind the zone router.
    fn routed(memory: &mut PartitionMemory, brokers: [i32; 2], bytes_out: Meters, at: i64) -> Vec<f64> {
        let mut snapshot = Snapshot { has_proxies: true, ..placed(brokers) };
        memory.write(&mut snapshot, &InAndOut { bytes_in: Meters::default(), bytes_out }, 12, at);
        snapshot.partitions().filter_map(|(_, it)| Some(it.bytes_out_per_sec?.0)).collect()
    }

    #[test]
    fn what_proxies_serve_counts_for_its_partition() {
        let by_both = meters(&[(0, 0, 10.0), (1, 0, 50.0), (1, 1, 20.0)], [60.0, 20.0]);
        assert_eq!(routed(&mut PartitionMemory::default(), [0, 1], by_both, 0), [10.0, 70.0]);
        let by_one = meters(&[(0, 0, 10.0), (1, 0, 70.0)], [80.0, 0.0]);
        assert_eq!(routed(&mut PartitionMemory::default(), [1, 1], by_one, 0), [10.0, 70.0]);
    }

    #[test]
    fn with_no_series_a_partition_gets_what_its_proxy_cannot_account_for() {
        let in_the_gap = meters(&[(0, 0, 10.0)], [80.0, 0.0]);
        assert_eq!(routed(&mut PartitionMemory::default(), [0, 1], in_the_gap, 0), [10.0, 70.0]);
    }

    #[test]
    fn reads_that_no_series_shows_are_divided_as_the_writes_are() {
        let mut snapshot = Snapshot { has_proxies: true, ..placed([0, 1]) };
        let (bytes_in, bytes_out) = (meters(&[(0, 0, 10.0), (1, 1, 30.0)], [10.0, 30.0]), meters(&[], [80.0, 0.0]));
        PartitionMemory::default().write(&mut snapshot, &InAndOut { bytes_in, bytes_out }, 12, 0);
        let reads: Vec<_> = snapshot.partitions().map(|(_, it)| it.bytes_out_per_sec).collect();
        assert_eq!(reads, [Some(Rate(20.0)), Some(Rate(60.0))]);
    }

    #[test]
    fn a_partition_keeps_its_load_while_one_of_its_series_is_late() {
        let mut memory = PartitionMemory::default();
        routed(&mut memory, [0, 0], meters(&[(0, 0, 10.0), (1, 0, 50.0), (1, 1, 20.0)], [60.0, 20.0]), 0);
        let mut with_one = |totals, at| routed(&mut memory, [0, 1], meters(&[(0, 0, 10.0), (1, 1, 20.0)], totals), at);
        assert_eq!(with_one([60.0, 20.0], 20), [10.0, 70.0]);
        assert_eq!(with_one([60.0, 20.0], 60), [10.0, 70.0]);
        // By now the series would be back, so that zone's consumers have gone.
        assert_eq!(with_one([15.0, 20.0], 120), [10.0, 20.0]);
    }

    #[test]
    fn with_nothing_remembered_it_gets_what_its_broker_cannot_account_for() {
        let rates = Loads::default().rates(&placed([1, 1]), &meters(&[(0, 1, 10.0)], [0.0, 80.0]), 12, 0);
        assert_eq!(rates, [10.0, 70.0]);
    }
}
