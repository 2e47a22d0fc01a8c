//! Windows, the day's budget, and load that comes and goes.

use jiff::{
    civil::{Weekday, time},
    tz::TimeZone,
};

use super::*;
use crate::model::settings::Window;

fn window(days: &[Weekday], start: i8, end: i8, max: Option<u64>) -> Window {
    let throttle = max.map(|max| Throttle::up_to(Rate(mib(max))));
    Window { days: days.to_vec(), start: time(start, 0, 0, 0), end: time(end, 0, 0, 0), throttle }
}

fn in_berlin(at: &str, kafka: Kafka, mut settings: Settings, windows: Vec<Window>) -> Sim {
    (settings.execution.windows, settings.execution.time_zone) = (windows, TimeZone::get("Europe/Berlin").unwrap());
    settings.interval = 5 * MINUTE;
    let sim = start(kafka, settings);
    sim.world().epoch = at.parse().unwrap();
    sim
}

/// When it first submits something, to the minute.
fn first_submission(sim: &mut Sim) -> String {
    sim.within(48 * HOUR, "something is submitted", |sim| !sim.submitted().is_empty());
    sim.world().timestamp().strftime("%FT%H:%MZ").to_string()
}

#[test]
fn a_window_opens_at_its_local_time_across_midnight_and_daylight_saving() {
    let saturday_night = || vec![window(&[Weekday::Saturday], 22, 6, None)];
    let cases = [
        // Sunday's first hours belong to Saturday's window.
        ("2026-03-07T23:30:00Z", saturday_night(), "2026-03-07T23:30Z"),
        ("2026-03-07T04:00:00Z", saturday_night(), "2026-03-07T21:00Z"),
        // The clocks go forward: 06:00 comes at 04:00 in UTC, and 02:00 never comes.
        ("2026-03-29T04:10:00Z", vec![window(&[], 22, 6, None)], "2026-03-29T20:00Z"),
        ("2026-03-28T22:02:00Z", vec![window(&[], 2, 5, None)], "2026-03-29T01:00Z"),
        // The clocks go back: 06:00 comes at 05:00 in UTC.
        ("2026-10-25T04:30:00Z", saturday_night(), "2026-10-25T04:30Z"),
        ("2026-10-24T22:02:00Z", vec![window(&[], 4, 6, None)], "2026-10-25T03:00Z"),
    ];
    for (at, windows, expected) in cases {
        assert_eq!(first_submission(&mut in_berlin(at, lopsided(), draining(&[2]), windows)), expected, "from {at}");
    }
}

#[test]
fn a_copy_runs_at_one_windows_rate_and_then_the_next_ones_and_ends_after_both_shut() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 3, 3, GIB, &[0, 1, 2]));
    let short = Window { end: time(0, 1, 0, 0), ..window(&[], 0, 0, Some(16)) };
    let mut sim = in_berlin("2026-03-02T22:59:00Z", kafka, draining(&[2]), vec![window(&[], 18, 0, Some(4)), short]);
    sim.pass(30 * SECOND);
    assert_near(sim.speed_to(3), mib(4));
    sim.pass(MINUTE);
    assert_near(sim.speed_to(3), mib(16));
    sim.holds_for(20 * MINUTE);
    assert!(sim.says(Reason::OutsideWindow) && sim.moving().is_empty());
    assert_eq!((sim.replicas_on(2), sim.cancels(), sim.rate_on(3, RateKey::Follower)), (1, 0, None));
}

#[test]
fn an_urgent_drain_and_a_demotion_ignore_windows() {
    let mut settings = draining(&[2]);
    (settings.urgent_drain, settings.rules.demote) = ([BrokerId(2)].into(), [BrokerId(0)].into());
    let mut sim = in_berlin("2026-03-02T12:00:00Z", lopsided(), settings, vec![window(&[], 22, 6, None)]);
    sim.drains(2);
    assert!(sim.layout().values().all(|(_, leader)| *leader != Some(BrokerId(0))));
}

#[test]
fn the_days_budget_holds_through_a_restart_and_is_new_at_local_midnight() {
    let mut settings = draining(&[2]);
    settings.execution.max_bytes_per_day = Some(Bytes(700 * MIB));
    let mut sim = in_berlin("2026-03-02T22:30:00Z", lopsided(), settings, Vec::new());
    sim.until("the budget is spent", |sim| sim.says(Reason::BudgetSpent) && sim.moving().is_empty());
    sim.crash(0, SECOND);
    sim.holds_for(30 * MINUTE - sim.now() - SECOND);
    assert_near(sim.copied(), mib(600));
    sim.within(15 * MINUTE, "the drain ends", |sim| sim.replicas_on(2) == 0);
}

#[test]
fn the_days_budget_holds_though_the_journal_is_deleted_between_two_plans() {
    let mut settings = draining(&[2]);
    settings.execution.max_bytes_per_day = Some(Bytes(1300 * MIB));
    let mut sim = start(lopsided(), settings);
    sim.drains(2);
    sim.world().delete_journal();
    sim.change(|settings| settings.rules.drain = [BrokerId(3)].into());
    sim.holds_for(10 * MINUTE);
    assert!(sim.says(Reason::BudgetSpent), "{:?}", sim.status().activity);
}

#[test]
fn a_copy_that_kafka_never_took_is_not_charged_to_the_budget() {
    for error in [ClusterError::Denied, ClusterError::NotNow, ClusterError::Unreachable] {
        let mut settings = draining(&[2]);
        settings.execution.max_bytes_per_day = Some(Bytes(1300 * MIB));
        settings.execution.stall_deadline = Settings::default().execution.stall_deadline;
        let mut sim = start(lopsided(), settings);
        sim.world().refuses =
            Box::new(move |write| matches!(write, Write::Reassign { .. }).then(|| error("no".into())));
        assert!(!sim.run(10 * MINUTE, |sim| sim.says(Reason::BudgetSpent)), "{:?}", error("no".into()));
        sim.refuse(|_| false);
        sim.drains(2);
    }
}

/// Brokers 1 and 2 are drained, and only 2 urgently. Its one large partition leaves a slot free for long.
fn two_drains() -> (Kafka, Settings) {
    let mut kafka = cluster(4);
    let mut topic = dealt("orders", 8, 1, 100 * MIB, &[1, 2]);
    topic.partitions[1].1 = 4 * GIB;
    kafka.create_topic(topic);
    (kafka, Settings { urgent_drain: [BrokerId(2)].into(), ..draining(&[1, 2]) })
}

#[test]
fn an_urgent_drain_takes_no_other_drain_out_of_its_window() {
    let (kafka, settings) = two_drains();
    let mut sim = in_berlin("2026-03-02T12:00:00Z", kafka, settings, vec![window(&[], 22, 6, None)]);
    sim.pass(HOUR);
    assert_eq!((sim.replicas_on(1), sim.replicas_on(2)), (4, 0));
    sim.within(12 * HOUR, "the night comes", |sim| sim.replicas_on(1) == 0);
}

#[test]
fn an_urgent_drain_goes_first_and_lifts_the_budget_for_no_other() {
    let (kafka, mut settings) = two_drains();
    settings.execution.max_bytes_per_day = Some(Bytes(250 * MIB));
    let mut sim = start(kafka, settings);
    sim.pass(HOUR);
    assert!(sim.submitted()[..4].iter().all(|(id, _)| id.partition % 2 == 1), "{:?}", sim.submitted());
    assert!(sim.replicas_on(2) == 0 && sim.replicas_on(1) >= 2 && sim.says(Reason::BudgetSpent));
}

#[test]
fn draining_a_broker_that_is_down_is_a_repair_that_waits_for_no_window() {
    let mut sim = in_berlin("2026-03-02T12:00:00Z", lopsided(), balancing(&[]), vec![window(&[], 22, 6, None)]);
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.kill(BrokerId(1));
    sim.pass(10 * MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(1)].into());
    sim.drains(1);
    assert_eq!(sim.phases(), [(Kind::Repair, Phase::Completed)]);
}

#[test]
fn a_drain_that_becomes_urgent_keeps_its_plan_and_its_approval() {
    let settings = Settings { mode: Mode::Manual, ..draining(&[2]) };
    let mut sim = in_berlin("2026-03-02T12:00:00Z", lopsided(), settings, vec![window(&[], 22, 6, None)]);
    sim.until("a plan waits", |sim| !sim.plans().is_empty());
    sim.ask(0, APPROVE);
    sim.holds_for(10 * MINUTE);
    sim.change(|settings| settings.urgent_drain = [BrokerId(2)].into());
    sim.drains(2);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Completed)]);
}

/// An hour of a day with a swell at noon, a nightly job on one topic, and 10% of noise on every partition.
fn live_an_hour(sim: &mut Sim, shift: impl Fn(&PartitionId) -> f64) {
    {
        let world = &mut *sim.world();
        let (now, hour) = (world.now(), (world.now().as_secs() / 3600 + 12) % 24);
        for id in world.kafka.partitions() {
            let base = match (&*id.topic, hour) {
                ("nightly", 2..4) => 6.0,
                ("nightly", _) => 0.01,
                _ => (0.3 + 0.1 * f64::from(id.partition % 5)) * (1.0 - 0.5 * (hour as f64 / 3.82).cos()),
            };
            let writes = mib(1) * base * shift(&id) * world.dice.between(0.9, 1.1);
            world.kafka.data_mut(&id).flow.set(now, writes, 2.0 * writes);
        }
    }
    sim.pass(HOUR);
}

#[test]
fn a_week_of_daily_cycles_copies_nothing_after_the_first_day_and_a_lasting_shift_is_mended() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 24, 2, 200 * MIB, &[0, 1, 2, 0, 1, 3]));
    kafka.create_topic(dealt("nightly", 2, 2, 200 * MIB, &[0, 1]));
    let metrics = Some(MetricsSettings::default());
    let mut sim = start(kafka, Settings { mode: Mode::Auto, interval: 5 * MINUTE, metrics, ..Settings::default() });
    sim.world().tracing = false;
    sim.world().prometheus.new = true;
    (0..24).for_each(|_| live_an_hour(&mut sim, |_| 1.0));
    let first_day = sim.copied();
    assert!(first_day > 0.0);
    (24..7 * 24).for_each(|_| live_an_hour(&mut sim, |_| 1.0));
    assert_eq!(sim.copied(), first_day, "{:?}", sim.phases());
    assert!(!sim.status().activity.reason.needs_person(), "{:?}", sim.status().activity);

    let layout = sim.layout();
    let shift =
        |id: &PartitionId| if layout[id].0.contains(&BrokerId(3)) && &*id.topic == "orders" { 2.5 } else { 1.0 };
    (0..48).for_each(|_| live_an_hour(&mut sim, shift));
    let mut loads = [0.0; 4];
    for (id, (replicas, _)) in sim.layout() {
        let writes = sim.world().kafka.data(&id).flow.mean(48 * HOUR + 168 * HOUR, 24 * HOUR).bytes_in_per_sec;
        replicas.iter().for_each(|broker| loads[broker.0 as usize] += writes.0);
    }
    let share = loads.iter().sum::<f64>() / 4.0;
    assert!(sim.copied() > first_day && loads.iter().all(|load| (load / share - 1.0).abs() <= 0.15), "{loads:?}");
}
