//! Why a goal or rule stays unmet and what would help.

use super::{
    constraints::{Blocked, Forced},
    layout::Layout,
    obstacle::{Obstacle, obstacle},
    problem::{Part, Problem},
    uneven::cure_for_size,
};
use crate::{
    load::{
        GoalLoad,
        brokers::BrokerLoads,
        copy::outruns,
        demand::{DISK, MEASURES},
        disk::Volume,
    },
    model::{
        ids::{PartitionId, counted, named, some_of},
        plan::{Kind, Purpose},
        rules::{Goal, Rules},
        snapshot::{Broker, Snapshot, Topic},
        topic_config::CONSTRAINTS,
    },
};

const OUT_OF_SYNC: &str = "replicas that are out of sync";

/// What stands in the way of a rule, and the cure.
pub fn blocked(purpose: Purpose, cause: Blocked, partitions: &[PartitionId]) -> String {
    let what = match purpose {
        Purpose::Repair => "be rebuilt",
        Purpose::Demote => "be led by a broker that is not demoted",
        Purpose::Drain => "leave the draining brokers",
        Purpose::Rack => "be spread over more racks",
        Purpose::Placement => "be moved as the placement rules ask",
        Purpose::ReplicationFactor => "get the wanted replication factor",
        Purpose::Limit | Purpose::Release | Purpose::PreferredLeader | Purpose::Reassignment | Purpose::Goal(_) => {
            "be moved"
        }
    };
    let why = match cause {
        Blocked::Pinned => "the topic is pinned. Take it out of topics.pinned".to_owned(),
        Blocked::Fixed(why) => why.to_string(),
        Blocked::Constraints => format!(
            "the topic's {CONSTRAINTS} keep each replica in its rack, which is unknown or has no other broker that can \
             take one. Add a broker to that rack"
        ),
        Blocked::Racks => "that would leave it in fewer racks, since no other broker of the rack can take a replica. \
                           Add a broker to that rack, or bring back one that is down, excluded or cordoned"
            .to_owned(),
        Blocked::TooFewBrokers => "too few brokers can take a replica for its replication factor. Add a broker, or \
                                   lower the replication factor"
            .to_owned(),
        Blocked::Limit(goal) => {
            format!(
                "no layout was found that keeps its new broker within the {goal} limit. Add capacity, or raise the limit"
            )
        }
        Blocked::Budget => "the plan's byte budget does not cover it. A later plan will".to_owned(),
        Blocked::NoSuccessor => {
            "no other replica is in sync and free to lead. Wait for one, or add a replica".to_owned()
        }
        Blocked::OutOfSync => "a replica that should stay is out of sync. Wait for it to catch up".to_owned(),
        Blocked::MinIsr => {
            "a copy would lower min.insync.replicas for the topic's partitions that have more replicas. \
                            Give all its partitions one replication factor"
                .to_owned()
        }
    };
    format!("{} cannot {what}: {why}.", some_of(partitions))
}

/// The reasons that can be given for a layout, while the problem is at hand.
#[derive(Default)]
pub struct Reasons {
    pub rules: Vec<String>,
    obstacles: Vec<(Goal, Obstacle)>,
    /// Rules that keep some partitions where they are.
    restraints: Vec<&'static str>,
}

impl Reasons {
    pub fn new(problem: &Problem, layout: &Layout, forced: &Forced, unmet: &[Goal]) -> Self {
        let rules = forced.blocked.iter().map(|(&(purpose, cause), ids)| blocked(purpose, cause, ids)).collect();
        if unmet.is_empty() {
            return Self { rules, ..Self::default() };
        }
        let too_fast = |part: &Part| outruns(part.source, problem.request.throttle).is_some();
        let weakens = |part: &Part| problem.rules_of(part).copy_weakens_siblings(part.source);
        let is_behind = |part: &Part| {
            let replicas = problem.topic_of(part).without_observers(part.replicas as usize);
            problem.originals(part)[..replicas].iter().any(|it| !it.in_sync && problem.member(it.broker).up)
        };
        let restraints = [
            (
                problem.topics.iter().any(|it| !it.balanced && !it.diskless && !it.keeps_places),
                "excluded or pinned topics",
            ),
            (problem.topics.iter().any(|topic| topic.diskless), "diskless topics"),
            (problem.topics.iter().any(|topic| topic.keeps_places), CONSTRAINTS),
            (problem.topics.iter().any(|topic| topic.is_placed()), "the placement rules"),
            (problem.parts.iter().any(|part| part.spread.racks > 1), "the rack rule"),
            (problem.parts.iter().any(too_fast), "a throttle too low for the busiest partitions"),
            (problem.parts.iter().any(weakens), "partitions with fewer replicas than the rest of their topic"),
            (problem.members.iter().any(|member| member.may_gain() && member.largest_fit == 0.0), "full disks"),
            (problem.parts.iter().any(is_behind), OUT_OF_SYNC),
        ];
        Self {
            rules,
            obstacles: unmet.iter().filter_map(|&goal| Some((goal, obstacle(problem, layout, goal)?))).collect(),
            restraints: restraints.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect(),
        }
    }

    /// `budget_binds` says that a plan with no byte budget could go further.
    pub fn unmet(
        &self,
        snapshot: &Snapshot,
        after: &BrokerLoads,
        kind: Kind,
        load: &GoalLoad,
        budget_binds: bool,
    ) -> String {
        let goal = load.goal;
        let obstacle = self.obstacles.iter().find(|(other, _)| *other == goal).map(|(_, obstacle)| obstacle);
        let copies = !snapshot.topics.iter().all(Topic::moves_freely);
        let only_leads = kind == Kind::Leadership && copies;
        let why = match obstacle {
            Some(obstacle) if !only_leads || matches!(obstacle, Obstacle::Hot { .. }) => {
                explain(snapshot, goal, obstacle)
            }
            _ if only_leads => "changes of leader alone cannot do more. Replicas would have to move".into(),
            _ if budget_binds && copies => {
                "the plan's byte budget does not cover more. The next plan goes on from here".into()
            }
            _ => {
                let worst = load.worst.map_or_else(|| "every broker".into(), |broker| format!("broker {broker}"));
                let within = match self.restraints.as_slice() {
                    [] => String::new(),
                    rules => format!(", given {}", rules.join(" and ")),
                };
                let cure = match after.oversized.last() {
                    _ if self.restraints.contains(&OUT_OF_SYNC) && goal.follows_leaders() => {
                        "Plan again once those replicas have caught up".to_owned()
                    }
                    Some(it) => format!("{} leaves the other partitions too few brokers to choose from", it.partition),
                    None => "More and smaller partitions would help, or a wider tolerancePercent".to_owned(),
                };
                let cost = if copies { "bytes" } else { "moves" };
                format!("no layout was found that brings {worst} into the band and is worth its {cost}{within}. {cure}")
            }
        };
        format!("Cannot improve {goal} further: {why}.")
    }
}

fn explain(snapshot: &Snapshot, goal: Goal, obstacle: &Obstacle) -> String {
    match *obstacle {
        Obstacle::Hot { ref partition, load, high } => format!(
            "{partition} alone is {}, and a broker's band ends at {}. {}",
            goal.format(load),
            goal.format(high),
            cure_for_size(snapshot, goal, partition)
        ),
        Obstacle::OutOfSync { broker, partitions } => format!(
            "broker {broker} is out of sync in {}, which it cannot lead. Wait for it to catch up, or find out why it \
             does not",
            counted(partitions, "partition")
        ),
        Obstacle::Fixed { broker, load, high } => format!(
            "broker {broker} has {} that may not move, and its band ends at {}. Those partitions are excluded, pinned, \
             offline, moving, skipped after repeated failures, written faster than the throttle could copy them, or \
             have fewer replicas than their siblings and their min.insync.replicas",
            goal.format(load),
            goal.format(high)
        ),
        Obstacle::Closed { broker } => {
            format!(
                "broker {broker} can gain nothing, since all its log dirs are cordoned, drained or failed. Open one, or drain it"
            )
        }
        Obstacle::Limit { broker } => {
            format!("the fair share of broker {broker} is past its hard limit. Add capacity, or raise the limit")
        }
    }
}

/// For each hard limit that stays broken, and for a cluster that is too small.
pub fn limits(after: &BrokerLoads, kind: Kind) -> Vec<String> {
    let mut advice = Vec::new();
    for (measure, goal) in MEASURES.into_iter().enumerate() {
        let rows = || after.members.iter().zip(&after.loads).filter(|(member, _)| member.up);
        let over: Vec<_> =
            rows().filter(|(member, load)| load[measure] > member.limit[measure]).map(|row| row.0.id).collect();
        if over.is_empty() || !(kind.balances() || (kind == Kind::Repair && measure == DISK)) {
            continue;
        }
        let (mut load, mut limit, mut brokers) = (0.0, 0.0, 0.0);
        for (member, amount) in rows().filter(|(member, _)| !member.excluded) {
            load += amount[measure];
            if member.takes_part() {
                (limit, brokers) = (limit + member.limit[measure], brokers + 1.0);
            }
        }
        let cure = if load > limit && limit > 0.0 {
            let more = ((load - limit) * brokers / limit).ceil();
            let (load, limit) = (goal.format(load), goal.format(limit));
            format!("the cluster has {load} and room for {limit}. Add {} of the present size", counted(more, "broker"))
        } else {
            "the rules, the budget and the room on other brokers let no more of its load leave. Add a broker to its \
             rack, or raise the limit"
                .to_owned()
        };
        advice.push(format!("Broker {} stays past its {goal} limit: {cure}.", some_of(over)));
    }
    advice
}

/// For file systems that stay past the disk limit in `snapshot`, which is a forecast.
pub fn full_volumes(snapshot: &Snapshot, rules: &Rules) -> Option<String> {
    let is_full = |broker: &&Broker| Volume::all_of(broker, &rules.limits).iter().any(Volume::is_over_limit);
    let full: Vec<_> = snapshot.live_brokers().filter(is_full).map(|broker| broker.id).collect();
    (!full.is_empty()).then(|| {
        format!(
            "A log dir of {} stays past its disk limit: no more of its replicas can leave, or it holds other \
             files. Free or add space there.",
            named(&full)
        )
    })
}
