use super::*;
use crate::model::{ids::BrokerId, snapshot::Storage, units::Bytes, vendors::Diskless};

const KAFKA_2: &str = "\
Topic:pay-2   PartitionCount:2    ReplicationFactor:2     Configs:cleanup.policy=delete,compact,min.insync.replicas=2
    Topic: pay-2   Partition: 0    Leader: 2       Replicas: 1,2 Isr: 2,1
    Topic: pay-2   Partition: 1    Leader: 2       Replicas: 2,1 Isr: 1,2
";
const KAFKA_4: &str = "\
[2026-01-05 10:00:00,000] WARN These configurations were supplied but are not used yet.
Topic: logs\tTopicId: Ab-cd_E\tPartitionCount: 3\tReplicationFactor: 2\tConfigs: remote.storage.enable=true,leader.replication.throttled.replicas=0:1,0:2
\tTopic: logs\tPartition: 0\tLeader: 1\tReplicas: 4,1,2\tIsr: 1,2\tAdding Replicas: 4\tRemoving Replicas: 2\tElr: \tLastKnownElr: 
\tTopic: logs\tPartition: 1\tLeader: none\tReplicas: 3\tIsr: \tElr: 3\tLastKnownElr: 3
\tTopic: logs\tPartition: 2\tLeader: 1\tReplicas: 1,3\tIsr: 1\tElr: N/A\tLastKnownElr: N/A
";
const GENERATE: &str = r#"Current partition replica assignment
{"version":1,"partitions":[{"topic":"pay-2","partition":0,"replicas":[1,2],"log_dirs":["any","any"]}]}

Proposed partition reassignment configuration
{"version":1,"partitions":[{"topic":"pay-2","partition":0,"replicas":[5,1],"log_dirs":["any","any"]}]}
"#;
const LOG_DIRS: &str = r#"Querying brokers for log directories information
Received log directory information from brokers 1,2,6
{"brokers":[
 {"broker":1,"logDirs":[{"logDir":"/a","error":null,"partitions":[{"partition":"pay-2-0","size":90,"offsetLag":0,"isFuture":false}]},
                        {"logDir":"/b","error":null,"partitions":[{"partition":"pay-2-0","size":5,"offsetLag":9,"isFuture":true},{"partition":"pay-2-1","size":7}]}]},
 {"broker":2,"logDirs":[{"logDir":"/a","error":null,"partitions":[{"partition":"pay-2-0","size":80},{"partition":"pay-2-1","size":8}]}]},
 {"broker":6,"logDirs":[{"logDir":"/a","error":"KafkaStorageException","partitions":[]}]}],"version":1}
"#;

fn import(files: &[&str], named: &[Broker]) -> Result<Snapshot, InputError> {
    let mut merged = Merged::default();
    files.iter().try_for_each(|body| add(&Text::sample(body), &mut merged))?;
    merged.finish(named)
}

fn ids(ids: impl IntoIterator<Item = BrokerId>) -> Vec<i32> {
    ids.into_iter().map(|id| id.0).collect()
}

#[test]
fn an_old_description_with_spaces_gives_leaders_and_configs() {
    let topic = &import(&[KAFKA_2], &[]).unwrap().topics[0];
    assert_eq!((&*topic.name, topic.min_isr, topic.compacted), ("pay-2", Some(2), true));
    assert_eq!(ids(topic.partitions[0].target()), [1, 2]);
    assert_eq!(topic.partitions[0].leader(), Some(BrokerId(2)));
}

#[test]
fn a_new_description_gives_moves_offline_partitions_and_down_brokers() {
    let snapshot = import(&[KAFKA_4], &[]).unwrap();
    let topic = &snapshot.topics[0];
    assert_eq!((topic.id.as_deref(), topic.storage), (Some("Ab-cd_E"), Storage::Tiered));
    assert_eq!(ids(topic.partitions[0].target()), [4, 1]);
    assert_eq!((topic.partitions[1].leader(), topic.partitions[1].isr().len()), (None, 0));
    assert_eq!(ids(snapshot.live_brokers().map(|broker| broker.id)), [1, 2, 4]);
    let vouched_for = import(&[KAFKA_4], &[Broker::new(BrokerId(3), None)]).unwrap();
    assert!(vouched_for.is_up(BrokerId(3)));
}

#[test]
fn of_what_generate_prints_only_the_current_layout_counts() {
    let snapshot = import(&[GENERATE], &[]).unwrap();
    assert_eq!(ids(snapshot.topics[0].partitions[0].target()), [1, 2]);
    assert!(snapshot.warnings[0].starts_with("Broker 5: only in the proposal"));
}

#[test]
fn files_merge_in_any_order_and_when_joined_into_one() {
    let snapshot = import(&[LOG_DIRS, GENERATE, KAFKA_2], &[]).unwrap();
    assert_eq!(snapshot, import(&[&format!("$ kafka-topics\n{KAFKA_2}{GENERATE}{LOG_DIRS}$ ")], &[]).unwrap());
    let partitions = &snapshot.topics[0].partitions;
    assert_eq!((partitions[0].size_bytes, partitions[0].logs.len()), (Some(Bytes(80)), 3));
    assert_eq!(partitions[1].log_on(BrokerId(1)).unwrap().dir, 1);
    assert!(snapshot.broker(BrokerId(6)).unwrap().log_dirs[0].failed);
}

#[test]
fn log_dirs_alone_give_even_leaders_and_a_warning() {
    let snapshot = import(&[LOG_DIRS], &[]).unwrap();
    assert_eq!(ids(snapshot.partitions().filter_map(|(_, partition)| partition.leader())), [1, 2]);
    assert!(snapshot.warnings[0].contains("their leaders are a guess"));
}

#[test]
fn each_mistake_is_refused_with_its_place() {
    let files = [
        KAFKA_2.replace("Partition: 1", "Partition: 0"),
        KAFKA_2.replace("Replicas: 2,1", "Replicas: 2,x"),
        KAFKA_2.replace(" Isr: 1,2\n", ""),
        KAFKA_2.replace("PartitionCount:2", "PartitionCount:3"),
        KAFKA_2.replace("    Topic: pay", "web_1 | Topic: pay"),
        KAFKA_2.to_owned() + &GENERATE.replace("[1,2]", "[2,1]"),
        GENERATE.replace("[1,2]", "[1,1]"),
        GENERATE.replace("[1,2]", "\"1,2\""),
        GENERATE.replace("\"version\":1", "\"version\":2"),
        GENERATE[..80].to_owned(),
        LOG_DIRS.replace("80", "-80"),
        LOG_DIRS.replace("\"broker\":6", "\"broker\":2"),
        LOG_DIRS.replace("pay-2-1", "pay"),
        r#"{"version":1,"partitions":[]}"#.to_owned(),
        r#"{"version":1,"topics":[{"topic":"orders"}]}"#.to_owned(),
        "Error while executing topic command : Timed out".to_owned(),
    ];
    insta::assert_snapshot!(files.map(|file| import(&[&file], &[]).unwrap_err().to_string()).join("\n"));
}

#[test]
fn a_description_gives_other_vendors_configs_as_a_broker_would() {
    let describe = |configs: &str| {
        format!(
            "Topic: pay-2 PartitionCount: 1 Configs: {configs}\nTopic: pay-2 Partition: 0 Leader: 6 Replicas: 6 Isr: 6"
        )
    };
    let topic = |configs: &str| import(&[&describe(configs)], &[]).unwrap().topics.remove(0);
    assert_eq!(topic("confluent.tier.enable=true").storage, Storage::Tiered);
    let json = r#"{"version":1,"replicas":[{"count":2,"constraints":{"rack":"a=b"}}],"observers":[]}"#;
    let placed = topic(&format!("confluent.placement.constraints={json},min.insync.replicas=2"));
    assert_eq!((placed.constraints.unwrap().in_sync(), placed.min_isr), (Some(2), Some(2)));

    let diskless = "diskless.enable=true,remote.storage.enable=true";
    assert_eq!((topic(diskless).storage, topic(diskless).diskless), (Storage::Shared, Some(Diskless::Unknown)));
    let switched = &import(&[&describe(diskless), LOG_DIRS], &[]).unwrap().topics[0];
    assert_eq!((switched.diskless, ids(switched.partitions[0].target())), (Some(Diskless::Switched), vec![1, 2]));
}
