//! What Evenkeel's queries cost a real Prometheus that has a large cluster's series. Kafka is a stand-in.

use evenkeel_e2e::figures::{Figure, Figures};
use evenkeel_e2e::gateway::{Gateway, Treatment};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::resource;
use jiff::Timestamp;

use super::backfill::{self, rate, written};
use crate::metrics::check_near;
use crate::scale::layout;

const CPU: &str = "process_cpu_seconds_total";
const STEADY_READS: usize = 3;

pub fn cost(lab: &Lab) -> Result<()> {
    let mut figures = Figures::default();
    let small = measure(lab, &mut figures, 100, 50)?;
    let large = measure(lab, &mut figures, 1000, 50)?;
    for (name, at) in [("first read, over a tenth's", 0), ("steady read, over a tenth's", 1)] {
        figures.row(Figure { name, unit: "times", evenkeel: large[at] / small[at], plain: None, at_most: Some(12.0) });
    }
    // Here each broker leads several partitions of a topic, so its counters leave open which of them is busy.
    measure(lab, &mut figures, 100, 500)?;
    figures.finish()
}

/// Returns the CPU seconds of the first read and of a steady one.
fn measure(lab: &Lab, figures: &mut Figures, topics: usize, partitions_each: usize) -> Result<[f64; 2]> {
    let (mut cluster, now) = (layout(topics, partitions_each), Timestamp::now().as_second());
    let prometheus = backfill::start(&cluster.layout(), now)?;
    let written = written(Timestamp::now().as_second() - now - 60);
    for (name, topic) in &mut cluster.topics {
        (0..).zip(&mut topic.partitions).for_each(|(at, partition)| partition.size = (rate(name, at) * written) as u64);
    }
    let (kafka, gateway) = (cluster.remembering_answers().start()?, Gateway::start(&prometheus, |_| Treatment::Pass)?);
    // With no goal, the operator plans nothing. It reads the same.
    let off = ["disk", "networkIn", "networkOut", "replicas", "leaders"]
        .map(|goal| (goal.to_owned(), json!({"enabled": false})));
    let spec = json!({
        "kafka": {"bootstrapServers": [kafka.address(0)]},
        "prometheus": {"url": gateway.url()},
        "mode": "Observe",
        "interval": "10s",
        "goals": serde_json::Map::from_iter(off),
    });
    let policy = resource("BalancePolicy", "large", spec);
    lab.file("policy.json", policy.to_string())?;

    let before = prometheus.own_metric(CPU)?;
    let snapshot = lab.cli(&["snapshot", "--policy", "policy.json"])?.json()?;
    let first = prometheus.own_metric(CPU)? - before;
    check_rates(&snapshot)?;

    let namespace = lab.namespace()?;
    let _operator = Operator::start(&namespace)?;
    namespace.apply(&policy)?;
    namespace.wait_until_says(Kind::POLICY, "large", "MetricsAvailable=True.*Fresh")?;
    let mut reads = (0..STEADY_READS).map(|_| next_read(&prometheus, &gateway)).collect::<Result<Vec<_>>>()?;
    reads.sort_by(f64::total_cmp);
    let steady = reads[STEADY_READS / 2];
    let (query, longest) = gateway.queries().into_iter().max_by_key(|(_, took)| *took).context("nothing was asked")?;

    figures.heading(&format!("{topics} topics of {partitions_each} partitions"));
    let rows = [
        ("first read, CPU", first, 10.0),
        ("steady read, CPU", steady, 1.0),
        ("longest query", longest.as_secs_f64(), 3.0),
    ];
    for (name, seconds, at_most) in rows {
        figures.row(Figure {
            name,
            unit: "ms",
            evenkeel: 1000.0 * seconds,
            plain: None,
            at_most: Some(1000.0 * at_most),
        });
    }
    println!("      {query:.90}");
    Ok([first, steady])
}

/// The CPU seconds from just before the next read until it has surely ended. Over a longer time they would be mostly
/// those of the garbage collection that Prometheus makes every two minutes, asked or not.
fn next_read(prometheus: &Prometheus, gateway: &Gateway) -> Result<f64> {
    let (reads, mut before) = (gateway.count(CPU), [prometheus.own_metric(CPU)?; 2]);
    wait_up_to(seconds(300), "the next read begins", || {
        std::thread::sleep(seconds(1));
        if gateway.count(CPU) == reads {
            before = [before[1], prometheus.own_metric(CPU)?];
            bail!("it has not");
        }
        Ok(())
    })?;
    std::thread::sleep(seconds(5));
    Ok(prometheus.own_metric(CPU)? - before[0])
}

fn check_rates(snapshot: &Value) -> Result<()> {
    for topic in snapshot["topics"].as_array().context("there are no topics")? {
        for (at, partition) in (0..).zip(topic["partitions"].as_array().into_iter().flatten()) {
            let rate = rate(topic["name"].as_str().unwrap_or_default(), at);
            for (figures, rate) in [(partition, rate * 25.0 / 24.0), (&partition["recent"], 2.0 * rate)] {
                let context = || format!("{} {partition}; {}", topic["name"], snapshot["warnings"]);
                check_near(&figures["bytesInPerSec"], rate, 0.05).with_context(context)?;
                check_near(&figures["bytesOutPerSec"], 2.0 * rate, 0.05).with_context(context)?;
            }
        }
    }
    Ok(())
}
