//! Whether an unfinished plan in the state file is the one that this run asks for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{
    progress::PlanRecord,
    settings::{Execution, Window},
    units::{Bytes, Rate},
};

/// How fast and when a plan was agreed to copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyLimits {
    max_bytes_per_sec: Rate,
    max_bytes_per_day: Option<Bytes>,
    windows: Vec<String>,
}

impl CopyLimits {
    pub fn of(execution: &Execution) -> Self {
        let describe = |window: &Window| {
            let days: String = window.days.iter().map(|day| format!("{day:?} ")).collect();
            let zone = execution.time_zone.iana_name().unwrap_or_default();
            let rate = window.throttle.map(|throttle| format!(" at {}", throttle.max)).unwrap_or_default();
            format!("{days}{} to {} {zone}{rate}", window.start, window.end)
        };
        Self {
            max_bytes_per_sec: execution.throttle.max,
            max_bytes_per_day: execution.max_bytes_per_day,
            windows: execution.windows.iter().map(describe).collect(),
        }
    }
}

impl fmt::Display for CopyLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a throttle of {}", self.max_bytes_per_sec)?;
        if let Some(budget) = self.max_bytes_per_day {
            write!(f, ", {budget} a day")?;
        }
        self.windows.iter().try_for_each(|window| write!(f, ", the window {window}"))
    }
}

/// Why a run with no `--rollback` or `--stop` must not go on with the saved plan, and the ways out.
pub fn refusal(saved: &PlanRecord, rules_digest: &str) -> Option<&'static str> {
    if saved.asked.rollback {
        return Some("is being rolled back. Add --rollback to finish that, or --stop to end it where it is");
    }
    (saved.origin.rules_digest != rules_digest).then_some(
        "is unfinished, and was made for another job, or under other goals or rules. Run it with the flags and the policy \
         that made it to resume, or add --cancel or --stop to end it where it is, or --rollback to undo it",
    )
}

/// The question to ask before going on under other limits. A state file of version 1 does not have the agreed ones.
pub fn question(saved: &PlanRecord, agreed: Option<&CopyLimits>, now: &CopyLimits) -> Option<String> {
    let agreed = agreed.filter(|&agreed| agreed != now)?;
    Some(format!("{} ran with {agreed}. Resume it with {now}?", saved.name))
}

#[cfg(test)]
mod tests {
    use jiff::civil::time;

    use super::*;
    use crate::model::{
        plan::Kind,
        progress::{Asked, Origin},
        settings::Throttle,
    };

    fn saved(rollback: bool) -> PlanRecord {
        PlanRecord {
            name: "apply-1".into(),
            kind: Kind::Balance,
            created_at: Default::default(),
            origin: Origin { rules_digest: "same".into(), ..Origin::default() },
            asked: Asked { rollback, ..Asked::default() },
            status: Default::default(),
        }
    }

    #[test]
    fn only_the_same_rules_resume_a_plan_and_they_never_resume_its_rollback() {
        assert_eq!(refusal(&saved(false), "same"), None);
        assert!(refusal(&saved(false), "other").unwrap().contains("other goals or rules"));
        assert!(refusal(&saved(true), "same").unwrap().contains("being rolled back"));
    }

    #[test]
    fn another_throttle_window_or_budget_needs_a_new_answer() {
        let now = CopyLimits::of(&Execution::default());
        let night = Window { days: Vec::new(), start: time(22, 0, 0, 0), end: time(6, 0, 0, 0), throttle: None };
        for (before, shown) in [
            (Execution { throttle: Throttle::up_to(Rate(2048.0)), ..<_>::default() }, "2.00 KiB/s"),
            (Execution { windows: vec![night], ..<_>::default() }, "22:00:00 to 06:00:00 UTC"),
            (Execution { max_bytes_per_day: Some(Bytes(1024)), ..<_>::default() }, "1.00 KiB a day"),
        ] {
            let asked = question(&saved(false), Some(&CopyLimits::of(&before)), &now).unwrap();
            assert!(asked.ends_with(&format!("{shown}. Resume it with a throttle of 50.0 MiB/s?")), "{asked}");
        }
        assert_eq!(question(&saved(false), Some(&now), &now), None);
        assert_eq!(question(&saved(false), None, &now), None);
    }
}
