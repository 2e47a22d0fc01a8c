//! The operator dies, loses the API server, or meets a rival.

use super::*;

#[test]
fn a_crash_after_any_write_is_survived_with_nothing_copied_twice() {
    for writes in 1.. {
        let mut kafka = cluster(4);
        kafka.create_topic(dealt("orders", 3, 3, 20 * MIB, &[0, 1, 2]));
        let mut sim = start(kafka, draining(&[2]));
        sim.world().tracing = false;
        sim.world().processes[0].writes_to_live = Some(writes);
        sim.drains(2);
        let outcome = (sim.cancels(), sim.copied().round(), sim.phases());
        assert_eq!(outcome, (0, mib(60), vec![(Kind::Drain, Phase::Completed)]), "after write {writes}");
        assert_eq!(sim.status().bytes_moved, Bytes(60 * MIB), "after write {writes}");
        if sim.world().processes[0].life == 0 {
            return assert!(writes > 20, "only {writes} writes");
        }
    }
}

#[test]
fn a_second_replica_takes_over_from_one_that_has_lost_the_api_server() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.add_replica(0);
    sim.pass(10 * SECOND);
    assert_eq!(sim.last_passes[1].as_ref().unwrap().status.activity.reason, Reason::OtherActor);
    sim.world().cut_off(0, HOUR);
    sim.within(10 * MINUTE, "the drain ends", |sim| sim.replicas_on(2) == 0);
    sim.settles();
    assert_eq!((sim.copied().round(), sim.phases()), (mib(1200), vec![(Kind::Drain, Phase::Completed)]));
}

#[test]
fn a_replica_that_wakes_up_without_its_lease_leaves_the_plans_record_alone() {
    for seed in 0..40 {
        let mut kafka = cluster(4);
        kafka.create_topic(dealt("orders", 3, 3, MIB, &[0, 1, 2]));
        let mut sim = Sim::new(World { tracing: false, ..World::new(kafka, Dice::new(seed)) }, draining(&[2]));
        sim.add_replica(0);
        sim.world().mishaps.freeze = 0.2;
        sim.run(MINUTE, |sim| sim.world().processes[0].cut_off_until > Duration::ZERO);
        sim.world().mishaps.freeze = 0.0;
        sim.pass(3 * MINUTE);
        let ran: Vec<_> = sim.phases().into_iter().filter(|(_, phase)| *phase != Phase::Replaced).collect();
        assert_eq!(ran, [(Kind::Drain, Phase::Completed)], "seed {seed}");
    }
}

#[test]
fn of_two_policies_for_one_cluster_one_acts_and_the_other_says_who() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.add_policy(draining(&[1]));
    sim.drains(2);
    let activity = &sim.last_passes[1].as_ref().unwrap().status.activity;
    assert!(activity.reason == Reason::OtherActor && activity.message.contains("policy-0"), "{activity:?}");
    assert_eq!(sim.replicas_on(1), 6);
}

#[test]
fn a_policy_that_takes_the_cluster_over_settles_what_the_other_left() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.add_policy(draining(&[]));
    sim.crash(0, 100 * HOUR);
    sim.until("the moves end", |sim| sim.moving().is_empty() && sim.last_status().is_some_and(|it| it.settled));
    sim.pass(MINUTE);
    sim.world().judge_configs();
    sim.keeps_the_rules();
}

#[test]
fn observe_takes_no_lease_and_writes_nothing() {
    let mut sim = start(lopsided(), Settings { mode: Mode::Observe, ..draining(&[2]) });
    sim.until_it_says(Reason::Advising);
    sim.pass(10 * MINUTE);
    let world = sim.world();
    assert!(world.api.lease.is_none() && world.api.journal.is_none() && world.writes.is_empty());
}
