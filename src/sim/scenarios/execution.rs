//! Moves and their throttles, on a cluster that stays healthy.

use super::*;

fn rate(broker: i32, key: RateKey, value: u64) -> Write {
    Write::Rate { broker: BrokerId(broker), key, value: Some(value.to_string()) }
}

#[test]
fn throttles_that_were_there_are_exactly_as_before_on_every_version() {
    for version in Version::ALL {
        let mut kafka = lopsided();
        kafka.version = version;
        let theirs = [
            rate(3, RateKey::Follower, 123_456_789),
            rate(0, RateKey::Leader, 987_654_321),
            list(ListKey::Leader, ListEdit::Set("*".into())),
            list(ListKey::Follower, ListEdit::Set("4:3,0:9".into())),
        ];
        theirs.iter().for_each(|write| kafka.apply(write).unwrap());
        let lists = kafka.head().topics["orders"].lists.clone();
        let mut sim = in_mid_copy(kafka, draining(&[2]));
        assert_near(sim.speed_to(3), mib(10));
        sim.drains(2);
        assert_eq!(sim.rate_on(3, RateKey::Follower), Some(123_456_789.0));
        assert_eq!(sim.rate_on(3, RateKey::Leader), None);
        assert_eq!(sim.world().kafka.head().topics["orders"].lists, lists);
    }
}

#[test]
fn a_config_that_someone_changes_in_mid_copy_keeps_their_value() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.world().meddle(rate(3, RateKey::Follower, 7 * MIB + 1));
    sim.world().meddle(list(ListKey::Follower, ListEdit::Append("0:9".into())));
    sim.drains(2);
    assert_eq!(sim.rate_on(3, RateKey::Follower), Some(mib(7) + 1.0));
    assert_eq!(sim.world().kafka.head().topics["orders"].lists, [(ListKey::Follower, "0:9".to_owned())].into());
}

#[test]
fn throttles_are_gone_soon_after_the_last_of_several_batches() {
    let mut sim = start(lopsided(), draining(&[2]));
    sim.until("the drain ends", |sim| sim.replicas_on(2) == 0);
    sim.within(20 * SECOND, "it settles", |sim| sim.status().settled);
}

/// One partition of 2 GiB and eight of 20 MiB, all bound for broker 3.
fn one_huge_partition() -> Sim {
    let mut kafka = cluster(4);
    let mut topic = dealt("orders", 9, 3, 20 * MIB, &[0, 1, 2]);
    topic.partitions[0].1 = 2 * GIB;
    kafka.create_topic(topic);
    let mut sim = start(kafka, draining(&[2]));
    sim.until("the huge one moves", |sim| sim.moving().contains(&orders(0)));
    sim
}

#[test]
fn a_free_slot_is_refilled_while_a_huge_partition_copies() {
    let mut sim = one_huge_partition();
    sim.until("only one is left", |sim| sim.replicas_on(2) == 1);
    assert_eq!(sim.moving(), [orders(0)]);
}

#[test]
fn the_rest_stay_throttled_when_one_move_on_a_broker_ends() {
    let mut sim = one_huge_partition();
    sim.until("the drain ends", |sim| {
        assert!(sim.speed_to(3) <= mib(10) + 1.0);
        sim.replicas_on(2) == 0
    });
    sim.settles();
}

#[test]
fn wiped_lists_are_put_back_each_time_and_the_cause_is_named() {
    let mut kafka = lopsided();
    kafka.line_rate = mib(12);
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    for _ in 0..3 {
        ListKey::ALL.into_iter().for_each(|key| sim.world().meddle(list(key, ListEdit::Delete)));
        assert_near(sim.speed_to(3), mib(12));
        sim.within(5 * SECOND, "the throttle is back", |sim| sim.speed_to(3) <= mib(10) + 1.0);
        sim.pass(4 * SECOND);
    }
    assert!(sim.mentions("Strimzi") && sim.mentions("orders"));
    sim.drains(2);
    assert_eq!((sim.cancels(), sim.phases()), (0, vec![(Kind::Drain, Phase::Completed)]));
}

fn in_mid_copy_as_prometheus_hangs() -> Sim {
    let mut kafka = lopsided();
    kafka.line_rate = mib(12);
    let sim = in_mid_copy(kafka, Settings { metrics: Some(MetricsSettings::default()), ..draining(&[2]) });
    sim.world().prometheus.delay = MINUTE;
    sim
}

#[test]
fn wiped_lists_are_put_back_while_prometheus_hangs() {
    let mut sim = in_mid_copy_as_prometheus_hangs();
    for _ in 0..8 {
        sim.world().meddle(list(ListKey::Follower, ListEdit::Delete));
        sim.pass(10 * SECOND);
    }
    sim.drains(2);
}

#[test]
fn a_process_that_starts_while_prometheus_hangs_sees_to_its_throttles_first() {
    let mut sim = in_mid_copy_as_prometheus_hangs();
    sim.crash(0, Duration::ZERO);
    sim.world().api.lease = None;
    sim.world().meddle(list(ListKey::Follower, ListEdit::Delete));
    sim.within(5 * SECOND, "the list is back", |sim| sim.last_status().is_some() && sim.mentions("is put back"));
    sim.world().prometheus.delay = Duration::ZERO;
    sim.drains(2);
}

#[test]
fn moves_in_flight_follow_an_edited_throttle() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    for max in [4, 20] {
        sim.change(|settings| settings.execution.throttle = Throttle::up_to(Rate(mib(max))));
        sim.pass(5 * SECOND);
        assert_near(sim.speed_to(3), mib(max));
    }
    sim.drains(2);
}

#[test]
fn a_reassignment_that_is_not_ours_is_named_and_waited_for() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("theirs", 1, 1, GIB, &[0]));
    let theirs = PartitionId::new(&"theirs".into(), 0);
    kafka.data_mut(&theirs).stuck = true;
    let mut sim = start(kafka, draining(&[2]));
    sim.world().meddle(reassignment(&theirs, ids(&[1])));
    assert!(sim.until_it_says(Reason::OtherReassignment).contains("theirs-0"));
    sim.holds_for(5 * MINUTE);
    sim.world().kafka.data_mut(&theirs).stuck = false;
    sim.drains(2);
    assert_eq!((sim.cancels(), sim.state(&theirs).replicas), (0, ids(&[1])));
}

#[test]
fn the_long_list_of_someones_move_that_has_just_ended_is_not_made_to_last() {
    let mut kafka = lopsided();
    kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, 3 * SECOND));
    kafka.line_rate = mib(50);
    let mut sim = start(kafka, balancing(&[]));
    sim.until_it_says(Reason::Balanced);
    sim.world().meddle(reassignment(&orders(0), ids(&[0, 1, 3])));
    sim.pass(5 * SECOND);
    sim.change(|settings| settings.rules.demote = [BrokerId(0)].into());
    sim.until("it leads nothing", |sim| sim.leads(0) == 0);
    sim.settles();
    assert_eq!(sim.state(&orders(0)).replicas.len(), 3);
}

#[test]
fn progress_over_five_huge_partitions_is_in_bytes_and_moves_all_the_time() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 5, 3, GIB, &[0, 1, 2]));
    let mut settings = draining(&[2]);
    settings.execution.max_concurrent_moves = 5;
    let mut sim = in_mid_copy(kafka, settings);
    let mut done = Bytes(0);
    for _ in 0..10 {
        sim.pass(30 * SECOND);
        let progress = sim.status().plan.clone().unwrap().progress;
        assert!(progress.bytes_done > done && progress.moves_done == 0, "{progress:?}");
        assert_eq!(progress.bytes_total, Bytes(5 * GIB));
        let truly_left = (mib(5 * 1024) - sim.copied()) / mib(10);
        assert!((progress.seconds_left.unwrap() as f64 - truly_left).abs() < 30.0, "{progress:?}, not {truly_left}");
        done = progress.bytes_done;
    }
}

#[test]
fn three_replicas_that_must_all_move_go_one_at_a_time() {
    let mut kafka = cluster(6);
    kafka.create_topic(dealt("orders", 1, 3, 100 * MIB, &[0, 1, 2]));
    let mut sim = start(kafka, draining(&[0, 1, 2]));
    sim.until("all three have moved", |sim| {
        let state = sim.state(&orders(0));
        assert!(state.adding.len() <= 1 && state.isr.len() >= 3, "{state:?}");
        state.replicas.iter().all(|broker| broker.0 >= 3)
    });
    sim.settles();
    assert_near(sim.copied(), mib(300));
}

#[test]
fn a_move_whose_own_entry_holds_an_error_is_not_taken_as_started() {
    let mut sim = start(lopsided(), draining(&[2]));
    sim.refuse(|write| matches!(write, Write::Reassign { partition, .. } if *partition == orders(1)));
    sim.settles();
    let status = &sim.plans()[0].status;
    assert_eq!((status.phase, status.progress.moves_done), (Phase::Failed, 5));
    assert_eq!(status.dropped.iter().map(|dropped| &dropped.partition).collect::<Vec<_>>(), [&orders(1)]);
    assert_eq!(sim.replicas_on(2), 1);
}

#[test]
fn a_change_of_order_is_followed_by_an_election_that_is_verified() {
    let mut settings = balancing(&[]);
    settings.rules.demote.insert(BrokerId(0));
    let mut sim = start(lopsided(), settings);
    sim.world().mishaps.lost_request = 0.3;
    sim.settles();
    assert!(sim.layout().values().all(|(replicas, leader)| *leader == Some(replicas[0]) && replicas[0].0 != 0));
    assert_eq!((sim.copied(), sim.phases()), (0.0, vec![(Kind::Demote, Phase::Completed)]));
}

#[test]
fn moves_for_each_broker_and_leader_changes_are_limited() {
    let mut settings = draining(&[2]);
    (settings.execution.max_concurrent_moves, settings.execution.max_moves_per_broker) = (20, 3);
    let mut sim = in_mid_copy(lopsided(), settings);
    assert_eq!(sim.moving().len(), 3);
    sim.until("the drain ends", |sim| {
        assert!(sim.moving().len() <= 3);
        sim.replicas_on(2) == 0
    });

    let mut kafka = cluster(3);
    kafka.create_topic(dealt("orders", 30, 3, MIB, &[0, 1, 2]));
    let mut settings = balancing(&[]);
    (settings.rules.demote, settings.execution.max_concurrent_leader_changes) = ([BrokerId(0)].into(), 4);
    let mut sim = start(kafka, settings);
    sim.until("broker 0 leads nothing", |sim| {
        let layout = sim.layout();
        assert!(layout.values().filter(|(replicas, leader)| *leader != Some(replicas[0])).count() <= 4);
        layout.values().all(|(_, leader)| *leader != Some(BrokerId(0)))
    });
    let mut at_once = BTreeMap::new();
    for (at, _) in sim.world().writes.iter().filter(|(_, write)| matches!(write, Write::Reassign { .. })) {
        *at_once.entry(*at).or_insert(0) += 1;
    }
    assert_eq!(at_once.into_values().max(), Some(4));
}
