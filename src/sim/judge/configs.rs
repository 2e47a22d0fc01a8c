//! Rule 5: a ledger of what each config would be if we had never touched it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    model::{
        admin::{LANDS_WITHIN, ListEdit, ListKey, RateKey, Write},
        ids::{BrokerId, TopicId, TopicName},
    },
    sim::kafka::{Kafka, edited, entries},
};

/// Kafka has no compare-and-set. A change that lands between our read and our write can be lost, and a pass with slow
/// calls, a freeze or a crash in it can put this long between the two.
const RACE: Duration = Duration::from_secs(45);

type Value = Option<String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Rate(BrokerId, RateKey),
    List(TopicName, ListKey),
    MinIsr(TopicName),
}

#[derive(Default)]
struct Account {
    /// Any of these is right at the end.
    right: Vec<Value>,
    /// What was right before someone else's last changes, which we may not have seen when we wrote.
    superseded: Vec<Value>,
    theirs_at: Option<Duration>,
    touched_by_us: bool,
    /// Our last write of a min ISR.
    lowered: Option<(Duration, Value)>,
}

impl Account {
    /// An entry that we still saw as theirs, after they had wiped it, comes back with our append and is left to them.
    fn allow_their_old_entries(&mut self, kafka: &Kafka, appended: &str) {
        let was_theirs = |entry: &&str| self.superseded.iter().flatten().any(|old| entries(old).any(|it| it == *entry));
        for edit in entries(appended).filter(was_theirs).map(|entry| ListEdit::Append(entry.to_owned())) {
            let longer = self.right.iter().filter_map(|value| edited(kafka.version, value.as_deref(), &edit).ok());
            self.right = longer.chain(self.right.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: BTreeMap<Key, Account>,
    topics: BTreeMap<TopicName, TopicId>,
}

fn key_of(write: &Write) -> Option<Key> {
    match write {
        Write::Rate { broker, key, .. } => Some(Key::Rate(*broker, *key)),
        Write::List { topic, key, .. } => Some(Key::List(topic.clone(), *key)),
        Write::MinIsr { topic, .. } => Some(Key::MinIsr(topic.clone())),
        _ => None,
    }
}

fn configs(kafka: &Kafka) -> BTreeMap<Key, String> {
    let head = kafka.head();
    let rates =
        head.brokers.iter().flat_map(|(id, broker)| broker.rates.iter().map(|(key, it)| (Key::Rate(*id, *key), it)));
    let lists = head
        .topics
        .iter()
        .flat_map(|(name, topic)| topic.lists.iter().map(|(key, value)| (Key::List(name.clone(), *key), value)));
    let min_isr =
        head.topics.iter().filter_map(|(name, topic)| Some((Key::MinIsr(name.clone()), topic.min_isr.as_ref()?)));
    rates.chain(lists).chain(min_isr).map(|(key, value)| (key, value.clone())).collect()
}

impl Ledger {
    pub(super) fn new(kafka: &Kafka) -> Self {
        let open = |(key, value)| (key, Account { right: vec![Some(value)], ..Account::default() });
        let mut ledger = Self { accounts: configs(kafka).into_iter().map(open).collect(), topics: BTreeMap::new() };
        ledger.follow(kafka);
        ledger
    }

    fn account(&mut self, key: Key) -> &mut Account {
        self.accounts.entry(key).or_insert_with(|| Account { right: vec![None], ..Account::default() })
    }

    /// A new topic starts with no lists, and with its own min ISR.
    pub(super) fn follow(&mut self, kafka: &Kafka) {
        for (name, topic) in &kafka.head().topics {
            if self.topics.get(name) == Some(&topic.id) {
                continue;
            }
            let value = topic.first_min_isr.map(|value| value.to_string());
            if self.topics.insert(name.clone(), topic.id.clone()).is_none() {
                self.accounts
                    .entry(Key::MinIsr(name.clone()))
                    .or_insert(Account { right: vec![value], ..Account::default() });
                continue;
            }
            // A value that a late write of ours could have set cannot be told from the new topic's own.
            let account = self.account(Key::MinIsr(name.clone()));
            let is_ambiguous =
                account.lowered.take().is_some_and(|(at, ours)| ours == value && kafka.now < at + LANDS_WITHIN + RACE);
            let predecessors = if is_ambiguous { account.right.clone() } else { Vec::new() };
            let lists = ListKey::ALL.map(|key| Write::List { topic: name.clone(), key, edit: ListEdit::Delete });
            for write in lists.into_iter().chain([Write::MinIsr { topic: name.clone(), value }]) {
                self.note_theirs(kafka, &write);
                key_of(&write).into_iter().for_each(|key| self.account(key).touched_by_us = false);
            }
            self.account(Key::MinIsr(name.clone())).right.extend(predecessors);
        }
    }

    /// The topic's min ISR had we never touched it; the lowest, where a race leaves a choice.
    pub(super) fn least_min_isr(&self, kafka: &Kafka, topic: &TopicName) -> usize {
        let inherited = kafka.head().default_min_isr.unwrap_or(1) as usize;
        let right = self.accounts.get(&Key::MinIsr(topic.clone())).into_iter().flat_map(|account| &account.right);
        right.map(|own| own.as_ref().and_then(|own| own.parse().ok()).unwrap_or(inherited)).min().unwrap_or(inherited)
    }

    pub(super) fn note_theirs(&mut self, kafka: &Kafka, write: &Write) {
        let Some(key) = key_of(write) else { return };
        let account = self.account(key);
        if account.theirs_at.is_none_or(|at| at + RACE < kafka.now) {
            account.superseded.clear();
        }
        account.superseded.extend(account.right.clone());
        account.theirs_at = Some(kafka.now);
        for value in &mut account.right {
            *value = match write {
                Write::List { edit, .. } => edited(kafka.version, value.as_deref(), edit).unwrap_or(value.clone()),
                Write::Rate { value, .. } | Write::MinIsr { value, .. } => value.clone(),
                _ => continue,
            };
        }
    }

    pub(super) fn note_ours(&mut self, kafka: &Kafka, write: &Write, sent_at: Duration) {
        self.follow(kafka);
        let Some(key) = key_of(write) else { return };
        let account = self.account(key);
        account.touched_by_us = true;
        if let Write::MinIsr { value, .. } = write {
            account.lowered = Some((kafka.now, value.clone()));
        }
        // Appending and subtracting lose nothing of another's, whatever we had read.
        let blind = !matches!(write, Write::List { edit: ListEdit::Append(_) | ListEdit::Subtract(_), .. });
        if account.theirs_at.is_some_and(|at| sent_at <= at + RACE) {
            if let Write::List { edit: ListEdit::Append(appended), .. } = write {
                account.allow_their_old_entries(kafka, appended);
            }
            // They can hide a wipe of an empty list, though.
            account.right.extend(account.superseded.extract_if(.., |value| blind || value.as_deref() == Some("")));
        }
    }

    pub(super) fn difference(&self, kafka: &Kafka) -> Option<String> {
        let now = configs(kafka);
        self.accounts.iter().filter(|(_, account)| account.touched_by_us).find_map(|(key, account)| {
            let actual = now.get(key);
            let reachable = match key {
                Key::Rate(broker, _) => kafka.answers_us(*broker),
                Key::List(name, _) | Key::MinIsr(name) => kafka.head().topics.contains_key(name),
            };
            // Where two writers shared a list, its entries count, and not their order.
            let set =
                |value: Option<&String>| value.map(|list| entries(list).map(str::to_owned).collect::<BTreeSet<_>>());
            let is_right = |right: &Value| match account.theirs_at {
                None => right.as_ref() == actual,
                Some(_) => set(right.as_ref()) == set(actual),
            };
            (reachable && !account.right.iter().any(is_right))
                .then(|| format!("{key:?} ends as {actual:?}, and should be one of {:?}", account.right))
        })
    }
}
