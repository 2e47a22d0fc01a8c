//! Loans of brokers' throttle rates.

use jiff::Timestamp;

use super::{Effects, Needs, note_seen, release};
use crate::model::{
    admin::{ThrottleViews, Write},
    journal::{ChangeState, RateChange},
    status::Notice,
};

/// A broker that lags by more changes of rate than this would have its value taken for someone else's.
const REMEMBERED_RATES: usize = 16;

fn is_rate(shown: Option<&String>, rate: &u64) -> bool {
    shown.is_some_and(|shown| *shown == rate.to_string())
}

fn shows_newest(loan: &RateChange, shown: Option<&String>) -> bool {
    loan.written.last().is_some_and(|newest| is_rate(shown, newest))
}

pub fn is_shown(loan: &RateChange, views: &ThrottleViews) -> bool {
    shows_newest(loan, views.get(&loan.broker).and_then(|view| view.rates.get(&loan.key)))
}

pub fn read_back(loan: &mut RateChange, views: &ThrottleViews) {
    if loan.state == ChangeState::Written && is_shown(loan, views) {
        loan.state = ChangeState::Seen;
    }
}

pub fn reconcile(
    loans: &mut Vec<RateChange>,
    needs: &Needs,
    views: &ThrottleViews,
    now: Timestamp,
    effects: &mut Effects,
) {
    for &(broker, key) in needs.rates.keys() {
        let is_new = !loans.iter().any(|loan| (loan.broker, loan.key) == (broker, key));
        if let Some(view) = views.get(&broker).filter(|_| is_new) {
            let before = view.rates.get(&key).cloned();
            loans.push(RateChange { broker, key, before, written: Vec::new(), state: ChangeState::Asked });
        }
    }
    loans.retain_mut(|loan| {
        // Only a broker itself can read or change its rate, so the loan waits for it.
        let Some(view) = views.get(&loan.broker) else { return true };
        read_back(loan, views);
        let shown = view.rates.get(&loan.key);
        let is_ours = loan.written.iter().any(|rate| is_rate(shown, rate));
        if !is_ours {
            // Either it is as it was, or someone has changed it since, and theirs is the value to leave behind.
            loan.before = shown.cloned();
        }
        match needs.rates.get(&(loan.broker, loan.key)) {
            Some(&rate) => {
                keep(loan, shown, rate, effects);
                true
            }
            None => !give_back(loan, shown, now, effects),
        }
    });
}

fn keep(loan: &mut RateChange, shown: Option<&String>, rate: u64, effects: &mut Effects) {
    if loan.state == ChangeState::Seen && !shows_newest(loan, shown) {
        let change = shown.map_or("removed".to_owned(), |value| format!("set to {value}"));
        let (key, broker) = (loan.key.config_name(), loan.broker);
        let message = format!("{key} on broker {broker} was {change} by someone else during a copy, and is put back");
        effects.notices.push(Notice::warning("ThrottleRestored", message));
    }
    if loan.state == ChangeState::Seen && shows_newest(loan, shown) && is_rate(shown, &rate) {
        return;
    }
    if loan.written.last() != Some(&rate) || loan.state != ChangeState::Written {
        loan.state = ChangeState::Asked;
    }
    loan.written.retain(|&written| written != rate);
    if loan.written.len() >= REMEMBERED_RATES {
        loan.written.remove(0);
    }
    loan.written.push(rate);
    effects.writes.push(Write::Rate { broker: loan.broker, key: loan.key, value: Some(rate.to_string()) });
}

/// Returns whether the loan is closed.
fn give_back(loan: &mut RateChange, shown: Option<&String>, now: Timestamp, effects: &mut Effects) -> bool {
    let absence_is_proof = release(&mut loan.state, now);
    if shown == loan.before.as_ref() {
        return absence_is_proof;
    }
    if shows_newest(loan, shown) {
        note_seen(&mut loan.state);
    }
    effects.writes.push(Write::Rate { broker: loan.broker, key: loan.key, value: loan.before.clone() });
    false
}
