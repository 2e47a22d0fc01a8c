//! A scaler's next step. Growing resizes at once; shrinking drains, checks once more, and only then resizes.

use std::ops::RangeInclusive;

use super::{
    pods::{Match, Pod},
    view::{Brokers, Fits, PassView, Report, Standing},
};
use crate::model::ids::{BrokerId, named};

/// The reason of the step between the last pass that found the brokers empty and the one that lets them go.
pub const DRAINED: &str = "Drained";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// Its own wanted size.
    pub replicas: u32,
    /// Its brokers, in the order in which it removes them. A Strimzi pool's list lags behind `replicas`.
    pub members: Vec<Member>,
    /// Some pod beyond `replicas` has not ended yet.
    pub has_surplus_pods: bool,
    /// Its members are KRaft controllers too.
    pub has_controllers: bool,
    /// Strimzi or the user has said what its ids are, so they hold where hosts name no pod.
    pub has_given_ids: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub broker: BrokerId,
    /// To check against the broker's host.
    pub pod: Option<Pod>,
}

impl Workload {
    /// The brokers that go if it is made this size.
    pub fn beyond(&self, size: u32) -> Brokers {
        self.members.iter().take(self.members.len().saturating_sub(size as usize)).map(|member| member.broker).collect()
    }

    /// Fails unless it runs brokers of this cluster, under the ids that we take them for. Some may have yet to start.
    pub fn check_ids(&self, view: &PassView) -> Result<(), String> {
        let (disproven, others): (Vec<_>, Vec<_>) =
            self.members.iter().partition(|it| matches!(it.matched(view), Match::Disproven(_)));
        let mut causes = disproven.iter().chain(&others).map(|member| self.mismatch(member, view));
        match causes.clone().next() {
            None if self.has_given_ids => Ok(()),
            None => Err("the workload has no pod to show which brokers it runs; set firstBrokerId".into()),
            Some(Some(why)) if !disproven.is_empty() || causes.all(|cause| cause.is_some()) => Err(why),
            Some(_) => Ok(()),
        }
    }

    fn mismatch(&self, member: &Member, view: &PassView) -> Option<String> {
        let broker = member.broker;
        match (member.matched(view), &member.pod) {
            (Match::Disproven(why), _) => Some(format!("{why}; check the target and firstBrokerId")),
            (_, None) if !view.is_present(broker) => {
                Some(format!("the workload lists broker {broker}, which is not in the cluster"))
            }
            (_, Some(Pod { name, .. })) if !view.is_present(broker) => Some(format!(
                "pod {name} would be broker {broker}, which is not in the cluster; start it, or check firstBrokerId"
            )),
            // One that is down may show no host, and then the others speak for it.
            (Match::Unknown, Some(Pod { name, .. }))
                if !self.has_given_ids
                    && (view.snapshot.is_up(broker)
                        || !self.members.iter().any(|it| it.matched(view) == Match::Proven)) =>
            {
                Some(format!("the host of broker {broker} does not show whether pod {name} runs it; set firstBrokerId"))
            }
            _ => None,
        }
    }
}

impl Member {
    fn matched(&self, view: &PassView) -> Match {
        self.pod.as_ref().map_or(Match::Unknown, |pod| pod.runs(self.broker, view.snapshot))
    }
}

#[derive(Clone, Debug)]
pub struct Scaler {
    pub wanted: u32,
    pub limits: RangeInclusive<u32>,
    /// The last step's.
    pub draining: Brokers,
    /// The last step's reason was [`DRAINED`].
    pub was_drained: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub report: Report,
    /// To be stored, and asked of the engine from the next pass on.
    pub draining: Brokers,
    pub resize: Option<u32>,
}

impl Scaler {
    /// The size below which the workload must not fall after this step. It is lowered a step before the workload is.
    pub fn size_to_guard(&self, step: &Step, workload: &Workload) -> u32 {
        let may_fall = step.report.reason == DRAINED || step.resize.is_some();
        if may_fall { self.wanted.min(workload.replicas) } else { workload.replicas }
    }

    pub fn step(&self, workload: &Workload, view: &PassView, fits: impl Fits) -> Step {
        let leaving = self.still_leaving(workload, view);
        let wait = |report, draining| Step { report, draining, resize: None };
        let Self { wanted, limits, .. } = self;
        if let Some(report) = view.inability() {
            return wait(report, self.draining.clone());
        }
        if !limits.contains(wanted) {
            let (bound, limit) =
                if wanted < limits.start() { ("minimum", limits.start()) } else { ("maximum", limits.end()) };
            return wait(
                Report::new(
                    Standing::Stalled,
                    "OutsideLimits",
                    format!("{wanted} brokers are wanted, and the {bound} is {limit}"),
                ),
                leaving,
            );
        }
        if *wanted == workload.replicas {
            return wait(settling(workload, &leaving, view), leaving);
        }
        if view.settings.suspend {
            return wait(
                Report::new(Standing::Working, "Suspended", "the policy starts nothing now"),
                self.draining.clone(),
            );
        }
        if *wanted > workload.replicas {
            if let Err(why) = workload.check_ids(view) {
                return wait(Report::new(Standing::Stalled, "IdsDoNotMatch", why), leaving);
            }
            let report =
                Report::new(Standing::Working, "Growing", format!("from {} to {wanted} brokers", workload.replicas));
            return Step { report, draining: leaving, resize: Some(*wanted) };
        }
        let going = workload.beyond(*wanted);
        if let Err(report) = self.check_shrinking(workload, &going, view, fits) {
            return wait(report, leaving);
        }
        let draining = &leaving | &going;
        let working = |reason, what| {
            Report::new(Standing::Working, reason, format!("no replica is on {}; {what}", named(&going)))
        };
        match view.unfinished_drain(&going) {
            Some(report) => wait(report, draining),
            None if self.was_drained => {
                Step { report: working("Shrinking", "removing"), draining, resize: Some(*wanted) }
            }
            None => wait(working(DRAINED, "looking once more"), draining),
        }
    }

    /// Brokers that the workload has been told to remove stay drained until they have gone, or they would be filled.
    /// After that their ids are free, so that a new broker with the same id is.
    fn still_leaving(&self, workload: &Workload, view: &PassView) -> Brokers {
        let surplus = workload.beyond(workload.replicas);
        let is_leaving = |&broker: &BrokerId| match workload.members.iter().any(|member| member.broker == broker) {
            true => surplus.contains(&broker),
            false => workload.has_surplus_pods || view.is_present(broker),
        };
        self.draining.iter().copied().filter(is_leaving).collect()
    }

    fn check_shrinking(
        &self,
        workload: &Workload,
        going: &Brokers,
        view: &PassView,
        mut fits: impl Fits,
    ) -> Result<(), Report> {
        let refuse = |reason, message: String| Err(Report::new(Standing::Stalled, reason, message));
        if workload.members.len() < workload.replicas as usize {
            return Err(Report::new(
                Standing::Working,
                "WaitingForBrokers",
                "the workload has not listed all of its brokers yet",
            ));
        }
        let is_controller =
            |&&id: &&BrokerId| workload.has_controllers || view.snapshot.broker(id).is_some_and(|it| it.controller);
        if let Some(controller) = going.iter().find(is_controller) {
            return refuse(
                "RemovesController",
                format!("broker {controller} is a KRaft controller too, and is never removed"),
            );
        }
        // One that was matched when its drain began may have gone since.
        let mut unmatched = workload.members.iter().filter(|member| !self.draining.contains(&member.broker));
        if let Some(why) = unmatched.find_map(|member| workload.mismatch(member, view)) {
            return refuse("IdsDoNotMatch", why);
        }
        match going.is_subset(&self.draining) {
            true => Ok(()),
            false => fits(going)
                .or_else(|why| refuse("DoesNotFit", format!("the data cannot live on {} brokers: {why}", self.wanted))),
        }
    }
}

/// The workload has the wanted size, and the cluster may have yet to follow.
fn settling(workload: &Workload, leaving: &Brokers, view: &PassView) -> Report {
    let waiting = |message| Report::new(Standing::Working, "WaitingForBrokers", message);
    let absent: Brokers =
        workload.members.iter().map(|member| member.broker).filter(|&id| !view.is_present(id)).collect();
    if !leaving.is_empty() {
        waiting(format!("waiting for {} to leave", named(leaving)))
    } else if workload.members.len() != workload.replicas as usize {
        waiting(format!("waiting for the workload to have {} brokers", workload.replicas))
    } else if !absent.is_empty() {
        waiting(format!("waiting for {} to join", named(&absent)))
    } else {
        Report::new(Standing::Ready, "AtSize", format!("the workload has {} brokers", workload.replicas))
    }
}

/// The order in which Strimzi removes a pool's nodes: those that its annotation `strimzi.io/remove-node-ids` lists, as
/// written, and then from the highest down. Like Strimzi, it ignores a malformed annotation.
pub fn strimzi_removal_order(nodes: &Brokers, annotation: Option<&str>) -> Vec<BrokerId> {
    let range = |item: &str| {
        let id =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok().map(BrokerId))?;
        item.split_once('-').map_or_else(|| id(item).zip(id(item)), |(first, last)| id(first).zip(id(last)))
    };
    let listed = annotation.and_then(|text| {
        let text: String = text.split_whitespace().collect();
        text.strip_prefix('[')?.strip_suffix(']')?.split(',').map(range).collect::<Option<Vec<_>>>()
    });
    let mut order = Vec::new();
    for (first, last) in listed.into_iter().flatten().chain([(BrokerId(i32::MAX), BrokerId(0))]) {
        let mut next: Vec<_> =
            nodes.range(first.min(last)..=first.max(last)).filter(|id| !order.contains(*id)).copied().collect();
        if first > last {
            next.reverse();
        }
        order.extend(next);
    }
    order
}
