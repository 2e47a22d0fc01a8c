//! Whether a plan may close, whether it helped, and when balancing stops for a person.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{gates::first_in, situation::Situation};
use crate::{
    load::Assessment,
    model::{
        ids::{PartitionId, PlanName, some_of},
        journal::Memory,
        plan::{BrokerOutcome, GoalOutcome, Kind, Move, Plan, Purpose},
        progress::GoalResult,
        rules::Rules,
        signals::{Signal, SignalState},
        status::{Activity, Reason},
        units::elapsed,
    },
};

const UNHELPFUL_IN_A_ROW: u32 = 3;
/// A smaller predicted gain, in points of skew, is lost in the noise.
const MEASURABLE_GAIN: f64 = 5.0;
/// The part of its predicted gain that a plan must bring.
const HELPFUL_SHARE: f64 = 0.25;
/// The load that a plan must bring into band, as a part of one broker's.
const WORTHWHILE_GAIN: f64 = 0.02;
const HOW_TO_RESUME: &str = "balancing waits until the annotation evenkeel.dev/resume gets a new value";

/// What a plan whose moves have ended still waits for. It closes all the same once the stall deadline has passed.
pub fn unsettled(situation: &Situation, plan: &Plan, since: Timestamp, signals: &[Signal]) -> Option<String> {
    let window = situation.settings.metrics.filter(|_| plan.needs_prometheus()).map(|metrics| metrics.window);
    let waited = elapsed(since, situation.now);
    if waited >= window.unwrap_or_default() + situation.settings.execution.stall_deadline {
        return None;
    }
    if window.is_some() && (situation.awaits_traffic() || !situation.has_traffic_since(since)) {
        return Some("the metrics window has yet to pass the last move".into());
    }
    if plan.kind.is_routine() && situation.facts.health.has_fault() {
        return Some(situation.facts.health.describe());
    }
    first_in(signals, SignalState::Breached).map(|signal| signal.message.clone())
}

pub fn results(plan: &Plan, measured: &Assessment) -> Vec<GoalResult> {
    let tenths = |percent: f64| (percent * 10.0).round() / 10.0;
    let results = plan.goals.iter().map(|outcome| {
        let load = measured.goals.iter().chain(&measured.ignored).find(|load| load.goal == outcome.goal);
        GoalResult {
            goal: outcome.goal,
            before_percent: tenths(outcome.skew_before_percent),
            predicted_percent: tenths(outcome.skew_after_percent),
            measured_percent: load.map(|load| tenths(load.skew_percent)),
            met: load.map(|load| load.in_band),
        }
    });
    results.collect()
}

pub fn describe(results: &[GoalResult]) -> String {
    let each = results.iter().map(|result| {
        let measured = result.measured_percent.map_or("unknown".to_owned(), |percent| format!("{percent:.0}%"));
        format!(
            "{} {:.0}% to {measured} (predicted {:.0}%)",
            result.goal, result.before_percent, result.predicted_percent
        )
    });
    each.collect::<Vec<_>>().join(", ")
}

/// Counts a routine plan that ran to its end, and halts when too many in a row have not helped.
pub fn count(memory: &mut Memory, results: &[GoalResult]) {
    let gains = results.iter().filter_map(|result| {
        let predicted = result.before_percent - result.predicted_percent;
        Some((predicted, result.before_percent - result.measured_percent?)).filter(|_| predicted >= MEASURABLE_GAIN)
    });
    match gains.map(|(predicted, measured)| measured >= predicted * HELPFUL_SHARE).max() {
        None => {}
        Some(true) => memory.unhelpful_plans = 0,
        Some(false) => memory.unhelpful_plans += 1,
    }
    if memory.unhelpful_plans >= UNHELPFUL_IN_A_ROW {
        let last = describe(results);
        let message = format!(
            "{UNHELPFUL_IN_A_ROW} plans in a row did not help (the last: {last}); check that the metrics describe \
             this cluster; {HOW_TO_RESUME}"
        );
        memory.halt = Some(Activity::new(Reason::NotHelping, message));
    }
}

pub fn halt_after_rollback(plan: &PlanName) -> Activity {
    Activity::new(Reason::RolledBack, format!("plan {plan} was rolled back; {HOW_TO_RESUME}"))
}

/// Whether a routine plan does enough for a goal that called for it. Noise would otherwise earn a trickle of plans
/// wherever a goal cannot be met.
pub fn is_worthwhile(plan: &Plan, calling: &Assessment, rules: &Rules) -> bool {
    // A small budget buys little on a large cluster, and the plans after it go on.
    let is_cut_short = rules.max_bytes_per_plan.is_some_and(|budget| plan.cost.bytes_to_copy.0 > budget.0 / 2);
    let called = |goal| plan.kind == Kind::Fill || calling.goals.iter().any(|load| load.goal == goal && load.triggered);
    let gains = |outcome: &GoalOutcome| {
        let excess = |broker: &BrokerOutcome, load: f64| (load - broker.high).max(broker.low - load).max(0.0);
        let gain: f64 = outcome.brokers.iter().map(|b| excess(b, b.before) - excess(b, b.after)).sum();
        let mean_band = outcome.brokers.iter().map(|broker| broker.high).sum::<f64>() / outcome.brokers.len() as f64;
        gain > 0.0 && (outcome.met || is_cut_short || gain >= mean_band * WORTHWHILE_GAIN)
    };
    let elects = |planned: &Move| planned.serves == Purpose::PreferredLeader;
    let for_a_rule = |planned: &Move| !matches!(planned.serves, Purpose::Goal(_)) && !elects(planned);
    // Leaders follow recent traffic, so a plan on lasting traffic that only changed leaders would be undone.
    let has_its_means = plan.kind != Kind::Balance || plan.moves.iter().any(Move::copies);
    plan.moves.iter().any(|planned| for_a_rule(planned) || plan.kind == Kind::Leadership && elects(planned))
        || has_its_means
            && !plan.moves.is_empty()
            && plan.goals.iter().any(|outcome| called(outcome.goal) && gains(outcome))
}

/// Whether a plan that only changes leaders brings every goal that leaders carry back inside its trigger.
pub fn leaders_suffice(plan: &Plan, rules: &Rules) -> bool {
    plan.goals.iter().filter(|outcome| outcome.goal.follows_leaders()).all(|outcome| {
        let trigger = rules.goals.get(&outcome.goal).map_or(0, |band| band.trigger_percent);
        outcome.met || outcome.skew_after_percent <= f64::from(trigger)
    })
}

/// Halts a plan that would redo what the last plan, or someone else, undid. One such copy is enough; leaders must do
/// it in bulk.
pub fn back_and_forth(earlier: &Plan, last: &Plan, next: &Plan) -> Option<Activity> {
    fn for_balance(plan: &Plan) -> BTreeMap<PartitionId, &Move> {
        let moves = plan.moves.iter().filter(|planned| matches!(planned.serves, Purpose::Goal(_)));
        moves.map(|planned| (planned.id(), planned)).collect()
    }
    let undoes = |second: &Move, first: &Move| match second.gained().next() {
        _ if second.dirs.is_some() => {
            second.dirs.as_ref().zip(first.dirs.as_ref()).is_some_and(|(a, b)| (a.broker, &a.to) == (b.broker, &b.from))
        }
        Some(_) => second.gained().any(|broker| first.from.contains(&broker)),
        None => second.to.first() == first.from.first() && first.from.first() != first.to.first(),
    };
    // Someone else keeps moving it back.
    let repeats = |second: &Move, first: &Move| {
        second.copies() && (&second.from, &second.to, &second.dirs) == (&first.from, &first.to, &first.dirs)
    };
    let (earlier, last, next) = (for_balance(earlier), for_balance(last), for_balance(next));
    let swinging: Vec<_> = next
        .iter()
        .filter(|&(id, third)| {
            earlier.get(id).zip(last.get(id)).is_some_and(|(first, second)| {
                undoes(second, first) && undoes(third, second) || repeats(second, first) && repeats(third, second)
            })
        })
        .collect();
    let is_churn = swinging.iter().any(|(_, planned)| planned.copies()) || swinging.len() * 2 > next.len();
    let names = some_of(swinging.iter().map(|(id, _)| id));
    let message = format!(
        "{names} would go back and forth; stop any other balancer, widen triggerPercent or lengthen the metrics \
         window; {HOW_TO_RESUME}"
    );
    is_churn.then(|| Activity::new(Reason::NotHelping, message))
}
