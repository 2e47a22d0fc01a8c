//! Loans of entries in topics' throttle lists. We append and subtract, so that others' entries are never overwritten.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Effects, ListNeed, Needs, SHOWS_WITHIN, UNSEEN_WRITE_WAIT, note_seen, release};
use crate::model::{
    admin::{ListEdit, ListKey, ThrottleViews, Write},
    ids::{BrokerId, TopicName},
    journal::{ChangeState, Entry, ListChange},
    snapshot::Snapshot,
    status::Notice,
    units::elapsed,
};

/// An edit that does not show is repeated after this. Sooner would pile up entries on Kafka 2.8, which keeps repeats.
const REPEAT_AFTER: Duration = Duration::from_secs(2);
/// Copies of a list that differ for this long do not merely lag.
const DISAGREEMENT_WAIT: Duration = Duration::from_secs(10);
const EVERY_REPLICA: &str = "*";

/// What one broker shows of a list: its override, or that it has none.
type Shown<'a> = Option<&'a str>;

fn items<'a>(shown: Shown<'a>) -> impl Iterator<Item = &'a str> {
    shown.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn item(entry: &Entry) -> String {
    format!("{}:{}", entry.partition, entry.broker)
}

fn names(shown: Shown, entry: &Entry) -> bool {
    let wanted = item(entry);
    items(shown).any(|item| item == wanted)
}

fn is_everything(shown: Shown) -> bool {
    items(shown).eq([EVERY_REPLICA])
}

fn covers(shown: Shown, entry: &Entry) -> bool {
    is_everything(shown) || names(shown, entry)
}

/// One list, as each broker that answered shows it.
struct Copies<'a>(Vec<(BrokerId, Shown<'a>)>);

impl<'a> Copies<'a> {
    fn of(views: &'a ThrottleViews, topic: &TopicName, key: ListKey) -> Self {
        let lists = views.iter().filter_map(|(&broker, view)| Some((broker, view.lists.get(topic)?)));
        Self(lists.map(|(broker, lists)| (broker, lists.get(&key).map(String::as_str))).collect())
    }

    fn all(&self) -> impl Iterator<Item = Shown<'a>> {
        self.0.iter().map(|&(_, shown)| shown)
    }

    /// A broker acts on the entries that name it, so its own copy decides. While it is down, another stands in.
    fn at(&self, broker: BrokerId, snapshot: &Snapshot) -> Option<Shown<'a>> {
        let own = self.0.iter().find(|&&(reader, _)| reader == broker).map(|&(_, shown)| shown);
        own.or_else(|| self.all().next().filter(|_| !snapshot.is_up(broker)))
    }

    fn is_absent_somewhere(&self) -> bool {
        self.all().any(|shown| shown.is_none())
    }

    /// What the list is before we touch it. Copies that differ mean that an edit is on its way, and which of them is
    /// the newest cannot be told. But a broker that was down while a topic was deleted and made again can show the old
    /// topic's list for good, which the controller and the other brokers do not have.
    fn original(&self, need: &ListNeed, now: Timestamp) -> Option<Shown<'a>> {
        let has_waited = need.since.is_some_and(|since| elapsed(since, now) >= DISAGREEMENT_WAIT);
        self.agreed().or((has_waited && self.is_absent_somewhere()).then_some(None))
    }

    fn agreed(&self) -> Option<Shown<'a>> {
        self.all().next().filter(|&first| self.all().all(|shown| shown == first))
    }
}

pub fn is_shown(loan: &ListChange, entry: &Entry, views: &ThrottleViews, snapshot: &Snapshot) -> bool {
    Copies::of(views, &loan.topic, loan.key).at(entry.broker, snapshot).is_some_and(|shown| covers(shown, entry))
}

pub fn read_back(loan: &mut ListChange, views: &ThrottleViews, snapshot: &Snapshot) {
    let copies = Copies::of(views, &loan.topic, loan.key);
    for entry in loan.entries.iter_mut().filter(|entry| entry.state == ChangeState::Written) {
        if copies.at(entry.broker, snapshot).is_some_and(|shown| covers(shown, entry)) {
            entry.state = ChangeState::Seen;
        }
    }
}

pub fn reconcile(
    loans: &mut Vec<ListChange>,
    needs: &Needs,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    now: Timestamp,
    effects: &mut Effects,
) {
    for ((topic, key), need) in &needs.lists {
        let is_new = !loans.iter().any(|loan| loan.topic == *topic && loan.key == *key);
        if let Some(shown) = Copies::of(views, topic, *key).original(need, now).filter(|_| is_new) {
            loans.push(ListChange {
                topic: topic.clone(),
                topic_id: need.topic_id.clone(),
                key: *key,
                before: shown.map(str::to_owned),
                entries: Vec::new(),
                readers: BTreeSet::new(),
                subtracted: false,
                written_at: now,
            });
        }
    }
    let nothing = ListNeed::default();
    loans.retain_mut(|loan| {
        // The configs went with the topic, but a late write of ours could still reach a new one of the same name.
        let Some(topic) = snapshot.topic(&loan.topic) else { return elapsed(loan.written_at, now) < UNSEEN_WRITE_WAIT };
        if topic.id != loan.topic_id {
            (loan.topic_id, loan.before) = (topic.id.clone(), None);
            for entry in &mut loan.entries {
                (entry.theirs, entry.state) = (false, ChangeState::Asked);
            }
        }
        read_back(loan, views, snapshot);
        let need = needs.lists.get(&(loan.topic.clone(), loan.key)).unwrap_or(&nothing);
        let copies = Copies::of(views, &loan.topic, loan.key);
        if copies.is_absent_somewhere() {
            // Someone has wiped it, and what was there before is not ours to bring back.
            loan.before = None;
        }
        let may_repeat = elapsed(loan.written_at, now) >= REPEAT_AFTER;
        let mut list = List { loan, copies, snapshot, now, may_repeat, effects };
        list.keep(need);
        list.give_back(need);
        !(need.entries.is_empty() && list.close())
    });
}

struct List<'a> {
    loan: &'a mut ListChange,
    copies: Copies<'a>,
    snapshot: &'a Snapshot,
    now: Timestamp,
    may_repeat: bool,
    effects: &'a mut Effects,
}

impl List<'_> {
    fn write(&mut self, edit: ListEdit) {
        self.loan.written_at = self.now;
        self.effects.writes.push(Write::List { topic: self.loan.topic.clone(), key: self.loan.key, edit });
    }

    fn keep(&mut self, need: &ListNeed) {
        let mut wiped = false;
        for &(partition, broker) in &need.entries {
            let Some(shown) = self.copies.at(broker, self.snapshot) else { continue };
            self.loan.readers.insert(broker);
            let Some(entry) = self.loan.entries.iter_mut().find(|e| (e.partition, e.broker) == (partition, broker))
            else {
                // It is written even when it is there: with ZooKeeper, a list given at creation has no effect.
                let entry = Entry { partition, broker, theirs: false, state: ChangeState::Asked };
                let theirs = names(shown, &entry) && !self.copies.is_absent_somewhere();
                self.loan.entries.push(Entry { theirs, ..entry });
                continue;
            };
            let in_force = covers(shown, entry);
            entry.theirs &= in_force;
            match entry.state {
                ChangeState::Seen if in_force => continue,
                ChangeState::Written if !self.may_repeat => continue,
                ChangeState::Seen => wiped |= self.snapshot.is_up(broker),
                ChangeState::Asked | ChangeState::Written | ChangeState::Returning { .. } => {}
            }
            entry.state = ChangeState::Asked;
        }
        if wiped {
            let message = format!(
                "{} on topic {} was wiped during a copy, and is put back; Strimzi's Topic Operator and \
                 kafka-reassign-partitions --verify both do that",
                self.loan.key.config_name(),
                self.loan.topic
            );
            self.effects.notices.push(Notice::warning("ThrottleRestored", message));
        }
        let needed = self.loan.entries.iter().filter(|entry| need.entries.contains(&(entry.partition, entry.broker)));
        let asked: Vec<_> = needed.filter(|entry| entry.state == ChangeState::Asked).map(item).collect();
        if asked.is_empty() {
            return;
        }
        let everything = self.copies.agreed().is_some_and(is_everything);
        self.write(if everything { ListEdit::Set(EVERY_REPLICA.into()) } else { ListEdit::Append(asked.join(",")) });
    }

    fn give_back(&mut self, need: &ListNeed) {
        let mut subtract = Vec::new();
        self.loan.entries.retain_mut(|entry| {
            if need.entries.contains(&(entry.partition, entry.broker)) {
                return true;
            }
            let first_time = !matches!(entry.state, ChangeState::Returning { .. });
            let absence_is_proof = release(&mut entry.state, self.now);
            let Some(own) = self.copies.at(entry.broker, self.snapshot) else { return true };
            if entry.theirs {
                return false;
            }
            let still_shown = self.copies.all().any(|shown| names(shown, entry));
            if names(own, entry) {
                note_seen(&mut entry.state);
            }
            if still_shown && (first_time || self.may_repeat) {
                subtract.push(item(entry));
            }
            still_shown || !absence_is_proof
        });
        if !subtract.is_empty() {
            self.loan.subtracted = true;
            self.write(ListEdit::Subtract(subtract.join(",")));
        }
    }

    /// With our entries gone, puts back the very text that was there. Returns whether the loan is closed.
    fn close(&mut self) -> bool {
        let is_clear = |&shown: &Shown| !self.loan.entries.iter().any(|entry| names(shown, entry));
        let Some(shown) = self.copies.agreed().filter(is_clear) else { return false };
        let before = self.loan.before.as_deref();
        let left: BTreeSet<_> = items(shown).collect();
        let edit = match (shown, before) {
            (None, _) => self.loan.subtracted.then_some(ListEdit::Delete),
            _ if shown == before => None,
            (Some(_), Some(text)) if left == items(before).collect() => Some(ListEdit::Set(text.to_owned())),
            (Some(_), _) => left.is_empty().then_some(ListEdit::Delete),
        };
        match edit {
            Some(edit) => self.write(edit),
            None => return self.loan.entries.is_empty() && elapsed(self.loan.written_at, self.now) >= SHOWS_WITHIN,
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        admin::ThrottleView,
        snapshot::{Broker, Topic},
        units::after,
    };

    #[test]
    fn a_deleted_topics_list_that_one_broker_still_shows_is_neither_waited_for_nor_kept() {
        let (topic, key, start) = (TopicName::from("orders"), ListKey::Follower, Timestamp::UNIX_EPOCH);
        let brokers = [0, 3].map(|id| Broker::new(BrokerId(id), None));
        let snapshot = Snapshot::new(brokers.into(), vec![Topic::new(topic.clone(), Vec::new())]);
        let view = |list: Option<&str>| ThrottleView {
            lists: [(topic.clone(), list.map(|list| (key, list.to_owned())).into_iter().collect())].into(),
            ..ThrottleView::default()
        };
        let views = [(BrokerId(0), view(None)), (BrokerId(3), view(Some("0:3")))].into();
        let need = ListNeed { topic_id: None, entries: [(0, BrokerId(3))].into(), since: Some(start) };
        let needs = Needs { lists: [((topic.clone(), key), need)].into(), ..Needs::default() };
        let (mut loans, mut effects) = (Vec::new(), Effects::default());

        reconcile(&mut loans, &needs, &views, &snapshot, start, &mut effects);
        assert!(loans.is_empty() && effects.writes.is_empty());

        reconcile(&mut loans, &needs, &views, &snapshot, after(start, DISAGREEMENT_WAIT), &mut effects);
        assert_eq!(effects.writes, [Write::List { topic, key, edit: ListEdit::Append("0:3".into()) }]);
        assert_eq!((&loans[0].before, loans[0].entries[0].theirs), (&None, false));
    }
}
