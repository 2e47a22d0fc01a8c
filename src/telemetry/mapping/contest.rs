//! Decides, for one rule, which target is each broker's.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    super::{answer::Labels, targets::Target},
    fingerprint::Fingerprints,
    rules::{HOST_LABELS, ID_LABELS, POD_LABELS, Rule, stem_and_number},
};
use crate::model::{ids::BrokerId, snapshot::Snapshot};

/// Below 1, since replicas may have moved after the last scrape.
const GOOD_FIT: f64 = 0.7;
/// Two fits closer than this are a tie.
pub const MARGIN: f64 = 0.15;

/// What the processes of one pool of one cluster have in common: their labels, less those of a single process, and
/// the stem of their pods' names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family(Labels, String);

impl Family {
    pub fn of(labels: &Labels) -> Self {
        let own = |name: &str| {
            let words = ["pod", "node", "zone", "rack", "ip", "uid", "hash", "index", "revision", "role"];
            HOST_LABELS.contains(&name) || ID_LABELS.contains(&name) || name.split('_').any(|w| words.contains(&w))
        };
        let pod = POD_LABELS.iter().find_map(|label| labels.get(label)).unwrap_or_default();
        Self(labels.without(own), stem_and_number(pod).0.to_owned())
    }

    /// A series may have more labels than its target, such as that of an HA pair's member.
    pub fn includes(&self, labels: &Labels) -> bool {
        self.1 == Self::of(labels).1 && self.0.iter().all(|(name, value)| labels.get(name) == Some(value))
    }
}

/// Whether `new` took the place of `old`, as a restarted pod does under a new address.
pub fn succeeds(new: &Target, old: &Target) -> bool {
    old.newest() < new.oldest() && Family::of(&old.labels) == Family::of(&new.labels)
}

#[derive(Default)]
pub struct Outcome {
    /// Indexes of targets.
    pub chosen: BTreeMap<BrokerId, usize>,
    /// A broker that two targets fit equally.
    pub tie: Option<(BrokerId, usize, usize)>,
    pub mean_fit: f64,
}

pub struct Contest<'a> {
    pub snapshot: &'a Snapshot,
    pub targets: &'a [Target],
    /// Absent when the exporter has no log sizes.
    pub prints: Option<&'a Fingerprints>,
}

impl Contest<'_> {
    /// Guesses by replicas alone, for labels that say nothing.
    pub fn by_replicas(&self) -> Option<Rule> {
        let prints = self.prints?;
        let best = |target| {
            let mut fits: Vec<_> =
                self.snapshot.brokers.iter().filter_map(|b| Some((prints.fit(target, b.id)?, b.id))).collect();
            fits.sort_by(|a, b| b.0.total_cmp(&a.0));
            let (fit, broker) = *fits.first()?;
            (fit >= GOOD_FIT && fits.get(1).is_none_or(|next| fit - next.0 >= MARGIN)).then_some((target, broker))
        };
        let mut guesses: Vec<_> = (0..self.targets.len()).filter_map(best).collect();
        // With nothing else to go by, a likeness in another cluster could not be told from the real thing.
        if guesses.windows(2).any(|pair| self.family(pair[0].0).0 != self.family(pair[1].0).0) {
            guesses.clear();
        }
        Some(Rule { description: "the replicas that each target holds".into(), guesses })
    }

    pub fn settle(&self, rule: &Rule) -> Outcome {
        let mut fields = self.fields(rule);
        let outsiders = self.outsiders(&fields);
        let mut outcome = Outcome::default();
        for (broker, field) in &mut fields {
            field.retain(|target| !outsiders.contains(&self.family(*target)));
            match field[..] {
                [first, second, ..] if !self.beats(first, second, *broker) => {
                    let both_hold = self.prints.is_none_or(|p| p.holds_any(first) && p.holds_any(second));
                    if both_hold {
                        outcome.tie.get_or_insert((*broker, first, second));
                    }
                }
                [first, ..] => drop(outcome.chosen.insert(*broker, first)),
                [] => {}
            }
        }
        self.drop_misfits(&mut outcome);
        outcome
    }

    fn family(&self, target: usize) -> Family {
        Family::of(&self.targets[target].labels)
    }

    fn fit(&self, target: usize, broker: BrokerId) -> f64 {
        self.prints.and_then(|prints| prints.fit(target, broker)).unwrap_or(1.0)
    }

    fn beats(&self, first: usize, second: usize, broker: BrokerId) -> bool {
        self.fit(first, broker) - self.fit(second, broker) >= MARGIN
    }

    /// The targets that claim each broker, the best fit first.
    fn fields(&self, rule: &Rule) -> BTreeMap<BrokerId, Vec<usize>> {
        let mut fields = BTreeMap::<_, Vec<_>>::new();
        for (target, broker) in rule.guesses.iter().filter(|(_, broker)| self.snapshot.broker(*broker).is_some()) {
            fields.entry(*broker).or_default().push(*target);
        }
        for (broker, field) in &mut fields {
            let all = field.clone();
            field.retain(|old| !all.iter().any(|new| succeeds(&self.targets[*new], &self.targets[*old])));
            field.sort_by(|a, b| self.fit(*b, *broker).total_cmp(&self.fit(*a, *broker)));
        }
        fields
    }

    /// The families that lose more often than they win: another cluster's, or controllers. None of their targets may
    /// stand in for a broker whose own is missing.
    fn outsiders(&self, fields: &BTreeMap<BrokerId, Vec<usize>>) -> BTreeSet<Family> {
        let mut scores = BTreeMap::<Family, i32>::new();
        for (broker, field) in fields {
            let Some((winner, others)) = field.split_first() else { continue };
            for loser in others.iter().filter(|loser| self.beats(*winner, **loser, *broker)) {
                *scores.entry(self.family(*winner)).or_default() += 1;
                *scores.entry(self.family(*loser)).or_default() -= 1;
            }
        }
        scores.into_iter().filter(|(_, score)| *score < 0).map(|(family, _)| family).collect()
    }

    /// Keeps the families that hold what their brokers hold. A family vouches for a member that shows no log, as
    /// when its broker is new or its last scrape failed.
    fn drop_misfits(&self, outcome: &mut Outcome) {
        let Some(prints) = self.prints else { return };
        let mut fits = BTreeMap::<Family, Vec<f64>>::new();
        for (broker, target) in outcome.chosen.iter().filter(|(_, target)| prints.holds_any(**target)) {
            fits.entry(self.family(*target)).or_default().push(self.fit(*target, *broker));
        }
        fits.retain(|_, fits| mean(fits) >= GOOD_FIT);
        outcome.chosen.retain(|_, target| fits.contains_key(&self.family(*target)));
        outcome.mean_fit = mean(&fits.into_values().flatten().collect::<Vec<_>>());
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}
