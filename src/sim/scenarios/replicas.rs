//! A partition keeps its number of replicas, and gets urgent work, whatever becomes of its moves.

use super::*;

/// What can befall the second step of a move that replaces two dead replicas.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    DestinationDies,
    DestinationFills,
    DestinationIsDrained,
    ThrottleIsRefused,
    WritesOutrunTheThrottle,
    CopyStalls,
    MoveIsRefused,
}

/// In the first copy of a repair of `orders-0`, which was on brokers 0 to 2. Returns the second destination too.
fn rebuilding_two_replicas(brokers: i32, with_siblings: bool) -> (Sim, BrokerId) {
    let mut kafka = cluster(brokers);
    let sibling = with_siblings.then(|| (ids(&[0, 3, 4]), MIB));
    kafka.create_topic(NewTopic::new("orders", [(ids(&[0, 1, 2]), 200 * MIB)].into_iter().chain(sibling)));
    let mut sim = start(kafka, with_metrics(healing_after_a_minute(2)));
    sim.until_it_says(Reason::Balanced);
    ids(&[1, 2]).into_iter().for_each(|broker| sim.world().kafka.kill(broker));
    sim.until("the first copy runs", |sim| sim.copied() > 0.0);
    let first = sim.state(&orders(0)).adding[0];
    let second = sim.world().api.plans[0].move_of(&orders(0)).unwrap().gained().find(|&broker| broker != first);
    (sim, second.unwrap())
}

fn gets_its_third_replica(mishap: Mishap) {
    for (with_siblings, restarts) in [(false, false), (false, true), (true, false), (true, true)] {
        println!("{mishap:?}, with siblings: {with_siblings}, with a restart: {restarts}");
        let (mut sim, second) = rebuilding_two_replicas(7, with_siblings);
        match mishap {
            Mishap::DestinationDies => sim.world().kafka.kill(second),
            Mishap::DestinationFills => sim.world().kafka.node(second).dirs[0].total = mib(100),
            Mishap::DestinationIsDrained => sim.change(|settings| settings.rules.drain = [second].into()),
            Mishap::ThrottleIsRefused => {
                sim.refuse(move |write| matches!(write, Write::Rate { broker, .. } if *broker == second));
            }
            Mishap::MoveIsRefused => {
                sim.refuse(
                    move |write| matches!(write, Write::Reassign { replicas, .. } if replicas.contains(&second)),
                );
            }
            Mishap::WritesOutrunTheThrottle | Mishap::CopyStalls => {}
        }
        sim.world().kafka.disturb();
        sim.until("the first copy ends", |sim| sim.state(&orders(0)).isr.len() == 2);
        match mishap {
            Mishap::WritesOutrunTheThrottle => sim.write_at(&orders(0), mib(40)),
            Mishap::CopyStalls => sim.world().kafka.data_mut(&orders(0)).stuck = true,
            _ => {}
        }
        sim.pass(5 * MINUTE);
        if restarts {
            sim.crash(0, MINUTE);
        }
        sim.pass(5 * MINUTE);
        if sim.state(&orders(0)).isr.len() < 3 {
            assert!(sim.tells("orders-0") && sim.status().work == Some(Kind::Repair), "{:?}", sim.status());
        }

        // What ails the partition itself passes. What ails the broker stays.
        sim.write_at(&orders(0), 0.0);
        sim.world().kafka.data_mut(&orders(0)).stuck = false;
        sim.refuse(|_| false);
        sim.within(2 * HOUR, "it has three replicas in sync", |sim| {
            let state = sim.state(&orders(0));
            state.isr.len() == 3 && state.replicas.len() == 3
        });
    }
}

#[test]
fn a_repair_whose_second_destination_dies_ends_on_another_broker() {
    gets_its_third_replica(Mishap::DestinationDies);
}

#[test]
fn a_repair_whose_second_destination_fills_up_ends_on_another_broker() {
    gets_its_third_replica(Mishap::DestinationFills);
}

#[test]
fn a_repair_whose_second_destination_is_drained_ends_on_another_broker() {
    gets_its_third_replica(Mishap::DestinationIsDrained);
}

#[test]
fn a_repair_whose_second_throttle_is_refused_still_ends() {
    gets_its_third_replica(Mishap::ThrottleIsRefused);
}

#[test]
fn a_repair_whose_second_copy_is_outrun_by_writes_still_ends() {
    gets_its_third_replica(Mishap::WritesOutrunTheThrottle);
}

#[test]
fn a_repair_whose_second_copy_stalls_still_ends() {
    gets_its_third_replica(Mishap::CopyStalls);
}

#[test]
fn a_repair_whose_second_step_is_refused_still_ends() {
    gets_its_third_replica(Mishap::MoveIsRefused);
}

#[test]
fn a_missing_replica_that_no_broker_can_take_is_named_until_one_returns() {
    let (mut sim, second) = rebuilding_two_replicas(5, false);
    sim.world().kafka.kill(second);
    sim.pass(10 * MINUTE);
    sim.crash(0, MINUTE);
    assert!(sim.until_it_says(Reason::ReplicaMissing).contains("orders-0"));
    sim.world().kafka.start(second);
    sim.until("it has three replicas in sync", |sim| sim.state(&orders(0)).isr.len() == 3);
    sim.settles();
    assert_eq!(sim.state(&orders(0)).replicas.len(), 3);
}

#[test]
fn a_repair_that_is_stopped_between_its_steps_ends_its_move_and_counts_it() {
    let (mut sim, _) = rebuilding_two_replicas(5, false);
    ids(&[1, 2]).into_iter().for_each(|broker| sim.world().kafka.start(broker));
    sim.settles();
    assert_eq!((sim.state(&orders(0)).isr.len(), sim.plans()[0].status.progress.moves_done), (3, 1));
}

/// `orders-0` is being moved off broker 2 when its destination and both its followers die.
fn with_a_move_that_cannot_be_cancelled(mut kafka: Kafka) -> Sim {
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 1, 3, GIB, &[0, 1, 2]) });
    let sim = in_mid_copy(kafka, draining(&[2]));
    let destination = sim.state(&orders(0)).adding[0];
    [destination, BrokerId(1), BrokerId(2)].into_iter().for_each(|broker| sim.world().kafka.stop(broker));
    sim
}

#[test]
fn a_move_that_can_be_neither_cancelled_nor_redirected_is_named_after_the_stall_deadline() {
    let mut sim = with_a_move_that_cannot_be_cancelled(cluster(4));
    sim.within(3 * MINUTE, "it says so", |sim| sim.says(Reason::MoveStalled));
    assert!(sim.status().activity.message.contains("orders-0") && sim.notices.iter().any(|notice| notice.warning));
    assert_eq!(sim.state(&orders(0)).isr, ids(&[0]));
    ids(&[1, 2, 3]).into_iter().for_each(|broker| sim.world().kafka.start(broker));
    sim.drains(2);
}

#[test]
fn a_move_that_cannot_be_cancelled_keeps_no_other_work_from_being_done() {
    let mut kafka = cluster(7);
    kafka.create_topic(dealt("clicks", 2, 1, 2 * GIB, &[6]));
    let mut sim = with_a_move_that_cannot_be_cancelled(kafka);
    sim.change(|settings| _ = settings.rules.drain.insert(BrokerId(6)));
    sim.within(20 * MINUTE, "the other drain ends", |sim| {
        assert!(sim.state(&orders(0)).isr.contains(&BrokerId(0)));
        sim.replicas_on(6) == 0
    });
    sim.pass(10 * MINUTE);
    assert!(sim.state(&orders(0)).isr.len() > 1 || sim.says(Reason::MoveStalled), "{:?}", sim.status().activity);
}

/// Every copy has stalled twice in a plan that balances.
fn with_a_partition_set_aside() -> (Sim, PartitionId) {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 3, 2, 20 * MIB, &[0, 1]));
    (0..3).for_each(|number| kafka.data_mut(&orders(number)).stuck = true);
    let rules = balancing(&[Goal::Replicas]).rules;
    let mut sim = start(kafka, Settings { rules, ..healing_after_a_minute(1) });
    sim.until_it_says(Reason::PartitionsSetAside);
    sim.pass(HOUR);
    (0..3).for_each(|number| sim.world().kafka.data_mut(&orders(number)).stuck = false);
    let id = (0..3).map(orders).find(|id| sim.tells(&id.to_string())).expect("it is named");
    (sim, id)
}

#[test]
fn a_partition_that_is_set_aside_is_still_demoted() {
    let (mut sim, id) = with_a_partition_set_aside();
    let leader = sim.state(&id).leader.unwrap();
    sim.change(|settings| settings.rules.demote = [leader].into());
    sim.within(MINUTE, "it has another leader", |sim| sim.state(&id).leader != Some(leader));
}

#[test]
fn a_partition_that_is_set_aside_is_tried_again_by_a_later_repair_or_drain() {
    for is_lost in [true, false] {
        let (mut sim, id) = with_a_partition_set_aside();
        let follower = sim.state(&id).replicas[1];
        match is_lost {
            true => sim.world().kafka.kill(follower),
            false => sim.change(|settings| settings.rules.drain = [follower].into()),
        }
        sim.within(10 * MINUTE, "it leaves the broker", |sim| !sim.state(&id).replicas.contains(&follower));
    }
}

#[test]
fn a_broker_that_only_we_cannot_reach_is_named_and_never_rebuilt() {
    let mut sim = start(lopsided(), healing_after_a_minute(1));
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.set_reachable(BrokerId(1), false);
    sim.holds_for(HOUR);
    assert!(sim.plans().is_empty() && sim.tells("reach") && sim.tells("roker 1"), "{:?}", sim.status());
}
