//! What clients write to and read from a partition, now and in the past.

use std::time::Duration;

use crate::model::{snapshot::Traffic, units::Rate};

#[derive(Default)]
pub struct Flow {
    /// Each change of rate, oldest first. The first rate has held for ever.
    changes: Vec<Change>,
}

struct Change {
    at: f64,
    /// Written and read: a second from here on, and in all up to here.
    rates: [f64; 2],
    totals: [f64; 2],
}

impl Flow {
    pub fn set(&mut self, now: Duration, writes: f64, reads: f64) {
        let at = now.as_secs_f64();
        self.changes.push(Change { at, rates: [writes, reads], totals: self.totals(at) });
    }

    pub fn writes(&self) -> f64 {
        self.changes.last().map_or(0.0, |change| change.rates[0])
    }

    /// The highest rate of writes that it has ever had.
    pub fn peak(&self) -> f64 {
        self.changes.iter().map(|change| change.rates[0]).fold(0.0, f64::max)
    }

    pub fn changed_at(&self) -> Option<Duration> {
        self.changes.last().map(|change| Duration::from_secs_f64(change.at))
    }

    /// Bytes, since the first rate was set.
    pub fn written(&self, now: Duration) -> f64 {
        self.totals(now.as_secs_f64())[0]
    }

    pub fn read(&self, now: Duration) -> f64 {
        self.totals(now.as_secs_f64())[1]
    }

    fn totals(&self, at: f64) -> [f64; 2] {
        let latest = self.changes.partition_point(|change| change.at <= at).saturating_sub(1);
        let Some(change) = self.changes.get(latest) else { return [0.0; 2] };
        [0, 1].map(|way| change.totals[way] + change.rates[way] * (at - change.at))
    }

    /// The mean over the span that ends now.
    pub fn mean(&self, now: Duration, span: Duration) -> Traffic {
        let [writes, reads] = match self.changes.as_slice() {
            [] => [0.0; 2],
            [only] => only.rates,
            _ => {
                let (end, seconds) = (now.as_secs_f64(), span.as_secs_f64());
                let (before, after) = (self.totals(end - seconds), self.totals(end));
                [0, 1].map(|way| ((after[way] - before[way]) / seconds).max(0.0))
            }
        };
        Traffic { bytes_in_per_sec: Rate(writes), bytes_out_per_sec: Rate(reads) }
    }
}
