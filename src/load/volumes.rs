//! How evenly the volumes inside each broker are filled, and how even moves between them can make that.

use std::collections::BTreeMap;

use super::{BrokerLoad, GoalLoad, brokers::Moment, disk::Volume, finder::Source};
use crate::model::{
    ids::BrokerId,
    rules::{Band, Goal, Rules},
    snapshot::{Broker, Partition, Snapshot, Storage, Topic},
    units::Bytes,
};

/// A volume is filled to no more than this part of its limit, so that the next write does not cross it.
const HEADROOM: f64 = 0.98;
/// Moves that do not reach the band must bring the worst volume this much nearer, as a part of its share.
const LEAST_GAIN: f64 = 0.02;
/// A log under this part of a share is not worth a move.
const SMALLEST: f64 = 1e-4;
/// A log may be this many times what would make two volumes equal. At twice that, they would only change places.
const OVERSHOOT: f64 = 1.5;

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub source: Source<'a>,
    pub size: Bytes,
    /// An index into the broker's `log_dirs`.
    pub dir: usize,
}

#[derive(Clone)]
struct Disk<'a> {
    number: u32,
    open_dir: usize,
    total: f64,
    used: f64,
    room: f64,
    /// The part of `used` that is replicas.
    replicas: f64,
    /// What the moves in flight have yet to add, or as a negative figure to take away.
    arriving: f64,
    /// Those that may move, smallest first.
    logs: Vec<Log<'a>>,
}

/// The volumes of one broker that take new logs.
#[derive(Clone)]
pub struct Volumes<'a> {
    pub broker: &'a Broker,
    disks: Vec<Disk<'a>>,
}

/// The brokers whose volumes can be evened. While a dir is offline, Kafka refuses every move between the others.
pub fn with_several_volumes<'a>(snapshot: &'a Snapshot, rules: &Rules) -> impl Iterator<Item = &'a Broker> {
    snapshot.live_brokers().filter(|broker| {
        let open = || broker.log_dirs.iter().filter(|dir| dir.is_open()).map(|dir| dir.volume);
        open().min() != open().max()
            && broker.log_dirs.iter().all(|dir| !dir.failed)
            && !rules.drain.contains(&broker.id)
            && !rules.exclude.contains(&broker.id)
    })
}

impl<'a> Volumes<'a> {
    /// Leaves out the brokers that do not report the sizes of their volumes.
    pub fn all(
        snapshot: &'a Snapshot,
        rules: &Rules,
        moment: Moment,
        may_move: impl Fn(&Topic, &Partition) -> bool,
    ) -> Vec<Self> {
        let sized = with_several_volumes(snapshot, rules).filter_map(|broker| Self::without_logs(broker, rules));
        let mut all: BTreeMap<BrokerId, Self> = sized.map(|volumes| (volumes.broker.id, volumes)).collect();
        if all.is_empty() {
            return Vec::new();
        }
        for topic in snapshot.topics.iter().filter(|topic| topic.storage != Storage::Shared) {
            let is_balanced = rules.balances(topic, snapshot);
            for partition in &topic.partitions {
                let is_still = partition.moving.is_none() && partition.logs.iter().all(|log| !log.future);
                let is_movable = is_balanced && is_still && may_move(topic, partition);
                for log in partition.logs.iter().filter(|log| partition.replicas.contains(&log.broker)) {
                    let (dir, size) = (usize::from(log.dir), log.size_bytes.0 as f64);
                    let Some(disk) = all.get_mut(&log.broker).and_then(|volumes| volumes.disk_of(dir)) else {
                        continue;
                    };
                    disk.replicas += size;
                    if is_movable {
                        disk.logs.push(Log { source: (topic, partition), size: log.size_bytes, dir });
                    } else if moment == Moment::Target && !is_still {
                        let is_replaced = partition.logs.iter().any(|it| it.broker == log.broker && it.future);
                        let leaves = is_replaced && !log.future || !partition.target().any(|id| id == log.broker);
                        let whole = partition.size_bytes.unwrap_or(log.size_bytes).0 as f64;
                        disk.arriving += if leaves { -size } else { (whole - size).max(0.0) };
                    }
                }
            }
        }
        for disk in all.values_mut().flat_map(|it| &mut it.disks) {
            // Logs that we take to await deletion may be gone already.
            disk.used = disk.used.max(disk.replicas) + disk.arriving;
            disk.logs.sort_by_key(|log| log.size);
        }
        all.into_values().collect()
    }

    fn without_logs(broker: &'a Broker, rules: &Rules) -> Option<Self> {
        let disks =
            Volume::all_of(broker, &rules.limits).into_iter().filter(|it| it.total > 0.0).filter_map(|volume| {
                Some(Disk {
                    number: volume.number,
                    open_dir: volume.open_dir?,
                    total: volume.total,
                    used: volume.staying().max(0.0),
                    room: volume.limit * HEADROOM - volume.used,
                    replicas: 0.0,
                    arriving: 0.0,
                    logs: Vec::new(),
                })
            });
        Some(Self { broker, disks: disks.collect() }).filter(|volumes| volumes.disks.len() > 1)
    }

    fn disk_of(&mut self, dir: usize) -> Option<&mut Disk<'a>> {
        let number = self.broker.log_dirs.get(dir)?.volume;
        self.disks.iter_mut().find(|disk| disk.number == number)
    }

    /// `room` gives the most that may be put into a dir.
    pub fn limit_room(&mut self, room: impl Fn(usize) -> f64) {
        self.disks.iter_mut().for_each(|disk| disk.room = disk.room.min(room(disk.open_dir)));
    }

    /// How full each volume would be if all were equally so.
    fn mean_fill(&self) -> f64 {
        self.disks.iter().map(|disk| disk.used).sum::<f64>() / self.disks.iter().map(|disk| disk.total).sum::<f64>()
    }

    /// How far the worst volume is from its share, as a part of that.
    fn skew(&self) -> f64 {
        let fill = self.mean_fill();
        let distances = self.disks.iter().map(|disk| (disk.used / (disk.total * fill) - 1.0).abs());
        if fill > 0.0 { distances.fold(0.0, f64::max) } else { 0.0 }
    }

    fn is_noise(&self, band: &Band) -> bool {
        self.disks.iter().all(|disk| disk.replicas < band.ignore_below)
    }

    /// Whether it is outside the band by more than noise.
    pub fn is_uneven(&self, band: &Band) -> bool {
        !self.is_noise(band) && self.skew() > f64::from(band.tolerance_percent) / 100.0 + 1e-9
    }

    /// Logs, each with the dir that it should go to. They aim at the inner half of the band, so that the next writes
    /// call for no more.
    pub fn moves(&self, band: &Band) -> Vec<(Log<'a>, usize)> {
        let (tolerance, mut moves) = (f64::from(band.tolerance_percent) / 100.0, Vec::new());
        if !self.is_uneven(band) {
            return moves;
        }
        let mut after = self.clone();
        while let Some((from, at, to)) = after.next_move(tolerance) {
            let log = after.disks[from].logs.remove(at);
            let size = log.size.0 as f64;
            after.disks[from].used -= size;
            after.disks[to].used += size;
            after.disks[to].room -= size;
            moves.push((log, after.disks[to].open_dir));
        }
        if after.skew() > tolerance.max(self.skew() - LEAST_GAIN) {
            moves.clear();
        }
        moves
    }

    /// A disk, one of its logs, and another disk. The fullest and the emptiest are tried first.
    fn next_move(&self, tolerance: f64) -> Option<(usize, usize, usize)> {
        let (fill, mut order) = (self.mean_fill(), Vec::from_iter(0..self.disks.len()));
        let excess = |at: usize| self.disks[at].used / (self.disks[at].total * fill) - 1.0;
        order.sort_by(|&a, &b| excess(b).total_cmp(&excess(a)));
        let mut pairs =
            (0..order.len()).flat_map(|first| (first + 1..order.len()).rev().map(move |last| (first, last)));
        pairs.find_map(|(first, last)| {
            let (from, to) = (order[first], order[last]);
            let (full, empty, distance) = (&self.disks[from], &self.disks[to], excess(from).max(-excess(to)));
            let equalizing = (full.used * empty.total - empty.used * full.total) / (full.total + empty.total);
            let to_a_share = (full.used - full.total * fill).min(empty.total * fill - empty.used);
            let wanted = if to_a_share > 0.0 { to_a_share } else { equalizing };
            let largest = match distance {
                _ if distance > tolerance => equalizing * OVERSHOOT,
                _ if distance > tolerance / 2.0 => to_a_share,
                _ => return None,
            };
            let sizes = full.total * fill * SMALLEST..=largest.min(empty.room);
            let size = |at: usize| full.logs[at].size.0 as f64;
            let above = full.logs.partition_point(|log| log.size.0 as f64 <= wanted.min(*sizes.end()));
            let nearest =
                (above.saturating_sub(1)..full.logs.len().min(above + 1)).filter(|&at| sizes.contains(&size(at)));
            nearest
                .min_by(|&a, &b| (size(a) - wanted).abs().total_cmp(&(size(b) - wanted).abs()))
                .map(|at| (from, at, to))
        })
    }
}

/// A broker's load is the distance of its worst volume from its share, in percent. Where no move would help, the band
/// reaches as far as that. Absent when no broker has two volumes to compare.
pub fn log_dirs_load(snapshot: &Snapshot, rules: &Rules, moment: Moment) -> Option<GoalLoad> {
    let band = rules.log_dirs?;
    let all = Volumes::all(snapshot, rules, moment, |_, _| true);
    let load_of = |broker: &Broker| {
        let volumes = all.binary_search_by_key(&broker.id, |it| it.broker.id).ok().map(|at| &all[at]);
        let load = volumes.filter(|it| !it.is_noise(&band)).map_or(0.0, |it| 100.0 * it.skew());
        let can_improve = volumes.is_some_and(|it| !it.moves(&band).is_empty());
        let high = f64::from(band.tolerance_percent).max(if can_improve { 0.0 } else { load });
        BrokerLoad { broker: broker.id, load, share: 0.0, low: 0.0, high }
    };
    let brokers = || snapshot.brokers.iter().map(load_of).collect();
    (!all.is_empty()).then(|| GoalLoad::of_percents(Goal::LogDirs, brokers(), f64::from(band.trigger_percent)))
}
