//! The rules of each kind of work. `Kind` itself is ordered by urgency.

use super::plan::{Horizon, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KindRules {
    /// Nobody asked for it and nothing is at risk: it is balancing. It is held by any broker that is down, any replica
    /// out of sync and any gate with no data, and it stops when a person is needed.
    pub routine: bool,
    pub held_by_breach: bool,
    /// And the day's budget.
    pub obeys_windows: bool,
    /// And for `coolDown`.
    pub waits_for_trigger: bool,
    /// It stops a less urgent plan that is making progress. Other work only steps in while that plan is held.
    pub takes_over: bool,
    /// A new request tries the partitions again that were skipped after repeated failures.
    pub retries_set_aside: bool,
    /// Only leadership follows recent traffic, so that a burst causes no copy.
    pub horizon: Horizon,
}

pub const KINDS: [Kind; 8] = [
    Kind::Repair,
    Kind::Demote,
    Kind::Release,
    Kind::Drain,
    Kind::Conform,
    Kind::Fill,
    Kind::Leadership,
    Kind::Balance,
];

pub const fn rules_of(kind: Kind) -> KindRules {
    const URGENT: KindRules = KindRules {
        routine: false,
        held_by_breach: false,
        obeys_windows: false,
        waits_for_trigger: false,
        takes_over: true,
        retries_set_aside: true,
        horizon: Horizon::Lasting,
    };
    const BALANCING: KindRules = KindRules {
        routine: true,
        held_by_breach: true,
        obeys_windows: true,
        waits_for_trigger: true,
        takes_over: false,
        retries_set_aside: false,
        horizon: Horizon::Lasting,
    };
    match kind {
        Kind::Repair => URGENT,
        Kind::Demote => KindRules { retries_set_aside: false, ..URGENT },
        Kind::Release => KindRules { retries_set_aside: false, held_by_breach: true, ..URGENT },
        Kind::Drain => KindRules { held_by_breach: true, obeys_windows: true, ..URGENT },
        Kind::Conform | Kind::Fill => KindRules { waits_for_trigger: false, takes_over: true, ..BALANCING },
        Kind::Leadership => KindRules { obeys_windows: false, horizon: Horizon::Recent, ..BALANCING },
        Kind::Balance => BALANCING,
    }
}

impl Kind {
    pub const fn is_routine(self) -> bool {
        rules_of(self).routine
    }

    /// Whether it moves partitions for the goals, and not only for a rule.
    pub const fn balances(self) -> bool {
        matches!(self, Self::Fill | Self::Leadership | Self::Balance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_gives_the_same_table() {
        let manual = include_str!("../../docs/execution.md");
        let rows: Vec<Vec<_>> = (manual.lines().skip_while(|line| !line.starts_with("| Kind, most urgent first")))
            .skip(2)
            .take_while(|line| line.starts_with('|'))
            .map(|line| line.split('|').map(str::trim).collect())
            .collect();
        assert_eq!(rows.len(), KINDS.len());
        assert!(KINDS.is_sorted());
        for (kind, row) in KINDS.into_iter().zip(rows) {
            let rules = rules_of(kind);
            assert_eq!(row[1], format!("`{kind}`"));
            let said: Vec<_> = row[3..8].iter().map(|cell| cell.starts_with("yes")).collect();
            let ruled =
                [rules.waits_for_trigger, rules.obeys_windows, rules.held_by_breach, rules.routine, rules.takes_over];
            assert_eq!(said, ruled, "{kind}");
        }
    }
}
