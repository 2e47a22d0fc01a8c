//! Servers that are not Kafka, or are a broken one.

use std::process::Command;
use std::thread;

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Fault, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::product::binary;
use evenkeel_e2e::stage::resource;
use kafka_protocol::messages::ApiKey::{self, ApiVersions, DescribeLogDirs, ListPartitionReassignments, Metadata};

const NEVER: Fault = Fault::Delay(seconds(3600));

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_gives_an_error_that_names_it_and_holds_up_no_other_policy),
        scenario!(a_slow_broker_is_up_and_a_silent_one_is_down),
    ]
}

fn cluster(product: Product, brokers: BrokerId) -> Cluster {
    Cluster::new(product, brokers).topic("orders", round_robin(6, 1, &Vec::from_iter(0..brokers)), MIB)
}

fn broken(product: Product, request: ApiKey, fault: Fault) -> Result<FakeKafka> {
    let mut cluster = cluster(product, 1);
    cluster.set_fault(0, request, fault);
    cluster.start()
}

/// Each with the words that its error must have.
fn bad_peers() -> Result<Vec<(FakeKafka, &'static str)>> {
    let raw = |bytes: &[u8]| Fault::Raw(bytes.to_vec());
    // After the throttle time comes the count of brokers: as a varint, and in the old plain form.
    let two_billion = Fault::Body(vec![0, 0, 0, 0, 0x81, 0xa8, 0xd6, 0xb9, 0x07]);
    let two_billion_plain = Fault::Body([[0; 4], 2_000_000_000_i32.to_be_bytes()].concat());
    let peers = [
        (Product::KRaft, ApiVersions, raw(b"HTTP/1.1 400 Bad Request\r\n\r\n"), "is an HTTP server"),
        (Product::KRaft, ApiVersions, raw(&[0x15, 3, 3, 0, 2, 2, 0x50]), "speaks TLS"),
        (Product::KRaft, ApiVersions, raw(b""), "closed the connection"),
        (Product::KRaft, ApiVersions, NEVER, "did not answer"),
        (Product::KRaft, ApiVersions, Fault::Body(vec![0, 35, 0, 0, 0, 0]), "needs Kafka 2.8 or later"),
        (Product::KRaft, Metadata, Fault::CutOff, "was cut off"),
        (Product::KRaft, Metadata, raw(&[0x7f, 0xff, 0xff, 0xff]), "claims a reply of 2147483647 bytes"),
        (Product::KRaft, Metadata, two_billion, "claims more entries"),
        (Product::Redpanda, Metadata, two_billion_plain, "claims more entries"),
        (Product::KRaft, ListPartitionReassignments, NEVER, "no active controller"),
    ];
    peers.into_iter().map(|(product, request, fault, words)| Ok((broken(product, request, fault)?, words))).collect()
}

fn observing(name: &str, fake: &FakeKafka) -> Value {
    let spec = json!({"kafka": {"bootstrapServers": [fake.address(0)]}, "mode": "Observe", "interval": "1s"});
    resource("BalancePolicy", name, spec)
}

/// `timeout` ends the command after 30 s, with another exit code than the one expected.
fn fails_in_bounded_time_and_memory(address: &str, words: &str) -> Result<()> {
    let script = r#"ulimit -v 2000000 && exec timeout 30 "$0" plan --bootstrap-server "$1""#;
    let said = run(Command::new("sh").args(["-c", script]).arg(binary()?).arg(address))?.exits_with(1)?.stderr;
    ensure!(said.contains(address) && said.contains(words), "{said} does not name {address} and {words:?}");
    Ok(())
}

fn each_gives_an_error_that_names_it_and_holds_up_no_other_policy(lab: &Lab) -> Result<()> {
    let (peers, healthy, namespace) = (bad_peers()?, cluster(Product::KRaft, 3).start()?, lab.namespace()?);
    let mut operator = Operator::start(&namespace)?;
    let policies = peers.iter().enumerate().map(|(at, (fake, _))| observing(&format!("bad-{at}"), fake));
    let policies: Vec<_> = policies.chain([observing("healthy", &healthy)]).collect();
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": policies}))?;
    thread::scope(|scope| {
        let checks =
            peers.iter().map(|(fake, words)| scope.spawn(|| fails_in_bounded_time_and_memory(&fake.address(0), words)));
        Vec::from_iter(checks).into_iter().try_for_each(|check| check.join().expect("a check does not panic"))
    })?;
    for (at, (fake, words)) in peers.iter().enumerate() {
        let policy = namespace.wait_until_says(Kind::POLICY, &format!("bad-{at}"), words)?;
        policy.check_says(&fake.address(0))?;
    }
    namespace.wait_for(Kind::POLICY, "healthy", "Ready", "True")?;
    // A silent peer has just taken ten seconds. Had policies waited for each other, this one would have had one look.
    let looks = healthy.with(|cluster| cluster.count(ListPartitionReassignments));
    ensure!(looks >= 3, "the healthy cluster was looked at only {looks} times");
    operator.check_alive()
}

fn a_slow_broker_is_up_and_a_silent_one_is_down(lab: &Lab) -> Result<()> {
    let mut cluster = cluster(Product::KRaft, 3);
    cluster.set_fault(1, DescribeLogDirs, Fault::Delay(seconds(4)));
    cluster.set_fault(2, ApiVersions, NEVER);
    let fake = cluster.start()?;
    let bootstrap = [2, 0].map(|broker| fake.address(broker)).join(",");
    let snapshot = lab.cli(&["snapshot", "--bootstrap-server", &bootstrap])?.json()?;
    let down = [0, 1, 2].map(|at| snapshot["brokers"][at]["down"] == true);
    ensure!(down == [false, false, true], "{snapshot}");
    ensure!(snapshot["warnings"].to_string().contains(&fake.address(2)), "{snapshot}");
    Ok(())
}
