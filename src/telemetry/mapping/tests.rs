use super::{
    super::targets::{
        group,
        tests::{feed, labels},
    },
    *,
};
use crate::model::{
    prometheus::BrokerLabel,
    snapshot::{Broker, Partition, Topic},
    units::Bytes,
};

/// Three brokers from `first`, each with two of three partitions.
fn cluster(first: i32) -> Snapshot {
    let id = |at: i32| BrokerId(first + at % 3);
    let broker = |at| Broker { host: Some(format!("kafka-{at}.kafka.prod.svc")), ..Broker::new(id(at), None) };
    let partition = |at| Partition {
        partition: at,
        replicas: vec![id(at), id(at + 1)],
        size_bytes: Some(Bytes(5000)),
        ..Partition::default()
    };
    Snapshot::new((0..3).map(broker).collect(), vec![Topic::new("a.b".into(), (0..3).map(partition).collect())])
}

const HELD: [&[i32]; 3] = [&[0, 2], &[0, 1], &[1, 2]];
type Scraped = Vec<(String, &'static [i32])>;

/// Targets whose labels have `#` for 0, 1 and 2, and which hold the replicas of the broker `shift` further on.
fn three(labels: &str, shift: usize) -> Scraped {
    (0..3).map(|at| (labels.replace('#', &at.to_string()), HELD[(at + shift) % 3])).collect()
}

fn map_with(snapshot: &Snapshot, scraped: &Scraped, label: Option<BrokerLabel>) -> Result<Mapping, String> {
    let targets = group(scraped.iter().map(|(labels, _)| feed(labels, 0.0, [0, 10])).collect());
    let log = |origin, number| Row { labels: labels(&format!("{origin},topic=a_b,partition={number}")), value: 1.0 };
    let logs: Vec<_> = scraped.iter().flat_map(|(origin, held)| held.iter().map(move |p| log(origin, p))).collect();
    let evidence =
        Evidence { sample: Sample::of(snapshot), logs, agree: vec![Some(true); targets.len()], id_series: Vec::new() };
    let connection = PrometheusConnection { broker_label: label, ..PrometheusConnection::default() };
    Mapping::judge((snapshot, &connection), &targets, &evidence)
}

fn map(snapshot: &Snapshot, scraped: &Scraped) -> Result<Mapping, String> {
    map_with(snapshot, scraped, None)
}

fn pairs(mapping: &Mapping) -> String {
    mapping.brokers.iter().map(|(value, broker)| format!("{value}={broker}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_controller_whose_pod_has_the_same_number_is_not_the_broker() {
    let mut scraped = three("pod=k-broker-#", 0);
    scraped.extend((0..3).map(|at| (format!("pod=k-controller-{at}"), &[][..])));
    assert_eq!(pairs(&map(&cluster(100), &scraped).unwrap()), "k-broker-0=100 k-broker-1=101 k-broker-2=102");
    scraped.remove(1);
    assert_eq!(pairs(&map(&cluster(100), &scraped).unwrap()), "k-broker-0=100 k-broker-2=102");
}

#[test]
fn labels_that_say_nothing_or_mislead_give_way_to_the_replicas() {
    let by_address = map(&cluster(0), &three("instance=10.0.0.#:9404", 1)).unwrap();
    assert_eq!(pairs(&by_address), "10.0.0.0:9404=1 10.0.0.1:9404=2 10.0.0.2:9404=0");
    assert_eq!(pairs(&map(&cluster(0), &three("pod=kafka-#", 1)).unwrap()), "kafka-0=1 kafka-1=2 kafka-2=0");
}

#[test]
fn a_twin_cluster_is_refused_unless_the_hosts_tell_it_apart() {
    let twins = |pod| [three(&format!("namespace=prod,{pod}"), 0), three(&format!("namespace=test,{pod}"), 0)].concat();
    let refusal = map(&cluster(0), &twins("pod=broker-#")).unwrap_err();
    assert!(refusal.contains(r#"{namespace="test"}"#) && refusal.contains("prometheus.selector"), "{refusal}");
    assert!(map(&cluster(0), &twins("pod=kafka-#")).unwrap().matchers.contains(&r#"namespace="prod""#.into()));
}

#[test]
fn another_cluster_never_stands_in_for_a_broker_that_is_not_scraped() {
    let mut scraped = [three("site=east,pod=broker-#", 0), three("site=west,pod=broker-#", 1)].concat();
    scraped[4].1 = HELD[1];
    scraped.remove(1);
    assert_eq!(map(&cluster(0), &scraped).unwrap().matchers, [r#"pod=~"broker-0|broker-2""#, r#"site="east""#]);
}

#[test]
fn when_nothing_matches_the_labels_seen_and_the_rules_tried_are_shown() {
    let refusal = map(&cluster(0), &vec![("pod=zookeeper-7".into(), &[])]).unwrap_err();
    assert!(refusal.contains(r#"pod="zookeeper-7""#) && refusal.contains("ends the label pod"), "{refusal}");
}

#[test]
fn the_users_label_is_used_and_still_checked() {
    let label = |offset| Some(BrokerLabel { name: "box".parse().unwrap(), offset, values: BTreeMap::new() });
    assert_eq!(pairs(&map_with(&cluster(7), &three("box=b#", 0), label(7)).unwrap()), "b0=7 b1=8 b2=9");
    assert!(map_with(&cluster(7), &three("box=b#", 0), label(8)).is_err());
}

/// Clusters with the same topics as ours, each with its labels, and its logs' least and greatest size if it exports any.
fn among(clusters: &[(&str, Option<[f64; 2]>)], selector: &str) -> Result<Mapping, String> {
    let (snapshot, mut feeds, mut rows) = (cluster(0), Vec::new(), [Vec::new(), Vec::new()]);
    for (of_cluster, sizes) in clusters {
        for (origin, held) in three(of_cluster, 0) {
            feeds.push(feed(&origin, 0.0, [0, 10]));
            for (rows, &value) in rows.iter_mut().zip(sizes.iter().flatten()) {
                let log = |number| Row { labels: labels(&format!("{origin},topic=a_b,partition={number}")), value };
                rows.extend(held.iter().map(log));
            }
        }
    }
    let (targets, sample, [lows, highs]) = (group(feeds), Sample::of(&snapshot), rows);
    let agree = sample.sizes_agree(&targets, &lows, &highs);
    let connection = PrometheusConnection { selector: selector.parse().unwrap(), ..PrometheusConnection::default() };
    Mapping::judge((&snapshot, &connection), &targets, &Evidence { sample, logs: highs, agree, id_series: Vec::new() })
}

#[test]
fn ids_alone_tie_no_series_to_the_cluster() {
    let by_id = [("namespace=test,broker_id=#", None)];
    assert!(among(&by_id, "").unwrap_err().contains("Set prometheus.selector"));
    assert_eq!(among(&by_id, "namespace='test'").unwrap().tie, Tie::Policy);
    assert_eq!(among(&[("namespace=prod,pod=kafka-#", None)], "").unwrap().tie, Tie::Hosts);
}

#[test]
fn a_twin_is_known_by_the_sizes_of_its_logs() {
    let (ours, twin) = (("site=a,pod=broker-#", Some([4000.0, 4800.0])), ("site=b,pod=broker-#", Some([5100.0; 2])));
    assert!(among(&[twin], "").unwrap_err().contains("other sizes than Kafka reports"));
    let mapping = among(&[ours, twin], "").unwrap();
    assert_eq!((mapping.tie, mapping.cluster_matchers()), (Tie::LogSizes, &[r#"site="a""#.to_owned()][..]));
}

#[test]
fn a_twin_with_log_sizes_does_not_beat_our_brokers_that_export_none() {
    let twin = ("namespace=test,pod=kafka-#", Some([9000.0; 2]));
    let mapping = among(&[("namespace=prod,pod=kafka-#", None), twin], "").unwrap();
    assert_eq!(mapping.cluster_matchers(), [r#"namespace="prod""#]);
}

#[test]
fn former_brokers_are_those_that_have_gone_and_were_like_ours() {
    let mapping = map(&cluster(0), &three("job=kafka,pod=kafka-#", 0)).unwrap();
    let seen =
        ["job=kafka,pod=kafka-0", "job=kafka,pod=kafka-3,replica=a", "job=kafka,pod=other-4", "job=b,pod=kafka-5"];
    let seen = seen.map(labels);
    assert_eq!(mapping.with_former(&seen, &[]).unwrap().matchers, [r#"pod=~"kafka-0|kafka-1|kafka-2|kafka-3""#]);
    assert_eq!(mapping.with_former(&seen, &[labels("job=kafka,pod=kafka-3")]), Some(mapping.clone()));
    assert_eq!(mapping.with_former(&seen, &[labels("job=kafka,pod=kafka-9")]), None);
}

#[test]
fn on_automq_the_ids_of_cluster_and_broker_are_enough_whatever_logs_a_target_shows() {
    let mut snapshot = Snapshot { cluster_id: Some("c1".into()), ..cluster(0) };
    snapshot.topics[0].storage = crate::model::snapshot::Storage::Shared;
    for shift in [0, 1] {
        let mut scraped = three("exported_job=c1,exported_instance=#,instance=10.0.0.#:9090", shift);
        scraped[1].1 = &[];
        scraped.extend(three("exported_job=c2,exported_instance=#,instance=10.0.1.#:9090", 0));
        assert_eq!(pairs(&map(&snapshot, &scraped).unwrap()), "10.0.0.0:9090=0 10.0.0.1:9090=1 10.0.0.2:9090=2");
    }
}
