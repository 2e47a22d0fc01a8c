//! Which of the operator's loops are in mid-turn, and since when. Each call in a turn has a deadline, so an outage
//! only makes turns fail. One that does not end is a hang, which a restart cures.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::lock::locked;

#[derive(Default)]
pub struct Liveness(Mutex<BTreeSet<(Instant, String)>>);

/// The turn ends when this is dropped.
pub struct Turn<'a>(&'a Liveness, (Instant, String));

impl Liveness {
    pub fn begin(&self, what: impl ToString) -> Turn<'_> {
        let key = (Instant::now(), what.to_string());
        locked(&self.0).insert(key.clone());
        Turn(self, key)
    }

    pub fn stuck(&self, limit: Duration) -> Option<String> {
        locked(&self.0).first().filter(|(since, _)| since.elapsed() >= limit).map(|(_, what)| what.clone())
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        locked(&self.0.0).remove(&self.1);
    }
}
