//! Partitions that may not be copied, or only for some causes, and rules that cannot be met.

use super::*;
use crate::{
    load::unmet::unmet_rules,
    model::{
        ids::PartitionId,
        plan::{Move, Purpose},
        rules::{BrokerSet, ForTopics, Placement},
        snapshot::{Moving, Storage},
    },
    planner::check::{Flaw, Violation},
};

fn all_partitions(snapshot: &Snapshot) -> std::collections::BTreeSet<PartitionId> {
    snapshot.partitions().map(|(topic, partition)| PartitionId::new(&topic.name, partition.partition)).collect()
}

fn setting_aside(snapshot: &Snapshot, kind: Kind) -> PlanRequest {
    PlanRequest { set_aside: all_partitions(snapshot), ..request(kind) }
}

/// Broker 0 is the preferred leader of all, and broker 1 leads the last.
fn led_by_one_broker() -> Snapshot {
    let displaced = Partition { leader: Some(BrokerId(1)), ..sized(&[0, 1], 2) };
    cluster("----", (0..5).map(|_| sized(&[0, 1], 2)).chain([displaced]))
}

#[track_caller]
fn assert_flaw(verdict: Result<(), Violation>, flaw: Flaw) {
    assert!(matches!(verdict, Err(Violation::Move(_, found)) if found == flaw), "{verdict:?}");
}

#[test]
fn a_partition_that_is_set_aside_gets_no_copy_and_its_leadership_still_moves() {
    let snapshot = led_by_one_broker();
    let demoting = Rules { demote: ids(&[0]), ..Rules::default() };
    let (_, after) = run(&snapshot, &demoting, &setting_aside(&snapshot, Kind::Demote));
    assert_eq!(loads(&after, Goal::Leaders), [0.0, 6.0, 0.0, 0.0]);

    let (plan, _) = run(&snapshot, &only(&[]), &setting_aside(&snapshot, Kind::Leadership));
    assert_eq!(plan.moves.iter().map(|step| step.serves).collect::<Vec<_>>(), [Purpose::PreferredLeader]);

    let (plan, after) = run(&snapshot, &Rules::default(), &setting_aside(&snapshot, Kind::Balance));
    assert_eq!((loads(&after, Goal::Leaders), plan.cost.replicas_to_copy), (vec![3.0, 3.0, 0.0, 0.0], 0));

    let (plan, _) = run(&snapshot, &draining(&[0]), &setting_aside(&snapshot, Kind::Drain));
    assert_eq!(plan.moves, []);
    assert_says(&plan.warnings, &["repeated failures", "t-0"]);

    let (copying, _) = run(&snapshot, &draining(&[0]), &request(Kind::Drain));
    assert_flaw(check(&snapshot, &draining(&[0]), &setting_aside(&snapshot, Kind::Drain), &copying), Flaw::SetAside);
}

#[test]
fn on_shared_storage_a_partition_that_is_set_aside_moves_only_for_a_demotion() {
    let mut snapshot = cluster("--", (0..4).map(|_| sized(&[0], 1)));
    snapshot.topics[0].storage = Storage::Shared;
    assert_eq!(run(&snapshot, &Rules::default(), &setting_aside(&snapshot, Kind::Balance)).0.moves, []);
    let demoting = Rules { demote: ids(&[0]), ..Rules::default() };
    let (_, after) = run(&snapshot, &demoting, &setting_aside(&snapshot, Kind::Demote));
    assert_eq!(loads(&after, Goal::Leaders), [0.0, 4.0]);
}

#[test]
fn a_partition_that_is_left_alone_gets_no_move_and_no_warning() {
    let mut snapshot = led_by_one_broker();
    snapshot.topics[0].partitions[0].moving = Some(Box::new(Moving { adding: ids(&[1]), removing: vec![] }));
    let demoting = Rules { demote: ids(&[0]), ..Rules::default() };
    for (kind, rules) in [(Kind::Drain, draining(&[0])), (Kind::Demote, demoting), (Kind::Balance, Rules::default())] {
        let leaving_alone = PlanRequest { left_alone: all_partitions(&snapshot), ..request(kind) };
        let (plan, _) = run(&snapshot, &rules, &leaving_alone);
        assert_eq!((plan.moves, plan.warnings), (vec![], vec![]));
        let (moving, _) = run(&snapshot, &rules, &request(kind));
        assert_flaw(check(&snapshot, &rules, &leaving_alone, &moving), Flaw::Untouchable);
    }
}

fn with_min_isr(mut snapshot: Snapshot, min_isr: u32) -> Snapshot {
    snapshot.topics[0].min_isr = Some(min_isr);
    snapshot
}

/// Broker 0 holds six partitions of one replica, whose sibling has three.
fn mixed_factors(min_isr: u32) -> Snapshot {
    with_min_isr(cluster("----", (0..6).map(|_| sized(&[0], 15)).chain([sized(&[1, 2, 3], 1)])), min_isr)
}

fn factor(value: u32) -> Rules {
    Rules { replication_factor: vec![ForTopics { topics: patterns("t"), value }], ..only(&[]) }
}

fn placed_on(brokers: &[i32]) -> Rules {
    let only = Some(BrokerSet { ids: ids(brokers), ..BrokerSet::default() });
    Rules {
        placement: vec![Placement {
            partitions: Default::default(),
            topics: patterns("t"),
            only,
            avoid: BrokerSet::default(),
        }],
        ..Rules::default()
    }
}

#[test]
fn a_copy_that_weakens_a_siblings_min_isr_is_not_made_for_balance_placement_or_a_count() {
    let mut few_replicas = only(&[]);
    few_replicas.limits.replicas = Some(4);
    for rules in [Rules::default(), placed_on(&[1, 2, 3]), few_replicas] {
        let (plan, _) = balance(&mixed_factors(2), &rules);
        assert!(plan.moves.iter().all(|step| step.from.len() > 1 || !step.copies()), "{:?}", plan.moves);
        let (copying, _) = balance(&mixed_factors(1), &rules);
        assert_flaw(check(&mixed_factors(2), &rules, &request(Kind::Balance), &copying), Flaw::MinIsr);
    }
    assert_says(&balance(&mixed_factors(2), &placed_on(&[1, 2, 3])).0.advice, &["t-0", "min.insync.replicas"]);
}

#[test]
fn a_drain_a_full_disk_and_a_new_factor_weaken_a_siblings_min_isr_and_say_so() {
    let mut full = mixed_factors(2);
    full.brokers[0].capacity.disk_bytes = Some(Bytes(100 * GIB));
    let cases = [
        (mixed_factors(2), draining(&[0]), Kind::Drain),
        (full, Rules::default(), Kind::Repair),
        (mixed_factors(2), factor(3), Kind::Balance),
        // The first to grow has more replicas than the second.
        (with_min_isr(cluster("---", [sized(&[0], 1), sized(&[1], 1)]), 2), factor(3), Kind::Balance),
    ];
    for (snapshot, rules, kind) in cases {
        let (plan, _) = run(&snapshot, &rules, &request(kind));
        assert!(plan.moves.iter().any(Move::copies));
        assert_says(&plan.warnings, &["fewer replicas in sync than usual", ": t."]);
    }
}

#[test]
fn a_plan_says_when_min_isr_is_lowered_for_a_move() {
    let about_min_isr = |min_isr| {
        let (plan, _) =
            balance(&with_min_isr(cluster("--", (0..4).map(|_| sized(&[0], 2))), min_isr), &Rules::default());
        assert_eq!(plan.moves.len(), 2);
        plan.warnings.into_iter().filter(|warning| warning.contains("min.insync.replicas")).collect::<Vec<_>>()
    };
    assert_eq!((about_min_isr(1).len(), about_min_isr(2).len()), (0, 1));
    assert_says(&about_min_isr(2), &["lowered during the move and then restored", ": t."]);
}

fn triples(racks: &str) -> Snapshot {
    cluster(racks, (0..4).map(|_| sized(&[0, 1, 2], 1)))
}

#[test]
fn a_rule_that_cannot_be_met_moves_nothing_and_names_the_cause() {
    let mut uneven = triples("-----");
    uneven.topics[0].partitions[0].replicas.truncate(1);
    let cases: [(_, _, &[&str]); 7] = [
        (triples("----"), factor(5), &["factor of 5", "only 4 brokers"]),
        (triples("---------"), factor(30), &["factor of 30", "only 9 brokers"]),
        (triples("-----"), Rules { exclude: ids(&[4]), ..factor(5) }, &["factor of 5", "only 4 brokers", "excluded"]),
        (with_min_isr(triples("----"), 2), factor(1), &["factor of 1", "min.insync.replicas of 2"]),
        (triples("----"), Rules { goals: [].into(), ..placed_on(&[3, 44, 2]) }, &["only 2 brokers", "no broker 44"]),
        (
            triples("----"),
            Rules { goals: [].into(), ..placed_on(&[3, 2]) },
            &["placement", "3 replicas", "only 2 brokers"],
        ),
        (uneven, Rules { goals: [].into(), ..placed_on(&[3, 4]) }, &["placement", "only 2 brokers"]),
    ];
    let mut failures = Vec::new();
    for (snapshot, rules, cause) in cases {
        let (plan, _) = balance(&snapshot, &rules);
        let is_named = plan.advice.iter().any(|line| cause.iter().all(|word| line.contains(word)));
        let keeps_brokers = |step: &Move| !step.copies() && step.from.len() == step.to.len();
        let is_reported = unmet_rules(&snapshot, &rules).len() == 1 && judged(&snapshot, &rules).misplaced > 0;
        if !plan.moves.iter().all(keeps_brokers) || !is_named || !is_reported {
            failures.push(format!("{cause:?}: {} moves, {:?}", plan.moves.len(), plan.advice));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_checker_refuses_a_step_towards_a_factor_that_cannot_be_met() {
    let snapshot = with_min_isr(triples("----"), 2);
    for (reachable, unreachable) in [(4, 5), (2, 1)] {
        let (plan, _) = balance(&snapshot, &factor(reachable));
        assert_flaw(check(&snapshot, &factor(unreachable), &request(Kind::Balance), &plan), Flaw::ReplicationFactor);
    }
}

#[test]
fn a_broker_that_is_down_makes_no_factor_unreachable() {
    let mut snapshot = cluster("----", [sized(&[0, 1], 1)]);
    snapshot.brokers[3].down = true;
    for wanted in [3, 4] {
        assert_eq!(balance(&snapshot, &factor(wanted)).0.moves[0].to, ids::<Vec<_>>(&[0, 1, 2]));
    }
}

#[test]
fn a_factor_that_cannot_be_met_blocks_no_drain() {
    let (_, after) = balance(&triples("----"), &Rules { drain: ids(&[0]), ..factor(5) });
    assert_eq!(loads(&after, Goal::Replicas), [0.0, 4.0, 4.0, 4.0]);
}

#[test]
fn a_drain_that_goes_part_of_the_way_to_a_lower_factor_keeps_racks_and_replicas_in_sync() {
    let one_behind = Partition { isr: Some(ids(&[0, 1, 3])), ..sized(&[0, 1, 2, 3], 1) };
    for snapshot in [cluster("-----", [one_behind]), cluster("cabac", [sized(&[0, 1, 2, 3], 1)])] {
        let (_, after) = run(&snapshot, &Rules { drain: ids(&[0]), ..factor(2) }, &request(Kind::Drain));
        assert_eq!(loads(&after, Goal::Replicas), [0.0, 1.0, 1.0, 1.0, 1.0]);
    }
}
