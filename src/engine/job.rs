//! One read that is repeated in a task of its own, timed to end just before the next pass.

use std::time::Duration;

use futures::{FutureExt, future::RemoteHandle};
use jiff::Timestamp;

use super::ports::Clock;
use crate::{
    control::samples::Dated,
    model::units::{after, elapsed},
};

const MARGIN: Duration = Duration::from_millis(250);

pub struct Job<T> {
    /// When it starts. Dropping the handle ends the task.
    task: Option<(Timestamp, RemoteHandle<Dated<T>>)>,
    /// When the last read ended, and how long it took.
    last: Option<(Timestamp, Duration)>,
}

impl<T> Default for Job<T> {
    fn default() -> Self {
        Self { task: None, last: None }
    }
}

impl<T: Send + 'static> Job<T> {
    /// When the read that has yet to be collected starts, or has started.
    pub fn starts_at(&self) -> Option<Timestamp> {
        self.task.as_ref().map(|&(starts_at, _)| starts_at)
    }

    pub fn collect(&mut self) -> Option<Dated<T>> {
        let (started_at, handle) = self.task.as_mut()?;
        let result = handle.now_or_never()?;
        self.last = Some((result.at, elapsed(*started_at, result.at)));
        self.task = None;
        Some(result)
    }

    /// A read that is under way, or due sooner, is left as it is.
    pub fn schedule(
        &mut self,
        clock: &impl Clock,
        next_pass: Duration,
        least_pause: Duration,
        read: impl Future<Output = T> + Send + 'static,
    ) {
        let now = clock.now();
        let starts_at = self.last.map_or(now, |(ended_at, took)| {
            after(now, next_pass.saturating_sub(took.mul_f64(1.5) + MARGIN))
                .max(after(ended_at, least_pause.saturating_sub(MARGIN)))
        });
        if self.task.as_ref().is_some_and(|(planned, _)| *planned <= starts_at) {
            return;
        }
        let own_clock = clock.clone();
        let (task, handle) = async move {
            own_clock.sleep(elapsed(now, starts_at)).await;
            let value = read.await;
            Dated { at: own_clock.now(), value }
        }
        .remote_handle();
        clock.spawn(task);
        self.task = Some((starts_at, handle));
    }
}
