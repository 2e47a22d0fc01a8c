//! What a plan says of data that it leaves less safe, and what it pays between zones.

use super::*;
use crate::{model::rules::ForTopics, planner::check::Violation};

#[test]
fn a_drain_that_loses_a_zone_says_so_and_the_checker_insists() {
    let (snapshot, rules) = (cluster("abcab", [sized(&[0, 1, 2], 8), sized(&[2, 3, 4], 8)]), draining(&[2]));
    let (mut plan, _) = balance(&snapshot, &rules);
    assert_eq!(plan.risks.len(), 1);
    assert_says(&plan.risks, &["t-0", "t-1", "in 2 racks instead of 3", "leaving c"]);
    plan.risks.clear();
    assert_eq!(check(&snapshot, &rules, &request(Kind::Balance), &plan), Err(Violation::Risks));
    assert_eq!(balance(&snapshot, &draining(&[0])).0.risks, [""; 0]);
}

#[test]
fn a_lower_replication_factor_is_a_risk_and_a_higher_one_is_none() {
    let factor = |value| Rules { replication_factor: vec![ForTopics { topics: patterns("t"), value }], ..only(&[]) };
    let snapshot = cluster("----", [sized(&[0, 1, 2], 1)]);
    assert_says(&balance(&snapshot, &factor(2)).0.risks, &["replication factor of t", "from 3 to 2"]);
    assert_eq!(balance(&snapshot, &factor(4)).0.risks, [""; 0]);
}

#[test]
fn more_replicas_in_one_rack_are_a_risk() {
    let (plan, _) = balance(&cluster("aabba", [sized(&[0, 1, 2, 3], 1)]), &draining(&[3]));
    assert_says(&plan.risks, &["loss of one rack", "t-0 with 1 replica instead of 2"]);
}

#[test]
fn rebuilding_a_dead_replica_in_another_zone_is_no_risk() {
    let mut snapshot = cluster("abca", [Partition { isr: Some(ids(&[0, 1])), ..sized(&[0, 1, 2], 1) }]);
    snapshot.brokers[2].down = true;
    let (plan, _) = run(&snapshot, &Rules::default(), &PlanRequest { lost: ids(&[2]), ..request(Kind::Repair) });
    assert_eq!((plan.moves.len(), plan.risks), (1, vec![]));
}

#[test]
fn with_a_price_on_zones_a_scale_out_copies_from_leaders_in_the_same_zone() {
    let partitions = (0..216).map(|n| {
        let mut replicas = [n % 3 * 3, n / 3 % 3 * 3 + 1, n / 9 % 3 * 3 + 2];
        replicas.rotate_left((n / 27 + n) as usize % 3);
        busy(&replicas, 10 + (n * 7 % 23) as u64, 0.2 + f64::from(n * 5 % 13) / 10.0, 1.0)
    });
    let snapshot = cluster("abcabcabcabc", partitions);
    let cost = |price| {
        let request = PlanRequest { price_per_gib_across_zones: price, ..request(Kind::Fill) };
        let (plan, _) = run(&snapshot, &Rules::default(), &request);
        assert!(plan.goals.iter().all(|goal| goal.met));
        (plan.cost.bytes_to_copy.0 as f64, plan.cost.bytes_across_zones.0 as f64)
    };
    let ((plain, _), (priced, across)) = (cost(None), cost(Some(0.02)));
    assert!(across <= 0.15 * priced && priced <= 1.05 * plain, "{across} of {priced}, against {plain}");
}

#[test]
fn a_broker_that_restarts_hides_no_lost_zone() {
    let mut snapshot = cluster("abca", [Partition { isr: Some(ids(&[1, 2])), ..sized(&[1, 0, 2], 1) }]);
    snapshot.brokers[0].down = true;
    let risks = |snapshot: &Snapshot| run(snapshot, &draining(&[2]), &request(Kind::Drain)).0.risks;
    assert_says(&risks(&snapshot), &["in 2 racks instead of 3"]);
    snapshot.brokers.remove(0);
    assert_says(&risks(&snapshot), &["t-0 may end in fewer racks"]);
}

#[test]
fn a_lower_factor_puts_no_risk_into_a_repair_or_a_fill() {
    let mut rules = only(&[Goal::Replicas]);
    rules.replication_factor = vec![ForTopics { topics: patterns("t"), value: 2 }];
    let mut snapshot = cluster("----", (0..8).map(|_| sized(&[0, 1, 2], 1)));
    let (fill, _) = run(&snapshot, &rules, &request(Kind::Fill));
    assert!(!fill.moves.is_empty() && fill.risks.is_empty(), "{:?}", fill.risks);
    snapshot.brokers[2].down = true;
    snapshot.topics[0].partitions.iter_mut().for_each(|partition| partition.isr = Some(ids(&[0, 1])));
    let (repair, _) = run(&snapshot, &rules, &PlanRequest { lost: ids(&[2]), ..request(Kind::Repair) });
    assert_eq!((repair.moves.len(), repair.risks), (8, vec![]));
}
