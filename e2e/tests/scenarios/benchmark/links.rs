//! What producers feel of a drain over links of limited rate.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use evenkeel_e2e::admin::{MIN_ISR, round_robin};
use evenkeel_e2e::figures::{Figure, Figures};
use evenkeel_e2e::links::{Links, check_own_network};
use evenkeel_e2e::paths;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::traffic::TimedWrite;
use jiff::Timestamp;

use super::cluster::{Cluster, Job, spec};
use super::one_copy;
use super::options::{self, Variant};
use super::runs::Run;

const TOPICS: [&str; 2] = ["moved", "other"];
const RECORDS_A_SECOND: u32 = 60;
const REST: Duration = seconds(15);
/// The last step of a drain stalls the writes that follow it, and those count.
pub const AFTERMATH: Duration = seconds(2);

pub fn drain(lab: &Lab) -> Result<()> {
    check_own_network()?;
    let (rates, variants) = (options::link_rates()?, options::variants("apply")?);
    let needs_metrics = variants.contains(&Variant::Operator);
    let kafka = lab.own_kafka(spec(4).exporter(if needs_metrics { Exporter::StrimziRules } else { Exporter::Off }))?;
    let prometheus = needs_metrics.then(|| Prometheus::scraping(&[&kafka]).map(Arc::new)).transpose()?;
    let producers = Producers::start(&kafka)?;
    let cluster = Cluster::new(lab, kafka, Job::Drain(3), &[TOPICS[1]])?;
    println!("\n  The traces are in {}", paths::logs()?.display());
    cluster.warm_up()?;

    let mut figures = Figures::default();
    for (rate, round) in rates.into_iter().zip(1..) {
        let name = |what: &str| format!("links-{round}-{rate}MB-{what}");
        let link = rate * 1_000_000;
        let measure = |what: &str, work: &mut dyn FnMut() -> Result<Run>| {
            let _links = Links::limit(&cluster.kafka, link)?;
            producers.felt_during(&name(what), work)
        };
        let rest = measure("rest", &mut rest)?;
        println!("\n  Links of {rate} MB/s\n{}", rest.describe("at rest"));
        let mut plain = None;
        if options::wants_plain() {
            let targets = cluster.targets()?;
            let gentlest = measure("one-copy", &mut || one_copy::copy(&cluster, &targets, link, &name("one-copy")))?;
            println!("{}", gentlest.describe("one copy at a tenth of the link"));
            cluster.restore()?;
            let felt = plain.insert(measure("plain", &mut || cluster.plain(&targets))?);
            println!("{}", felt.describe("plain"));
            cluster.restore()?;
        }
        for variant in &variants {
            let (what, log) = (variant.name(), name(variant.name()));
            let felt = match variant {
                Variant::Apply => measure(what, &mut || cluster.apply(&log, |_| Ok(())))?,
                Variant::Operator => {
                    let mut waiting = cluster.operator(prometheus.as_ref())?;
                    measure(what, &mut || cluster.approve(&log, &mut waiting))?
                }
            };
            figures.heading(&format!("{rate} MB/s, {what}"));
            judge(&mut figures, &felt, plain.as_ref(), &rest);
            cluster.restore()?;
        }
    }
    println!("\n  All {} records were acknowledged and read back", producers.verify()?);
    figures.finish()
}

fn rest() -> Result<Run> {
    let start = Timestamp::now();
    thread::sleep(REST);
    Ok(Run { start, done: REST, ended: REST })
}

fn judge(figures: &mut Figures, felt: &Felt, plain: Option<&Felt>, rest: &Felt) {
    for (index, topic) in TOPICS.into_iter().enumerate() {
        let (ours, plain) = (felt.topics[index], plain.map(|plain| plain.topics[index]));
        figures.row(Figure {
            name: &format!("median of a write, {topic} topic"),
            unit: "ms",
            evenkeel: ours.median,
            plain: plain.map(|plain| plain.median),
            at_most: Some((2.0 * rest.topics[index].median).max(10.0)),
        });
        figures.row(Figure {
            name: &format!("p99 of a write, {topic} topic"),
            unit: "ms",
            evenkeel: ours.p99,
            plain: plain.map(|plain| plain.p99),
            at_most: plain.map(|plain| plain.p99 / 15.0),
        });
    }
    let plain = plain.map(|plain| plain.seconds);
    let at_most = plain.map(|plain| 3.0 * plain);
    figures.row(Figure { name: "time to drain", unit: "s", evenkeel: felt.seconds, plain, at_most });
}

struct Felt {
    seconds: f64,
    topics: [Latency; 2],
}

impl Felt {
    fn describe(&self, what: &str) -> String {
        let topics = TOPICS.iter().zip(self.topics);
        let topics =
            topics.map(|(topic, it)| format!("{topic} topic median {:.1} ms, p99 {:.1} ms", it.median, it.p99));
        format!("    {what}, {:.1} s: {}", self.seconds, topics.collect::<Vec<_>>().join("; "))
    }
}

/// In milliseconds.
#[derive(Clone, Copy)]
struct Latency {
    median: f64,
    p99: f64,
}

impl Latency {
    fn during(run: &Run, writes: &[TimedWrite]) -> Result<Self> {
        let span = run.start..run.start + run.done + AFTERMATH;
        let mut latencies: Vec<_> = writes.iter().filter(|it| span.contains(&it.sent)).map(|it| it.latency).collect();
        ensure!(latencies.len() >= 100, "{} records are too few for a percentile", latencies.len());
        latencies.sort();
        let percentile = |percent: usize| milliseconds(latencies[(latencies.len() * percent).div_ceil(100) - 1]);
        Ok(Self { median: percentile(50), p99: percentile(99) })
    }
}

/// One for each of the [`TOPICS`], so that neither waits behind the other's requests.
struct Producers([Traffic; 2]);

impl Producers {
    fn start(kafka: &Kafka) -> Result<Self> {
        let [moved, other] = TOPICS;
        kafka.admin().create_topic(moved, &round_robin(16, 3, &[0, 1, 2, 3]), &[(MIN_ISR, "2")])?;
        kafka.admin().create_topic(other, &round_robin(12, 3, &[0, 1, 2]), &[(MIN_ISR, "2")])?;
        let mut producers = [Traffic::start_timed(kafka)?, Traffic::start_timed(kafka)?];
        producers[0].fill_in_bulk(moved, 16, 100 * MIB)?;
        producers[0].write_evenly(moved, 16, RECORDS_A_SECOND);
        producers[1].write_evenly(other, 12, RECORDS_A_SECOND);
        Ok(Self(producers))
    }

    /// Also writes the trace `NAME.csv`.
    fn felt_during(&self, name: &str, work: impl FnOnce() -> Result<Run>) -> Result<Felt> {
        let run = work()?;
        thread::sleep(AFTERMATH);
        self.0.iter().try_for_each(Traffic::flush)?;
        let [moved, other] = self.0.each_ref().map(Traffic::take_writes);
        write_trace(name, run.start, moved.iter().chain(&other))?;
        let topics = [Latency::during(&run, &moved)?, Latency::during(&run, &other)?];
        Ok(Felt { seconds: run.done.as_secs_f64(), topics })
    }

    /// A refused record has no latency, so it would flatter the figures.
    fn verify(self) -> Result<usize> {
        let count = |producer: Traffic| {
            let summary = producer.verify()?;
            ensure!(summary.refused.is_empty(), "Kafka refused records: {:?}", summary.refused);
            Ok(summary.acknowledged)
        };
        self.0.into_iter().map(count).sum()
    }
}

/// Its times have the form of those in the product's log, so that the two can be sorted together.
fn write_trace<'a>(name: &str, start: Timestamp, writes: impl Iterator<Item = &'a TimedWrite>) -> Result<()> {
    let mut writes: Vec<_> = writes.filter(|write| write.sent >= start).collect();
    writes.sort_by_key(|write| write.sent);
    let mut text = "sent,seconds,latency_ms,topic,partition\n".to_owned();
    for TimedWrite { partition: (topic, index), sent, latency } in writes {
        let since = sent.duration_since(start).as_secs_f64();
        writeln!(text, "{sent:.6},{since:.3},{:.1},{topic},{index}", milliseconds(*latency))?;
    }
    Ok(fs::write(paths::logs()?.join(format!("{name}.csv")), text)?)
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
