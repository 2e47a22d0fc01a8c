//! A quota, an admission policy or a webhook keeps a new plan from being stored.

use super::*;

#[test]
fn moves_in_flight_are_looked_after_while_the_api_server_refuses_a_new_plan() {
    let mut kafka = lopsided();
    kafka.line_rate = mib(12);
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    sim.world().api.refuses_plans = Some(Kind::Demote);
    sim.change(|settings| _ = settings.rules.demote.insert(BrokerId(0)));
    sim.pass(2 * SECOND);
    ListKey::ALL.into_iter().for_each(|key| sim.world().meddle(list(key, ListEdit::Delete)));
    sim.within(5 * SECOND, "the throttle is back", |sim| sim.speed_to(3) <= mib(10) + 1.0);
    sim.pass(10 * SECOND);
    assert!(sim.plans().len() == 1 && sim.mentions("exceeded quota") && sim.mentions("is put back"));
    sim.world().api.refuses_plans = None;
    sim.until("the demotion is done", |sim| sim.leads(0) == 0);
}

fn refused(settings: Settings) -> Sim {
    let sim = start(lopsided(), settings);
    sim.world().api.refuses_plans = Some(Kind::Drain);
    sim
}

#[test]
fn a_lasting_refusal_is_told_of_once_and_its_status_is_steady() {
    let mut sim = refused(draining(&[2]));
    assert!(sim.until_it_says(Reason::WriteRefused).contains("exceeded quota"));
    assert!(!sim.run(5 * MINUTE, |sim| !sim.says(Reason::WriteRefused)), "{:?}", sim.status().activity);
    assert_eq!(sim.notices.iter().filter(|notice| notice.reason == "PlanRefused").count(), 1);
    let tries = sim.world().api.refusals;
    assert!((10..20).contains(&tries), "{tries} tries");
    sim.world().api.refuses_plans = None;
    sim.within(40 * SECOND, "it is made", |sim| sim.plans().len() == 1);
}

#[test]
fn one_failure_costs_a_second_or_two_and_alarms_nobody() {
    let mut sim = refused(draining(&[2]));
    sim.until("it is refused", |sim| sim.world().api.refusals == 1);
    sim.world().api.refuses_plans = None;
    sim.within(3 * SECOND, "it is made", |sim| {
        assert!(!sim.says(Reason::WriteRefused));
        sim.plans().len() == 1
    });
    assert!(sim.notices.iter().all(|notice| !notice.warning), "{:?}", sim.notices);
}

#[test]
fn a_refused_drain_is_not_done_unapproved_by_a_fill() {
    let mut settings = Settings { mode: Mode::Manual, auto_approve: [Kind::Fill].into(), ..balancing(&[Goal::Disk]) };
    settings.rules.drain.insert(BrokerId(2));
    let mut sim = refused(settings);
    sim.pass(10 * MINUTE);
    assert!(sim.plans().is_empty() && sim.replicas_on(2) == 6, "{:?}", sim.phases());
    sim.world().api.refuses_plans = None;
    sim.until_it_says(Reason::AwaitingApproval);
}

#[test]
fn it_is_tried_again_on_time_while_another_plan_awaits_approval() {
    let mut settings = Settings { mode: Mode::Manual, auto_approve: [Kind::Demote].into(), ..draining(&[2]) };
    settings.interval = Settings::default().interval;
    let mut sim = start(lopsided(), settings);
    sim.until_it_says(Reason::AwaitingApproval);
    sim.world().api.refuses_plans = Some(Kind::Demote);
    sim.change(|settings| _ = settings.rules.demote.insert(BrokerId(0)));
    sim.within(10 * SECOND, "it has been tried four times", |sim| sim.world().api.refusals == 4);
}
