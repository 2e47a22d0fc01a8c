//! Our entries in topics' throttle lists. We append and subtract, so that others' entries are never overwritten.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    needs::{ListNeed, Needs},
    release::{DISAGREEMENT_WAIT, REPEAT_AFTER, SHOWS_WITHIN, UNSEEN_WRITE_WAIT, note_seen, release},
};
use crate::{
    executor::context::ExecutorReport,
    model::{
        admin::{ListEdit, ListKey, ThrottleViews, Write},
        ids::{BrokerId, TopicName},
        journal::{ChangeState, Entry, ListChange, Unanswered},
        snapshot::Snapshot,
        status::Notice,
        units::elapsed,
    },
};

pub const EVERY_REPLICA: &str = "*";

/// What one broker shows of a list: its override, or that it has none.
type Shown<'a> = Option<&'a str>;

pub fn items<'a>(shown: Shown<'a>) -> impl Iterator<Item = &'a str> {
    shown.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn item(entry: &Entry) -> String {
    format!("{}:{}", entry.partition, entry.broker)
}

fn names(shown: Shown, entry: &Entry) -> bool {
    // Splitting a list of a thousand entries for each of them would take most of a pass.
    let (list, wanted) = (shown.unwrap_or_default(), item(entry));
    list.match_indices(&wanted).any(|(at, _)| {
        let (before, after) = (list[..at].trim_end(), list[at + wanted.len()..].trim_start());
        (before.is_empty() || before.ends_with(',')) && (after.is_empty() || after.starts_with(','))
    })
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

pub fn is_shown(change: &ListChange, entry: &Entry, views: &ThrottleViews, snapshot: &Snapshot) -> bool {
    Copies::of(views, &change.topic, change.key).at(entry.broker, snapshot).is_some_and(|shown| covers(shown, entry))
}

pub fn is_gone(change: &ListChange, entry: &Entry, views: &ThrottleViews, snapshot: &Snapshot) -> bool {
    Copies::of(views, &change.topic, change.key).at(entry.broker, snapshot).is_some_and(|shown| !names(shown, entry))
}

pub fn read_back(change: &mut ListChange, views: &ThrottleViews, snapshot: &Snapshot) {
    let copies = Copies::of(views, &change.topic, change.key);
    for entry in change.entries.iter_mut().filter(|entry| entry.state == ChangeState::Written) {
        if copies.at(entry.broker, snapshot).is_some_and(|shown| covers(shown, entry)) {
            entry.state = ChangeState::Seen;
        }
    }
}

pub fn reconcile(
    changes: &mut Vec<ListChange>,
    needs: &Needs,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    for ((topic, key), need) in &needs.lists {
        let is_new = !changes.iter().any(|change| change.topic == *topic && change.key == *key);
        if let Some(shown) = Copies::of(views, topic, *key).original(need, now).filter(|_| is_new) {
            changes.push(ListChange {
                topic: topic.clone(),
                topic_id: need.topic_id.clone(),
                key: *key,
                before: shown.map(str::to_owned),
                may_return: None,
                entries: Vec::new(),
                readers: BTreeSet::new(),
                subtracted: false,
                written_at: now,
                unanswered: Unanswered::default(),
            });
        }
    }
    let nothing = ListNeed::default();
    changes.retain_mut(|change| {
        // The configs went with the topic, but a late write of ours could still reach a new one of the same name.
        let Some(topic) = snapshot.topic(&change.topic) else {
            return change.unanswered.may_land(now) || elapsed(change.written_at, now) < UNSEEN_WRITE_WAIT;
        };
        if topic.id != change.topic_id {
            (change.topic_id, change.before) = (topic.id.clone(), None);
            for entry in &mut change.entries {
                (entry.theirs, entry.state) = (false, ChangeState::Asked);
            }
        }
        read_back(change, views, snapshot);
        let need = needs.lists.get(&(change.topic.clone(), change.key)).unwrap_or(&nothing);
        let copies = Copies::of(views, &change.topic, change.key);
        if copies.is_absent_somewhere() {
            // Someone has wiped it, and what was there before is not ours to bring back.
            let wiped = change.before.take().filter(|_| change.unanswered.may_land(now));
            change.may_return = wiped.or(change.may_return.take());
        }
        let may_repeat = elapsed(change.written_at, now) >= REPEAT_AFTER;
        let mut list = List { change, copies, snapshot, now, may_repeat, report };
        list.keep(need);
        if needs.is_shared {
            return true;
        }
        list.restore(need);
        !(need.entries.is_empty() && list.close())
    });
}

struct List<'a> {
    change: &'a mut ListChange,
    copies: Copies<'a>,
    snapshot: &'a Snapshot,
    now: Timestamp,
    may_repeat: bool,
    report: &'a mut ExecutorReport,
}

impl List<'_> {
    fn write(&mut self, edit: ListEdit) {
        self.change.written_at = self.now;
        self.change.unanswered.note_sent(self.now);
        self.report.writes.push(Write::List { topic: self.change.topic.clone(), key: self.change.key, edit });
    }

    fn keep(&mut self, need: &ListNeed) {
        let mut wiped = false;
        for &(partition, broker) in &need.entries {
            let Some(shown) = self.copies.at(broker, self.snapshot) else { continue };
            self.change.readers.insert(broker);
            let Some(entry) = self.change.entries.iter_mut().find(|e| (e.partition, e.broker) == (partition, broker))
            else {
                // It is written even when it is there: with ZooKeeper, a list given at creation has no effect.
                let entry = Entry { partition, broker, theirs: false, state: ChangeState::Asked };
                let theirs = names(shown, &entry) && !self.copies.is_absent_somewhere();
                self.change.entries.push(Entry { theirs, ..entry });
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
                "{} on topic {} was wiped during a copy, and is put back; kafka-reassign-partitions --verify does \
                 that, and so does Strimzi's Topic Operator unless STRIMZI_CRUISE_CONTROL_ENABLED is true in its container",
                self.change.key.config_name(),
                self.change.topic
            );
            self.report.notices.push(Notice::warning("ThrottleRestored", message));
        }
        let needed = self.change.entries.iter().filter(|entry| need.entries.contains(&(entry.partition, entry.broker)));
        let asked: Vec<_> = needed.filter(|entry| entry.state == ChangeState::Asked).map(item).collect();
        if asked.is_empty() {
            return;
        }
        let everything = self.copies.agreed().is_some_and(is_everything);
        self.write(if everything { ListEdit::Set(EVERY_REPLICA.into()) } else { ListEdit::Append(asked.join(",")) });
    }

    fn restore(&mut self, need: &ListNeed) {
        let (mut subtract, unanswered) = (Vec::new(), self.change.unanswered);
        self.change.entries.retain_mut(|entry| {
            if need.entries.contains(&(entry.partition, entry.broker)) {
                return true;
            }
            let first_time = !matches!(entry.state, ChangeState::Returning { .. });
            let absence_is_proof = release(&mut entry.state, unanswered, self.now);
            let Some(own) = self.copies.at(entry.broker, self.snapshot) else { return true };
            // Once they have removed it, it can only come back by a late write of ours.
            let may_land = unanswered.may_land(self.now);
            entry.theirs &= !may_land || names(own, entry);
            if entry.theirs {
                return may_land;
            }
            let still_shown = self.copies.all().any(|shown| names(shown, entry));
            if covers(own, entry) {
                note_seen(&mut entry.state);
            }
            if still_shown && (first_time || self.may_repeat) {
                subtract.push(item(entry));
            }
            still_shown || !absence_is_proof
        });
        if !subtract.is_empty() {
            self.change.subtracted = true;
            self.write(ListEdit::Subtract(subtract.join(",")));
        }
    }

    /// With our entries gone, puts back the very text that was there. Returns whether the change is closed.
    fn close(&mut self) -> bool {
        let is_clear = |&shown: &Shown| !self.change.entries.iter().any(|entry| names(shown, entry));
        let Some(shown) = self.copies.agreed().filter(is_clear) else { return false };
        let before = self.change.before.as_deref();
        let left: BTreeSet<_> = items(shown).collect();
        let edit = match (shown, before) {
            (None, _) => self.change.subtracted.then_some(ListEdit::Delete),
            _ if shown == before => None,
            (Some(_), Some(text)) if left == items(before).collect() => Some(ListEdit::Set(text.to_owned())),
            (Some(_), _) => (left.is_empty() || shown == self.change.may_return.as_deref()).then_some(ListEdit::Delete),
        };
        match edit {
            Some(edit) => self.write(edit),
            None => {
                let ListChange { entries, written_at, unanswered, .. } = &*self.change;
                return entries.is_empty()
                    && !unanswered.may_land(self.now)
                    && elapsed(*written_at, self.now) >= SHOWS_WITHIN;
            }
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
        let (mut changes, mut report) = (Vec::new(), ExecutorReport::default());

        reconcile(&mut changes, &needs, &views, &snapshot, start, &mut report);
        assert!(changes.is_empty() && report.writes.is_empty());

        reconcile(&mut changes, &needs, &views, &snapshot, after(start, DISAGREEMENT_WAIT), &mut report);
        assert_eq!(report.writes, [Write::List { topic, key, edit: ListEdit::Append("0:3".into()) }]);
        assert_eq!((&changes[0].before, changes[0].entries[0].theirs), (&None, false));
    }
}
