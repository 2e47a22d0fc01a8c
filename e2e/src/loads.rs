//! Each broker's load, worked out from what Kafka says and from the rates that the lab is writing at.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};

use crate::admin::{Admin, BrokerId, Partition, PartitionId};
use crate::traffic::Rates;
use crate::{KIB, MIB};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Disk,
    NetworkIn,
    /// Replication only: what consumers read is not counted.
    NetworkOut,
    Replicas,
    Leaders,
}

impl Goal {
    pub const ALL: [Self; 5] = [Self::Disk, Self::NetworkIn, Self::NetworkOut, Self::Replicas, Self::Leaders];

    /// The heading of its column, and the unit that the column is in.
    fn column(self) -> (&'static str, u64) {
        match self {
            Self::Disk => ("disk MiB", MIB),
            Self::NetworkIn => ("in KiB/s", KIB),
            Self::NetworkOut => ("out KiB/s", KIB),
            Self::Replicas => ("replicas", 1),
            Self::Leaders => ("leaders", 1),
        }
    }
}

/// The loads of the running brokers. It displays as a table with bars.
#[derive(Clone, Debug)]
pub struct Loads(BTreeMap<BrokerId, [u64; Goal::ALL.len()]>);

impl Loads {
    pub fn measure(admin: &Admin, rates: &Rates) -> Result<Self> {
        Self::of_partitions(admin, &admin.metadata()?.partitions, rates)
    }

    /// For a cluster whose metadata does not show where partitions are.
    pub fn of_partitions(admin: &Admin, partitions: &BTreeMap<PartitionId, Partition>, rates: &Rates) -> Result<Self> {
        let mut loads = BTreeMap::new();
        for broker in admin.running_brokers() {
            let mut load = [0; Goal::ALL.len()];
            load[Goal::Disk as usize] = admin.sizes(broker)?.values().sum();
            for (id, partition) in partitions.iter().filter(|(_, it)| it.replicas.contains(&broker)) {
                let rate = rates.get(id).copied().unwrap_or_default();
                load[Goal::NetworkIn as usize] += rate;
                load[Goal::Replicas as usize] += 1;
                if partition.leader == Some(broker) {
                    load[Goal::NetworkOut as usize] += rate * (partition.replicas.len() as u64 - 1);
                    load[Goal::Leaders as usize] += 1;
                }
            }
            loads.insert(broker, load);
        }
        Ok(Self(loads))
    }

    /// Leaves out a broker that has no share, such as one that is being drained.
    pub fn without(mut self, broker: BrokerId) -> Self {
        self.0.remove(&broker);
        self
    }

    pub fn of(&self, goal: Goal) -> impl Iterator<Item = (BrokerId, u64)> {
        self.0.iter().map(move |(broker, load)| (*broker, load[goal as usize]))
    }

    /// Every broker is within `percent` of an equal share. A count's band is rounded outwards.
    pub fn check_within(&self, goal: Goal, percent: u32) -> Result<()> {
        let total: u64 = self.of(goal).map(|(_, load)| load).sum();
        let (whole, percent) = (100 * self.0.len() as u64, u64::from(percent));
        let band = total * 100u64.saturating_sub(percent) / whole..=(total * (100 + percent)).div_ceil(whole);
        for (broker, load) in self.of(goal) {
            ensure!(band.contains(&load), "{goal:?} of broker {broker} is {load}, outside {band:?}:\n{self}");
        }
        Ok(())
    }

    /// Every goal is in the default band of 10%. The product plans on sizes and rates that it measured a moment
    /// earlier, and stops at the edge of the band, so those three are given two points more.
    pub fn check_balanced(&self) -> Result<()> {
        Goal::ALL.into_iter().try_for_each(|goal| {
            self.check_within(goal, if matches!(goal, Goal::Replicas | Goal::Leaders) { 10 } else { 12 })
        })
    }
}

impl fmt::Display for Loads {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BAR: usize = 10;
        let headings: String = Goal::ALL.iter().map(|goal| format!("  {:<16}", goal.column().0)).collect();
        writeln!(formatter, "broker{}", headings.trim_end())?;
        for (broker, load) in &self.0 {
            write!(formatter, "{broker:>6}")?;
            for (goal, load) in Goal::ALL.into_iter().zip(load) {
                let most = self.of(goal).map(|(_, load)| load).max().unwrap_or_default().max(1);
                let bar = "█".repeat((*load as f64 / most as f64 * BAR as f64).round() as usize);
                write!(formatter, "  {bar:·<BAR$} {:<5}", (*load as f64 / goal.column().1 as f64).round())?;
            }
            writeln!(formatter)?;
        }
        Ok(())
    }
}
