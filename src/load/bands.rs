//! Each broker's fair share of a load, and the band around it.

use super::{
    demand::{Load, MEASURES},
    member::Member,
};
use crate::model::rules::Goal;

/// The brokers' bands for one measure. Brokers are places in `members`.
pub struct Bands<'a> {
    members: &'a [Member],
    measure: usize,
    percent: u32,
    /// The load that falls to a broker of weight 1.
    pub unit: f64,
}

impl<'a> Bands<'a> {
    pub fn new(members: &'a [Member], loads: &[Load], measure: usize, percent: u32) -> Self {
        let (mut total, mut shares) = (0.0, 0.0);
        for (member, load) in members.iter().zip(loads).filter(|(member, _)| member.is_counted(measure)) {
            total += load[measure];
            shares += member.share[measure];
        }
        Self { members, measure, percent, unit: if shares > 0.0 { total / shares } else { 0.0 } }
    }

    pub fn share(&self, at: usize) -> f64 {
        self.unit * self.members[at].share[self.measure]
    }

    /// The lowest and highest load of a broker that has a share.
    pub fn of(&self, at: usize) -> Option<(f64, f64)> {
        let share = Some(self.share(at)).filter(|&share| share > 0.0)?;
        let ((low, high), noise) = (band(share, self.measure, self.percent), self.members[at].noise[self.measure]);
        Some(if high < noise && self.percent > 0 { (0.0, noise) } else { (low, high) })
    }

    /// Like [`Bands::of`], but a broker that is to give up this load has a band too, at zero.
    pub fn wanted(&self, at: usize) -> Option<(f64, f64)> {
        self.of(at).or(self.members[at].gives_up(self.measure).then_some((0.0, 0.0)))
    }

    /// A broker with no share is never outside.
    pub fn contains(&self, at: usize, load: f64) -> bool {
        self.of(at).is_none_or(|(low, high)| (low..=high).contains(&load))
    }
}

/// The band around a share. A count's band is rounded outward.
pub fn band(share: f64, measure: usize, percent: u32) -> (f64, f64) {
    const ROUNDING: f64 = 1e-9;
    let slack = share * f64::from(percent) / 100.0;
    let (low, high) = ((share - slack).max(0.0), share + slack);
    match MEASURES[measure] {
        Goal::Replicas | Goal::Leaders => ((low + ROUNDING).floor(), (high - ROUNDING).ceil().max(0.0)),
        _ => (low * (1.0 - ROUNDING), high * (1.0 + ROUNDING)),
    }
}
