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
        Self::among(members, measure, percent, |at| loads[at][measure], |_| true)
    }

    /// For a load that only some brokers may take. The others' bands mean nothing.
    pub fn among(
        members: &'a [Member],
        measure: usize,
        percent: u32,
        load: impl Fn(usize) -> f64,
        may_take: impl Fn(usize) -> bool,
    ) -> Self {
        let (mut total, mut weight) = (0.0, 0.0);
        for (at, member) in members.iter().enumerate() {
            if member.weight[measure] > 0.0 || member.gives_up(measure) {
                total += load(at);
                weight += if may_take(at) { member.weight[measure] } else { 0.0 };
            }
        }
        Self { members, measure, percent, unit: if weight > 0.0 { total / weight } else { 0.0 } }
    }

    pub fn share(&self, at: usize) -> f64 {
        self.unit * self.members[at].weight[self.measure]
    }

    /// The lowest and highest load of a broker that has a share. A count's band is rounded outward.
    pub fn of(&self, at: usize) -> Option<(f64, f64)> {
        const ROUNDING: f64 = 1e-9;
        let share = Some(self.share(at)).filter(|&share| share > 0.0)?;
        let slack = share * f64::from(self.percent) / 100.0;
        let (low, high) = ((share - slack).max(0.0), share + slack);
        Some(match MEASURES[self.measure] {
            Goal::Replicas | Goal::Leaders => ((low + ROUNDING).floor(), (high - ROUNDING).ceil().max(0.0)),
            _ => (low * (1.0 - ROUNDING), high * (1.0 + ROUNDING)),
        })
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
