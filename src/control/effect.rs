//! What a step asks the engine to do, and what the engine answers.

use std::sync::Arc;

use super::search::{Found, Search};
use crate::model::{
    admin::{ClusterError, LogEndQuery, LogEnds, ThrottleQuery, ThrottleViews, Write},
    coordinators::{CoordinatorAnswers, CoordinatorQuery},
    copies::Copy,
    ids::PlanName,
    journal::Journal,
    plan::{Kind, Plan},
    progress::{Origin, PlanAction, PlanRecord, PlanStatus},
    status::Status,
};

/// The engine carries these out in order, and ends the pass at the first that fails.
pub enum Effect {
    SaveJournal(Arc<Journal>),
    /// One call to Kafka.
    Write(Vec<Write>),
    ReadThrottles(ThrottleQuery),
    /// Only for a warning, so it cannot fail.
    SurveyThrottles(ThrottleQuery),
    ReadLogEnds(LogEndQuery),
    AskCoordinators(CoordinatorQuery),
    /// Beside the loop. A later pass finds the result among its samples.
    WatchCopies(Vec<Copy>),
    Plan(Box<Search>),
    LoadPlan(PlanName),
    CreatePlan(Arc<Plan>, Origin),
    SetPlanStatus(PlanName, Box<PlanStatus>),
    Withdraw(PlanName, PlanAction),
    DeletePlan(PlanName),
    /// The last of a pass.
    Report(Box<Status>),
}

pub enum Reply {
    Written(Write, Result<(), ClusterError>),
    Throttles(ThrottleViews),
    Surveyed(ThrottleViews),
    LogEnds(LogEnds),
    Coordinators(CoordinatorAnswers),
    Planned(Box<Found>),
    /// With no plan when its moves can no longer be read.
    Loaded(PlanName, Option<Arc<Plan>>),
    Created(Box<PlanRecord>, Arc<Plan>),
    /// The API server will not take a plan of this kind.
    Refused(Kind, String),
}

impl Effect {
    pub fn writes_a_plan(&self) -> bool {
        matches!(self, Self::CreatePlan(..) | Self::SetPlanStatus(..) | Self::Withdraw(..) | Self::DeletePlan(_))
    }
}
