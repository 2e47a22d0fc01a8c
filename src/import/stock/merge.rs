//! Joins layouts and sizes from several files, and says what had to be assumed.

use std::collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry};

use super::log_dirs::Disks;
use crate::{
    import::{InputError, soundness, text::Text},
    model::{
        ids::{BrokerId, PartitionId, TopicName, some_of},
        snapshot::{Broker, Partition, ReplicaLog, Snapshot, Storage, Topic},
    },
};

#[derive(Default)]
pub struct Merged {
    files: Vec<String>,
    /// Without their partitions.
    topics: BTreeMap<TopicName, Topic>,
    /// Each with the index of the file that first listed it.
    partitions: BTreeMap<PartitionId, (Partition, usize)>,
    logs: BTreeMap<PartitionId, Vec<ReplicaLog>>,
    /// The brokers that answered `kafka-log-dirs`.
    brokers: BTreeMap<BrokerId, Broker>,
    proposed_brokers: BTreeSet<BrokerId>,
}

impl Merged {
    fn index_of(&mut self, text: &Text) -> usize {
        if self.files.last() != Some(&text.name) {
            self.files.push(text.name.clone());
        }
        self.files.len() - 1
    }

    pub fn add_layout(&mut self, topics: Vec<Topic>, text: &Text) -> Result<(), InputError> {
        let file = self.index_of(text);
        for mut topic in topics {
            for partition in std::mem::take(&mut topic.partitions) {
                let id = PartitionId::new(&topic.name, partition.partition);
                self.add_partition(id, partition, file).map_err(|message| text.error(message))?;
            }
            let known = self.topics.entry(topic.name.clone()).or_insert_with(|| topic.clone());
            known.id = topic.id.or(known.id.take());
            known.min_isr = topic.min_isr.or(known.min_isr);
            known.compacted |= topic.compacted;
            known.diskless = topic.diskless.or(known.diskless);
            known.constraints = topic.constraints.or(known.constraints.take());
            if topic.storage != Storage::Local {
                known.storage = topic.storage;
            }
        }
        Ok(())
    }

    fn add_partition(&mut self, id: PartitionId, new: Partition, file: usize) -> Result<(), String> {
        match self.partitions.entry(id.clone()) {
            Entry::Vacant(entry) => drop(entry.insert((new, file))),
            Entry::Occupied(entry) => {
                let (known, first_file) = entry.into_mut();
                if known.replicas != new.replicas {
                    let (here, there, other) =
                        (some_of(&new.replicas), some_of(&known.replicas), &self.files[*first_file]);
                    return Err(format!("{id} has replicas [{here}] here, but [{there}] in {other}: save both anew"));
                }
                known.leader = new.leader.or(known.leader);
                known.isr = new.isr.or(known.isr.take());
                known.moving = new.moving.or(known.moving.take());
            }
        }
        Ok(())
    }

    pub fn note_proposal(&mut self, topics: &[Topic]) {
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        self.proposed_brokers.extend(partitions.flat_map(|partition| &partition.replicas));
    }

    /// Where two files give the size of one log, the later file wins.
    pub fn add_disks(&mut self, all: Vec<Disks>, text: &Text) {
        self.index_of(text);
        for Disks { broker: id, dirs, logs } in all {
            let known = &mut self.brokers.entry(id).or_insert_with(|| Broker::new(id, None)).log_dirs;
            let mut indexes: HashMap<_, _> = known.iter().map(|dir| (dir.path.clone(), dir.volume)).collect();
            let mut renumbered = Vec::new();
            for mut dir in dirs {
                dir.volume = *indexes.entry(dir.path.clone()).or_insert(known.len() as u32);
                renumbered.push(dir.volume as u16);
                known.extend((dir.volume as usize == known.len()).then_some(dir));
            }
            for (partition, log) in logs {
                let logs = self.logs.entry(partition).or_default();
                logs.retain(|other| (other.broker, other.future) != (log.broker, log.future));
                logs.push(ReplicaLog { dir: renumbered[usize::from(log.dir)], ..log });
            }
        }
    }

    pub fn finish(mut self, named: &[Broker]) -> Result<Snapshot, InputError> {
        let file = self.files.join(", ");
        let error = |message| InputError { file: file.clone(), line: None, column: None, message };
        let mut warnings = Vec::new();
        warnings.extend(self.guess_missing_layout());
        if self.partitions.is_empty() && self.brokers.is_empty() {
            return Err(error("no partition is listed".to_owned()));
        }
        warnings.extend(self.stray_logs());
        warnings.extend(self.attach_logs());
        warnings.extend(self.gaps());
        // A rack says nothing of whether its broker is up.
        for broker in named.iter().filter(|broker| broker.rack.is_none()) {
            self.brokers.entry(broker.id).or_insert_with(|| broker.clone());
        }
        warnings.extend(self.add_holders());
        for broker in named.iter().filter(|broker| broker.rack.is_some()) {
            self.brokers.entry(broker.id).or_insert_with(|| broker.clone()).rack.clone_from(&broker.rack);
        }
        let left_out: Vec<_> = self.proposed_brokers.iter().filter(|id| !self.brokers.contains_key(id)).collect();
        if !left_out.is_empty() {
            let ids = some_of(left_out);
            warnings
                .push(format!("Broker {ids}: only in the proposal, which is not read. Add a broker with --broker ID."));
        }
        if self.brokers.values().all(|broker| broker.rack.is_none()) {
            warnings
                .push("These files name no racks. If brokers have one, give each with --broker ID=RACK.".to_owned());
        }
        for (id, (partition, _)) in self.partitions {
            let topic = self.topics.entry(id.topic.clone()).or_insert_with(|| Topic::new(id.topic, Vec::new()));
            topic.partitions.push(partition);
        }
        for topic in self.topics.values_mut().filter(|topic| topic.diskless.is_some()) {
            topic.find_switch(None, self.brokers.values());
        }
        let snapshot = Snapshot::new(self.brokers.into_values().collect(), self.topics.into_values().collect());
        soundness::check(&snapshot).map_err(error)?;
        Ok(Snapshot { warnings, ..snapshot })
    }

    /// `kafka-log-dirs` does not say who leads. Leaders are dealt evenly, so that no plan chases a skew that we made up.
    fn guess_missing_layout(&mut self) -> Option<String> {
        let mut leading = BTreeMap::<BrokerId, usize>::new();
        let mut topics = BTreeSet::new();
        for (id, logs) in &self.logs {
            let mut replicas: Vec<_> = logs.iter().filter(|log| !log.future).map(|log| log.broker).collect();
            replicas.sort_unstable();
            let least_busy = (0..replicas.len()).min_by_key(|&at| leading.get(&replicas[at]));
            if let (Some(at), Entry::Vacant(entry)) = (least_busy, self.partitions.entry(id.clone())) {
                replicas.rotate_left(at);
                *leading.entry(replicas[0]).or_default() += 1;
                entry.insert((Partition { partition: id.partition, replicas, ..Partition::default() }, 0));
                topics.insert(&id.topic);
            }
        }
        (!topics.is_empty()).then(|| {
            format!(
                "Only kafka-log-dirs lists partitions of {}, so their leaders are a guess, and a replica on a broker that \
                 did not answer is missing. Add the output of kafka-topics --describe before you run a plan.",
                some_of(topics)
            )
        })
    }

    fn stray_logs(&self) -> Option<String> {
        let strays = self.logs.iter().flat_map(|(id, logs)| {
            let is_stray = |log: &&ReplicaLog| {
                self.partitions.get(id).is_some_and(|(it, _)| !is_own(self.topics.get(&id.topic), it, log))
            };
            logs.iter().filter(is_stray).map(move |log| format!("{id} on broker {} ({})", log.broker, log.size_bytes))
        });
        let strays = Some(some_of(strays)).filter(|strays| !strays.is_empty())?;
        Some(format!(
            "Stray logs take up disk, and no move frees them, since their brokers are not replicas: {strays}."
        ))
    }

    /// Partitions are numbered from 0, so a gap shows that a tool was asked for only some.
    fn gaps(&self) -> Option<String> {
        let is_after_a_gap = |id: &&PartitionId| {
            id.partition > 0 && !self.partitions.contains_key(&PartitionId::new(&id.topic, id.partition - 1))
        };
        let topics: BTreeSet<_> = self.partitions.keys().filter(is_after_a_gap).map(|id| &id.topic).collect();
        (!topics.is_empty()).then(|| {
            format!(
                "Partitions of {} are missing, so a plan would see only part of the load. Run kafka-topics --describe \
                 with no filter.",
                some_of(topics)
            )
        })
    }

    fn attach_logs(&mut self) -> Option<String> {
        let mut without_size = Vec::new();
        for (id, (partition, _)) in &mut self.partitions {
            let mut logs = self.logs.remove(id).unwrap_or_default();
            logs.retain(|log| is_own(self.topics.get(&id.topic), partition, log));
            partition.logs = logs;
            partition.logs.sort_unstable_by_key(|log| (log.broker, log.future));
            let leaders = partition.leader().and_then(|leader| partition.log_on(leader)).map(|log| log.size_bytes);
            let largest = partition.logs.iter().map(|log| log.size_bytes).max();
            // Where the leader is a guess, it may be a replica that is far behind.
            partition.size_bytes = if self.topics.contains_key(&id.topic) { leaders.or(largest) } else { largest };
            without_size.extend(partition.size_bytes.is_none().then_some(id));
        }
        (!self.brokers.is_empty() && !without_size.is_empty())
            .then(|| format!("kafka-log-dirs gives no size for {}.", some_of(without_size)))
    }

    /// Adds the brokers that only a layout names. One that has fallen out of every ISR is taken to be down.
    fn add_holders(&mut self) -> Option<String> {
        let mut is_up = BTreeMap::<BrokerId, bool>::new();
        for (partition, _) in self.partitions.values() {
            for broker in &partition.replicas {
                *is_up.entry(*broker).or_default() |= partition.adding().contains(broker)
                    || partition.leader().is_some() && partition.isr().contains(broker);
            }
        }
        for (id, up) in is_up {
            self.brokers.entry(id).or_insert_with(|| Broker { down: !up, ..Broker::new(id, None) });
        }
        let down: Vec<_> = self.brokers.values().filter(|broker| broker.down).map(|broker| broker.id).collect();
        (!down.is_empty()).then(|| {
            format!(
                "Broker {}: in sync nowhere, so taken to be down. If it is up, say so with --broker ID, with no rack.",
                some_of(down)
            )
        })
    }
}

fn is_own(topic: Option<&Topic>, partition: &Partition, log: &ReplicaLog) -> bool {
    topic.map_or(partition.replicas.contains(&log.broker), |topic| topic.may_have_log_on(partition, log.broker))
}
