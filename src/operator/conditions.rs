//! Conditions, in the form that Flux reads with no configuration.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::ObjectMeta;

use super::context::clipped;
use crate::{
    api::names::{READY, RECONCILING, STALLED},
    control::scaling::{Report, Standing},
};

pub const MAX_MESSAGE_BYTES: usize = 2048;

/// Builds a whole list. A condition's time changes only with its status.
pub struct Conditions<'a> {
    previous: &'a [Condition],
    generation: Option<i64>,
    list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn after(previous: &'a [Condition], object: &ObjectMeta) -> Self {
        Self { previous, generation: object.generation, list: Vec::new() }
    }

    /// No status means `Unknown`.
    pub fn with(mut self, type_: &str, status: Option<bool>, reason: &str, message: &str) -> Self {
        let status = status.map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
        let unchanged = find(self.previous, type_).filter(|previous| previous.status == status);
        self.list.push(Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: clipped(message, MAX_MESSAGE_BYTES),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(Timestamp::now()), |it| it.last_transition_time.clone()),
        });
        self
    }

    /// Sets `Ready`, `Reconciling` and `Stalled`, of which exactly one is true and has the message.
    pub fn with_health(self, Report { standing, reason, message }: &Report) -> Self {
        let only_if = |holds| if holds { message.as_str() } else { "" };
        let (is_working, is_stalled) = (*standing == Standing::Working, *standing == Standing::Stalled);
        self.with(READY, Some(*standing == Standing::Ready), reason, message)
            .with(RECONCILING, Some(is_working), reason, only_if(is_working))
            .with(STALLED, Some(is_stalled), reason, only_if(is_stalled))
    }

    pub fn into_list(self) -> Vec<Condition> {
        self.list
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether the report is news beside the conditions that were published before it.
pub fn is_transition(previous: &[Condition], report: &Report) -> bool {
    find(previous, READY).is_none_or(|ready| ready.reason != report.reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conditions_time_changes_only_with_its_status() {
        let object = ObjectMeta::default();
        let mut old = Conditions::after(&[], &object).with(READY, Some(true), "Balanced", "").into_list();
        old[0].last_transition_time = Time(Timestamp::UNIX_EPOCH);
        let time_when = |status| {
            Conditions::after(&old, &object).with(READY, status, "Other", "").into_list()[0].last_transition_time.0
        };
        assert_eq!(time_when(Some(true)), Timestamp::UNIX_EPOCH);
        assert_ne!(time_when(None), Timestamp::UNIX_EPOCH);
    }

    #[test]
    fn the_manual_explains_every_reason_of_the_engine() {
        let schema = schemars::schema_for!(crate::model::status::Reason);
        for reason in schema.as_value()["enum"].as_array().unwrap() {
            let row = format!("| `{}` |", reason.as_str().unwrap());
            assert!(include_str!("../../docs/conditions.md").contains(&row), "docs/conditions.md lacks {reason}");
        }
    }
}
