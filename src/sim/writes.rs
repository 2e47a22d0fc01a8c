//! A write of ours on its way to Kafka: it is applied, refused, or queued by a broker that has lost the controller.

use std::time::Duration;

use super::{judge::Sending, store::Identity, world::World};
use crate::model::admin::{ClusterError, Write};

/// A broker goes on trying to forward a request for a minute, whether or not its sender still waits.
pub const LATEST_LANDING: Duration = Duration::from_secs(59);

pub struct LateWrite {
    pub lands_at: Duration,
    pub write: Write,
    process: usize,
    sending: Sending,
}

impl World {
    pub fn write(&mut self, who: Identity, write: &Write) -> Result<(), ClusterError> {
        let write = self.bend_write(write);
        let sending = self.judge_write(who, &write);
        if let Some(error) = self.turned_away(&write) {
            self.trace(format_args!("process {}: {write:?}: {error:?}", who.process));
            if matches!(error, ClusterError::Denied(_)) {
                self.hinder();
            }
            return Err(error);
        }
        let Some(lands_at) = self.landing_of(&write) else { return self.apply(who.process, write, sending) };
        self.trace(format_args!("process {}: {write:?}: no answer, and lands at {lands_at:?}", who.process));
        let place = self.late_writes.partition_point(|late| late.lands_at <= lands_at);
        self.late_writes.insert(place, LateWrite { lands_at, write, process: who.process, sending });
        self.hindered_at = self.hindered_at.max(lands_at);
        Err(ClusterError::Unreachable("the request timed out".into()))
    }

    fn turned_away(&self, write: &Write) -> Option<ClusterError> {
        match write {
            Write::Rate { broker, .. } | Write::PlaceInDir { broker, .. } if !self.kafka.answers_us(*broker) => {
                Some(ClusterError::NotNow(format!("broker {broker} does not answer")))
            }
            _ => (self.refuses)(write),
        }
    }

    /// Absent when it is applied at once.
    fn landing_of(&mut self, write: &Write) -> Option<Duration> {
        if let Some((_, delay)) = self.delays_once.take_if(|(matches, _)| matches(write)) {
            return Some(self.now() + delay);
        }
        // Only a broker itself takes its rates, so one cannot overtake another.
        if let Write::Rate { broker, .. } = write {
            let is_ahead =
                |late: &&LateWrite| matches!(late.write, Write::Rate { broker: other, .. } if other == *broker);
            if let Some(ahead) = self.late_writes.iter().rfind(is_ahead) {
                return Some(ahead.lands_at);
            }
        }
        // A dir is chosen by the broker itself, and a late election is what Kafka's own would be.
        let is_exempt = matches!(write, Write::PlaceInDir { .. } | Write::Elect { .. });
        (!is_exempt && !self.kafka.version.has_zookeeper() && self.dice.chance(self.mishaps.late_write))
            .then(|| self.now() + self.dice.seconds(1.0, LATEST_LANDING.as_secs_f64()))
    }

    fn apply(&mut self, process: usize, write: Write, sending: Sending) -> Result<(), ClusterError> {
        let result = self.kafka.apply(&self.sabotage.bend_applied(&self.kafka, &write));
        self.trace(format_args!("process {process}: {write:?}: {result:?}"));
        if result.is_ok() {
            self.judge_landing(process, &write, sending);
            self.writes.push((self.now(), write));
        }
        result
    }

    pub fn land_late_writes(&mut self, until: Duration) {
        while self.late_writes.first().is_some_and(|late| late.lands_at <= until) {
            let LateWrite { lands_at, write, process, sending } = self.late_writes.remove(0);
            self.kafka.advance_to(lands_at);
            self.kafka.disturb();
            // Nobody hears the result.
            _ = self.apply(process, write, sending);
        }
    }
}
