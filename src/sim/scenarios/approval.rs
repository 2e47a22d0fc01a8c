//! Work that needs a person's approval is not done by a plan that needs none.

use super::*;

fn asking_for_all_but(kind: Kind) -> Settings {
    Settings { mode: Mode::Manual, auto_approve: [kind].into(), ..balancing(&[Goal::Replicas]) }
}

#[test]
fn balancing_does_not_drain_a_broker_that_waits_behind_a_stuck_urgent_drain() {
    let mut kafka = cluster(5);
    kafka.create_topic(dealt("orders", 1, 1, 20 * MIB, &[0]));
    kafka.create_topic(dealt("clicks", 30, 1, 20 * MIB, &[1, 2, 2, 2, 2, 3, 2, 2, 2, 4]));
    kafka.data_mut(&orders(0)).stuck = true;
    let mut settings = asking_for_all_but(Kind::Balance);
    (settings.rules.drain, settings.urgent_drain) = ([BrokerId(0), BrokerId(1)].into(), [BrokerId(0)].into());
    settings.rules.max_bytes_per_plan = Some(Bytes(GIB));
    let mut sim = start(kafka, settings);
    for _ in 0..120 {
        let drains_first_broker = |plan: &PlanRecord| plan.kind == Kind::Drain && plan.origin.brokers.len() == 1;
        if let Some(last) = sim.plans().iter().rposition(drains_first_broker) {
            sim.ask(last, APPROVE);
        }
        sim.pass(15 * SECOND);
    }
    assert_eq!((sim.cancels(), sim.replicas_on(1)), (2, 3), "{:?}", sim.phases());
}

#[test]
fn a_fill_does_not_retry_a_demotion_that_has_failed() {
    let mut kafka = cluster(3);
    kafka.create_topic(dealt("orders", 12, 2, 20 * MIB, &[0, 1, 2]));
    let mut settings = asking_for_all_but(Kind::Fill);
    settings.rules.demote.insert(BrokerId(0));
    let mut sim = start(kafka, settings);
    sim.refuse(|write| matches!(write, Write::Reassign { .. }));
    sim.until_it_says(Reason::AwaitingApproval);
    sim.ask(0, APPROVE);
    sim.until("it has failed", |sim| sim.plans()[0].status.phase == Phase::Failed);
    sim.world().kafka.add_broker(BrokerId(3), None);
    sim.change(|settings| settings.interval = 10 * MINUTE);
    sim.until("there is another plan", |sim| sim.plans().len() > 1);
    assert_eq!(sim.plans()[1].kind, Kind::Demote);
}
