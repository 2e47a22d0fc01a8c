//! One line of `evenkeel doctor`.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Pass,
    /// Evenkeel works, but less well than it could.
    Warn,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// What was checked, in a few words.
    pub check: String,
    pub verdict: Verdict,
    pub message: String,
    /// How to fix it. Absent only on a pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

impl Finding {
    pub fn pass(check: impl Into<String>, message: impl Into<String>) -> Self {
        Self { check: check.into(), verdict: Verdict::Pass, message: message.into(), cure: None }
    }

    pub fn warn(check: impl Into<String>, message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { check: check.into(), verdict: Verdict::Warn, message: message.into(), cure: Some(cure.into()) }
    }

    pub fn fail(check: impl Into<String>, message: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { check: check.into(), verdict: Verdict::Fail, message: message.into(), cure: Some(cure.into()) }
    }
}
