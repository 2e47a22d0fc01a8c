//! What one read of Kafka costs on a large cluster. The figures in docs/benchmarks.md come from `./e2e/test slow scale`, with
//! `EVENKEEL_BINARY` naming a release build.

use std::fs;
use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::prelude::*;

const BROKERS: BrokerId = 60;
const PARTITIONS_PER_TOPIC: usize = 50;
/// With three replicas of each partition, that is 150,000 replicas.
const TOPICS: usize = 1000;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_look_at_150_000_replicas_takes_few_requests_and_little_memory),
        scenario!(ten_times_the_replicas_cost_at_most_twelve_times_as_much).slow(),
        scenario!(a_look_at_a_real_broker_with_3000_partitions).slow(),
    ]
}

#[derive(Debug)]
struct Cost {
    time: Duration,
    peak_mib: u64,
    requests: u64,
}

pub fn layout(topics: usize, partitions_each: usize) -> Cluster {
    let mut brokers = Vec::from_iter(0..BROKERS);
    (0..topics).fold(Cluster::new(Product::KRaft, BROKERS), |cluster, topic| {
        brokers.rotate_left(7);
        cluster.topic(&format!("topic-{topic:05}"), round_robin(partitions_each, 3, &brokers), 100 * MIB)
    })
}

fn large_cluster(topics: usize) -> Result<FakeKafka> {
    layout(topics, PARTITIONS_PER_TOPIC).remembering_answers().start()
}

/// Runs `evenkeel snapshot`. The look is over when the first byte is printed, and the rest then fills the pipe and
/// keeps the process alive while its peak memory is read.
fn look(bootstrap: &str, partitions: usize) -> Result<Cost> {
    let start = Instant::now();
    let mut child = evenkeel()?.args(["snapshot", "--bootstrap-server", bootstrap]).stdout(Stdio::piped()).spawn()?;
    let mut output = child.stdout.take().context("it has no output")?;
    output.read_exact(&mut [0]).context("it printed no snapshot")?;
    let time = start.elapsed();
    let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the kernel shows no peak")?;
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse()?;
    let printed = std::io::read_to_string(output)?.matches(r#""partition""#).count();
    ensure!(child.wait()?.success() && printed == partitions, "{printed} of {partitions} partitions are printed");
    Ok(Cost { time, peak_mib: peak_kib / KIB, requests: 0 })
}

fn look_at_fake(fake: &FakeKafka) -> Result<Cost> {
    let partitions = fake.with(|cluster| {
        cluster.requests.clear();
        cluster.partitions().count()
    });
    let cost = look(&fake.address(0), partitions)?;
    Ok(Cost { requests: fake.with(|cluster| cluster.requests.values().sum()), ..cost })
}

/// The first look is left out: in it the fake works out its answers, or the broker's JVM warms up.
fn median_of_five(mut look: impl FnMut() -> Result<Cost>) -> Result<Cost> {
    let mut costs = (0..6).map(|_| look()).collect::<Result<Vec<_>>>()?.split_off(1);
    costs.sort_by_key(|cost| cost.time);
    Ok(costs.swap_remove(2))
}

fn a_look_at_150_000_replicas_takes_few_requests_and_little_memory(_: &Lab) -> Result<()> {
    let cost = look_at_fake(&large_cluster(TOPICS)?)?;
    println!("{cost:.2?}");
    ensure!(cost.peak_mib <= 128 && cost.requests <= 4 * BROKERS as u64, "{cost:?}");
    Ok(())
}

fn ten_times_the_replicas_cost_at_most_twelve_times_as_much(_: &Lab) -> Result<()> {
    let measure = |topics| {
        let fake = large_cluster(topics)?;
        median_of_five(|| look_at_fake(&fake))
    };
    let (small, large) = (measure(TOPICS)?, measure(10 * TOPICS)?);
    println!("150,000 replicas: {small:.2?}; 1,500,000 replicas: {large:.2?}");
    ensure!(small.time <= seconds(2), "a look takes more than 2 s");
    ensure!(large.time <= 12 * small.time && large.peak_mib <= 12 * small.peak_mib, "the cost grows too fast");
    Ok(())
}

fn a_look_at_a_real_broker_with_3000_partitions(lab: &Lab) -> Result<()> {
    let kafka = lab.own_kafka(KafkaSpec::new(1).quorum(Quorum::Combined).exporter(Exporter::Off))?;
    for topic in 0..30 {
        kafka.admin().create_topic(&format!("topic-{topic}"), &round_robin(100, 1, &[0]), &[])?;
    }
    wait_until("the broker has every log", || {
        ensure!(kafka.admin().sizes(0)?.len() == 3000, "some are missing");
        Ok(())
    })?;
    let Cost { time, peak_mib, .. } = median_of_five(|| look(&kafka.bootstrap(), 3000))?;
    println!("3,000 real partitions: {time:.2?}, {peak_mib} MiB");
    ensure!(time <= seconds(2), "a look takes more than 2 s");
    Ok(())
}
