//! When a config that is no longer needed can be taken as restored.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    journal::{ChangeState, Unanswered},
    units::elapsed,
};

/// How long a broker may take to show a write. Until then, what it shows may be an earlier write of the same value.
pub const SHOWS_WITHIN: Duration = Duration::from_secs(4);
/// How long a write that was answered, and never seen, may take to show.
pub const UNSEEN_WRITE_WAIT: Duration = Duration::from_secs(30);
/// An edit that does not show is repeated after this. Sooner would pile up entries on Kafka 2.8, which keeps repeats.
pub const REPEAT_AFTER: Duration = Duration::from_secs(2);
/// Copies of a config that differ for this long do not merely lag.
pub const DISAGREEMENT_WAIT: Duration = Duration::from_secs(10);

pub fn note_seen(state: &mut ChangeState) {
    if let ChangeState::Returning { seen, .. } = state {
        *seen = true;
    }
}

/// Marks a change as no longer needed. Returns whether the absence of our write would now prove it gone.
pub fn release(state: &mut ChangeState, unanswered: Unanswered, now: Timestamp) -> bool {
    let (since, seen) = match *state {
        ChangeState::Returning { since, seen } => (since, seen),
        // What was read back may have been an earlier write of the same value, on a broker that lags.
        ChangeState::Asked | ChangeState::Written | ChangeState::Seen => (now, false),
    };
    *state = ChangeState::Returning { since, seen };
    !unanswered.may_land(now) && elapsed(since, now) >= if seen { SHOWS_WITHIN } else { UNSEEN_WRITE_WAIT }
}
