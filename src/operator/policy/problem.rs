//! Why a policy's reconcile pass could not run, or ran only to look after what is in flight.

use std::fmt::Display;

use crate::{
    api::InvalidPolicy,
    control::scaling::{Report, Standing},
    engine::{EngineError, ports::StoreError},
    model::admin::ClusterError,
    operator::metrics::ErrorSource,
};

pub struct Problem {
    pub report: Report,
    pub source: ErrorSource,
}

impl Problem {
    fn new(source: ErrorSource, standing: Standing, reason: &str, message: impl Display) -> Self {
        Self { report: Report::new(standing, reason, message), source }
    }

    /// Not a failure for Flux, since Secrets often arrive after the policy.
    pub fn waiting_for_secret(cause: impl Display) -> Self {
        Self::new(ErrorSource::Policy, Standing::Working, "WaitingForSecret", cause)
    }

    pub fn not_allowed(reason: &str, message: impl Display) -> Self {
        Self::new(ErrorSource::Policy, Standing::Stalled, reason, message)
    }
}

impl From<InvalidPolicy> for Problem {
    fn from(error: InvalidPolicy) -> Self {
        Self::new(ErrorSource::Policy, Standing::Stalled, "InvalidSpec", error)
    }
}

impl From<ClusterError> for Problem {
    fn from(error: ClusterError) -> Self {
        let (standing, reason) = match error {
            ClusterError::Unreachable(_) | ClusterError::NotNow(_) => (Standing::Working, "KafkaUnreachable"),
            ClusterError::Denied(_) => (Standing::Stalled, "KafkaDenied"),
            ClusterError::Refused(_) | ClusterError::Unsupported(_) => (Standing::Stalled, "KafkaUnsupported"),
        };
        Self::new(ErrorSource::Kafka, standing, reason, error)
    }
}

impl From<EngineError> for Problem {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Cluster(error) => error.into(),
            EngineError::Store(StoreError::Unavailable(cause) | StoreError::PlanRefused(cause)) => {
                Self::new(ErrorSource::Kubernetes, Standing::Working, "StateUnavailable", cause)
            }
            EngineError::Store(StoreError::Unreadable(cause)) => {
                Self::new(ErrorSource::Kubernetes, Standing::Stalled, "StateUnusable", cause)
            }
        }
    }
}
