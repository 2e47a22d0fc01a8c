//! Approval, `suspend`, deletion and rollback.

use super::*;
use crate::engine::RunMode;

#[test]
fn suspend_starts_nothing_and_still_looks_after_what_is_in_flight() {
    let mut kafka = lopsided();
    kafka.line_rate = mib(12);
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    sim.change(|settings| settings.suspend = true);
    sim.world().meddle(Write::List { topic: "orders".into(), key: ListKey::Follower, edit: ListEdit::Delete });
    sim.holds_for(5 * MINUTE);
    assert!(sim.says(Reason::Suspended));
    assert_eq!((sim.replicas_on(2), sim.cancels(), sim.rate_on(3, RateKey::Follower)), (4, 0, None));
    sim.change(|settings| settings.suspend = false);
    sim.drains(2);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Completed)]);
}

#[test]
fn deleting_a_policy_settles_its_moves_and_throttles_first() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.world().policies[0].run_mode = RunMode::WindDown;
    sim.until("it may stop", |sim| sim.status().settled);
    assert!(sim.moving().is_empty() && sim.replicas_on(2) >= 4);
    sim.world().judge_configs();
    sim.holds_for(5 * MINUTE);
}

#[test]
fn deleting_a_running_plan_settles_its_moves_and_throttles_first() {
    let mut sim = start(lopsided(), Settings { mode: Mode::Manual, ..draining(&[2]) });
    sim.until_it_says(Reason::AwaitingApproval);
    sim.ask(0, APPROVE);
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim.ask(0, Asked { delete: true, ..APPROVE });
    sim.until("the plan is let go", |sim| sim.world().api.plans[0].removed);
    assert!(sim.moving().is_empty() && sim.replicas_on(2) >= 4);
    sim.world().judge_configs();
    sim.holds_for(5 * MINUTE);
}

#[test]
fn auto_approve_runs_only_the_kinds_that_it_names() {
    let mut settings = Settings { mode: Mode::Manual, auto_approve: [Kind::Demote].into(), ..draining(&[2]) };
    settings.rules.demote.insert(BrokerId(0));
    let mut sim = start(lopsided(), settings);
    sim.until_it_says(Reason::AwaitingApproval);
    sim.holds_for(10 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Demote, Phase::Completed), (Kind::Drain, Phase::Waiting)]);

    // Approval is latched: taking the name away again stops nothing.
    let name = sim.plans()[1].name.clone();
    sim.change(|settings| settings.approved_plan = Some(name.clone()));
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim.change(|settings| settings.approved_plan = None);
    sim.drains(2);
    assert_eq!(sim.plans().len(), 2);
}

#[test]
fn a_plan_that_is_not_approved_in_time_is_replaced_and_cannot_be_started() {
    let mut sim = start(lopsided(), Settings { mode: Mode::Manual, plan_ttl: 10 * MINUTE, ..draining(&[2]) });
    sim.pass(9 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Waiting)]);
    sim.pass(2 * MINUTE);
    sim.ask(0, APPROVE);
    sim.holds_for(MINUTE);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Replaced), (Kind::Drain, Phase::Waiting)]);
}

/// With leaders and orders that a cancel alone would not bring back.
fn to_be_rolled_back() -> (Sim, Layout) {
    let mut kafka = cluster(5);
    kafka.create_topic(dealt("orders", 9, 3, 200 * MIB, &[2, 1, 0]));
    let sim = start(kafka, balancing(&[Goal::Replicas, Goal::Leaders]));
    let before = sim.layout();
    (sim, before)
}

#[test]
fn rolling_back_a_running_plan_restores_replicas_order_and_leaders_until_resumed() {
    let (mut sim, before) = to_be_rolled_back();
    sim.until("some are done and some run", |sim| sim.copied() > mib(900) && !sim.moving().is_empty());
    sim.ask(0, ROLL_BACK);
    sim.settles();
    assert_eq!((sim.layout(), sim.plans()[0].status.phase), (before, Phase::RolledBack));
    assert!(sim.cancels() > 0);
    sim.holds_for(30 * MINUTE);
    assert!(sim.says(Reason::RolledBack));
    sim.change(|settings| settings.resume = Some("1".into()));
    sim.until("it balances again", |sim| sim.replicas_on(4) > 0);
}

#[test]
fn a_rollback_restores_a_demoted_brokers_replicas_and_leaves_it_no_leader() {
    let (mut sim, before) = to_be_rolled_back();
    sim.settles();
    sim.change(|settings| _ = settings.rules.demote.insert(BrokerId(2)));
    sim.until("it is demoted", |sim| sim.phases().last() == Some(&(Kind::Demote, Phase::Completed)));
    sim.ask(0, ROLL_BACK);
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert_eq!((sim.replicas_on(2), sim.plans().len()), (before.len(), 2));
    assert!(sim.layout().values().all(|(_, leader)| *leader != Some(BrokerId(2))));
}

#[test]
fn rolling_back_a_finished_plan_goes_one_move_at_a_time_and_survives_a_crash() {
    let (mut sim, before) = to_be_rolled_back();
    sim.settles();
    let copied = sim.copied();
    sim.ask(0, ROLL_BACK);
    sim.until("it is on its way back", |sim| sim.copied() > copied + mib(300));
    sim.crash(0, SECOND);
    sim.until("it is rolled back", |sim| {
        assert!(sim.moving().len() <= 1);
        sim.phases()[0].1 == Phase::RolledBack
    });
    sim.settles();
    assert_eq!(sim.layout(), before);
}

#[test]
fn a_rollback_waits_for_a_broker_that_is_down() {
    let (mut sim, before) = to_be_rolled_back();
    sim.settles();
    sim.world().kafka.stop(BrokerId(1));
    sim.ask(0, ROLL_BACK);
    sim.pass(MINUTE);
    assert_eq!(sim.phases()[0].1, Phase::RollingBack);
    sim.world().kafka.start(BrokerId(1));
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert!(sim.layout().iter().all(|(id, (replicas, _))| *replicas == before[id].0));
}

#[test]
fn more_urgent_work_takes_over_at_the_next_batch() {
    let mut sim = in_mid_copy(lopsided(), balancing(&[Goal::Replicas]));
    sim.change(|settings| settings.rules.drain = [BrokerId(0)].into());
    sim.drains(0);
    assert_eq!(sim.phases()[0].1, Phase::Stopped);
    assert_eq!((sim.phases()[1], sim.cancels()), ((Kind::Drain, Phase::Completed), 0));
}

#[test]
fn a_partition_that_someone_keeps_moving_back_stops_routine_work() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("small", 1, 1, MIB, &[3]));
    let mut sim = start(kafka, balancing(&[Goal::Replicas]));
    let before = sim.layout();
    for _ in 0..4 {
        let made = sim.plans().len();
        sim.until("it acts or gives up", |sim| sim.plans().len() > made || sim.says(Reason::NotHelping));
        if sim.says(Reason::NotHelping) {
            assert!(sim.status().activity.message.contains("orders-"), "{:?}", sim.status().activity);
            return sim.holds_for(30 * MINUTE);
        }
        sim.settles();
        for (partition, (replicas, _)) in before.clone() {
            sim.world().meddle(reassignment(&partition, replicas));
        }
    }
    panic!("it fights for ever");
}

#[test]
fn plans_that_do_not_help_stop_routine_work() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 64, 1, MIB, &[0, 1, 2, 3]));
    let metrics = MetricsSettings { window: MINUTE, history: MINUTE, ..MetricsSettings::default() };
    let mut sim = start(kafka, Settings { metrics: Some(metrics), ..balancing(&[Goal::NetworkIn]) });
    // The load belongs to the broker, and stays there whichever partitions leave.
    sim.within(4 * HOUR, "it gives up", |sim| {
        let (layout, held) = (sim.layout(), [0, 1, 2, 3].map(|broker| sim.replicas_on(broker)));
        let kafka = &mut sim.world().kafka;
        for (id, (replicas, _)) in layout {
            let (owner, now) = (replicas[0].0 as usize, kafka.now);
            let total = if owner == 0 { mib(5) } else { mib(3) };
            kafka.data_mut(&id).flow.set(now, total / held[owner] as f64, 0.0);
        }
        sim.last_passes[0].as_ref().is_some_and(|pass| pass.status.activity.reason == Reason::NotHelping)
    });
    assert!(sim.plans().len() <= 4, "{:?}", sim.phases());
    let result = sim.plans()[0].status.results[0].clone();
    assert!(result.predicted_percent <= 10.0 && result.measured_percent > Some(15.0), "{result:?}");
    sim.holds_for(30 * MINUTE);
}
