//! The leader of a partition of offsets or of transactions is a coordinator, and commits wait while it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use regex::Regex;

use crate::rebalance::{APPLY, TOPIC, write_policy};

const INTERNAL: [&str; 2] = ["__consumer_offsets", "__transaction_state"];
const PARTITIONS: usize = 6;
const DEMOTED: BrokerId = 2;
const COMMIT_WITHIN: Duration = seconds(15);

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(coordinators_change_one_at_a_time_while_commits_go_on).slow()]
}

fn coordinators_change_one_at_a_time_while_commits_go_on(lab: &Lab) -> Result<()> {
    let spec = KafkaSpec::new(3).racks(0).exporter(Exporter::Off);
    let spec = spec.property("offsets.topic.num.partitions", PARTITIONS);
    let kafka = lab.own_kafka(spec.property("transaction.state.log.num.partitions", PARTITIONS))?;
    let admin = kafka.admin();
    admin.create_topic(TOPIC, &round_robin(3, 3, &[0, 1, 2]), &[])?;
    // Names that differ by one in their last letter hash to neighbouring partitions, so each partition has a client.
    let clients = (0..PARTITIONS).map(|index| Client::start(&kafka, &format!("client-{index}")));
    let mut clients = clients.collect::<Result<Vec<_>>>()?;
    let mut commit_all = || clients.iter_mut().try_for_each(Client::commit);
    commit_all()?;
    let mut due = admin.metadata()?.partitions;
    due.retain(|(topic, _), it| INTERNAL.contains(&topic.as_str()) && it.leader == Some(DEMOTED));
    ensure!(due.len() >= 2, "broker {DEMOTED} is the coordinator of only {due:?}");
    let logged = [kafka.log(0)?.len(), kafka.log(1)?.len()];

    write_policy(lab, &kafka, json!({"brokers": {"demote": [DEMOTED]}}))?;
    let mut apply = lab.start_cli(&APPLY)?;
    wait_until("apply ends", || {
        commit_all().map_err(evenkeel_e2e::wait::give_up)?;
        ensure!(apply.check_alive().is_err(), "it runs");
        Ok(())
    })?;
    ensure!(apply.wait()?.success(), "apply failed");
    admin.wait_on_all("the demoted broker leads nothing", |metadata| {
        ensure!(metadata.leaders_on(DEMOTED) == 0, "it leads {}", metadata.leaders_on(DEMOTED));
        Ok(())
    })?;
    commit_all()?;

    let mut loads = loads_in(&kafka.log(0)?[logged[0]..])?;
    loads.extend(loads_in(&kafka.log(1)?[logged[1]..])?);
    loads.sort();
    let loaded: BTreeSet<_> = loads.iter().map(|load| &load.partition).collect();
    ensure!(due.keys().all(|id| loaded.contains(id)), "the brokers' logs show {loads:#?}, and not all of {due:?}");
    let overlap = loads.windows(2).find(|pair| pair[1].began < pair[0].ended);
    ensure!(overlap.is_none(), "a coordinator changed before the last one was ready: {overlap:#?}");
    Ok(())
}

/// From a broker's hearing that it is a partition's coordinator until it has read that partition, as times of day.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    began: String,
    ended: String,
    partition: PartitionId,
}

fn loads_in(log: &str) -> Result<Vec<Load>> {
    let marks = [
        (
            "Scheduling loading of metadata from __consumer_offsets-",
            "Finished loading of metadata from __consumer_offsets-",
        ),
        (
            "Elected as the txn coordinator for partition ",
            r"Finished loading \d+ transaction metadata from __transaction_state-",
        ),
    ];
    let mut loads = Vec::new();
    for (topic, (begin, end)) in INTERNAL.into_iter().zip(marks) {
        let mut open = BTreeMap::new();
        let line = Regex::new(&format!(r"(?m)^(?<time>\S+) .*(?:(?<begin>{begin})|{end})(?<index>\d+)"))?;
        for found in line.captures_iter(log) {
            let (time, index) = (found["time"].to_owned(), found["index"].parse::<i32>()?);
            if found.name("begin").is_some() {
                open.entry(index).or_insert(time);
            } else if let Some(began) = open.remove(&index) {
                loads.push(Load { began, ended: time, partition: (topic.to_owned(), index) });
            }
        }
    }
    Ok(loads)
}

/// A group and a transactional id of the same name.
struct Client {
    consumer: BaseConsumer,
    producer: ThreadedProducer<DefaultProducerContext>,
    offset: i64,
}

impl Client {
    fn start(kafka: &Kafka, name: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", kafka.bootstrap());
        let consumer = config.clone().set("group.id", name).set("enable.auto.commit", "false").create()?;
        let producer: ThreadedProducer<_> = config.set("transactional.id", name).create()?;
        producer.init_transactions(seconds(60))?;
        Ok(Self { consumer, producer, offset: 0 })
    }

    fn commit(&mut self) -> Result<()> {
        self.offset += 1;
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(TOPIC, 0, Offset::Offset(self.offset))?;
        // The library hands a change of coordinator to its caller after two tries.
        wait_up_to(COMMIT_WITHIN, "an offset is committed", || {
            Ok(self.consumer.commit(&offsets, CommitMode::Sync)?)
        })?;
        self.producer.begin_transaction()?;
        self.producer.send(BaseRecord::<(), _>::to(TOPIC).payload("paid")).map_err(|(error, _)| error)?;
        self.producer.commit_transaction(COMMIT_WITHIN).context("committing a transaction")
    }
}
