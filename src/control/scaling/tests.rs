use std::{collections::BTreeMap, time::Duration};

use super::{
    leaving::{Mark, Picked, choose},
    maintenance::Request,
    pods::Pod,
    scaler::{DRAINED, Member, Scaler, Step, Workload, strimzi_removal_order},
    *,
};
use crate::model::{
    ids::{BrokerId, PartitionId},
    leaving::LeavingBrokers,
    settings::{MetricsSettings, Mode, Settings},
    snapshot::{Broker, LogDir, Partition, Snapshot, Storage, Topic, Traffic},
    status::{Activity, MoveInFlight, Reason, Status},
    units::{Bytes, Rate},
};

fn ids(ids: &[i32]) -> Brokers {
    ids.iter().copied().map(BrokerId).collect()
}

fn fits(_: &Brokers) -> Result<(), String> {
    Ok(())
}

fn does_not_fit(_: &Brokers) -> Result<(), String> {
    Err("orders has 3 replicas".into())
}

/// Brokers 0 to 4, and a scaler over them that wants three.
struct World {
    snapshot: Snapshot,
    status: Status,
    settings: Settings,
    workload: Workload,
    scaler: Scaler,
}

fn stateful_set(replicas: u32, first_id: i32) -> Workload {
    let member =
        |ordinal| Member { broker: BrokerId(first_id + ordinal as i32), pod: Some(pod(&format!("kafka-{ordinal}"))) };
    Workload {
        replicas,
        members: (0..replicas).rev().map(member).collect(),
        has_given_ids: true,
        ..Workload::default()
    }
}

fn pod(name: &str) -> Pod {
    Pod { namespace: "kafka".into(), name: name.into(), ..Pod::default() }
}

impl World {
    fn with(replicas: [i32; 3]) -> Self {
        let dir = LogDir {
            path: "/data".into(),
            volume: 0,
            total_bytes: None,
            usable_bytes: None,
            failed: false,
            cordoned: false,
            drained: false,
        };
        let brokers =
            (0..5).map(|id| Broker { log_dirs: vec![dir.clone()], ..Broker::new(BrokerId(id), None) }).collect();
        let status = Status {
            problems: Vec::new(),
            down: Default::default(),
            urgent_work_waits: None,
            demoted: Default::default(),
            releasing: Default::default(),
            plans_now: false,
            activity: Activity::new(Reason::Executing, "copying"),
            work: None,
            plan: None,
            in_flight: Vec::new(),
            moving: Default::default(),
            throttles: BTreeMap::new(),
            signals: Vec::new(),
            blocked_drains: BTreeMap::new(),
            known_brokers: ids(&[0, 1, 2, 3, 4]),
            bytes_moved: Bytes(0),
            slow_brokers: Vec::new(),
            warnings: Vec::new(),
            notices: Vec::new(),
            settled: true,
            empties_brokers: false,
            is_busy: false,
            needs_finalizer: false,
            next_pass: Duration::ZERO,
        };
        let mut world = Self {
            snapshot: Snapshot::new(brokers, vec![Topic::new("orders".into(), vec![Partition::default()])]),
            status,
            settings: Settings::default(),
            workload: stateful_set(5, 0),
            scaler: Scaler { wanted: 3, limits: 1..=9, draining: Brokers::new(), was_drained: false },
        };
        world.place(replicas);
        world
    }

    fn run_on(&mut self, pods: [&str; 5]) {
        let hosts = pods.map(|pod| Some(format!("{pod}.brokers.kafka.svc")));
        self.snapshot.brokers.iter_mut().zip(hosts).for_each(|(broker, host)| broker.host = host);
    }

    fn partition(&mut self) -> &mut Partition {
        &mut self.snapshot.topics[0].partitions[0]
    }

    fn place(&mut self, replicas: [i32; 3]) {
        self.partition().replicas = replicas.map(BrokerId).into();
    }

    fn view(&self) -> PassView<'_> {
        PassView { snapshot: &self.snapshot, status: &self.status, settings: &self.settings }
    }

    /// One step, stored and obeyed as the operator would.
    fn step(&mut self) -> Step {
        let step = self.scaler.step(&self.workload, &self.view(), fits);
        (self.scaler.draining, self.settings.rules.drain) = (step.draining.clone(), step.draining.clone());
        self.scaler.was_drained = step.report.reason == DRAINED;
        if let Some(size) = step.resize {
            self.workload = stateful_set(size, 0);
        }
        step
    }

    fn reasons<const N: usize>(&mut self) -> [String; N] {
        [(); N].map(|()| self.step().report.reason)
    }

    /// The reason of an accepted drain of broker 4.
    fn drain_reason(&mut self) -> String {
        self.settings.rules.drain = ids(&[4]);
        Request { brokers: ids(&[4]), is_drain: true, ..Request::default() }.advance(&self.view(), fits).reason
    }
}

#[test]
fn shrinking_drains_then_looks_once_more_and_only_then_resizes() {
    let mut world = World::with([0, 1, 4]);
    assert_eq!(world.reasons(), ["Draining", "Draining"]);
    assert_eq!(world.scaler.draining, ids(&[3, 4]));
    world.place([0, 1, 2]);
    assert_eq!(world.reasons(), ["Drained"]);
    world.place([0, 3, 2]);
    assert_eq!((world.reasons(), world.workload.replicas), (["Draining".into()], 5));
    world.place([0, 1, 2]);
    assert_eq!((world.reasons(), world.workload.replicas), (["Drained".into(), "Shrinking".into()], 3));
}

#[test]
fn a_drain_that_fails_or_never_ends_releases_no_broker() {
    for reason in [Reason::Executing, Reason::WriteRefused, Reason::PartitionsSetAside, Reason::Balanced] {
        let mut world = World::with([0, 1, 4]);
        world.status.activity.reason = reason;
        assert!((0..10).all(|_| world.step().resize.is_none()), "{reason:?}");
        assert_eq!(world.step().report.standing == Standing::Stalled, reason.needs_person());
    }
}

#[test]
fn a_removed_broker_stays_drained_until_it_has_gone_and_then_its_id_is_free() {
    let mut world = World::with([0, 1, 2]);
    assert_eq!(world.reasons(), ["Draining", "Drained", "Shrinking", "WaitingForBrokers"]);
    assert_eq!(world.scaler.draining, ids(&[3, 4]));
    world.snapshot.brokers.truncate(3);
    world.workload.has_surplus_pods = true;
    assert_eq!(world.step().draining, ids(&[3, 4]));
    world.workload.has_surplus_pods = false;
    assert_eq!((world.reasons(), world.scaler.draining), (["AtSize".into()], Brokers::new()));
}

#[test]
fn a_change_of_mind_in_mid_drain_gives_the_brokers_back() {
    let mut world = World::with([0, 3, 4]);
    world.step();
    world.scaler.wanted = 4;
    assert_eq!(world.step().draining, ids(&[4]));
    world.scaler.wanted = 6;
    let step = world.step();
    assert_eq!((step.draining, step.resize), (Brokers::new(), Some(6)));
}

#[test]
fn a_scaler_refuses_with_the_reason_and_drains_nothing() {
    type Change = fn(&mut World);
    let cases: [(&str, Change); 7] = [
        ("OutsideLimits", |world| world.scaler.limits = 4..=9),
        ("RemovesController", |world| world.snapshot.brokers[3].controller = true),
        ("RemovesController", |world| world.workload.has_controllers = true),
        // Broker 5 once existed, so it is known and empty; removing its pod would stop broker 4.
        ("IdsDoNotMatch", |world| (world.workload, world.status.known_brokers) = (stateful_set(5, 1), ids(&[5]))),
        ("IdsDoNotMatch", |world| world.snapshot.brokers[4].host = Some("kafka-0.kafka.svc".into())),
        ("PolicyObserves", |world| world.settings.mode = Mode::Observe),
        ("DoesNotFit", |_| {}),
    ];
    for (reason, change) in cases {
        let mut world = World::with([0, 1, 4]);
        change(&mut world);
        let Step { report, draining, resize } = world.scaler.step(&world.workload, &world.view(), does_not_fit);
        assert_eq!((&*report.reason, report.standing, draining.len(), resize), (reason, Standing::Stalled, 0, None));
    }
}

#[test]
fn a_known_broker_that_is_absent_and_unreferenced_is_drained() {
    let mut world = World::with([0, 1, 4]);
    world.step();
    world.snapshot.brokers.truncate(4);
    assert_eq!(world.reasons(), ["Draining"]);
    world.place([0, 1, 2]);
    assert_eq!(world.reasons(), ["Drained", "Shrinking"]);
    assert_eq!(world.drain_reason(), "Drained");
}

#[test]
fn a_broker_that_may_hold_something_unseen_is_not_drained() {
    type Change = fn(&mut World);
    let arriving: Change = |world| {
        let (partition, to) = (PartitionId::new(&"orders".into(), 0), [0, 1, 4].map(BrokerId).into());
        world.status.in_flight.push(MoveInFlight {
            partition,
            from: Vec::new(),
            to,
            bytes_done: Bytes(0),
            bytes_total: Bytes(0),
        });
    };
    let cases: [(&str, Change); 7] = [
        ("Drained", |_| {}),
        ("CannotVerify", |world| world.snapshot.brokers[4].hidden_replicas = 1),
        ("CannotVerify", |world| world.snapshot.brokers[4].log_dirs.clear()),
        ("CannotVerify", |world| {
            (world.snapshot.brokers[4].down, world.snapshot.brokers[0].hidden_replicas) = (true, 1)
        }),
        ("OtherActor", |world| world.status.activity.reason = Reason::OtherActor),
        ("Draining", arriving),
        ("Draining", |world| world.status.throttles = BTreeMap::from([(BrokerId(4), Rate(1.0))])),
    ];
    for (reason, change) in cases {
        let mut world = World::with([0, 1, 2]);
        change(&mut world);
        assert_eq!(world.drain_reason(), reason);
    }
}

#[test]
fn a_request_that_names_an_unknown_broker_or_cannot_fit_is_never_accepted() {
    let mut world = World::with([0, 1, 2]);
    let mut request = Request { brokers: ids(&[2, 7]), is_drain: true, ..Request::default() };
    assert_eq!(request.advance(&world.view(), fits).reason, "UnknownBroker");
    world.status.known_brokers.insert(BrokerId(7));
    assert_eq!((&*request.advance(&world.view(), fits).reason, request.accepted), ("UnknownBroker", false));

    let mut request = Request { brokers: ids(&[2]), is_drain: true, ..Request::default() };
    assert_eq!((&*request.advance(&world.view(), does_not_fit).reason, request.accepted), ("DoesNotFit", false));
}

#[test]
fn a_demotion_is_complete_when_the_broker_neither_leads_nor_is_preferred() {
    let mut world = World::with([0, 1, 2]);
    world.settings.rules.demote = ids(&[0]);
    let mut request = Request { brokers: ids(&[0]), ..Request::default() };
    for (replicas, leader, reason) in
        [([0, 1, 2], 1, "Demoting"), ([1, 0, 2], 0, "Demoting"), ([1, 0, 2], 1, "Demoted")]
    {
        world.place(replicas);
        world.partition().leader = Some(BrokerId(leader));
        assert_eq!(request.advance(&world.view(), does_not_fit).reason, reason);
    }
}

#[test]
fn strimzi_removes_the_listed_ids_as_written_and_then_the_highest() {
    let cases = [
        (None, [7, 5, 3, 2, 0]),
        (Some("[3]"), [3, 7, 5, 2, 0]),
        (Some("[2-5, 60-50, 0]"), [2, 3, 5, 0, 7]),
        (Some("[5-0]"), [5, 3, 2, 0, 7]),
        (Some("[3,x]"), [7, 5, 3, 2, 0]),
        (Some("3"), [7, 5, 3, 2, 0]),
    ];
    for (annotation, order) in cases {
        assert_eq!(strimzi_removal_order(&ids(&[0, 2, 3, 5, 7]), annotation), order.map(BrokerId), "{annotation:?}");
    }
}

#[test]
fn brokers_wanted_follows_the_tightest_load_and_is_absent_when_that_is_unknown() {
    let mut world = World::with([0, 1, 2]);
    let wanted = |world: &World| brokers_wanted(&world.snapshot, &world.settings, 0.5);
    world.partition().size_bytes = Some(Bytes(10));
    assert_eq!(wanted(&world), None, "no capacity is known");

    world.snapshot.brokers.iter_mut().for_each(|broker| broker.capacity.disk_bytes = Some(Bytes(1000)));
    assert_eq!(wanted(&world), Some(3), "the replication factor");
    world.partition().size_bytes = Some(Bytes(700));
    assert_eq!(wanted(&world), Some(6), "2100 bytes at 500 each, and one more");

    world.settings.metrics = Some(MetricsSettings::default());
    assert_eq!(wanted(&world), None, "Prometheus has no peak");
    world.snapshot.brokers.iter_mut().for_each(|broker| broker.capacity.network_out_bytes_per_sec = Some(Rate(100.0)));
    world.partition().bytes_in_per_sec = Some(Rate(1.0));
    world.snapshot.peak = Some(Traffic { bytes_in_per_sec: Rate(100.0), bytes_out_per_sec: Rate(200.0) });
    assert_eq!(wanted(&world), Some(9), "200 to consumers and 200 to followers at 50 each, and one more");
}

#[test]
fn no_broker_goes_while_kafka_may_give_it_a_stopped_brokers_partitions() {
    let mut world = World::with([0, 1, 2]);
    world.step();
    world.snapshot.topics[0].storage = Storage::Shared;
    world.snapshot.brokers[0].down = true;
    assert_eq!(world.reasons(), ["CannotVerify"; 3]);
}

#[test]
fn a_workload_is_neither_shrunk_nor_grown_unless_it_runs_the_brokers_that_we_take_it_for() {
    let ours = ["kafka-0", "kafka-1", "kafka-2", "kafka-3", "kafka-4"];
    let cases = [
        (Some(ours), false, ["Draining", "Growing"]),
        (Some(["a-0", "a-1", "kafka-0", "kafka-1", "kafka-2"]), false, ["IdsDoNotMatch"; 2]),
        (Some(["a-0", "a-1", "a-2", "a-3", "a-4"]), true, ["IdsDoNotMatch"; 2]),
        (None, false, ["IdsDoNotMatch"; 2]),
        (None, true, ["Draining", "Growing"]),
    ];
    for (pods, has_given_ids, reasons) in cases {
        let reason = |wanted| {
            let mut world = World::with([0, 1, 2]);
            pods.into_iter().for_each(|pods| world.run_on(pods));
            (world.workload, world.scaler.wanted) = (Workload { has_given_ids, ..stateful_set(3, 0) }, wanted);
            world.step().report.reason
        };
        assert_eq!([reason(2), reason(4)], reasons, "{pods:?} {has_given_ids}");
    }
}

#[test]
fn a_size_is_guarded_until_a_finished_drain_lets_it_fall() {
    let mut world = World::with([0, 1, 4]);
    let guarded = |world: &mut World| {
        let workload = world.workload.clone();
        let step = world.step();
        world.scaler.size_to_guard(&step, &workload)
    };
    assert_eq!([guarded(&mut world), guarded(&mut world)], [5, 5]);
    world.place([0, 1, 2]);
    assert_eq!([guarded(&mut world), guarded(&mut world), guarded(&mut world)], [3, 3, 3]);
}

fn on_leaving_nodes(pods: &[&str]) -> Vec<Picked> {
    let mark = || Some(Mark { node: "node".into(), taint: "cordon", drains: true });
    pods.iter().map(|name| Picked { pod: pod(name), mark: mark() }).collect()
}

#[test]
fn of_many_marked_brokers_a_third_are_demoted_and_one_at_a_time_is_drained() {
    let mut world = World::with([1, 2, 4]);
    world.run_on(["kafka-0", "kafka-1", "kafka-2", "kafka-3", "kafka-4"]);
    let picked = on_leaving_nodes(&["kafka-4", "kafka-3", "kafka-2", "kafka-1"]);
    let (first, notes) = choose(&picked, None, &Default::default(), &world.view());
    assert_eq!((&first.demoted[..], &first.drained[..]), (&[1, 2].map(BrokerId)[..], &[BrokerId(1)][..]));
    assert!(notes[3].starts_with("broker 4 waits"), "{notes:?}");
    world.place([0, 2, 4]);
    let more = on_leaving_nodes(&["kafka-0", "kafka-4", "kafka-2", "kafka-1"]);
    assert_eq!(choose(&more, None, &first, &world.view()).0.drained, [1, 2].map(BrokerId));

    let before = LeavingBrokers { demoted: vec![BrokerId(2)], drained: [3, 2].map(BrokerId).into() };
    let (next, _) = choose(&on_leaving_nodes(&["kafka-2", "kafka-3", "kafka-4"]), None, &before, &world.view());
    assert_eq!((next.demoted, next.drained), ([2, 4].map(BrokerId).into(), [2, 3].map(BrokerId).into()));
}

#[test]
fn a_marked_pod_that_runs_no_broker_moves_nothing() {
    let mut world = World::with([0, 1, 2]);
    let chosen = |world: &World, pods: &[&str], first: Option<i32>| {
        let (chosen, notes) = choose(&on_leaving_nodes(pods), first.map(BrokerId), &Default::default(), &world.view());
        assert_eq!(notes.len(), pods.len());
        chosen.demoted
    };
    assert_eq!(chosen(&world, &["kafka-0"], Some(1)), [BrokerId(1)]);
    assert_eq!(chosen(&world, &["kafka-0"], None), []);
    assert_eq!(chosen(&world, &["kafka-0", "zookeeper-0"], Some(0)), []);
    world.run_on(["a-0", "a-1", "a-2", "b-0", "b-1"]);
    assert_eq!(chosen(&world, &["zookeeper-0", "b-0"], Some(0)), [BrokerId(3)]);
}
