//! What a pass shows of brokers that are to be let go.

use std::{collections::BTreeSet, fmt::Display};

use crate::model::{
    ids::{BrokerId, PartitionId, counted_are, named, some_of},
    plan::{Kind, PlanRequest},
    settings::{Mode, Settings},
    snapshot::Snapshot,
    status::{Reason, Status},
};

pub type Brokers = BTreeSet<BrokerId>;

/// The three states that GitOps tools tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    Working,
    /// Waiting will not help.
    Stalled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub standing: Standing,
    /// A condition's reason, and so part of the public contract.
    pub reason: String,
    pub message: String,
}

impl Report {
    pub fn new(standing: Standing, reason: &str, message: impl Display) -> Self {
        Self { standing, reason: reason.to_owned(), message: message.to_string() }
    }
}

/// What one pass of the engine saw and did, and the settings that it had.
#[derive(Clone, Copy)]
pub struct PassView<'a> {
    pub snapshot: &'a Snapshot,
    pub status: &'a Status,
    pub settings: &'a Settings,
}

/// Says why the data cannot live without these brokers, if it cannot.
pub trait Fits: FnMut(&Brokers) -> Result<(), String> {}

impl<F: FnMut(&Brokers) -> Result<(), String>> Fits for F {}

impl PassView<'_> {
    /// For trying whether a drain fits. In the middle of a move, a partition can have a replica more than it needs.
    pub fn drain_request(&self) -> PlanRequest {
        PlanRequest {
            left_alone: self.status.moving.clone(),
            ..PlanRequest::new(Kind::Drain, &self.settings.execution)
        }
    }

    /// Why this policy can promise nothing about any broker.
    pub(super) fn inability(&self) -> Option<Report> {
        let activity = &self.status.activity;
        if self.settings.mode == Mode::Observe {
            let message = "the policy is in Observe mode and moves nothing; set its mode to Manual or Auto";
            return Some(Report::new(Standing::Stalled, "PolicyObserves", message));
        }
        // Not for a person yet: the other holder may be a process that has died, whose Lease is running out.
        (activity.reason == Reason::OtherActor).then(|| Report::new(Standing::Working, "OtherActor", &activity.message))
    }

    pub(super) fn knows(&self, broker: BrokerId) -> bool {
        self.status.known_brokers.contains(&broker) || self.is_present(broker)
    }

    /// Up, or down with replicas that wait for it.
    pub(super) fn is_present(&self, broker: BrokerId) -> bool {
        self.snapshot.is_up(broker)
            || self.snapshot.occupying().any(|(_, partition)| partition.replicas.contains(&broker))
    }

    /// Over every topic, and with the moves that this pass has just started.
    pub(super) fn replicas_on(&self, brokers: &Brokers) -> u64 {
        let listed = self.snapshot.occupying().flat_map(|(_, partition)| &partition.replicas);
        let arriving = self.status.in_flight.iter().flat_map(|step| {
            let listed = self.snapshot.find(&step.partition).map_or(&[][..], |(_, partition)| &partition.replicas);
            step.to.iter().filter(move |broker| !listed.contains(broker))
        });
        listed.chain(arriving).filter(|broker| brokers.contains(broker)).count() as u64
    }

    /// Why a broker that shows no replica may have one all the same.
    pub(super) fn doubt(&self, id: BrokerId) -> Option<String> {
        const CURE: &str = "grant Describe on every topic";
        let shared = self.snapshot.partitions().filter(|(topic, _)| topic.moves_freely());
        if let Some(down) = shared.flat_map(|(_, it)| &it.replicas).find(|&&owner| !self.snapshot.is_up(owner)) {
            return Some(format!(
                "broker {down} is down, and Kafka may give its partitions on shared storage to broker {id}"
            ));
        }
        if self.snapshot.may_hide_a_switched_log(id) {
            return Some(format!(
                "broker {id} cannot show all its logs, and may hold the only one of a topic that was switched to diskless"
            ));
        }
        let Some(broker) = self.snapshot.broker(id).filter(|broker| !broker.down) else {
            let is_partial_view = self.snapshot.live_brokers().any(|other| other.hidden_replicas > 0);
            return is_partial_view
                .then(|| format!("broker {id} is down, and may hold topics that we may not describe; {CURE}"));
        };
        match broker.hidden_replicas {
            0 => self.unread_dirs(id),
            hidden => Some(format!("broker {id} holds {hidden} replicas of topics that we may not describe; {CURE}")),
        }
    }

    pub(super) fn unread_dirs(&self, id: BrokerId) -> Option<String> {
        let is_read = self.snapshot.broker(id).is_some_and(|broker| !broker.down && !broker.log_dirs.is_empty());
        (!is_read).then(|| format!("the log dirs of broker {id} could not be read"))
    }

    /// A broker's own rate can only be restored while it runs.
    pub(super) fn is_throttled(&self, brokers: &Brokers) -> bool {
        brokers.iter().any(|&id| self.status.throttles.contains_key(&id) && self.snapshot.is_up(id))
    }

    /// The partitions on shared storage that have no leader, and may have come from these brokers. Until its new broker
    /// has opened one, the old may still be writing it out.
    fn unopened(&self, brokers: &Brokers) -> impl Iterator<Item = PartitionId> {
        let (snapshot, ignored) = (self.snapshot, &self.settings.rules.ignored_topics);
        let leaderless = snapshot.partitions().filter(|(topic, it)| {
            topic.moves_freely() && it.leader().is_none() && it.replicas.iter().all(|&id| snapshot.is_up(id))
        });
        leaderless.map(|(topic, it)| PartitionId::new(&topic.name, it.partition)).filter(move |id| {
            let step = self.status.in_flight.iter().find(|step| step.partition == *id);
            step.map_or(!ignored.matches(&id.topic), |step| step.from.iter().any(|from| brokers.contains(from)))
        })
    }

    /// How a drain of brokers that Kafka knows stands. It is over only if this very pass was keeping them empty.
    pub(super) fn unfinished_drain(&self, brokers: &Brokers) -> Option<Report> {
        let is_asked = brokers.is_subset(&self.settings.rules.drain);
        let blocked = brokers.iter().find_map(|broker| self.status.blocked_drains.get(broker));
        let unopened = some_of(self.unopened(brokers));
        match (self.replicas_on(brokers), blocked) {
            _ if !is_asked => {
                Some(Report::new(Standing::Working, "Draining", format!("starting to drain {}", named(brokers))))
            }
            (0, _) if self.is_throttled(brokers) => {
                Some(self.under_way("Draining", format!("a throttle is left on {}", named(brokers))))
            }
            (0, _) if !unopened.is_empty() => {
                Some(self.under_way("Draining", format!("waiting for a leader for {unopened}")))
            }
            (0, _) => brokers
                .iter()
                .find_map(|&id| self.doubt(id))
                .map(|why| Report::new(Standing::Working, "CannotVerify", why)),
            (_, Some(why)) => Some(Report::new(Standing::Stalled, "DoesNotFit", why)),
            (left, None) => {
                Some(self.under_way("Draining", format!("{} left on {}", counted_are(left, "replica"), named(brokers))))
            }
        }
    }

    /// Adds what the policy is doing or waiting for.
    pub(super) fn under_way(&self, reason: &str, left: String) -> Report {
        let activity = &self.status.activity;
        let (standing, reason) = match activity.reason {
            reason if reason.needs_person() => (Standing::Stalled, "PolicyStalled"),
            Reason::AwaitingApproval => (Standing::Working, "AwaitingApproval"),
            Reason::Suspended => (Standing::Working, "Suspended"),
            _ => (Standing::Working, reason),
        };
        Report::new(standing, reason, format!("{left}; {}", activity.message))
    }
}
