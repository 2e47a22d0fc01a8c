//! The names by which people and tools find things on our resources. None may ever change.

use crate::model::progress::PlanAction;

/// The annotation that approves a plan, with the value `true`.
pub const APPROVED_ANNOTATION: &str = "evenkeel.dev/approved";
/// The annotation that rolls a plan back, with the value `true`.
pub const ROLLBACK_ANNOTATION: &str = "evenkeel.dev/rollback";
/// The annotation of a policy that lifts a halt whenever it gets a new value.
pub const RESUME_ANNOTATION: &str = "evenkeel.dev/resume";

/// Beside the approval: who gave it, in their own words.
pub const APPROVED_BY_ANNOTATION: &str = "evenkeel.dev/approved-by";
/// The annotation that cancels a plan, with the value `true`.
pub const CANCEL_ANNOTATION: &str = "evenkeel.dev/cancel";
/// The annotation of a policy that suspends it, with the value `true`.
pub const PAUSED_ANNOTATION: &str = "evenkeel.dev/paused";
/// The annotation of a policy that has it plan at once whenever it gets a new value.
pub const PLAN_NOW_ANNOTATION: &str = "evenkeel.dev/plan-now";
/// The annotation of a policy that ends the `holdFor` of brokers whenever it gets a new value, such as `3,4/anything`.
pub const RELEASE_ANNOTATION: &str = "evenkeel.dev/release";
/// Those that a policy's status repeats once they have been acted on.
pub const POLICY_ANNOTATIONS: [&str; 4] =
    [RESUME_ANNOTATION, PAUSED_ANNOTATION, PLAN_NOW_ANNOTATION, RELEASE_ANNOTATION];

/// On a plan: its policy's name, cut to the length of a label.
pub const POLICY_LABEL: &str = "evenkeel.dev/policy";
/// On a plan: its policy's uid, which tells it from the plans of an earlier policy of the same name.
pub const POLICY_UID_LABEL: &str = "evenkeel.dev/policy-uid";

/// On a Secret, with the value `true`: policies may log in with it.
pub const CREDENTIALS_LABEL: &str = "evenkeel.dev/credentials";
/// Keeps a policy or a plan until its moves have ended and its throttles are removed.
pub const FINALIZER: &str = "evenkeel.dev/settle";
/// Our name in managed fields and events.
pub const MANAGER: &str = "evenkeel";

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const BALANCED: &str = "Balanced";
pub const METRICS_AVAILABLE: &str = "MetricsAvailable";
pub const APPROVED: &str = "Approved";
pub const COMPLETE: &str = "Complete";
/// The reason of `MetricsAvailable` for a policy with no Prometheus.
pub const NOT_CONFIGURED: &str = "NotConfigured";

pub fn annotation_of(action: PlanAction) -> &'static str {
    match action {
        PlanAction::Rollback => ROLLBACK_ANNOTATION,
        PlanAction::Cancel => CANCEL_ANNOTATION,
    }
}
