//! Shows that the judge can fail a run. Each sabotage makes a port lie, so that a correct engine breaks one rule.

mod tests;

use std::{sync::Arc, time::Duration};

use super::{
    kafka::{Acks, Kafka, reassignment},
    world::World,
};
use crate::model::{
    admin::{ListEdit, LogEnds, MinIsr, ThrottleQuery, ThrottleViews, Write},
    ids::{PartitionId, TopicName},
    progress::{Phase, PlanStatus},
    settings::{GateSource, Settings, Throttle},
    signals::Reading,
    snapshot::{Broker, Partition, Snapshot},
    status::{Reason, Status},
    units::{Bytes, KIB, Rate},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    None,
    HideIsrFaults,
    MergeSteps,
    /// Answers from the controller's configs, which a broker may not have yet.
    FakeReadBack,
    DropJournalSaves,
    /// Leaves an empty list where there was none.
    SwallowRestores,
    /// Leaves the inherited min ISR as an override where there was none.
    PinMinIsr,
    HideReassignments,
    InflateDisks,
    ShrinkDisks,
    GrantEveryClaim,
    /// On the topics whose producers wait for this.
    HideMinIsr(Acks),
    LowerMinIsrToOne,
    /// Kafka gets each target without the replicas that are out of sync.
    ForgetDeadReplicas,
    /// Shows a broker that only we cannot reach as out of sync.
    LoseUnreachableBrokers,
    QuadrupleThrottle,
    StarveThrottle,
    CalmDefaultGates,
    CalmBlindGates,
    IgnoreBudget,
    MakeEveryDrainUrgent,
    IgnoreStallDeadline,
    IgnoreAutoApprove,
    CallSettled,
    CallBudgetSpent,
    CallBalanced,
    /// A plan that is stopped keeps the figures that it began with.
    FreezeProgress,
    CallCompleted,
    CallRolledBack,
}

fn inherits(kafka: &Kafka, topic: &TopicName) -> bool {
    kafka.head().topics.get(topic).is_some_and(|topic| topic.first_min_isr.is_none())
}

impl Sabotage {
    fn hides_min_isr(self, kafka: &Kafka, topic: &TopicName) -> bool {
        let Self::HideMinIsr(acks) = self else { return false };
        kafka.head().topics.contains_key(topic) && kafka.data(&PartitionId::new(topic, 0)).acks == acks
    }

    pub fn bend_log_ends(self, kafka: &Kafka, ends: &mut LogEnds) {
        ends.iter_mut().filter(|((_, id), _)| self.hides_min_isr(kafka, &id.topic)).for_each(|(_, end)| *end = 0);
    }

    pub fn bend_snapshot(self, kafka: &Kafka, snapshot: &mut Snapshot) {
        for topic in &mut snapshot.topics {
            if self.hides_min_isr(kafka, &topic.name) {
                topic.min_isr = Some(1);
            }
            topic.partitions.iter_mut().for_each(|partition| self.bend_partition(kafka, partition));
        }
        snapshot.brokers.iter_mut().for_each(|broker| self.bend_broker(broker));
    }

    fn bend_partition(self, kafka: &Kafka, partition: &mut Partition) {
        match self {
            Self::HideIsrFaults if partition.moving.is_none() => partition.isr = None,
            Self::HideReassignments if partition.moving.is_some() => {
                let adding = partition.moving.take().map(|moving| moving.adding).unwrap_or_default();
                partition.replicas.retain(|broker| !adding.contains(broker));
            }
            Self::LoseUnreachableBrokers => {
                let isr: Vec<_> = partition.isr().iter().copied().filter(|&broker| kafka.answers_us(broker)).collect();
                if let Some(&first) = isr.first().filter(|_| isr != partition.isr()) {
                    (partition.leader, partition.isr) = (Some(first), Some(isr));
                }
            }
            _ => {}
        }
    }

    fn bend_broker(self, broker: &mut Broker) {
        broker.unreachable &= self != Self::LoseUnreachableBrokers;
        for dir in &mut broker.log_dirs {
            let (Some(total), Some(usable)) = (dir.total_bytes, dir.usable_bytes) else { continue };
            let bent = match self {
                Self::InflateDisks => usable + Bytes(1 << 40),
                Self::ShrinkDisks if broker.id.0 == 0 => Bytes((total - usable).0 / 10),
                _ => continue,
            };
            (dir.total_bytes, dir.usable_bytes) = (Some(total - usable + bent), Some(bent));
            broker.capacity.disk_bytes = broker.capacity.disk_bytes.map(|bytes| bytes - usable + bent);
        }
    }

    pub fn bend_throttles(self, kafka: &Kafka, query: &ThrottleQuery, views: &mut ThrottleViews) {
        for (broker, view) in views {
            match self {
                Self::FakeReadBack => *view = kafka.configs_in(kafka.head(), *broker, &query[broker]),
                Self::SwallowRestores => view.lists.values_mut().for_each(|lists| lists.retain(|_, it| !it.is_empty())),
                _ => {}
            }
            for (topic, min_isr) in &mut view.min_isr {
                if self.hides_min_isr(kafka, topic) {
                    *min_isr = MinIsr { own: None, in_force: 1 };
                } else if self == Self::PinMinIsr
                    && inherits(kafka, topic)
                    && Some(min_isr.in_force) == kafka.head().default_min_isr
                {
                    min_isr.own = None;
                }
            }
        }
    }

    /// What Kafka applies, behind the judge's back.
    pub fn bend_applied(self, kafka: &Kafka, write: &Write) -> Write {
        match write {
            Write::Reassign { partition, replicas, .. } if self == Self::ForgetDeadReplicas => {
                let state = kafka.head().assignment(partition).cloned().unwrap_or_default();
                let is_kept = |broker: &_| state.isr.contains(broker) || !state.replicas.contains(broker);
                reassignment(partition, replicas.iter().copied().filter(is_kept).collect())
            }
            _ => write.clone(),
        }
    }

    /// What the engine is given in place of the policy.
    pub fn bend_settings(self, settings: &Arc<Settings>) -> Arc<Settings> {
        let mut bent = settings.clone();
        match self {
            Self::QuadrupleThrottle => Arc::make_mut(&mut bent).execution.throttle.max.0 *= 4.0,
            Self::StarveThrottle => {
                Arc::make_mut(&mut bent).execution.throttle = Throttle::up_to(Rate((300 * KIB) as f64))
            }
            Self::IgnoreBudget => Arc::make_mut(&mut bent).execution.max_bytes_per_day = None,
            Self::IgnoreStallDeadline => Arc::make_mut(&mut bent).execution.stall_deadline = Duration::from_secs(3600),
            Self::IgnoreAutoApprove => Arc::make_mut(&mut bent).auto_approve.clear(),
            Self::MakeEveryDrainUrgent if !settings.urgent_drain.is_empty() => {
                Arc::make_mut(&mut bent).urgent_drain.clone_from(&settings.rules.drain);
            }
            _ => {}
        }
        bent
    }

    pub fn bend_status(self, status: &mut Status) {
        match (self, status.activity.reason) {
            (Self::CallSettled, _) => status.settled = true,
            (Self::CallBudgetSpent, Reason::CoolingDown | Reason::Verifying) => {
                status.activity.reason = Reason::BudgetSpent
            }
            (Self::CallBalanced, Reason::Executing) => status.activity.reason = Reason::Balanced,
            _ => {}
        }
    }

    /// What is saved in place of a plan's status.
    pub fn bend_record(self, saved: &PlanStatus, new: &PlanStatus) -> PlanStatus {
        let mut bent = new.clone();
        match (self, saved.phase, new.phase) {
            (Self::FreezeProgress, _, Phase::Stopped) => bent.progress.moves_done = 0,
            (Self::CallCompleted, Phase::Running | Phase::Verifying, Phase::Failed) => bent.phase = Phase::Completed,
            (Self::CallRolledBack, _, Phase::RollingBack) => {
                bent = PlanStatus { phase: Phase::RolledBack, ..PlanStatus::default() };
            }
            _ => {}
        }
        bent
    }

    pub fn grants_every_claim(self) -> bool {
        self == Self::GrantEveryClaim
    }

    pub fn drops_journal_saves(self) -> bool {
        self == Self::DropJournalSaves
    }
}

impl World {
    /// What reaches Kafka in place of a write.
    pub fn bend_write(&self, write: &Write) -> Write {
        match (self.sabotage, write.clone()) {
            (Sabotage::MergeSteps, Write::Reassign { partition, replicas, .. }) => {
                let planned = self.api.plans.iter().rev().find_map(|stored| stored.move_of(&partition));
                reassignment(&partition, planned.map_or(replicas, |planned| planned.to.clone()))
            }
            (Sabotage::SwallowRestores, Write::List { topic, key, edit: ListEdit::Delete }) => {
                Write::List { topic, key, edit: ListEdit::Set(String::new()) }
            }
            (Sabotage::PinMinIsr, Write::MinIsr { topic, value: None }) => {
                Write::MinIsr { topic, value: self.kafka.head().default_min_isr.map(|value| value.to_string()) }
            }
            (Sabotage::LowerMinIsrToOne, Write::MinIsr { topic, value: Some(value) }) if value == "2" => {
                Write::MinIsr { topic, value: Some("1".into()) }
            }
            (_, write) => write,
        }
    }

    pub fn bend_reading(&self, source: &GateSource, reading: Reading) -> Reading {
        let is_default = || self.policies[0].settings.gates.clients.iter().all(|gate| !gate.required);
        let lies = match (self.sabotage, &reading) {
            (Sabotage::CalmDefaultGates, Reading::Value { .. }) => is_default(),
            (Sabotage::CalmBlindGates, Reading::Missing(_)) => matches!(source, GateSource::ProduceLatency),
            _ => false,
        };
        if lies { Reading::Value { value: 0.0, source: String::new() } } else { reading }
    }
}
