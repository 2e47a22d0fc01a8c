//! An operator's daily work: rules with a plan of their own, cancels, releases, and alarms.

use super::*;
use crate::model::rules::ForTopics;

fn manual(settings: Settings) -> Settings {
    Settings { mode: Mode::Manual, ..settings }
}

fn demote(sim: &mut Sim, brokers: &'static [i32]) {
    sim.change(|settings| settings.rules.demote = ids(brokers).into_iter().collect());
}

fn even() -> Kafka {
    let mut kafka = cluster(4);
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 12, 3, 200 * MIB, &[0, 1, 2, 3]) });
    kafka
}

#[test]
fn a_new_replication_factor_is_a_plan_of_its_own() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("clicks", 2, 2, 10 * MIB, &[0, 1, 2]));
    let mut settings = manual(balancing(&[Goal::Disk]));
    settings.rules.replication_factor.push(ForTopics { topics: patterns("clicks"), value: 3 });
    let mut sim = start(kafka, settings);
    sim.within(MINUTE, "both wait", |sim| {
        sim.phases() == [(Kind::Conform, Phase::Waiting), (Kind::Fill, Phase::Waiting)]
    });
    sim.ask(0, APPROVE);
    sim.until("it has run", |sim| sim.phases()[0].1 == Phase::Completed);
    assert!(sim.submitted().iter().all(|(id, _)| &*id.topic == "clicks"));
    assert_near(sim.copied(), mib(20));
}

#[test]
fn a_cancel_ends_the_copies_in_seconds_and_keeps_what_has_landed() {
    let mut sim = start(lopsided(), draining(&[0]));
    sim.until("some have landed", |sim| sim.replicas_on(0) == 4 && sim.speed_to(3) > 0.0);
    sim.ask(0, CANCEL);
    sim.within(2 * SECOND, "the copies end", |sim| sim.moving().is_empty());
    sim.within(18 * SECOND, "it ends", |sim| sim.phases() == [(Kind::Drain, Phase::Stopped)]);
    assert_eq!((sim.replicas_on(0), sim.replicas_on(3)), (4, 2));
    sim.pass(40 * SECOND);
    assert!(sim.says(Reason::CoolingDown) && sim.plans().len() == 1 && !sim.plans()[0].asked.cancel);
    assert_eq!(sim.rate_on(3, RateKey::Follower), None);
    sim.drains(0);
}

#[test]
fn a_cancelled_plan_can_be_rolled_back_and_so_can_a_cancelled_rollback() {
    let before = start(lopsided(), draining(&[])).layout();
    let mut sim = start(lopsided(), manual(balancing(&[Goal::Disk])));
    sim.until_it_says(Reason::AwaitingApproval);
    sim.ask(0, APPROVE);
    sim.until("two have landed", |sim| sim.plans()[0].status.progress.moves_done >= 2);
    sim.ask(0, Asked { rollback: true, ..CANCEL });
    sim.until("it goes back", |sim| sim.phases()[0].1 == Phase::RollingBack && !sim.moving().is_empty());
    sim.ask(0, Asked { rollback: true, ..CANCEL });
    sim.within(20 * SECOND, "that ends", |sim| sim.phases()[0].1 == Phase::Stopped && sim.moving().is_empty());
    sim.pass(MINUTE);
    assert_eq!((sim.phases()[0].1, sim.plans()[0].asked.clone()), (Phase::Stopped, Asked::default()));
    sim.ask(0, ROLL_BACK);
    sim.until("it is undone", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert_eq!(sim.layout(), before);
}

#[test]
fn a_waiting_plan_that_is_cancelled_is_not_made_again_until_asked_for() {
    let mut sim = start(lopsided(), Settings { cool_down: HOUR, ..manual(balancing(&[Goal::Disk])) });
    sim.until_it_says(Reason::AwaitingApproval);
    sim.ask(0, CANCEL);
    sim.pass(20 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Fill, Phase::Rejected)]);
    sim.change(|settings| settings.plan_now = Some("1".into()));
    sim.within(20 * SECOND, "it plans", |sim| sim.plans().len() > 1);
}

#[test]
fn planning_now_mends_a_skew_that_is_under_the_trigger_once() {
    let mut kafka = cluster(2);
    kafka.create_topic(dealt("orders", 100, 1, 20 * MIB, &[0, 1]));
    kafka.create_topic(dealt("clicks", 15, 1, 20 * MIB, &[0]));
    let mut sim = start(kafka, Settings { trigger_for: HOUR, ..balancing(&[Goal::Disk]) });
    sim.pass(5 * MINUTE);
    assert!(sim.says(Reason::Balanced) && sim.plans().is_empty());
    sim.change(|settings| settings.plan_now = Some("1".into()));
    sim.within(2 * MINUTE, "it has run", |sim| sim.phases() == [(Kind::Balance, Phase::Completed)]);
    sim.pass(5 * MINUTE);
    assert!(sim.plans().len() == 1 && !sim.status().plans_now);
}

#[test]
fn a_rolling_restart_ends_in_the_layout_that_it_began_with() {
    let mut settings = manual(balancing(&[Goal::Disk, Goal::Leaders]));
    settings.auto_approve.insert(Kind::Demote);
    let mut sim = start(even(), settings);
    let before = sim.layout();
    for broker in [&[0], &[1], &[2], &[3]] {
        demote(&mut sim, broker);
        sim.within(2 * MINUTE, "it leads nothing", |sim| sim.leads(broker[0]) == 0);
        sim.world().kafka.stop(BrokerId(broker[0]));
        // It is released too soon, and the operator restarts as well.
        demote(&mut sim, &[]);
        sim.pass(20 * SECOND);
        sim.crash(0, 5 * SECOND);
        sim.world().kafka.start(BrokerId(broker[0]));
        sim.within(3 * MINUTE, "it has its own back", |sim| sim.layout() == before);
    }
    sim.settles();
    assert!(sim.status().releasing.is_empty() && sim.copied() == 0.0);
}

#[test]
fn demotions_that_overlap_are_each_undone() {
    let mut sim = start(even(), balancing(&[]));
    let before = sim.layout();
    demote(&mut sim, &[0]);
    sim.until("one leads nothing", |sim| sim.leads(0) == 0);
    demote(&mut sim, &[0, 1]);
    sim.until("nor does the other", |sim| sim.leads(1) == 0);
    demote(&mut sim, &[1]);
    sim.until("the first is back", |sim| sim.leads(0) >= 3 && sim.status().releasing.is_empty());
    assert_eq!(sim.leads(1), 0);
    demote(&mut sim, &[]);
    sim.until("both are", |sim| sim.layout() == before);
}

#[test]
fn a_release_does_not_cost_a_running_drain_its_approval() {
    let mut kafka = even();
    kafka.add_broker(BrokerId(4), None);
    kafka.create_topic(dealt("clicks", 4, 2, MIB, &[0, 1]));
    let mut settings = manual(balancing(&[]));
    settings.auto_approve.insert(Kind::Demote);
    settings.rules.demote.insert(BrokerId(0));
    let mut sim = start(kafka, settings);
    sim.until("it leads nothing", |sim| sim.leads(0) == 0);
    sim.change(|settings| settings.rules.drain = [BrokerId(3)].into());
    sim.until_it_says(Reason::AwaitingApproval);
    sim.ask(1, APPROVE);
    sim.until("it copies", |sim| !sim.moving().is_empty());
    demote(&mut sim, &[]);
    sim.within(20 * SECOND, "it leads again", |sim| sim.leads(0) >= 2);
    sim.drains(3);
    assert_eq!(sim.plans().iter().filter(|plan| plan.kind == Kind::Drain).count(), 1);
}

#[test]
fn a_plan_that_copied_outlives_any_number_of_demotions_but_not_its_retention() {
    let mut sim = start(lopsided(), Settings { plan_retention: 3 * HOUR, ..balancing(&[Goal::Disk]) });
    sim.until("it has run", |sim| sim.phases().first() == Some(&(Kind::Fill, Phase::Completed)));
    for broker in [&[0][..], &[], &[1], &[], &[2], &[], &[0], &[]] {
        demote(&mut sim, broker);
        sim.pass(MINUTE);
    }
    let kept = |sim: &Sim| sim.world().api.plans_of(0).map(|stored| stored.record.kind).collect::<Vec<_>>();
    assert_eq!((kept(&sim)[0], kept(&sim).len()), (Kind::Fill, 6));
    sim.pass(3 * HOUR);
    assert!(!kept(&sim).contains(&Kind::Fill));
}

#[test]
fn a_dead_broker_and_a_repair_that_waits_raise_warnings() {
    let mut sim = start(even(), manual(healing_after_a_minute(1)));
    sim.pass(MINUTE);
    sim.world().kafka.stop(BrokerId(1));
    sim.within(MINUTE, "the status opens with it", |sim| {
        sim.status().problems.first().is_some_and(|it| it == "broker 1 is down")
    });
    assert_eq!(sim.warning("BrokerDown"), "broker 1 is down");
    sim.within(3 * MINUTE, "the repair is named", |sim| sim.status().urgent_work_waits == Some(Kind::Repair));
    assert!(sim.warning("UrgentWorkWaits").contains("waits for approval"));
    sim.ask(0, APPROVE);
    sim.within(10 * SECOND, "it no longer waits", |sim| sim.status().urgent_work_waits.is_none());
}

#[test]
fn throttles_that_another_tool_has_left_are_named_while_they_last() {
    let mut sim = start(even(), balancing(&[]));
    let rate =
        |value: Option<&str>| Write::Rate { broker: BrokerId(2), key: RateKey::Leader, value: value.map(Into::into) };
    sim.world().meddle(rate(Some("1024")));
    sim.within(6 * MINUTE, "it is named", |sim| sim.status().warnings.iter().any(|it| it.contains("set on broker 2")));
    sim.world().meddle(rate(None));
    sim.within(MINUTE, "it no longer is", |sim| sim.status().warnings.iter().all(|it| !it.contains("throttles")));
}
