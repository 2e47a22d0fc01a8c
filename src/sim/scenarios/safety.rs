//! Plans with risks, and the order of followers.

use super::*;
use crate::model::rules::ForTopics;

#[test]
fn a_plan_with_risks_waits_for_its_name_in_auto_and_under_auto_approve() {
    for mode in [Mode::Auto, Mode::Manual] {
        let mut settings = Settings { mode, auto_approve: [Kind::Fill, Kind::Balance].into(), ..balancing(&[]) };
        settings.rules.replication_factor = vec![ForTopics { topics: patterns("orders"), value: 2 }];
        let mut sim = start(lopsided(), settings);
        assert!(sim.until_it_says(Reason::AwaitingApproval).contains("falls from 3 to 2"));
        sim.holds_for(HOUR);
        let name = sim.plans()[0].name.clone();
        sim.change(|settings| settings.approved_plan = Some(name.clone()));
        sim.settles();
        assert!(sim.layout().values().all(|(replicas, _)| replicas.len() == 2));
    }
}

fn draining_a_zones_last_broker() -> Sim {
    let mut kafka = cluster(0);
    (0..).zip(["a", "b", "c", "a"]).for_each(|(id, rack)| kafka.add_broker(BrokerId(id), Some(rack)));
    kafka.create_topic(dealt("orders", 3, 3, 50 * MIB, &[0, 1, 2]));
    let mut sim = start(kafka, draining(&[2]));
    assert!(sim.until_it_says(Reason::AwaitingApproval).contains("2 racks instead of 3"));
    sim
}

#[test]
fn a_restart_gets_no_drain_past_its_approval_and_a_death_does() {
    let mut sim = draining_a_zones_last_broker();
    sim.world().kafka.stop(BrokerId(2));
    sim.holds_for(MINUTE);
    sim.world().kafka.start(BrokerId(2));
    sim.holds_for(10 * MINUTE);
    sim.world().kafka.stop(BrokerId(2));
    sim.until("the dead broker is rebuilt", |sim| sim.replicas_on(2) == 0);
}

#[test]
fn a_waiting_plan_that_lists_no_risk_and_has_one_is_replaced() {
    let mut sim = draining_a_zones_last_broker();
    sim.world().api.plans[0].plan.risks.clear();
    sim.crash(0, SECOND);
    sim.holds_for(10 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Replaced), (Kind::Drain, Phase::Waiting)]);
}

#[test]
fn a_drain_that_loses_a_zone_waits_and_holds_up_no_demotion() {
    let mut sim = draining_a_zones_last_broker();
    sim.change(|settings| settings.rules.demote = [BrokerId(0)].into());
    sim.until("broker 0 leads nothing", |sim| sim.leads(0) == 0);
    sim.pass(10 * MINUTE);
    assert_eq!(sim.replicas_on(2), 3);
    let waiting = sim.plans().iter().position(|plan| plan.status.phase == Phase::Waiting).unwrap();
    sim.ask(waiting, APPROVE);
    sim.drains(2);
}

#[test]
fn followers_are_ordered_once_with_no_copy_and_no_change_of_leader() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 24, 3, 50 * MIB, &[0, 1, 2, 3]));
    let mut settings = balancing(&[Goal::Leaders]);
    settings.rules.failover = true;
    let mut sim = start(kafka, settings);
    let leaders = |sim: &Sim| sim.layout().into_values().map(|(_, leader)| leader).collect::<Vec<_>>();
    let before = leaders(&sim);
    sim.settles();
    sim.holds_for(HOUR);
    assert_eq!((leaders(&sim), sim.copied(), sim.phases()), (before, 0.0, vec![(Kind::Leadership, Phase::Completed)]));
    let heirs = sim.layout().into_values().filter(|(replicas, _)| replicas[..2] == ids(&[0, 1])).count();
    assert!(heirs == 3 && sim.says(Reason::Balanced));
}
