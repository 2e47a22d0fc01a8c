//! The only way to the stored journal and to Kafka's write calls. The right to act is checked before each write.

use std::sync::Arc;

use super::ports::{Claim, Cluster, Store, StoreError};
use crate::model::{
    admin::{ClusterError, Write},
    ids::ClusterId,
    journal::Journal,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct JournalHandle {
    pub cluster: ClusterId,
    /// What the store had when we last read or wrote it, for as long as we hold the cluster.
    pub saved: Option<Arc<Journal>>,
}

impl JournalHandle {
    pub async fn save(&mut self, store: &impl Store, journal: Arc<Journal>) -> Result<(), StoreError> {
        store.save_journal(&self.cluster, &journal).await?;
        self.saved = Some(journal);
        Ok(())
    }

    pub async fn save_if_changed(&mut self, store: &impl Store, journal: &Journal) -> Result<(), StoreError> {
        if self.saved.as_deref() == Some(journal) { Ok(()) } else { self.save(store, Arc::new(journal.clone())).await }
    }

    pub async fn ensure_claim(&self, store: &impl Store) -> Result<(), StoreError> {
        match store.claim(&self.cluster).await? {
            Claim::Held => Ok(()),
            Claim::HeldBy(actor) => Err(StoreError::Unavailable(format!("{actor} has taken over the cluster"))),
        }
    }

    /// A Lease that has lapsed can be taken again, though someone else has acted in between. The journal shows that.
    pub async fn ensure_unchanged(&self, store: &impl Store) -> Result<(), StoreError> {
        match store.load_journal(&self.cluster).await? {
            Some(stored) if self.saved.as_deref() != Some(&stored) => {
                Err(StoreError::Unavailable("someone else has written the journal during this pass".into()))
            }
            _ => Ok(()),
        }
    }

    /// Gives each write back with its answer.
    pub async fn write(
        &self,
        store: &impl Store,
        cluster: &impl Cluster,
        writes: Vec<Write>,
    ) -> Result<Vec<(Write, Result<(), ClusterError>)>, StoreError> {
        self.ensure_claim(store).await?;
        let answers = cluster.write(&writes).await;
        for (write, answer) in writes.iter().zip(&answers) {
            match answer {
                Ok(()) => tracing::debug!(?write, "wrote to Kafka"),
                Err(error) => tracing::warn!(?write, %error, "a write to Kafka failed"),
            }
        }
        Ok(writes.into_iter().zip(answers).collect())
    }
}
