//! A stand-in for the clusters that the lab cannot run: very large ones, other vendors', and broken ones. It speaks
//! Kafka's admin protocol over real sockets, stores no records, and finishes every move at once.

mod groups;
mod replies;
mod vendors;

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::decode_request_header_from_buffer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::admin::{BrokerId, Layout};
use crate::{http, locked};

pub const RECORD_BYTES: u64 = 1000;

pub type Configs = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Product {
    #[default]
    KRaft,
    ZooKeeper,
    /// One replica a partition. A move is never listed, and leaves its partition leaderless for a moment.
    AutoMq,
    /// Old request versions, no topic ids, no disk sizes, and a bucket among its log dirs.
    Redpanda,
    /// Refuses reassignments while its own rebalancing is on.
    MskExpress,
    /// Makes up the metadata of diskless topics, and reassigns them with no copy.
    Inkless,
}

/// How a broker treats one kind of request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Answers this much later.
    Delay(Duration),
    /// Sends these bytes as they are, and hangs up.
    Raw(Vec<u8>),
    /// Sends a well-formed frame with this body after the header.
    Body(Vec<u8>),
    /// Hangs up halfway through the real reply.
    CutOff,
}

#[derive(Clone, Debug, Default)]
pub struct Broker {
    pub rack: Option<String>,
    pub overrides: Configs,
    pub faults: HashMap<ApiKey, Fault>,
    address: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct Topic {
    pub overrides: Configs,
    pub partitions: Vec<Partition>,
    /// We may not describe it, though its logs show.
    pub is_denied: bool,
    /// It was switched to diskless, and keeps its local logs.
    pub is_switched: bool,
    /// How many of each partition's last replicas are Confluent's observers.
    pub observers: usize,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub replicas: Vec<BrokerId>,
    pub leader: BrokerId,
    pub size: u64,
    leaderless_until: Option<Instant>,
}

impl Partition {
    pub fn has_leader(&self) -> bool {
        self.leaderless_until.is_none_or(|until| until <= Instant::now())
    }
}

/// It has reached one offset in every partition of one topic.
#[derive(Clone, Debug)]
pub struct Group {
    pub coordinator: BrokerId,
    pub protocol_type: &'static str,
    pub state: &'static str,
    pub topic: &'static str,
    pub offset: i64,
}

#[derive(Debug, Default)]
pub struct Cluster {
    pub product: Product,
    /// Ends its cluster id, to tell several apart.
    pub name: String,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub topics: BTreeMap<String, Topic>,
    pub groups: BTreeMap<String, Group>,
    /// As if in every broker's properties file.
    pub static_configs: Configs,
    pub cluster_defaults: Configs,
    /// How many of each request it has had.
    pub requests: HashMap<ApiKey, u64>,
    /// The most partitions that moves have left leaderless at one time.
    pub most_leaderless: usize,
    /// AutoMQ's zone router is on.
    pub routes_zones: bool,
    /// The zone that the router gives a client for its address.
    pub client_zone: Option<String>,
    /// Every reassignment that it has taken: topic, partition, and the replicas before and after.
    pub reassignments: Vec<(String, i32, Vec<BrokerId>, Vec<BrokerId>)>,
    /// The last message of a SASL login. Any login is accepted.
    pub login: Option<String>,
    /// While it is there, a question that was asked before gets the same answer, at no cost.
    answers: Option<HashMap<(BrokerId, i16, Bytes), Bytes>>,
}

impl Cluster {
    /// Brokers 0 to `brokers - 1`, in three racks.
    pub fn new(product: Product, brokers: BrokerId) -> Self {
        let broker = |id| (id, Broker { rack: Some(format!("zone-{}", id % 3)), ..Broker::default() });
        Self { product, brokers: (0..brokers).map(broker).collect(), ..Self::default() }
    }

    pub fn topic(mut self, name: &str, replicas: Vec<Vec<BrokerId>>, size: u64) -> Self {
        let partition = |replicas: Vec<_>| Partition { leader: replicas[0], replicas, size, leaderless_until: None };
        let partitions = replicas.into_iter().map(partition).collect();
        self.topics.insert(name.to_owned(), Topic { partitions, ..Topic::default() });
        self
    }

    /// Changes a topic that it has.
    pub fn where_topic(mut self, name: &str, change: impl FnOnce(&mut Topic)) -> Self {
        change(self.topics.get_mut(name).expect("the topic was added"));
        self
    }

    /// For a cluster that never changes and is too large to describe quickly.
    pub fn remembering_answers(self) -> Self {
        Self { answers: Some(HashMap::new()), ..self }
    }

    pub fn set_fault(&mut self, broker: BrokerId, request: ApiKey, fault: Fault) {
        self.brokers.entry(broker).or_default().faults.insert(request, fault);
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.topics.values().flat_map(|topic| &topic.partitions)
    }

    pub fn layout(&self) -> Layout {
        let numbered =
            self.topics.iter().flat_map(|(name, topic)| (0..).zip(&topic.partitions).map(move |it| (name, it)));
        numbered.map(|(name, (number, partition))| ((name.clone(), number), partition.replicas.clone())).collect()
    }

    pub fn count(&self, request: ApiKey) -> u64 {
        self.requests.get(&request).copied().unwrap_or(0)
    }

    pub fn start(mut self) -> Result<FakeKafka> {
        let _entered = http::runtime().enter();
        let mut listeners = Vec::new();
        for (&id, broker) in &mut self.brokers {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            broker.address = Some(listener.local_addr()?);
            listeners.push((id, TcpListener::from_std(listener)?));
        }
        let cluster = Arc::new(Mutex::new(self));
        let tasks = listeners.into_iter().map(|(id, listener)| accept(listener, id, Arc::clone(&cluster))).collect();
        Ok(FakeKafka { cluster, _tasks: tasks })
    }
}

/// Dropping it closes its ports and connections.
pub struct FakeKafka {
    cluster: Arc<Mutex<Cluster>>,
    _tasks: JoinSet<()>,
}

impl FakeKafka {
    pub fn address(&self, broker: BrokerId) -> String {
        self.with(|cluster| cluster.brokers[&broker].address.expect("every broker listens").to_string())
    }

    /// Reads or changes the cluster between two requests.
    pub fn with<T>(&self, visit: impl FnOnce(&mut Cluster) -> T) -> T {
        visit(&mut locked(&self.cluster))
    }
}

async fn accept(listener: TcpListener, broker: BrokerId, cluster: Arc<Mutex<Cluster>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(serve(stream, broker, Arc::clone(&cluster)));
    }
}

async fn serve(mut stream: TcpStream, broker: BrokerId, cluster: Arc<Mutex<Cluster>>) -> Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut request = vec![0; stream.read_u32().await? as usize];
        stream.read_exact(&mut request).await?;
        let mut request = Bytes::from(request);
        let header = decode_request_header_from_buffer(&mut request)?;
        let (api, version) = (ApiKey::try_from(header.request_api_key), header.request_api_version);
        let api = api.map_err(|()| anyhow::anyhow!("an unknown request"))?;
        let (body, fault) = {
            let mut cluster = locked(&cluster);
            *cluster.requests.entry(api).or_default() += 1;
            (answer(&mut cluster, broker, api, &header, request)?, cluster.brokers[&broker].faults.get(&api).cloned())
        };
        let frame = |body: &[u8]| {
            let no_tags: &[u8] = if api.response_header_version(version) > 0 { &[0] } else { &[] };
            let length = (4 + no_tags.len() + body.len()) as u32;
            [&length.to_be_bytes(), &header.correlation_id.to_be_bytes(), no_tags, body].concat()
        };
        match fault {
            None => stream.write_all(&frame(&body)).await?,
            Some(Fault::Delay(delay)) => {
                tokio::time::sleep(delay).await;
                stream.write_all(&frame(&body)).await?;
            }
            Some(Fault::Body(other)) => stream.write_all(&frame(&other)).await?,
            Some(Fault::Raw(bytes)) => return Ok(stream.write_all(&bytes).await?),
            Some(Fault::CutOff) => return Ok(stream.write_all(&frame(&body)[..8 + body.len() / 2]).await?),
        }
    }
}

fn answer(
    cluster: &mut Cluster,
    broker: BrokerId,
    api: ApiKey,
    header: &RequestHeader,
    request: Bytes,
) -> Result<Bytes> {
    let question = (broker, api as i16, request.clone());
    if let Some(known) = cluster.answers.as_ref().and_then(|answers| answers.get(&question)) {
        return Ok(known.clone());
    }
    let body = replies::to(cluster, broker, api, header, request)?;
    if let Some(answers) = &mut cluster.answers {
        answers.insert(question, body.clone());
    }
    Ok(body)
}
