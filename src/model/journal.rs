//! What we have started and what we owe on one Kafka cluster. It is saved before Kafka is touched.

use serde::{Deserialize, Serialize};

pub const JOURNAL_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub version: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the journal has version {0}, and this release reads up to {JOURNAL_VERSION}: run a newer release")]
    TooNew(u32),
    #[error("the journal cannot be read: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl Journal {
    /// Looks at the version first, so that a newer journal is refused and never misread.
    pub fn parse(json: &str) -> Result<Self, JournalError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str::<Versioned>(json)?.version {
            version if version > JOURNAL_VERSION => Err(JournalError::TooNew(version)),
            _ => Ok(serde_json::from_str(json)?),
        }
    }
}
