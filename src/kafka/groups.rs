//! The lag and the state of consumer, streams and share groups. Each broker is asked about those that it coordinates.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeShareGroupOffsetsRequest, describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
        list_groups_response::ListedGroup, metadata_request::MetadataRequestTopic,
    },
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    commits::{self, GROUPS_PER_REQUEST, check_count, check_group},
    errors::{Acl, check, quoted},
    logs::BROKERS_AT_A_TIME,
    offsets::{End, ends},
    router::{Router, Routes, metadata_request},
    wire::{Address, Pool, text},
};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, PartitionId, TopicName, some_of},
    rules::Patterns,
    settings::GateSource,
    signals::Reading,
};

/// For one reading as a whole.
const TIME_ALLOWED: Duration = Duration::from_secs(5);
/// Leaders and coordinators change all the time while a plan runs.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const SHARE: &str = "share";
/// A group that only commits offsets has no protocol type.
const READERS: [&str; 4] = ["consumer", "", "streams", SHARE];
/// A streams group is `NotReady` for as long as a topic of its own is missing.
const AT_REST: [&str; 4] = ["Stable", "Empty", "Dead", "NotReady"];

/// Each broker's groups.
type Listed<'a> = Vec<(&'a Address, Vec<ListedGroup>)>;
/// For each group, the offset that it has reached in each partition.
type Positions = BTreeMap<String, Vec<(PartitionId, i64)>>;

pub async fn read(router: &Router, source: &GateSource) -> Result<Reading, String> {
    let deadline = Instant::now() + TIME_ALLOWED;
    let mut why = "no answer in time".to_owned();
    while let Ok(answer) = timeout_at(deadline, read_once(router, source)).await {
        match answer {
            Ok(reading) => return Ok(reading),
            Err(ClusterError::NotNow(passing)) => why = passing,
            Err(error) => return Err(error.to_string()),
        }
        sleep(RETRY_PAUSE).await;
    }
    Err(format!("cannot read consumer groups: {why}"))
}

async fn read_once(router: &Router, source: &GateSource) -> Result<Reading, ClusterError> {
    let (GateSource::ConsumerLag(patterns) | GateSource::RebalancingGroups(patterns)) = source else {
        return Ok(Reading::Missing("this gate is not about consumer groups".into()));
    };
    let routes = router.routes().await?;
    let listed = list(&router.pool, &routes, patterns).await?;
    let groups = || listed.iter().flat_map(|(_, groups)| groups);
    match source {
        _ if groups().next().is_none() => {
            Ok(Reading::Missing(format!("no consumer group matches {}", some_of(patterns.expressions()))))
        }
        GateSource::ConsumerLag(_) => Ok(worst_lag(&router.pool, &routes, &listed).await?.unwrap_or_else(|| {
            Reading::Missing(format!("no offset is committed yet by {}", some_of(names(groups()))))
        })),
        _ => {
            let busy = names(groups().filter(|group| !AT_REST.contains(&group.group_state.as_str())));
            let source = if busy.is_empty() { "no group".to_owned() } else { format!("group {}", some_of(&busy)) };
            Ok(Reading::Value { value: busy.len() as f64, source })
        }
    }
}

fn names<'a>(groups: impl Iterator<Item = &'a ListedGroup>) -> BTreeSet<String> {
    groups.map(|group| quoted(&group.group_id)).collect()
}

/// Fails if any broker does, since its groups would be missing.
async fn list<'a>(pool: &Pool, routes: &'a Routes, patterns: &Patterns) -> Result<Listed<'a>, ClusterError> {
    let of_broker = |address: &'a Address| async move {
        let mut groups = commits::list(pool, address).await?;
        groups.retain(|group| READERS.contains(&group.protocol_type.as_str()) && patterns.matches(&group.group_id));
        Ok((address, groups))
    };
    let asked: Vec<_> = routes.brokers.values().map(of_broker).collect();
    stream::iter(asked).buffered(BROKERS_AT_A_TIME).try_collect().await
}

/// Positions are read before the ends of the logs, so a lag is never understated.
async fn worst_lag(pool: &Pool, routes: &Routes, listed: &Listed<'_>) -> Result<Option<Reading>, ClusterError> {
    let asked: Vec<_> = listed.iter().map(|(address, groups)| positions(pool, address, groups)).collect();
    let (mut answers, mut all) = (stream::iter(asked).buffered(BROKERS_AT_A_TIME), Positions::new());
    while let Some(answer) = answers.next().await {
        all.extend(answer?);
        check_count(all.values().map(Vec::len).sum())?;
    }
    let partitions = all.values().flatten().map(|(id, _)| id).collect();
    let ends = log_ends(pool, routes, &partitions).await?;
    let lag =
        |(id, offset): &(PartitionId, i64)| ends.get(id).map_or(0.0, |end| end.saturating_sub(*offset).max(0) as f64);
    let lags = all.iter().map(|(group, positions)| (positions.iter().map(lag).sum::<f64>(), group));
    let worst = lags.rev().max_by(|a, b| a.0.total_cmp(&b.0));
    Ok(worst.map(|(value, group)| Reading::Value { value, source: format!("group {}", quoted(group)) }))
}

/// A share group's position is its first record that is not done with, though some later ones may be.
async fn positions(pool: &Pool, address: &Address, groups: &[ListedGroup]) -> Result<Positions, ClusterError> {
    let (sharing, others): (Vec<_>, Vec<_>) = groups.iter().cloned().partition(|it| it.protocol_type.as_str() == SHARE);
    let (mut positions, mut topics) = (Positions::new(), BTreeSet::<TopicName>::new());
    let mut take = |group: &str, topic: &str, partition, offset| {
        let name = topics.get(topic).cloned().unwrap_or_else(|| topic.into());
        positions.entry(group.to_owned()).or_default().push((PartitionId::new(&name, partition), offset));
        topics.insert(name);
    };
    let take_commit =
        |group: &ListedGroup, topic: &str, partition, offset| take(&group.group_id, topic, partition, offset);
    commits::fetch(pool, address, &others, take_commit).await?;
    let mut count = 0;
    for groups in sharing.chunks(GROUPS_PER_REQUEST) {
        let asked = groups.iter().map(|group| {
            DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group.group_id.clone()).with_topics(None)
        });
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(asked.collect());
        for group in pool.read(address, &request).await?.groups {
            check_group(group.error_code)?;
            for (topic, it) in group.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
            {
                check_group(it.error_code)?;
                if it.start_offset >= 0 {
                    count += 1;
                    take(&group.group_id, &topic.topic_name, it.partition_index, it.start_offset);
                }
            }
        }
        check_count(count)?;
    }
    Ok(positions)
}

/// A partition that has been deleted is absent.
async fn log_ends(
    pool: &Pool,
    routes: &Routes,
    partitions: &BTreeSet<&PartitionId>,
) -> Result<BTreeMap<PartitionId, i64>, ClusterError> {
    let names: BTreeSet<_> = partitions.iter().map(|id| &id.topic).collect();
    let asked = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name).into())));
    let mut led = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in pool.read(&routes.source, &metadata_request().with_topics(Some(asked.collect()))).await?.topics {
        let name = TopicName::from(topic.name.as_ref().map_or("", |name| name.as_str()));
        if topic.error_code != ResponseError::UnknownTopicOrPartition.code() {
            let shown = quoted(&name);
            check(topic.error_code, None, format_args!("describe the topic {shown}"), Acl::Topic("Describe", &shown))?;
        }
        for partition in &topic.partitions {
            let id = PartitionId::new(&name, partition.partition_index);
            if partitions.contains(&id) {
                led.entry(BrokerId(partition.leader_id.0)).or_default().insert(id);
            }
        }
    }
    let asked: Vec<_> = led.iter().map(|(broker, ids)| ends_on(pool, routes.brokers.get(broker), ids)).collect();
    let answers: Vec<_> = stream::iter(asked).buffered(BROKERS_AT_A_TIME).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

async fn ends_on(
    pool: &Pool,
    leader: Option<&Address>,
    partitions: &BTreeSet<PartitionId>,
) -> Result<BTreeMap<PartitionId, i64>, ClusterError> {
    let found = match leader {
        Some(address) => ends(pool, address, partitions, End::Log).await?,
        None => BTreeMap::new(),
    };
    match partitions.iter().find(|id| !found.contains_key(id)) {
        Some(id) => {
            Err(ClusterError::NotNow(format!("no leader of {} tells where its log ends", quoted(&id.to_string()))))
        }
        None => Ok(found),
    }
}
