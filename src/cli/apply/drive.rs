//! Runs the engine until the work has ended, the user interrupts, or waiting is of no use.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::signal::unix::{SignalKind, signal};

use super::{is_unfinished, progress::Meter, state::StateFile};
use crate::{
    cli::{Failure, source::Live},
    engine::{Engine, EngineError, RunMode, ports::SystemClock},
    kafka::KafkaCluster,
    model::{
        admin::{ClusterError, MIN_ISR},
        ids::some_of,
        settings::Settings,
        snapshot::Snapshot,
        units::span,
    },
    telemetry::Prometheus,
};

/// Someone is watching, so the policy's `interval` is too long a pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Driver {
    engine: Engine<KafkaCluster, Prometheus, StateFile, SystemClock>,
    settings: Settings,
    give_up_after: Duration,
}

impl Driver {
    pub fn new(live: Live, store: StateFile, give_up_after: Duration) -> Self {
        let engine = Engine::new(live.cluster, live.metrics, store, SystemClock);
        Self { engine, settings: live.settings, give_up_after }
    }

    pub fn store(&self) -> &StateFile {
        self.engine.store()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Gives the cluster as it was last seen.
    pub async fn run(&mut self, run_mode: RunMode) -> Result<Arc<Snapshot>, Failure> {
        let listen = |kind| signal(kind).map_err(Failure::because);
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        // The engine may be dropped at any await: all that matters is in the state file by then.
        let cause = tokio::select! {
            ended = self.until_settled(run_mode) => match ended {
                Ok(snapshot) => return Ok(snapshot),
                Err(cause) => cause,
            },
            _ = interrupt.recv() => "interrupted".to_owned(),
            _ = terminate.recv() => "terminated".to_owned(),
        };
        Err(Failure::Failed(format!(
            "{cause}\nCopies that have started go on, and their throttles stay until the next run. The state is in {}.\n\
             Run the same command again to resume; add --cancel to end here at once, --stop to let those copies end first, or \
             --rollback to undo.",
            self.store().path().display()
        )))
    }

    async fn until_settled(&mut self, run_mode: RunMode) -> Result<Arc<Snapshot>, String> {
        let mut meter = Meter::new();
        let mut last_answer = Instant::now();
        loop {
            let pause = match self.engine.pass(&self.settings, run_mode).await {
                Ok(pass) => {
                    last_answer = Instant::now();
                    let status = pass.status;
                    meter.show(&status);
                    let is_due =
                        run_mode == RunMode::RunApproved && self.store().latest().as_ref().is_some_and(is_unfinished);
                    if status.settled && !is_due {
                        let lowered =
                            some_of(self.store().topics_with_lowered_min_isr().map_err(|error| error.to_string())?);
                        if lowered.is_empty() {
                            return Ok(pass.snapshot);
                        }
                        let waiting =
                            format!("{MIN_ISR} is restored once no partition is under it, on topics: {lowered}");
                        if !status.needs_finalizer {
                            return Err(waiting);
                        }
                        meter.warn_once(waiting);
                    }
                    // Moves in flight are looked after to their end, whatever else is wrong.
                    if status.activity.reason.needs_person() && !status.is_busy {
                        return Err(status.activity.message);
                    }
                    status.next_pass.min(LONGEST_PAUSE)
                }
                Err(EngineError::Cluster(ClusterError::Unreachable(cause) | ClusterError::NotNow(cause))) => {
                    if last_answer.elapsed() >= self.give_up_after {
                        return Err(format!("Kafka has been unreachable for {}: {cause}", span(last_answer.elapsed())));
                    }
                    meter.warn_once(format!("{cause}; trying again for up to {}", span(self.give_up_after)));
                    LONGEST_PAUSE
                }
                Err(error) => return Err(error.to_string()),
            };
            tokio::time::sleep(pause).await;
        }
    }
}
