//! The report of the worst losses, and the order of followers.

use super::*;
use crate::model::plan::{Purpose, WorstLoss};

fn with_failover() -> Rules {
    Rules { failover: true, ..Rules::default() }
}

/// Four brokers lead six partitions each, and each has one heir.
fn one_heir_each(partition: impl Fn(&[i32]) -> Partition) -> Snapshot {
    cluster("----", (0..24).map(|n| partition(&[n % 4, (n + 1) % 4, (n + 2) % 4])))
}

fn most_leaders_after_a_loss(snapshot: &Snapshot, is_lost: impl Fn(BrokerId, BrokerId) -> bool) -> usize {
    let ids = || snapshot.brokers.iter().map(|broker| broker.id);
    let led = |lost, survivor| {
        let leaders = snapshot.partitions().map(|(_, it)| it.replicas.iter().find(|&&id| !is_lost(lost, id)));
        leaders.filter(|leader| *leader == Some(&survivor)).count()
    };
    ids().flat_map(|lost| ids().map(move |survivor| (lost, survivor))).map(|(a, b)| led(a, b)).max().unwrap()
}

#[test]
fn every_plan_names_the_worst_loss_of_a_broker_and_of_a_rack() {
    let partitions = [busy(&[0, 2], 1, 1.0, 5.0), busy(&[1, 2], 1, 1.0, 2.0), busy(&[3, 1], 1, 1.0, 2.0)];
    let (plan, _) = balance(&cluster("aabb", partitions), &only(&[]));
    let (failover, mib) = (plan.failover.unwrap(), MIB as f64);
    assert_eq!((failover.goal, &failover.before), (Goal::NetworkOut, &failover.after));
    // Without broker 1, the others send 6, 2 and 2. Without rack a, they send 7 and 2.
    let WorstLoss { lost, survivor, load, percent_above_mean } = failover.after.broker.unwrap();
    assert_eq!((lost, survivor, load, percent_above_mean.round()), (BrokerId(1), BrokerId(0), 6.0 * mib, 80.0));
    let WorstLoss { lost, survivor, load, percent_above_mean } = failover.after.rack.unwrap();
    assert_eq!((&*lost, survivor, load, percent_above_mean.round()), ("a", BrokerId(2), 7.0 * mib, 56.0));
}

#[test]
fn followers_are_reordered_only_for_the_goal_and_no_more_than_needed() {
    for snapshot in [one_heir_each(|it| sized(it, 2)), one_heir_each(|it| busy(it, 2, 0.0, 1.0))] {
        assert_eq!(balance(&snapshot, &Rules::default()).0.moves, []);
        assert!(judged(&snapshot, &with_failover()).goals.iter().any(|it| it.goal == Goal::Failover && it.triggered));
        let (plan, after) = run(&snapshot, &with_failover(), &request(Kind::Leadership));
        assert!(plan.moves.iter().all(|step| step.serves == Purpose::Goal(Goal::Failover) && !step.copies()));
        assert_eq!((plan.moves.len(), plan.cost.leader_changes), (12, 0));
        assert_eq!(most_leaders_after_a_loss(&after, |lost, id| lost == id), 9);
        let failover = plan.failover.unwrap();
        assert_eq!([failover.before, failover.after].map(|it| it.broker.unwrap().percent_above_mean), [50.0, 12.5]);
        assert!(plan.goals.iter().all(|goal| goal.met));
        assert_eq!(balance(&after, &with_failover()).0.moves, []);
    }
}

#[test]
fn the_loss_of_a_rack_is_spread_too() {
    // No single broker has more than one partition to hand over, but a whole rack hands all to one broker.
    let led = [[0, 3, 4], [1, 3, 4], [2, 3, 4], [3, 4, 0], [4, 3, 1]];
    let (snapshot, rack) = (cluster("aaabc", led.map(|it| sized(&it, 1))), |id: BrokerId| id.0.max(2));
    let (_, after) = balance(&snapshot, &Rules { failover: true, ..only(&[]) });
    assert_eq!([&snapshot, &after].map(|it| most_leaders_after_a_loss(it, |lost, id| rack(lost) == rack(id))), [4, 3]);
}

#[test]
fn no_follower_is_promoted_that_should_not_lead_and_no_topic_reordered_that_should_stay() {
    let snapshot = one_heir_each(|it| sized(it, 2));
    let ordering = Rules { failover: true, ..only(&[]) };
    assert_eq!(balance(&snapshot, &Rules { excluded_topics: patterns("t"), ..ordering.clone() }).0.moves, []);
    assert_eq!(run(&snapshot, &ordering, &request(Kind::Drain)).0.moves, []);
    let (plan, _) = balance(&snapshot, &Rules { exclude: ids(&[2]), ..ordering.clone() });
    assert!(!plan.moves.is_empty() && plan.moves.iter().all(|step| step.to[1] != BrokerId(2)));
    let behind = one_heir_each(|it| Partition { isr: Some(ids(&it[..2])), ..sized(it, 2) });
    assert_eq!(balance(&behind, &ordering).0.moves, []);
}
