//! What makes a cluster AutoMQ: its jars, which the lab cannot fetch, and its settings.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::KafkaSpec;
use super::java::{Java, jars_in};
use crate::object_store::{self, BUCKET, ObjectStore};
use crate::{MIB, paths};

const LIBS: &str = "AUTOMQ_LIBS";
const REPORTER: &str = "kafka.autobalancer.metricsreporter.AutoBalancerMetricsReporter";
/// The packages of the JDK that it reaches into.
const OPENED: [&str; 7] =
    ["java.lang", "java.io", "java.net", "java.nio", "java.util", "sun.nio.ch", "jdk.internal.ref"];
const LOGGING: &str = "log4j.rootLogger=INFO, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d{HH:mm:ss.SSS} %p %c{1} %m%n
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoMq {
    /// Clients talk to each partition's leader.
    Direct,
    /// With the zone router. Every client's address is in `zone-0`, so it is shown only that rack's brokers as leaders.
    ZoneRouted,
}

impl AutoMq {
    pub(super) fn properties(self, store: &ObjectStore, is_broker: bool) -> Vec<(&'static str, String)> {
        let bucket = format!("0@s3://{BUCKET}?region=us-east-1&endpoint={}&pathStyle=true", store.url());
        let mut properties = vec![
            ("elasticstream.enable", true.to_string()),
            ("s3.data.buckets", bucket.clone()),
            ("s3.ops.buckets", bucket.clone()),
            ("s3.wal.path", bucket.clone()),
            ("s3.telemetry.ops.enabled", false.to_string()),
            // The defaults are for a machine to each node.
            ("s3.wal.cache.size", (128 * MIB).to_string()),
            ("s3.block.cache.size", (64 * MIB).to_string()),
            ("s3.wal.upload.threshold", (32 * MIB).to_string()),
            // A broker that is fenced for want of CPU would lose its partitions to the others for good.
            ("broker.session.timeout.ms", 30_000.to_string()),
        ];
        // It feeds AutoMQ's balancer. A node with no listener for clients cannot start with it.
        if is_broker {
            properties.push(("metric.reporters", REPORTER.to_owned()));
        }
        if self == Self::ZoneRouted {
            properties.push(("automq.zonerouter.channels", bucket));
            properties.push(("automq.zone.cidr.blocks", "zone-0@127.0.0.0/8".to_owned()));
        }
        properties
    }
}

pub(super) fn java(spec: &KafkaSpec) -> Result<Java> {
    let cure = format!("set {LIBS} to the folder `libs` of AutoMQ's unpacked release archive");
    let named = std::env::var_os(LIBS).filter(|it| !it.is_empty());
    let folder = std::path::absolute(named.with_context(|| format!("this needs AutoMQ's jars: {cure}"))?)?;
    let jars = jars_in(&folder).with_context(|| format!("cannot read {}: {cure}", folder.display()))?;
    ensure!(!jars.is_empty(), "{} has no jar: {cure}", folder.display());

    let logging = paths::logs()?.join("log4j.properties");
    fs::write(&logging, LOGGING)?;
    let mut java = Java::new(spec, &folder, jars)?;
    java.options.extend(["-Xmx1g".to_owned(), format!("-Dlog4j.configuration=file:{}", logging.display())]);
    java.options.extend(OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")));
    java.environment = object_store::ENVIRONMENT;
    Ok(java)
}
