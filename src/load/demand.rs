//! What one partition asks of the brokers that hold it.

use crate::model::{
    ids::BrokerId,
    plan::Horizon,
    rules::Goal,
    snapshot::{Partition, Storage, Topic},
    units::Bytes,
};

/// The goals whose load is a sum over a broker's replicas. `goal as usize` is a goal's place here and in a [`Load`].
pub const MEASURES: [Goal; 6] =
    [Goal::Disk, Goal::NetworkIn, Goal::NetworkOut, Goal::Replicas, Goal::Leaders, Goal::Cpu];
pub const DISK: usize = Goal::Disk as usize;
pub const NETWORK_IN: usize = Goal::NetworkIn as usize;
pub const NETWORK_OUT: usize = Goal::NetworkOut as usize;
pub const REPLICAS: usize = Goal::Replicas as usize;
pub const LEADERS: usize = Goal::Leaders as usize;
pub const CPU: usize = Goal::Cpu as usize;

/// An amount of each of the [`MEASURES`].
pub type Load = [f64; MEASURES.len()];

/// Adds `times` times `amount` to `load`.
#[inline]
pub fn add(load: &mut Load, amount: &Load, times: f64) {
    for measure in 0..MEASURES.len() {
        load[measure] += times * amount[measure];
    }
}

/// The bytes that one new replica copies, if they are known.
pub fn copy_size(topic: &Topic, partition: &Partition) -> Option<Bytes> {
    match topic.storage {
        Storage::Shared => Some(Bytes(0)),
        Storage::Local | Storage::Tiered => {
            partition.size_bytes.or_else(|| partition.logs.iter().map(|log| log.size_bytes).max())
        }
    }
}

/// What producers write and consumers read each second, if both are known.
pub fn traffic(partition: &Partition, horizon: Horizon) -> Option<(f64, f64)> {
    let recent = partition.recent.map(|recent| (recent.bytes_in_per_sec.0, recent.bytes_out_per_sec.0));
    let lasting = partition.bytes_in_per_sec.zip(partition.bytes_out_per_sec).map(|(a, b)| (a.0, b.0));
    let figures = if horizon == Horizon::Recent { recent.or(lasting) } else { lasting };
    figures.filter(|(written, read)| written.is_finite() && read.is_finite())
}

/// The load that differs between the replicas of a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    pub size: f64,
    /// To consumers that fetch from followers, each second.
    pub served: f64,
}

/// A partition's figures. One that is unknown is zero here; `BrokerLoads` counts those, and their goals are skipped.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Of a new replica, which is taken to serve as much as the busiest follower does now.
    pub fresh: Footprint,
    pub written: f64,
    pub read: f64,
    /// On shared storage nothing is replicated, so that only the leader has traffic.
    pub shared: bool,
    tiered: bool,
}

impl Demand {
    pub fn of(topic: &Topic, partition: &Partition, horizon: Horizon) -> Self {
        let (written, read) = traffic(partition, horizon).unwrap_or_default();
        // A new replica on tiered storage may start with less than the others, and soon holds as much as they do.
        let tiered = topic.storage == Storage::Tiered;
        let largest = partition.logs.iter().map(|log| log.size_bytes).max().filter(|_| tiered);
        let size = largest.max(copy_size(topic, partition)).unwrap_or_default().0 as f64;
        let served = partition.logs.iter().map(|log| log.bytes_out_per_sec.0).fold(0.0, f64::max);
        Self { fresh: Footprint { size, served }, written, read, shared: topic.storage == Storage::Shared, tiered }
    }

    /// Of the replica that `broker` has, or would have.
    pub fn footprint(&self, partition: &Partition, broker: BrokerId) -> Footprint {
        if !partition.replicas.contains(&broker) {
            return self.fresh;
        }
        let Some(log) = partition.log_on(broker) else { return Footprint { served: 0.0, ..self.fresh } };
        let size = match log.size_bytes.0 as f64 {
            _ if self.shared => 0.0,
            own if partition.isr().contains(&broker) && !self.tiered => own,
            own => own.max(self.fresh.size),
        };
        Footprint { size, served: log.bytes_out_per_sec.0 }
    }

    /// Of the replica that `broker` has, with no more than it has copied, and with its second log if it changes dirs.
    pub fn present_footprint(&self, partition: &Partition, broker: BrokerId) -> Footprint {
        let whole = self.footprint(partition, broker);
        let size = match partition.log_on(broker) {
            _ if self.shared => return whole,
            _ if partition.isr().contains(&broker) && !partition.adding().contains(&broker) => whole.size,
            Some(log) => log.size_bytes.0 as f64,
            None if partition.adding().contains(&broker) => 0.0,
            None => whole.size,
        };
        let second = partition.logs.iter().find(|log| log.broker == broker && log.future);
        Footprint { size: size + second.map_or(0.0, |log| log.size_bytes.0 as f64), ..whole }
    }

    /// The load of any replica.
    #[inline]
    pub fn holding(&self, footprint: Footprint, cores_per_byte: f64) -> Load {
        let received = if self.shared { 0.0 } else { self.written };
        [footprint.size, received, footprint.served, 1.0, 0.0, cores_per_byte * (received + footprint.served)]
    }

    /// What the leader carries on top of that.
    #[inline]
    pub fn leading(&self, replicas: usize, cores_per_byte: f64) -> Load {
        let (received, sent) = if self.shared {
            (self.written, self.read)
        } else {
            (0.0, self.read + self.written * replicas.saturating_sub(1) as f64)
        };
        [0.0, received, sent, 0.0, 1.0, cores_per_byte * (received + sent)]
    }
}
