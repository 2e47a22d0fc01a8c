//! The cluster as it will be once some moves have ended.

use crate::{
    load::{
        brokers::BrokerLoads,
        demand::{CPU, Demand},
        disk::disk_room,
    },
    model::{
        ids::BrokerId,
        plan::{Horizon, Move},
        rules::Rules,
        snapshot::{Broker, Partition, ReplicaLog, Snapshot},
        units::{Bytes, Rate},
    },
};

pub fn forecast(snapshot: &Snapshot, rules: &Rules, horizon: Horizon, moves: &[Move]) -> Snapshot {
    let mut next = snapshot.clone();
    for step in moves {
        let Ok(at) = next.topics.binary_search_by(|topic| topic.name.cmp(&step.topic)) else { continue };
        let topic = &mut next.topics[at];
        let Ok(at) = topic.partitions.binary_search_by_key(&step.partition, |p| p.partition) else { continue };
        let demand = Demand::of(topic, &topic.partitions[at], horizon);
        let partition = &mut topic.partitions[at];
        move_logs(&mut next.brokers, partition, &demand, step, rules);
        let in_sync = |id: &BrokerId| partition.isr().contains(id) || !step.from.contains(id);
        let isr: Vec<_> = step.to.iter().copied().filter(in_sync).collect();
        let able = |id: &BrokerId| isr.contains(id) && snapshot.is_up(*id);
        let leaders = step.to.first().copied().into_iter().chain(partition.leader()).chain(step.to.iter().copied());
        partition.leader = leaders.into_iter().find(able).or(partition.leader);
        partition.isr = partition.isr.as_ref().and(Some(isr));
        partition.replicas.clone_from(&step.to);
    }
    if snapshot.brokers.iter().any(|broker| broker.cpu_cores.is_some()) {
        let after = BrokerLoads::new(snapshot, rules, horizon).after(snapshot, moves);
        let shifts = after.cpu_after_elections(&next);
        for broker in &mut next.brokers {
            let at = after.index(broker.id);
            broker.cpu_cores = broker.cpu_cores.and(Some(after.loads[at][CPU] - shifts[at]));
        }
    }
    next
}

fn move_logs(brokers: &mut [Broker], partition: &mut Partition, demand: &Demand, step: &Move, rules: &Rules) {
    if partition.logs.is_empty() {
        return;
    }
    partition.size_bytes = Some(Bytes(demand.fresh.size as u64)).filter(|_| !demand.shared).or(partition.size_bytes);
    for log in &mut partition.logs {
        let Some(broker) = brokers.iter_mut().find(|broker| broker.id == log.broker) else { continue };
        let to = step.dirs.as_ref().filter(|dirs| dirs.broker == log.broker).map(|dirs| &dirs.to);
        if to.is_some() || !step.to.contains(&log.broker) {
            change_room(broker, log.dir, |usable| usable + log.size_bytes);
        }
        if let Some(dir) = broker.log_dirs.iter().position(|dir| Some(&dir.path) == to) {
            log.dir = dir as u16;
            change_room(broker, log.dir, |usable| usable - log.size_bytes);
        }
    }
    partition.logs.retain(|log| step.to.contains(&log.broker));
    for broker in brokers.iter_mut().filter(|broker| step.gained().any(|id| id == broker.id)) {
        let open = broker.log_dirs.iter().enumerate().filter(|(_, dir)| dir.is_open());
        let room = disk_room(broker, &rules.limits, 0.0);
        let dir = open.max_by_key(|(_, dir)| room.preference(dir, demand.fresh.size)).map_or(0, |(at, _)| at as u16);
        let (size_bytes, bytes_out_per_sec) = (Bytes(demand.fresh.size as u64), Rate(demand.fresh.served));
        change_room(broker, dir, |usable| usable - size_bytes);
        partition.logs.push(ReplicaLog { broker: broker.id, size_bytes, dir, future: false, bytes_out_per_sec });
    }
}

fn change_room(broker: &mut Broker, dir: u16, change: impl Fn(Bytes) -> Bytes) {
    let volume = broker.log_dirs.get(dir as usize).map(|dir| dir.volume);
    for dir in broker.log_dirs.iter_mut().filter(|dir| Some(dir.volume) == volume) {
        dir.usable_bytes = dir.usable_bytes.map(&change);
    }
}
