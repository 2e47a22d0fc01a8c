//! Turns what the engine found into a policy's status. Figures are rounded, so that a quiet cluster's seldom changes.

use super::Found;
use crate::{
    api::{
        names::{BALANCED, METRICS_AVAILABLE, NOT_CONFIGURED},
        policy::status::{
            BalancePolicyStatus, BrokerStatus, GoalStatus, MoveStatus, PlanSummary, Releasing, ThrottleStatus,
        },
    },
    control::scaling::{Report, Standing},
    engine::{Pass, ports::MetricsError},
    load::{GoalLoad, Skip},
    model::{
        disks::keep_fullest,
        ids::some_of,
        rules::Goal,
        settings::{Mode, Settings},
        signals::{Signal, SignalKind, SignalState},
        status::{Activity, CurrentPlan, MoveInFlight, Reason},
    },
    operator::{
        conditions::{Conditions, MAX_MESSAGE_BYTES},
        context::clipped,
        store::summary,
    },
};

const MOST_BROKERS: usize = 200;
const MOST_MOVES: usize = 20;
const MOST_WARNINGS: usize = 20;

/// Balancing, however long, leaves a policy `Ready`: a GitOps sync that waits for health must not wait for it.
pub fn report_of(pass: &Pass, spec_asks: bool) -> Report {
    let Activity { reason, message } = &pass.status.activity;
    let is_paused =
        matches!(reason, Reason::AwaitingApproval | Reason::Suspended | Reason::Advising | Reason::OtherActor);
    let standing = match () {
        () if reason.needs_person() => Standing::Stalled,
        () if pass.status.empties_brokers && spec_asks && !is_paused => Standing::Working,
        () => Standing::Ready,
    };
    match &pass.metrics_error {
        Some(error) if matches!(reason, Reason::Balanced | Reason::WaitingForMetrics) => {
            Report::new(Standing::Working, metrics_reason(error), error)
        }
        _ => Report::new(standing, &format!("{reason:?}"), message),
    }
}

fn metrics_reason(error: &MetricsError) -> &'static str {
    match error {
        MetricsError::Unreachable(_) => "PrometheusUnreachable",
        MetricsError::Unusable(_) => "MetricsUnusable",
    }
}

pub fn of_pass(found: &Found, pass: &Pass, settings: &Settings, report: &Report) -> BalancePolicyStatus {
    let Pass { status, snapshot, assessment, target, .. } = pass;
    let is_moving = !status.in_flight.is_empty() || snapshot.partitions().any(|(_, p)| p.moving.is_some());
    let target_of = |load: &GoalLoad| target.goals.iter().find(|target| is_moving && target.goal == load.goal);
    let conditions = Conditions::after(&found.status.conditions, &found.metadata).with_health(report);
    let warnings = found.warnings.iter().chain(&status.warnings).take(MOST_WARNINGS);
    let throttles =
        status.throttles.iter().map(|(&broker, rate)| ThrottleStatus { broker, bytes_per_sec: rate.0 as u64 });
    let mut disks = pass.disks.clone();
    keep_fullest(&mut disks, MOST_BROKERS);
    let ignored =
        assessment.ignored.iter().map(|load| GoalStatus { ignored: true, triggered: false, ..goal(load, None) });
    let mut goals: Vec<_> = assessment.goals.iter().map(|load| goal(load, target_of(load))).chain(ignored).collect();
    goals.sort_by_key(|status| status.goal);
    let releasing = status.releasing.iter().map(|(&broker, &partitions)| Releasing { broker, partitions });
    BalancePolicyStatus {
        observed_annotations: found.annotations(),
        problems: status.problems.iter().map(|problem| clipped(problem, MAX_MESSAGE_BYTES)).collect(),
        urgent_work_waits: status.urgent_work_waits,
        brokers_down: status.down.iter().copied().take(MOST_BROKERS).collect(),
        demoted: status.demoted.iter().copied().take(MOST_BROKERS).collect(),
        releasing: releasing.take(MOST_BROKERS).collect(),
        plans_now: status.plans_now,
        disks,
        traffic_span: snapshot.traffic_source.map(|_| pass.traffic_span.clone()),
        observed_generation: found.metadata.generation.unwrap_or_default(),
        conditions: with_metrics(with_balance(conditions, pass, settings), pass, settings).into_list(),
        cluster_id: snapshot.cluster_id.clone(),
        brokers: Some(snapshot.live_brokers().count() as u32),
        goals,
        traffic_source: snapshot.traffic_source,
        slow_brokers: status.slow_brokers.iter().take(MOST_BROKERS).cloned().collect(),
        plan: status.plan.as_ref().map(plan),
        in_flight: status.in_flight.iter().take(MOST_MOVES).map(in_flight).collect(),
        throttles: throttles.take(MOST_BROKERS).collect(),
        signals: status.signals.iter().map(signal).collect(),
        warnings: warnings.map(|warning| clipped(warning, MAX_MESSAGE_BYTES)).collect(),
        ..BalancePolicyStatus::default()
    }
}

/// Whether it gives the same verdicts, on the same spec and plan.
pub fn has_only_new_figures(old: &BalancePolicyStatus, new: &BalancePolicyStatus) -> bool {
    let verdicts = |status: &BalancePolicyStatus| {
        let conditions: Vec<_> = status.conditions.iter().map(|it| (it.status.clone(), it.reason.clone())).collect();
        let signals: Vec<_> = status.signals.iter().map(|signal| signal.state).collect();
        let plan = status.plan.as_ref().map(|plan| (plan.name.clone(), plan.phase));
        (
            status.observed_generation,
            conditions,
            signals,
            plan,
            [status.warnings.len(), status.problems.len()],
            (status.brokers, status.throttles.is_empty()),
        )
    };
    verdicts(old) == verdicts(new)
}

/// Keeps what we know that we have done, and drops what was measured.
pub fn of_failure(found: &Found, report: &Report) -> BalancePolicyStatus {
    let conditions = Conditions::after(&found.status.conditions, &found.metadata).with_health(report);
    BalancePolicyStatus {
        observed_generation: found.metadata.generation.unwrap_or_default(),
        conditions: conditions.with(BALANCED, None, &report.reason, "the cluster has not been seen").into_list(),
        brokers: None,
        brokers_wanted: None,
        goals: Vec::new(),
        traffic_source: None,
        traffic_span: None,
        problems: Vec::new(),
        brokers_down: Vec::new(),
        disks: Vec::new(),
        signals: Vec::new(),
        warnings: found.warnings.clone(),
        ..found.status.clone()
    }
}

fn with_balance<'a>(
    conditions: Conditions<'a>,
    Pass { status, assessment, traffic_span, .. }: &Pass,
    settings: &Settings,
) -> Conditions<'a> {
    let triggered = assessment.goals.iter().filter(|load| load.triggered);
    let mut faults: Vec<_> =
        triggered.map(|load| format!("{}: {}{}", load.goal, load.describe_skew(), load.over(traffic_span))).collect();
    faults.extend(
        assessment.over_limit.iter().map(|(broker, goal)| format!("{goal}: broker {broker} is past its limit")),
    );
    faults.extend(assessment.describe_misplaced());
    faults.extend(assessment.describe_displaced());
    if faults.is_empty() {
        faults.extend(status.work.map(|kind| format!("{kind} work is due or running")));
    }
    if faults.is_empty() && !status.settled && settings.mode != Mode::Observe {
        faults.push("moves and throttles are not settled".into());
    }
    if !faults.is_empty() {
        return conditions.with(BALANCED, Some(false), "Unbalanced", &some_of(faults));
    }
    // Many exporters have no CPU series, and the other goals work without it.
    let is_expected = |goal: Goal| goal != Goal::Cpu && (settings.metrics.is_some() || !goal.needs_metrics());
    let unknown = assessment.skipped.iter().filter(|&&(goal, skip)| skip == Skip::Unknown && is_expected(goal));
    match some_of(unknown.map(|(goal, _)| goal)).as_str() {
        "" => conditions.with(BALANCED, Some(true), "Balanced", "no broker is beyond the trigger of any goal"),
        goals => conditions.with(BALANCED, None, "LoadUnknown", &format!("the load is unknown for {goals}")),
    }
}

fn with_metrics<'a>(conditions: Conditions<'a>, pass: &Pass, settings: &Settings) -> Conditions<'a> {
    let is_stale = |signal: &&Signal| {
        signal.kind == SignalKind::Freshness && matches!(signal.state, SignalState::Breached | SignalState::Unknown)
    };
    let (is_available, reason, message) = match (&pass.metrics_error, pass.status.signals.iter().find(is_stale)) {
        _ if settings.metrics.is_none() => {
            (false, NOT_CONFIGURED, "with no spec.prometheus, traffic is measured from Kafka's offsets".into())
        }
        (Some(error), _) => (false, metrics_reason(error), error.to_string()),
        (None, Some(stale)) => (false, "MetricsIncomplete", stale.message.clone()),
        (None, None) => match &pass.no_history {
            Some(why) => (true, "NoHistory", why.to_string()),
            None => (true, "Fresh", String::new()),
        },
    };
    conditions.with(METRICS_AVAILABLE, Some(is_available), reason, &message)
}

/// To three digits. JSON has no infinity, so the largest number stands in for it.
fn rounded(value: f64) -> f64 {
    match format!("{value:.2e}").parse::<f64>() {
        Ok(rounded) if !rounded.is_nan() => rounded.clamp(f64::MIN, f64::MAX),
        _ => 0.0,
    }
}

fn goal(load: &GoalLoad, target: Option<&GoalLoad>) -> GoalStatus {
    let mut brokers = load.brokers.clone();
    brokers.sort_by(|a, b| (b.load - b.share).abs().total_cmp(&(a.load - a.share).abs()));
    brokers.truncate(MOST_BROKERS);
    brokers.sort_by_key(|broker| broker.broker);
    // Counts are small and exact, and their bands may be one wide.
    let shown = |value: f64| if value.fract() == 0.0 && value < 1e5 { value } else { rounded(value) };
    let target_on = |id| Some(shown(target?.brokers.iter().find(|broker| broker.broker == id)?.load));
    GoalStatus {
        goal: load.goal,
        skew_percent: rounded((load.skew_percent * 10.0).round() / 10.0),
        in_band: load.in_band,
        triggered: load.triggered,
        ignored: false,
        brokers: brokers
            .iter()
            .map(|it| BrokerStatus {
                broker: it.broker,
                load: shown(it.load),
                target: target_on(it.broker).filter(|&target| target != shown(it.load)),
                low: shown(it.low),
                high: shown(it.high),
            })
            .collect(),
    }
}

fn plan(CurrentPlan { name, kind, phase, progress }: &CurrentPlan) -> PlanSummary {
    PlanSummary {
        name: name.clone(),
        kind: *kind,
        phase: *phase,
        percent: progress.percent().into(),
        summary: summary(*phase, progress),
        progress: progress.clone(),
    }
}

fn in_flight(MoveInFlight { partition, from, to, bytes_done, bytes_total }: &MoveInFlight) -> MoveStatus {
    MoveStatus {
        topic: partition.topic.clone(),
        partition: partition.partition,
        from: from.clone(),
        to: to.clone(),
        bytes_done: *bytes_done,
        bytes_total: *bytes_total,
    }
}

fn signal(signal: &Signal) -> Signal {
    let message = clipped(&signal.message, MAX_MESSAGE_BYTES);
    Signal { value: signal.value.map(rounded), limit: signal.limit.map(rounded), message, ..signal.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{load::BrokerLoad, model::ids::BrokerId};

    fn replicas(counts: [f64; 2]) -> GoalLoad {
        let broker = |(id, load)| BrokerLoad { broker: BrokerId(id), load, share: 20.0, low: 18.0, high: 22.0 };
        let brokers = (0..).zip(counts).map(broker).collect();
        GoalLoad { goal: Goal::Replicas, skew_percent: 35.0, in_band: false, triggered: true, worst: None, brokers }
    }

    #[test]
    fn a_broker_has_its_load_now_and_a_target_only_where_moves_change_it() {
        let status = goal(&replicas([27.0, 20.0]), Some(&replicas([20.0, 20.0])));
        let shown: Vec<_> = status.brokers.iter().map(|broker| (broker.load, broker.target)).collect();
        assert_eq!(shown, [(27.0, Some(20.0)), (20.0, None)]);
    }
}
