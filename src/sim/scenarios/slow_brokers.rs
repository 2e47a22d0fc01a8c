//! A broker that is far slower than its peers is named, and demoted if the policy says so.

use super::*;

fn five_brokers(demotes: bool, goals: &[Goal]) -> Sim {
    let mut kafka = cluster(5);
    kafka.create_topic(dealt("orders", 20, 3, 10 * MIB, &[0, 1, 2, 3, 4]));
    let mut settings = balancing(goals);
    settings.slow_brokers.demotes = demotes;
    start(written_at(kafka, mib(1)), settings)
}

fn slow_down(sim: &Sim, brokers: &[i32]) {
    sim.world().kafka.sends_late = ids(brokers).into_iter().map(|broker| (broker, SECOND)).collect();
}

fn named(sim: &Sim) -> Vec<(i32, bool)> {
    sim.last_status().iter().flat_map(|it| &it.slow_brokers).map(|slow| (slow.broker.0, slow.demoted)).collect()
}

#[test]
fn it_is_named_once_that_has_lasted_and_nothing_moves_by_default() {
    let mut sim = five_brokers(false, &[Goal::Leaders]);
    slow_down(&sim, &[1]);
    sim.pass(4 * MINUTE);
    assert_eq!(named(&sim), []);
    sim.holds_for(10 * MINUTE);
    assert_eq!((named(&sim), sim.leads(1)), (vec![(1, false)], 4));
    assert!(sim.warning("SlowBroker").starts_with("broker 1 is slow: replication takes 1000 ms"));
}

#[test]
fn one_is_demoted_at_a_time_across_a_restart_and_leads_again_when_it_recovers() {
    let mut sim = five_brokers(true, &[Goal::Leaders, Goal::NetworkOut, Goal::Replicas]);
    slow_down(&sim, &[1, 3]);
    sim.within(7 * MINUTE, "one leads nothing", |sim| sim.leads(1) == 0);
    sim.crash(0, SECOND);
    sim.pass(70 * MINUTE);
    assert_eq!((named(&sim), sim.leads(1)), (vec![(1, true), (3, false)], 0));
    slow_down(&sim, &[]);
    sim.within(15 * MINUTE, "both lead again", |sim| named(sim).is_empty() && sim.leads(1) >= 3 && sim.leads(3) >= 3);
    assert_eq!(sim.copied(), 0.0);
}

#[test]
fn a_relapse_doubles_the_wait_for_its_recovery() {
    let mut sim = five_brokers(true, &[Goal::Leaders]);
    let waits = [(); 2].map(|()| {
        slow_down(&sim, &[1]);
        sim.until("it leads nothing", |sim| sim.leads(1) == 0);
        slow_down(&sim, &[]);
        let since = sim.now();
        sim.until("it leads again", |sim| sim.leads(1) > 0);
        sim.now() - since
    });
    assert!(waits[0] < 8 * MINUTE && waits[1] >= 10 * MINUTE, "{waits:?}");
}

#[test]
fn a_slowness_that_all_share_names_nobody() {
    let mut sim = five_brokers(true, &[Goal::Leaders]);
    slow_down(&sim, &[0, 1, 2, 3, 4]);
    sim.holds_for(20 * MINUTE);
    assert_eq!(named(&sim), []);
}

#[test]
fn an_overloaded_broker_is_no_slow_one() {
    let mut sim = five_brokers(true, &[Goal::NetworkOut]);
    sim.change(|settings| (settings.mode, settings.metrics) = (Mode::Manual, Some(MetricsSettings::default())));
    [1, 6, 11, 16].into_iter().for_each(|partition| sim.write_at(&orders(partition), mib(5)));
    slow_down(&sim, &[1]);
    sim.pass(20 * MINUTE);
    assert_eq!(named(&sim), []);
}

#[test]
fn a_waiting_drain_keeps_its_place_and_a_persons_demotion_comes_first() {
    let mut sim = five_brokers(true, &[Goal::Leaders]);
    sim.change(|settings| (settings.mode, settings.auto_approve) = (Mode::Manual, [Kind::Demote].into()));
    sim.change(|settings| _ = settings.rules.drain.insert(BrokerId(4)));
    slow_down(&sim, &[1]);
    sim.until("it is demoted", |sim| named(sim) == [(1, true)] && sim.plans().iter().any(|it| it.kind == Kind::Demote));
    assert!(
        sim.plans().iter().all(|plan| !plan.status.message.contains("rules have changed") || plan.kind != Kind::Drain)
    );
    sim.change(|settings| _ = settings.rules.demote.insert(BrokerId(2)));
    sim.within(MINUTE, "it is only named", |sim| named(sim) == [(1, false)]);
}
