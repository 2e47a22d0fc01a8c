//! A Lease that is taken by compare-and-swap and timed on the monotonic clock, so that no wall clock matters.
//!
//! A rival waits until it has itself seen the Lease unchanged for its whole duration. The holder counts from before it
//! sent its last renewal, and stops trusting the Lease one Kafka write earlier than any rival can take it.
//!
//! So no write leaves under a Lease that has run out. One that left in time and got no answer can still land, since a
//! broker keeps trying to forward it. The journal keeps such a write for 90 s, and the next holder waits that out.

use std::{sync::Mutex, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tokio::time::Instant;
use tracing::warn;

use super::calls::{KubeError, call_within};
use crate::{
    engine::ports::{Claim, WRITE_TIMEOUT},
    lock::locked,
};

const DURATION: Duration = Duration::from_secs(15);
/// The last second allows for clocks that run at different speeds.
const TRUSTED_FOR: Duration = DURATION.saturating_sub(WRITE_TIMEOUT).saturating_sub(Duration::from_secs(1));
pub const RENEW_EVERY: Duration = Duration::from_secs(4);
const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub struct LeaseLock {
    api: Api<Lease>,
    name: String,
    holder: String,
    /// Locked for the whole of an attempt.
    known: tokio::sync::Mutex<Known>,
    renewed_at: Mutex<Option<Instant>>,
    /// The renewal times of our last two writes, of which the newer may have been cut short. They tell our tenure from
    /// a successor's under the same name.
    stamps: Mutex<Vec<i64>>,
}

#[derive(Default)]
enum Known {
    #[default]
    Nothing,
    /// As we last wrote it.
    Ours(Box<Lease>),
    Theirs {
        holder: String,
        version: Option<String>,
        free_at: Instant,
    },
}

impl Known {
    /// Takes in the Lease as it has just been read, and names the rival who keeps us from taking it.
    fn rival(&mut self, found: Option<&Lease>, us: &str, now: Instant) -> Option<String> {
        let spec = found.and_then(|lease| lease.spec.as_ref());
        let holder = spec.and_then(|spec| spec.holder_identity.as_deref()).filter(|holder| !holder.is_empty());
        let version = found.and_then(|lease| lease.metadata.resource_version.clone());
        match (&*self, holder) {
            (_, Some(holder)) if holder == us => None,
            // A Lease that was deleted under its holder binds until it would have run out.
            (Self::Theirs { holder, version: seen, free_at }, _) if found.is_none() || *seen == version => {
                (now < *free_at).then(|| holder.clone())
            }
            (_, Some(holder)) => {
                let claimed = spec.and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
                let free_at = now + DURATION.max(Duration::from_secs(claimed.unwrap_or_default()));
                *self = Self::Theirs { holder: holder.to_owned(), version, free_at };
                Some(holder.to_owned())
            }
            // Someone came and went unseen. The caller must hear of it, and forget what it knew.
            (Self::Ours(_), None) if found.is_some() => {
                *self = Self::Nothing;
                Some("another holder, who has just left".into())
            }
            (_, None) => None,
        }
    }
}

impl LeaseLock {
    pub fn new(api: Api<Lease>, name: String, holder: String) -> Self {
        Self {
            api,
            name,
            holder,
            known: tokio::sync::Mutex::default(),
            renewed_at: Mutex::default(),
            stamps: Mutex::default(),
        }
    }

    pub fn holder(&self) -> &str {
        &self.holder
    }

    /// Whether nobody else can take it for at least [`WRITE_TIMEOUT`].
    pub fn is_held(&self) -> bool {
        locked(&self.renewed_at).is_some_and(|renewed_at| renewed_at.elapsed() < TRUSTED_FOR)
    }

    /// Takes or renews the Lease.
    pub async fn attempt(&self) -> Result<Claim, KubeError> {
        let mut known = self.known.lock().await;
        let mut outcome = match &*known {
            Known::Ours(lease) => self.write(Some((**lease).clone()), &mut known).await,
            _ => self.read_and_take(&mut known).await,
        };
        if outcome.as_ref().is_err_and(|error| error.is_conflict() || error.code == Some(404)) {
            outcome = self.read_and_take(&mut known).await;
        }
        // While we cannot reach the API server the holder may not either, so that time does not count against it.
        if let (Err(_), Known::Theirs { free_at, .. }) = (&outcome, &mut *known) {
            *free_at = (*free_at).max(Instant::now() + DURATION);
        }
        outcome
    }

    async fn read_and_take(&self, known: &mut Known) -> Result<Claim, KubeError> {
        let found =
            call_within(CALL_DEADLINE, format!("read the Lease {}", self.name), self.api.get_opt(&self.name)).await?;
        let Some(rival) = known.rival(found.as_ref(), &self.holder, Instant::now()) else {
            return self.write(found, known).await;
        };
        *locked(&self.renewed_at) = None;
        Ok(Claim::HeldBy(rival))
    }

    async fn write(&self, over: Option<Lease>, known: &mut Known) -> Result<Claim, KubeError> {
        let (sent_at, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let (exists, what, params) = (over.is_some(), format!("write the Lease {}", self.name), PostParams::default());
        let new =
            || Lease { metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() }, spec: None };
        let mut lease = over.unwrap_or_else(new);
        let spec = lease.spec.get_or_insert_with(LeaseSpec::default);
        if spec.holder_identity.replace(self.holder.clone()).as_ref() != Some(&self.holder) {
            spec.acquire_time = Some(now.clone());
        }
        self.stamp(&now);
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        let written = match exists {
            true => call_within(CALL_DEADLINE, what, self.api.replace(&self.name, &params, &lease)).await?,
            false => call_within(CALL_DEADLINE, what, self.api.create(&params, &lease)).await?,
        };
        *known = Known::Ours(Box::new(written));
        *locked(&self.renewed_at) = Some(sent_at);
        Ok(Claim::Held)
    }

    fn stamp(&self, time: &MicroTime) {
        let mut stamps = locked(&self.stamps);
        stamps.insert(0, time.0.as_microsecond());
        stamps.truncate(2);
    }

    /// Stops trusting the Lease until it is next renewed.
    pub fn distrust(&self) {
        *locked(&self.renewed_at) = None;
    }

    /// Lets the next holder start at once. If that fails, the Lease runs out by itself.
    pub async fn release(&self) {
        let mut known = self.known.lock().await;
        self.distrust();
        *known = Known::Nothing;
        let stamps = std::mem::take(&mut *locked(&self.stamps));
        if stamps.is_empty() {
            return;
        }
        let mut cleared = self.clear(&stamps).await;
        if cleared.as_ref().is_err_and(KubeError::is_conflict) {
            cleared = self.clear(&stamps).await;
        }
        if let Err(error) = cleared {
            warn!(%error, "the Lease is left to run out");
        }
    }

    async fn clear(&self, stamps: &[i64]) -> Result<(), KubeError> {
        let (what, params) = (format!("release the Lease {}", self.name), PostParams::default());
        let is_ours = |spec: &LeaseSpec| {
            spec.holder_identity.as_ref() == Some(&self.holder)
                && spec.renew_time.as_ref().is_some_and(|time| stamps.contains(&time.0.as_microsecond()))
        };
        let found = call_within(CALL_DEADLINE, &what, self.api.get_opt(&self.name)).await?;
        let Some(lease) = found.filter(|lease| lease.spec.as_ref().is_some_and(is_ours)) else { return Ok(()) };
        call_within(CALL_DEADLINE, &what, self.api.replace(&self.name, &params, &Lease { spec: None, ..lease }))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(holder: Option<&str>, version: &str) -> Lease {
        let spec = LeaseSpec { holder_identity: holder.map(Into::into), ..LeaseSpec::default() };
        Lease {
            metadata: ObjectMeta { resource_version: Some(version.into()), ..ObjectMeta::default() },
            spec: Some(spec),
        }
    }

    #[test]
    fn a_rivals_lease_is_free_only_once_it_was_seen_unchanged_for_its_whole_duration() {
        let (mut known, start) = (Known::Nothing, Instant::now());
        let mut rival_at = |seconds, version| {
            known.rival(Some(&lease(Some("them"), version)), "us", start + Duration::from_secs(seconds))
        };
        for (seconds, version) in [(0, "1"), (14, "1"), (100, "2"), (114, "2")] {
            assert_eq!(rival_at(seconds, version).as_deref(), Some("them"), "at {seconds} s");
        }
        assert_eq!(rival_at(115, "2"), None);
    }

    #[test]
    fn a_released_lease_or_our_own_is_free_at_once_but_a_deleted_one_is_not() {
        let (mut known, now) = (Known::Nothing, Instant::now());
        assert!(known.rival(Some(&lease(Some("them"), "1")), "us", now).is_some());
        assert!(known.rival(None, "us", now).is_some());
        assert_eq!(known.rival(Some(&lease(None, "2")), "us", now), None);
        assert_eq!(known.rival(Some(&lease(Some("us"), "3")), "us", now), None);
    }

    #[test]
    fn a_holder_hears_of_a_rival_who_came_and_went() {
        let (mut known, now) = (Known::Ours(Box::new(lease(Some("us"), "1"))), Instant::now());
        assert!(known.rival(Some(&lease(None, "3")), "us", now).is_some());
        assert_eq!(known.rival(Some(&lease(None, "3")), "us", now), None);
    }
}
