//! Our changes to brokers' throttle rates.

use jiff::Timestamp;

use super::{
    needs::Needs,
    release::{note_seen, release},
};
use crate::{
    executor::context::ExecutorReport,
    model::{
        admin::{ThrottleViews, Write},
        journal::{ChangeState, RateChange, Unanswered},
        status::Notice,
    },
};

/// A broker that lags by more changes of rate than this would have its value taken for someone else's.
const REMEMBERED_RATES: usize = 16;

fn is_rate(shown: Option<&String>, rate: &u64) -> bool {
    shown.is_some_and(|shown| *shown == rate.to_string())
}

fn shows_newest(change: &RateChange, shown: Option<&String>) -> bool {
    change.written.last().is_some_and(|newest| is_rate(shown, newest))
}

pub fn is_shown(change: &RateChange, views: &ThrottleViews) -> bool {
    shows_newest(change, views.get(&change.broker).and_then(|view| view.rates.get(&change.key)))
}

pub fn read_back(change: &mut RateChange, views: &ThrottleViews) {
    if change.state == ChangeState::Written && is_shown(change, views) {
        change.state = ChangeState::Seen;
    }
}

pub fn reconcile(
    changes: &mut Vec<RateChange>,
    needs: &Needs,
    views: &ThrottleViews,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    for &(broker, key) in needs.rates.keys() {
        let is_new = !changes.iter().any(|change| (change.broker, change.key) == (broker, key));
        if let Some(view) = views.get(&broker).filter(|_| is_new) {
            let before = view.rates.get(&key).cloned();
            let (state, unanswered) = (ChangeState::Asked, Unanswered::default());
            changes.push(RateChange { broker, key, before, written: Vec::new(), state, unanswered });
        }
    }
    changes.retain_mut(|change| {
        let need = needs.rates.get(&(change.broker, change.key));
        let absence_is_proof = need.is_none() && !needs.is_shared && release(&mut change.state, change.unanswered, now);
        // Only a broker itself can read or change its rate, so the change waits for it.
        let Some(view) = views.get(&change.broker) else { return true };
        read_back(change, views);
        let shown = view.rates.get(&change.key);
        let is_ours = change.written.iter().any(|rate| is_rate(shown, rate));
        if !is_ours {
            // Either it is as it was, or someone has changed it since, and theirs is the value to leave behind.
            let earlier = std::mem::replace(&mut change.before, shown.cloned());
            // A write of ours that puts the earlier value back may yet land on top of theirs.
            if earlier != change.before && change.unanswered.may_land(now) {
                change.written.splice(0..0, earlier.and_then(|rate| rate.parse().ok()));
            }
        }
        match need {
            Some(&rate) => keep(change, shown, rate, is_ours, now, report),
            None if needs.is_shared => {}
            None if shown == change.before.as_ref() => return !absence_is_proof,
            None => restore(change, shown, now, report),
        }
        true
    });
}

fn keep(
    change: &mut RateChange,
    shown: Option<&String>,
    rate: u64,
    is_ours: bool,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    if change.state == ChangeState::Seen && !is_ours {
        let how = shown.map_or("removed".to_owned(), |value| format!("set to {value}"));
        let (key, broker) = (change.key.config_name(), change.broker);
        let message = format!("{key} on broker {broker} was {how} by someone else during a copy, and is put back");
        report.notices.push(Notice::warning("ThrottleRestored", message));
    }
    if change.state == ChangeState::Seen && shows_newest(change, shown) && is_rate(shown, &rate) {
        return;
    }
    if change.written.last() != Some(&rate) || change.state != ChangeState::Written {
        change.state = ChangeState::Asked;
    }
    change.written.retain(|&written| written != rate);
    if !change.unanswered.may_land(now) {
        change.written.drain(..change.written.len().saturating_sub(REMEMBERED_RATES));
    }
    change.unanswered.note_sent(now);
    change.written.push(rate);
    report.writes.push(Write::Rate { broker: change.broker, key: change.key, value: Some(rate.to_string()) });
}

fn restore(change: &mut RateChange, shown: Option<&String>, now: Timestamp, report: &mut ExecutorReport) {
    if shows_newest(change, shown) {
        note_seen(&mut change.state);
    }
    change.unanswered.note_sent(now);
    report.writes.push(Write::Rate { broker: change.broker, key: change.key, value: change.before.clone() });
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{
        admin::{RateKey, ThrottleView},
        ids::BrokerId,
        units::after,
    };

    /// The broker has yet to show the last of three writes: our rate, its removal, and our rate again.
    #[test]
    fn a_rate_that_a_lagging_broker_shows_again_is_still_removed() {
        let (broker, key) = (BrokerId(0), RateKey::Leader);
        let (state, unanswered) = (ChangeState::Seen, Unanswered::default());
        let mut changes = vec![RateChange { broker, key, before: None, written: vec![7], state, unanswered }];
        let mut report = ExecutorReport::default();
        for (second, shown) in [(0, None), (20, None), (21, Some("7"))] {
            let rates = shown.map(|rate| (key, rate.to_owned())).into_iter().collect();
            let views = [(broker, ThrottleView { rates, ..ThrottleView::default() })].into();
            let now = after(Timestamp::UNIX_EPOCH, Duration::from_secs(second));
            reconcile(&mut changes, &Needs::default(), &views, now, &mut report);
        }
        assert_eq!(report.writes, [Write::Rate { broker, key, value: None }]);
    }
}
