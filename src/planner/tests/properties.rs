//! What must hold for every plan, on seeded clusters with every rule, fault and kind of storage.

use rand::{
    Rng, SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{
    load::{
        demand::Demand,
        disk::Volume,
        finder::{Source, located},
    },
    model::{
        ids::{BrokerDir, PartitionId},
        plan::{Move, Purpose},
        rules::{BrokerSet, ForTopics, Placement},
        snapshot::{LogDir, Moving, NO_LEADER, ReplicaLog, Storage},
    },
};

/// `PLANNER_SEEDS=10000` tries more.
pub fn seeds(usual: u64) -> impl Iterator<Item = (u64, ChaCha8Rng)> {
    let count = std::env::var("PLANNER_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, ChaCha8Rng::seed_from_u64(seed)))
}

fn some(random: &mut ChaCha8Rng, brokers: usize, chance: f64) -> std::collections::BTreeSet<BrokerId> {
    (0..brokers as i32).filter(|_| random.random_bool(chance)).map(BrokerId).collect()
}

fn any_partition(random: &mut ChaCha8Rng, brokers: &[Broker], factor: usize, with_logs: bool) -> Partition {
    let mut replicas: Vec<_> = (0..brokers.len() as i32 - i32::from(random.random_bool(0.7))).collect();
    replicas.shuffle(random);
    replicas.truncate(factor);
    let (size, written) = (1 << random.random_range(0..5), random.random_range(0.0..3.0));
    let mut partition = busy(&replicas, size, written, written * f64::from(random.random_range(0..4)));
    let mut isr = partition.replicas.clone();
    isr.retain(|id| !brokers[id.0 as usize].down && random.random_bool(0.95));
    let leader = if random.random_bool(0.9) { isr.first() } else { isr.last() };
    partition.leader = Some(leader.copied().unwrap_or(NO_LEADER));
    if replicas.len() > 1 && random.random_bool(0.03) {
        let (adding, removing) = (ids(&replicas[..1]), ids(&replicas[replicas.len() - 1..]));
        partition.moving = Some(Box::new(Moving { adding, removing }));
    }
    for &broker in isr.iter().filter(|_| with_logs) {
        let size_bytes = Bytes(size * GIB * if random.random_bool(0.05) { 3 } else { 1 });
        let served = Rate(if random.random_bool(0.05) { MIB as f64 } else { 0.0 });
        let dir = random.random_range(0..2);
        partition.logs.push(ReplicaLog { broker, size_bytes, dir, future: false, bytes_out_per_sec: served });
    }
    Partition { isr: Some(isr), ..partition }
}

fn any_cluster(random: &mut ChaCha8Rng) -> Snapshot {
    let mut brokers = brokers(["abc", "abca", "abcabc", "aabb", "-----", "ab-ab-", "abcdabc"].choose(random).unwrap());
    let (has_capacity, with_logs) = (random.random_bool(0.5), random.random_bool(0.4));
    for broker in &mut brokers {
        broker.down = random.random_bool(0.06);
        broker.cpu_cores = Some(random.random_range(1.0..4.0));
        if has_capacity {
            broker.capacity.disk_bytes = Some(Bytes(random.random_range(50..200) * GIB));
            broker.capacity.network_out_bytes_per_sec = Some(Rate(random.random_range(20.0..80.0) * MIB as f64));
        }
    }
    let topics = ["a", "b", "c"].map(|name| {
        let storage = *[Storage::Local, Storage::Local, Storage::Tiered, Storage::Shared].choose(random).unwrap();
        let factor = random.random_range(1..=if storage == Storage::Shared { 2 } else { 4 });
        let count = random.random_range(1..8);
        // Now and then the first partition has a replica less than its siblings.
        let first = if random.random_bool(0.15) { 1.max(factor - 1) } else { factor };
        let factors = (0..count).map(|n| if n == 0 { first } else { factor });
        let partitions: Vec<_> = factors.map(|factor| any_partition(random, &brokers, factor, with_logs)).collect();
        Topic { storage, min_isr: Some(random.random_range(1..=3)), ..topic(name, partitions) }
    });
    for broker in brokers.iter_mut().filter(|_| with_logs) {
        for volume in 0..2 {
            let local = topics.iter().filter(|topic| topic.storage != Storage::Shared);
            let logs = local.flat_map(|topic| &topic.partitions).filter_map(|partition| partition.log_on(broker.id));
            let used: Bytes = logs.filter(|log| u32::from(log.dir) == volume).map(|log| log.size_bytes).sum();
            let usable = Bytes(GIB * if random.random_bool(0.1) { 1 } else { 200 });
            broker.log_dirs.push(LogDir {
                path: format!("/data/{volume}").into(),
                volume,
                total_bytes: Some(used + usable),
                usable_bytes: Some(usable),
                failed: false,
                cordoned: random.random_bool(0.1),
                drained: false,
            });
        }
    }
    Snapshot::new(brokers, topics.into())
}

fn any_rules(random: &mut ChaCha8Rng, brokers: usize) -> Rules {
    let mut rules = Rules::default();
    for goal in [Goal::Cpu, Goal::TopicSpread] {
        rules.goals.extend(random.random_bool(0.15).then(|| (goal, Band::default_for(goal))));
    }
    [rules.drain, rules.demote, rules.exclude] = [0.07, 0.07, 0.04].map(|chance| some(random, brokers, chance));
    let mut rarely = || random.random_bool(0.15).then(|| patterns(["a", "b", "c"].choose(random).unwrap()));
    let [excluded, pinned, placed, resized] = [rarely(), rarely(), rarely(), rarely()];
    (rules.excluded_topics, rules.pinned_topics) = (excluded.unwrap_or_default(), pinned.unwrap_or_default());
    let avoid = BrokerSet { ids: some(random, brokers, 0.3), ..BrokerSet::default() };
    rules.placement.extend(placed.map(|topics| Placement {
        partitions: Default::default(),
        topics,
        only: None,
        avoid,
    }));
    rules.replication_factor.extend(resized.map(|topics| ForTopics { topics, value: random.random_range(1..=4) }));
    rules.limits.replicas = random.random_bool(0.1).then(|| random.random_range(4..12));
    rules.max_bytes_per_plan = random.random_bool(0.1).then(|| Bytes(random.random_range(0..60) * GIB));
    rules
}

/// Now and then with a drained log dir, or with followers ordered.
fn with_more_goals(mut rules: Rules, snapshot: &mut Snapshot, random: &mut ChaCha8Rng) -> Rules {
    let with_dirs = some(random, snapshot.brokers.len(), 0.1).into_iter();
    let with_dirs = with_dirs.filter(|&id| snapshot.broker(id).is_some_and(|broker| !broker.log_dirs.is_empty()));
    rules.drain_log_dirs = with_dirs.map(|id| BrokerDir::new(id, "/data/0")).collect();
    rules.failover = random.random_bool(0.3);
    rules.overlay(snapshot);
    rules
}

fn any_request(random: &mut ChaCha8Rng, snapshot: &Snapshot) -> PlanRequest {
    let kinds = [Kind::Repair, Kind::Demote, Kind::Drain, Kind::Fill, Kind::Leadership, Kind::Balance, Kind::Balance];
    let mut request = request(*kinds.choose(random).unwrap());
    request.lost = some(random, snapshot.brokers.len(), 0.6);
    request.lost_dirs = some(random, snapshot.brokers.len(), 0.3);
    request.set_aside.extend(random.random_bool(0.1).then(|| PartitionId::new(&"a".into(), 0)));
    request.left_alone.extend(random.random_bool(0.1).then(|| PartitionId::new(&"b".into(), 0)));
    request
}

/// A partition is in a plan once. So one that moves between dirs can make no other move, and a replica that is behind
/// or of another size cannot leave its broker and come back as a fresh copy. Those, and a budget, leave work for later.
fn may_leave_work(snapshot: &Snapshot, rules: &Rules, plan: &Plan) -> bool {
    let mut volumes = snapshot.brokers.iter().flat_map(|broker| Volume::all_of(broker, &rules.limits));
    let drops_an_odd_replica = |(step, (topic, partition)): (&Move, Source)| {
        let demand = Demand::of(topic, partition, Horizon::Lasting);
        let is_odd = |id: BrokerId| !partition.isr().contains(&id) || demand.footprint(partition, id) != demand.fresh;
        step.from.iter().any(|&id| !step.to.contains(&id) && snapshot.is_up(id) && is_odd(id))
    };
    rules.max_bytes_per_plan.is_some()
        || plan.moves.iter().any(|step| step.dirs.is_some() && step.serves == Purpose::Drain)
        || plan.advice.iter().any(|advice| advice.contains("next plan goes on"))
        || volumes.any(|volume| volume.used > volume.limit)
        || located(snapshot, &plan.moves).any(drops_an_odd_replica)
}

#[test]
fn every_plan_is_legal_bounded_repeatable_and_final() {
    let (mut plans, mut moves, mut finals) = (0, 0, 0);
    let mut bad = vec![];
    // The last three take many attempts to come to rest.
    for (seed, mut random) in seeds(150).chain([236, 825, 2668].map(|seed| (seed, ChaCha8Rng::seed_from_u64(seed)))) {
        let mut snapshot = any_cluster(&mut random);
        let (rules, request) = (any_rules(&mut random, snapshot.brokers.len()), any_request(&mut random, &snapshot));
        let rules = with_more_goals(rules, &mut snapshot, &mut random);
        let Ok(first) = plan(&snapshot, &rules, &request) else {
            let drains = !rules.drain.is_empty() || !rules.drain_log_dirs.is_empty();
            assert!(drains && matches!(request.kind, Kind::Drain | Kind::Fill | Kind::Balance));
            continue;
        };
        let mut require = |holds: bool, what: String| bad.extend((!holds).then(|| format!("seed {seed}: {what}")));
        let verdict = check(&snapshot, &rules, &request, &first);
        require(verdict.is_ok(), format!("{verdict:?}"));
        require(first.cost.lower_bound_bytes <= first.cost.bytes_to_copy, format!("{:?}", first.cost));
        require(!serde_json::to_string(&first).unwrap().contains("null"), "a figure is not finite".into());
        require(seed % 10 != 0 || plan(&snapshot, &rules, &request).as_ref() == Ok(&first), "does not repeat".into());

        let after = forecast(&snapshot, &rules, request.horizon, &first.moves);
        let (was, is) = (judged(&snapshot, &rules), judged(&after, &rules));
        require(is.over_limit.iter().all(|over| was.over_limit.contains(over)), format!("past {:?}", is.over_limit));
        if !first.moves.is_empty() && !may_leave_work(&snapshot, &rules, &first) {
            let again = plan(&after, &rules, &request).map(|plan| plan.moves);
            require(again == Ok(vec![]), format!("{} planning again finds {again:?}", request.kind));
            finals += 1;
        }
        (plans, moves) = (plans + 1, moves + first.moves.len());
    }
    assert!(bad.is_empty(), "{}", bad.join("\n"));
    assert!(plans > 120 && moves > 2 * plans && finals > 30, "{plans} plans, {moves} moves and {finals} prove little");
}
