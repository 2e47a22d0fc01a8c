//! The adapter against scripted brokers. Broker 0 answers; broker 1 is listed, and hangs up on everyone.

use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    messages::{
        api_versions_response::{ApiVersion, FinalizedFeatureKey},
        describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult},
        describe_log_dirs_response::DescribeLogDirsResult,
        incremental_alter_configs_response::AlterConfigsResourceResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
        metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic},
        *,
    },
    protocol::{Decodable, Encodable, Request},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{KafkaCluster, wire::text};
use crate::{
    engine::ports::Cluster,
    model::{
        admin::{ClusterError, ListKey, MIN_ISR, MinIsr, Write},
        checkup::Verdict,
        connection::KafkaConnection,
        ids::{BrokerId, PartitionId},
    },
};

const TOPIC_OVERRIDE: i8 = 1;
const CLUSTER_DEFAULT: i8 = 3;
const HIGH_WATERMARK: i64 = 40;
const LOG_END: i64 = 70;

#[derive(Default)]
struct Script {
    ports: [u16; 2],
    describe_cluster_version: i16,
    /// Of the topic `orders`: name, value and source.
    configs: Vec<(&'static str, &'static str, i8)>,
    /// The error code for a write; none hangs up on it.
    write_code: Option<i16>,
}

async fn cluster(script: Script) -> (KafkaCluster, Arc<Mutex<Script>>) {
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (answering, rude) = (bind().await, bind().await);
    let ports = [&answering, &rude].map(|listener| listener.local_addr().unwrap().port());
    let script = Arc::new(Mutex::new(Script { ports, ..script }));
    let shared = script.clone();
    tokio::spawn(async move { while rude.accept().await.is_ok() {} });
    tokio::spawn(async move {
        while let Ok((socket, _)) = answering.accept().await {
            tokio::spawn(serve(socket, shared.clone()));
        }
    });
    let bootstrap_servers = vec![format!("127.0.0.1:{}", ports[0])];
    (KafkaCluster::new(KafkaConnection { bootstrap_servers, ..<_>::default() }).unwrap(), script)
}

async fn serve(mut socket: TcpStream, script: Arc<Mutex<Script>>) -> Option<()> {
    loop {
        let mut frame = vec![0; socket.read_u32().await.ok()? as usize];
        socket.read_exact(&mut frame).await.ok()?;
        let reply = script.lock().unwrap().reply(frame.into())?;
        socket.write_all(&[&(reply.len() as u32).to_be_bytes(), &reply[..]].concat()).await.ok()?;
    }
}

fn answer<R: Request>(mut frame: Bytes, reply: impl FnOnce(R) -> R::Response) -> BytesMut {
    let (api, version) = (ApiKey::try_from(R::KEY).unwrap(), i16::from_be_bytes([frame[2], frame[3]]));
    let asked = RequestHeader::decode(&mut frame, api.request_header_version(version)).unwrap();
    let (header, mut bytes) = (ResponseHeader::default().with_correlation_id(asked.correlation_id), BytesMut::new());
    header.encode(&mut bytes, api.response_header_version(version)).unwrap();
    reply(R::decode(&mut frame, version).unwrap()).encode(&mut bytes, version).unwrap();
    bytes
}

impl Script {
    fn reply(&self, frame: Bytes) -> Option<BytesMut> {
        Some(match ApiKey::try_from(i16::from_be_bytes([frame[0], frame[1]])).unwrap() {
            ApiKey::ApiVersions => answer(frame, |_: ApiVersionsRequest| self.versions()),
            ApiKey::Metadata => answer(frame, |_: MetadataRequest| self.metadata()),
            ApiKey::DescribeConfigs => answer(frame, |request| self.configs(request)),
            ApiKey::ListOffsets => answer(frame, offsets),
            ApiKey::DescribeCluster => answer(frame, |_: DescribeClusterRequest| <_>::default()),
            ApiKey::ListPartitionReassignments => answer(frame, |_: ListPartitionReassignmentsRequest| <_>::default()),
            ApiKey::DescribeLogDirs => answer(frame, |_: DescribeLogDirsRequest| {
                DescribeLogDirsResponse::default().with_results(vec![DescribeLogDirsResult::default()])
            }),
            _ => {
                let result = AlterConfigsResourceResponse::default().with_error_code(self.write_code?);
                answer(frame, |_: IncrementalAlterConfigsRequest| {
                    IncrementalAlterConfigsResponse::default()
                        .with_responses(vec![result.with_resource_name("orders".into())])
                })
            }
        })
    }

    fn versions(&self) -> ApiVersionsResponse {
        use ApiKey::*;
        let newest = [
            (ApiVersions, 3),
            (Metadata, 12),
            (DescribeConfigs, 4),
            (DescribeLogDirs, 4),
            (ListOffsets, 7),
            (IncrementalAlterConfigs, 1),
            (ListPartitionReassignments, 0),
            (DescribeCluster, self.describe_cluster_version),
        ];
        let apis = newest.map(|(api, max)| ApiVersion::default().with_api_key(api as i16).with_max_version(max));
        let kraft = FinalizedFeatureKey::default().with_name("metadata.version".into());
        ApiVersionsResponse::default().with_api_keys(apis.into()).with_finalized_features(vec![kraft])
    }

    fn metadata(&self) -> MetadataResponse {
        let brokers = (0..).zip(self.ports).map(|(id, port): (i32, _)| {
            MetadataResponseBroker::default()
                .with_node_id(id.into())
                .with_host("127.0.0.1".into())
                .with_port(port.into())
        });
        let partition = MetadataResponsePartition::default().with_replica_nodes(vec![0.into(), 1.into()]);
        let topic = MetadataResponseTopic::default().with_name(Some(text("orders").into()));
        MetadataResponse::default()
            .with_cluster_id(Some("scripted".into()))
            .with_brokers(brokers.collect())
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    fn configs(&self, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
        let results = request.resources.into_iter().map(|asked| {
            let keys = asked.configuration_keys.unwrap();
            let configs = self.configs.iter().filter(|(name, ..)| keys.contains(&text(name)));
            let configs = configs.map(|&(name, value, source)| {
                let entry = DescribeConfigsResourceResult::default().with_name(name.into());
                entry.with_value(Some(value.into())).with_config_source(source)
            });
            DescribeConfigsResult::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name)
                .with_configs(configs.collect())
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

/// It holds only partition 0.
fn offsets(request: ListOffsetsRequest) -> ListOffsetsResponse {
    let latest = if request.replica_id.0 == -2 { LOG_END } else { HIGH_WATERMARK };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let result = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match (asked.partition_index, asked.timestamp, asked.current_leader_epoch) {
                (0, -1, -1) => result.with_offset(latest),
                _ => result.with_error_code(6),
            }
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn lower_min_isr() -> [Write; 1] {
    [Write::MinIsr { topic: "orders".into(), value: Some("1".into()) }]
}

#[tokio::test]
async fn an_inherited_min_isr_is_told_from_the_topics_own() {
    for (source, own, version) in [(CLUSTER_DEFAULT, None, 0), (TOPIC_OVERRIDE, Some("2".to_owned()), 1)] {
        let script =
            Script { configs: vec![(MIN_ISR, "2", source)], describe_cluster_version: version, ..<_>::default() };
        let (kafka, _) = cluster(script).await;
        let views = kafka.throttles(&[(BrokerId(0), ["orders".into()].into())].into()).await.unwrap();
        assert_eq!(views[&BrokerId(0)].min_isr, [("orders".into(), MinIsr { own, in_force: 2 })].into());
        assert_eq!(views[&BrokerId(0)].caps_min_isr, version == 1);
    }
}

#[tokio::test]
async fn a_min_isr_that_we_wrote_is_read_again_until_the_broker_shows_it() {
    let script = Script { configs: vec![(MIN_ISR, "2", CLUSTER_DEFAULT)], write_code: Some(0), ..<_>::default() };
    let (kafka, script) = cluster(script).await;
    let min_isr = async || kafka.observe().await.unwrap().topics[0].min_isr;
    assert_eq!(min_isr().await, Some(2));
    assert_eq!(kafka.write(&lower_min_isr()).await, [Ok(())]);
    assert_eq!(min_isr().await, Some(2));
    script.lock().unwrap().configs = vec![(MIN_ISR, "1", TOPIC_OVERRIDE)];
    assert_eq!(min_isr().await, Some(1));
}

#[tokio::test]
async fn log_ends_pass_the_high_watermark_and_leave_out_what_cannot_be_read() {
    let (kafka, _) = cluster(Script::default()).await;
    let [held, other] = [0, 1].map(|number| PartitionId::new(&"orders".into(), number));
    let query = [0, 1, 9].map(|id| (BrokerId(id), [held.clone(), other.clone()].into()));
    assert_eq!(kafka.log_ends(&query.into()).await, [((BrokerId(0), held), LOG_END)].into());
}

#[tokio::test]
async fn a_broker_that_kafka_lists_and_that_does_not_answer_is_unreachable() {
    let snapshot = cluster(Script::default()).await.0.observe().await.unwrap();
    let states: Vec<_> = snapshot.brokers.iter().map(|broker| (broker.down, broker.unreachable)).collect();
    assert_eq!(states, [(false, false), (true, true)]);
    assert!(snapshot.warnings[0].starts_with("broker 1 is unreachable"), "{:?}", snapshot.warnings);
}

#[tokio::test]
async fn only_a_write_that_may_have_been_applied_is_unreachable() {
    // A lost connection, REQUEST_TIMED_OUT, NOT_CONTROLLER, and INVALID_CONFIG.
    for (write_code, unknown) in [(None, true), (Some(7), true), (Some(41), true), (Some(40), false)] {
        let error = cluster(Script { write_code, ..<_>::default() }).await.0.write(&lower_min_isr()).await.remove(0);
        assert_eq!(matches!(error.unwrap_err(), ClusterError::Unreachable(_)), unknown, "{write_code:?}");
    }
    let never_sent = Write::PlaceInDir {
        partition: PartitionId::new(&"orders".into(), 0),
        broker: BrokerId(1),
        dir: "/data".into(),
    };
    let results = cluster(Script::default()).await.0.write(&[never_sent]).await;
    assert!(matches!(results[..], [Err(ClusterError::NotNow(_))]), "{results:?}");
}

#[tokio::test]
async fn doctor_names_a_topic_whose_throttle_list_would_share_the_rate() {
    let configs = vec![(ListKey::Leader.config_name(), "*", TOPIC_OVERRIDE)];
    let findings = cluster(Script { configs, ..<_>::default() }).await.0.checkup().await;
    let finding = findings.iter().find(|finding| finding.message.ends_with(": orders")).unwrap();
    assert_eq!(finding.verdict, Verdict::Warn);
    assert!(finding.message.contains("counts against any throttle rate"), "{finding:?}");
}

#[tokio::test]
async fn a_cluster_whose_replies_pass_the_limit_is_refused_and_one_within_it_is_read_again_and_again() {
    let port = cluster(Script::default()).await.1.lock().unwrap().ports[0];
    let limited = |limit| {
        let connection = KafkaConnection { bootstrap_servers: vec![format!("127.0.0.1:{port}")], ..<_>::default() };
        KafkaCluster::confined(connection, crate::model::units::Bytes(limit), <_>::default()).unwrap()
    };
    let refusal = limited(50).observe().await.unwrap_err();
    assert!(matches!(&refusal, ClusterError::Unsupported(why) if why.ends_with("limit of 50 B")), "{refusal}");
    let kafka = limited(500);
    for _ in 0..8 {
        kafka.observe().await.unwrap();
    }
}
