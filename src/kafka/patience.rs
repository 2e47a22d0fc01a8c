//! Tells a slow party from a dead one. Calling a broker down pauses all work for minutes, so the first time it gets as
//! long as a request may take. After that it must not delay every metadata read.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::timeout;

use super::wire::Address;
use crate::{lock::locked, model::admin::ClusterError};

/// How long a party that did not answer last time may delay a caller.
const SECOND_TIME: Duration = Duration::from_millis(2500);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Broker(Address),
    /// A broker with a stuck disk still answers what it knows from memory.
    Disks(Address),
    Controller,
}

impl Party {
    /// Itself, and whatever else must work for it to answer.
    fn parts(&self) -> impl Iterator<Item = Self> {
        let broker = if let Self::Disks(address) = self { Some(Self::Broker(address.clone())) } else { None };
        [self.clone()].into_iter().chain(broker)
    }
}

/// Remembers those whose last request got no answer, with the cause.
#[derive(Clone, Default)]
pub struct Patience(Arc<Mutex<HashMap<Party, ClusterError>>>);

impl Patience {
    /// The requests go on when the caller stops waiting, so a party that is only slow earns the full time back by
    /// answering late.
    pub async fn wait_for<T: Send + 'static>(
        &self,
        party: Party,
        requests: impl Future<Output = Result<T, ClusterError>> + Send + 'static,
    ) -> Result<T, ClusterError> {
        let (last_failure, patience) = (self.last_failure(&party), self.clone());
        let task = tokio::spawn(async move {
            let result = requests.await;
            patience.note(&party, result.as_ref().err());
            result
        });
        let finished = match last_failure {
            Some(failure) => timeout(SECOND_TIME, task).await.map_err(|_| failure)?,
            None => task.await,
        };
        finished.map_err(|error| ClusterError::Unreachable(format!("a request to Kafka was abandoned: {error}")))?
    }

    pub fn note(&self, party: &Party, error: Option<&ClusterError>) {
        let mut silent = locked(&self.0);
        for part in party.parts() {
            match error {
                Some(error @ ClusterError::Unreachable(_)) => silent.insert(part, error.clone()),
                _ => silent.remove(&part),
            };
        }
    }

    pub fn last_failure(&self, party: &Party) -> Option<ClusterError> {
        let silent = locked(&self.0);
        party.parts().find_map(|part| silent.get(&part).cloned())
    }

    /// A broker that leaves and returns starts afresh.
    pub fn keep_only(&self, is_listed: impl Fn(&Address) -> bool) {
        locked(&self.0).retain(|party, _| match party {
            Party::Broker(address) | Party::Disks(address) => is_listed(address),
            Party::Controller => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    fn silence() -> ClusterError {
        ClusterError::Unreachable("no answer".into())
    }

    #[tokio::test]
    async fn a_silent_party_is_not_waited_for_again_and_a_late_answer_clears_it() {
        let (patience, (answer, answered)) = (Patience::default(), oneshot::channel());
        patience.note(&Party::Controller, Some(&silence()));
        let waited = patience.wait_for(Party::Controller, async { answered.await.map_err(|_| silence()) }).await;
        assert_eq!(waited, Err(silence()));
        answer.send(()).expect("the request goes on");
        while patience.last_failure(&Party::Controller).is_some() {
            tokio::task::yield_now().await;
        }
    }

    #[test]
    fn an_answer_from_memory_does_not_vouch_for_the_disks() {
        let (patience, address) = (Patience::default(), "kafka:9092".parse::<Address>().unwrap());
        let (broker, disks) = (Party::Broker(address.clone()), Party::Disks(address));
        patience.note(&disks, Some(&silence()));
        assert_eq!(patience.last_failure(&broker), Some(silence()));
        patience.note(&broker, None);
        assert_eq!((patience.last_failure(&broker), patience.last_failure(&disks)), (None, Some(silence())));
    }
}
