//! No throttle or move is left behind by a write that lands late, a deleted journal or policy, or a second actor.

use super::*;
use crate::{engine::RunMode, sim::writes::LATEST_LANDING};

fn one_partition() -> Kafka {
    let mut kafka = cluster(5);
    kafka.create_topic(dealt("orders", 1, 3, 200 * MIB, &[0, 1, 2]));
    kafka
}

fn with_a_late_move() -> Sim {
    let mut sim = start(one_partition(), draining(&[2]));
    sim.world().delays_once = Some((|write| matches!(write, Write::Reassign { .. }), LATEST_LANDING));
    sim.until("the move is sent", |sim| !sim.world().late_writes.is_empty());
    sim
}

#[test]
fn a_move_that_lands_a_minute_late_is_ours_and_throttled_through_a_change_of_holder() {
    for changes_holder in [false, true] {
        let mut sim = with_a_late_move();
        if changes_holder {
            sim.add_replica(0);
            sim.crash(0, HOUR);
        }
        sim.until("it lands", |sim| sim.world().late_writes.is_empty());
        assert_eq!(sim.submitted().len(), 1, "it is sent only once");
        assert_near(sim.speed_to(3) + sim.speed_to(4), mib(10));
        sim.drains(2);
        assert_eq!((sim.copied().round(), sim.phases()), (mib(200), vec![(Kind::Drain, Phase::Completed)]));
    }
}

#[test]
fn the_destination_of_a_move_that_may_yet_land_is_not_called_drained() {
    let mut sim = with_a_late_move();
    let Write::Reassign { replicas, .. } = sim.world().late_writes[0].write.clone() else { panic!("it is a move") };
    let destination = replicas.into_iter().find(|broker| broker.0 > 2).unwrap();
    sim.change(|settings| settings.rules.drain = [destination].into());
    sim.until("it lands", |sim| {
        assert!(!sim.status().settled && !sim.says(Reason::Balanced), "{:?}", sim.status().activity);
        sim.world().late_writes.is_empty()
    });
    assert_near(sim.speed_to(destination.0), mib(10));
    sim.drains(destination.0);
}

#[test]
fn a_config_that_lands_a_minute_late_is_not_left_behind() {
    let late: [Matcher; 2] = [|write| matches!(write, Write::List { .. }), |write| matches!(write, Write::Rate { .. })];
    for matcher in late {
        let mut sim = start(one_partition(), draining(&[2]));
        sim.world().delays_once = Some((matcher, LATEST_LANDING));
        sim.until("it is sent", |sim| !sim.world().late_writes.is_empty());
        sim.change(|settings| settings.rules.drain.clear());
        sim.pass(5 * MINUTE);
        sim.settles();
    }
}

#[test]
fn an_entry_that_its_owner_has_removed_does_not_come_back_by_a_late_write_of_ours() {
    let list = |edit| Write::List { topic: "orders".into(), key: ListKey::Leader, edit };
    let mut kafka = one_partition();
    kafka.apply(&list(ListEdit::Set("0:0".into()))).unwrap();
    let mut sim = start(kafka, draining(&[2]));
    sim.world().delays_once = Some((|write| matches!(write, Write::List { key: ListKey::Leader, .. }), LATEST_LANDING));
    sim.until("the drain ends", |sim| sim.replicas_on(2) == 0);
    sim.pass(10 * SECOND);
    sim.world().meddle(list(ListEdit::Delete));
    sim.settles();
    assert_eq!(sim.world().kafka.head().topics["orders"].lists, BTreeMap::new());
}

#[test]
fn a_deleted_journal_is_written_again_and_the_plan_goes_on() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.world().delete_journal();
    sim.drains(2);
    assert_eq!((sim.copied().round(), sim.phases()), (mib(1200), vec![(Kind::Drain, Phase::Completed)]));
    assert!(sim.notices.iter().any(|notice| notice.reason == "JournalRestored"), "{:?}", sim.notices);
}

#[test]
fn a_lost_journal_gives_a_warning_that_names_the_throttles_and_the_cure() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.crash(0, SECOND);
    sim.world().delete_journal();
    sim.world().judge.journal_was_lost = true;
    sim.until("the drain ends", |sim| sim.replicas_on(2) == 0);
    assert!(sim.layout().values().all(|(replicas, _)| replicas.len() == 3));
    let message = sim.warning("JournalLost");
    assert!(
        ["topic orders", "broker 3", "evenkeel throttles --remove"].iter().all(|words| message.contains(words)),
        "{message}"
    );
}

/// The policy is deleted, and its moves have ended, while broker 2 is down with a rate of ours.
fn deleted_with_a_rate_on_a_dead_broker() -> Sim {
    let mut settings = draining(&[2]);
    settings.execution.stall_deadline = 10 * MINUTE;
    let mut sim = in_mid_copy(lopsided(), settings);
    sim.world().kafka.kill(BrokerId(2));
    sim.world().policies[0].run_mode = RunMode::WindDown;
    sim.until("the moves end", |sim| sim.moving().is_empty());
    sim.pass(3 * MINUTE);
    assert!(sim.rate_on(2, RateKey::Leader).is_some() && sim.status().needs_finalizer, "{:?}", sim.status());
    sim
}

#[test]
fn deleting_a_policy_waits_for_a_broker_that_is_down_with_our_rate() {
    let mut sim = deleted_with_a_rate_on_a_dead_broker();
    sim.world().kafka.start(BrokerId(2));
    sim.until("it may go", |sim| !sim.status().needs_finalizer);
    sim.settles();
    assert_eq!(sim.rate_on(2, RateKey::Leader), None);
}

#[test]
fn deleting_a_policy_gives_up_on_a_dead_broker_and_says_what_is_left() {
    let mut sim = deleted_with_a_rate_on_a_dead_broker();
    sim.within(10 * MINUTE, "it may go", |sim| !sim.status().needs_finalizer);
    let message = sim.warning("ConfigNotRestored");
    let named = ["roker 2", RateKey::Leader.config_name(), "kafka-configs"];
    assert!(named.iter().all(|words| message.contains(words)), "{message}");
}

/// Each has a journal and a Lease of its own, as two runs of `apply` have. The one Kafka is handed back and forth.
#[test]
fn of_two_actors_with_the_same_drain_neither_unthrottles_the_others_copies() {
    const TICK: Duration = Duration::from_millis(100);
    for head_start in [0, 1, 3, 6, 10, 15] {
        println!("the first is {head_start} ticks ahead");
        let mut kafka = lopsided();
        kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, SECOND / 2));
        let mut actors = [start(kafka, draining(&[2])), start(lopsided(), draining(&[2]))];
        actors[1].crash(0, head_start * TICK);
        for _ in 0..6000 {
            let until = actors[0].now() + TICK;
            for turn in 0..2 {
                actors[turn].step(until);
                std::mem::swap(&mut actors[0].world().kafka, &mut actors[1].world().kafka);
            }
            assert!(actors[0].speed_to(3) <= mib(10) + 1.0, "a copy is unthrottled at {:?}", actors[0].now());
        }
        assert_eq!(actors[0].replicas_on(2), 0);
        for plan in actors.iter().flat_map(Sim::plans) {
            assert!(plan.status.phase != Phase::Completed || plan.status.progress.moves_done > 0, "{plan:?}");
        }
    }
}

#[test]
fn a_star_or_a_rate_that_its_owner_has_removed_does_not_come_back_by_a_late_write_of_ours() {
    let list = |edit| Write::List { topic: "orders".into(), key: ListKey::Leader, edit };
    let rate =
        |value: Option<&str>| Write::Rate { broker: BrokerId(0), key: RateKey::Leader, value: value.map(Into::into) };
    let cases: [(Write, Matcher, Write); 2] = [
        (
            list(ListEdit::Set("*".into())),
            |it| matches!(it, Write::List { key: ListKey::Leader, .. }),
            list(ListEdit::Delete),
        ),
        (
            rate(Some("99999999")),
            |it| matches!(it, Write::Rate { value: Some(it), .. } if it == "99999999"),
            rate(None),
        ),
    ];
    for (theirs, late, removal) in cases {
        let mut kafka = one_partition();
        kafka.apply(&theirs).unwrap();
        let mut sim = start(kafka, draining(&[2]));
        sim.world().delays_once = Some((late, LATEST_LANDING));
        sim.until("the drain ends", |sim| sim.replicas_on(2) == 0 && !sim.world().late_writes.is_empty());
        sim.pass(10 * SECOND);
        sim.world().meddle(removal);
        sim.settles();
        assert_eq!(sim.world().kafka.head().topics["orders"].lists, BTreeMap::new());
        assert_eq!(sim.rate_on(0, RateKey::Leader), None);
    }
}
