//! How a node's metrics get out.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::paths::{self, Scratch};

const AGENT: &str = "io.prometheus.jmx:jmx_prometheus_javaagent:1.0.1";
const AGENT_JAR: &str = "jmx_prometheus_javaagent-1.0.1.jar";
pub(super) const REPORTER: &str = "io.strimzi:server-metrics-reporter:0.4.0";

/// A scrape of all beans costs up to two CPU seconds, which a test machine cannot spare every few seconds.
const BEANS: &[&str] = &[
    "kafka.server:type=BrokerTopicMetrics,name=*Bytes*PerSec,*",
    "kafka.server:type=BrokerTopicMetrics,name=MessagesInPerSec,*",
    "kafka.server:type=ReplicaManager,name=Under*",
    "kafka.server:type=ReplicaManager,name=*Count",
    "kafka.server:type=KafkaRequestHandlerPool,name=RequestHandlerAvgIdlePercent",
    "kafka.server:type=app-info,*",
    "kafka.log:type=Log,name=Size,*",
    "kafka.log:type=Log,name=Log*Offset,*",
    "kafka.controller:type=KafkaController,name=*Count",
    "kafka.network:type=SocketServer,name=NetworkProcessorAvgIdlePercent",
    "kafka.network:type=RequestMetrics,name=TotalTimeMs,request=Produce",
    "kafka.network:type=RequestMetrics,name=TotalTimeMs,request=FetchConsumer",
    "kafka.network:type=RequestMetrics,name=RequestQueueTimeMs,request=Produce",
    "kafka.network:type=RequestMetrics,name=RequestQueueTimeMs,request=FetchConsumer",
    "kafka.network:type=RequestMetrics,name=ErrorsPerSec,request=Produce,*",
    "kafka.network:type=RequestMetrics,name=ErrorsPerSec,request=Fetch,*",
    "kafka.network:type=RequestMetrics,name=RequestsPerSec,request=*Alter*,*",
    "kafka.network:type=RequestMetrics,name=RequestsPerSec,request=ElectLeaders,*",
    "kafka.network:type=RequestMetrics,name=RequestsPerSec,request=DeleteTopics,*",
    "kafka.network:type=RequestMetrics,name=RequestsPerSec,request=Create*,*",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    /// The JMX exporter agent, with a few rules that give the names that Strimzi's rules give.
    StrimziRules,
    /// The JMX exporter agent with no rules.
    NoRules,
    /// Strimzi's metrics reporter.
    StrimziReporter,
    /// The one that is built into AutoMQ.
    AutoMq,
    Off,
}

impl Exporter {
    pub(super) fn java_option(self, scratch: &Scratch, address: SocketAddr) -> Result<Option<String>> {
        let config = match self {
            Self::StrimziRules => json!({"includeObjectNames": BEANS, "lowercaseOutputName": true, "rules": rules()}),
            Self::NoRules => json!({"includeObjectNames": BEANS}),
            Self::StrimziReporter | Self::AutoMq | Self::Off => return Ok(None),
        };
        let config = scratch.write("exporter.yaml", serde_yaml::to_string(&config)?)?;
        let jar = fetch_agent()?;
        Ok(Some(format!("-javaagent:{}={address}:{}", jar.display(), config.display())))
    }

    pub(super) fn properties(self, address: SocketAddr) -> Vec<(&'static str, String)> {
        let package = "io.strimzi.kafka.metrics.prometheus";
        match self {
            Self::StrimziReporter => vec![
                ("metric.reporters", format!("{package}.ServerKafkaMetricsReporter")),
                ("kafka.metrics.reporters", format!("{package}.ServerYammerMetricsReporter")),
                ("prometheus.metrics.reporter.listener", format!("http://{address}")),
            ],
            Self::AutoMq => {
                let uri = format!("prometheus://?host={}&port={}", address.ip(), address.port());
                vec![("s3.telemetry.metrics.exporter.uri", uri)]
            }
            _ => Vec::new(),
        }
    }
}

pub(super) fn fetch_agent() -> Result<PathBuf> {
    Ok(paths::fetch(&["jars", AGENT])?.join(AGENT_JAR))
}

fn rules() -> Vec<Value> {
    let rule = |kind: &str, pattern: &str, name: &str, labels: Value| {
        let (pattern, name) = (format!("^kafka.{pattern}"), format!("kafka_{name}"));
        json!({"pattern": pattern, "name": name, "type": kind, "labels": labels, "cache": true})
    };
    let counter = |pattern, name, labels| rule("COUNTER", pattern, name, labels);
    let gauge = |pattern, name, labels| rule("GAUGE", pattern, name, labels);
    vec![
        counter(
            r"server<type=(\w+), name=(\w+)PerSec, topic=(.+)><>Count",
            "server_$1_$2_total",
            json!({"topic": "$3"}),
        ),
        counter(r"server<type=(\w+), name=(\w+)PerSec><>Count", "server_$1_$2_total", json!({})),
        counter(r"server<type=(\w+), name=(\w+Percent)><>Count", "server_$1_$2_count", json!({})),
        counter(
            r"network<type=(\w+), name=(\w+)PerSec, request=(\w+), (\w+)=(\w+)><>Count",
            "network_$1_$2_total",
            json!({"request": "$3", "$4": "$5"}),
        ),
        gauge(
            r"network<type=(\w+), name=(\w+), request=(\w+)><>(50|99)thPercentile",
            "network_$1_$2",
            json!({"request": "$3", "quantile": "0.$4"}),
        ),
        gauge(r"network<type=(\w+), name=(\w+)Percent><>Value", "network_$1_$2_percent", json!({})),
        gauge(
            r"log<type=Log, name=(\w+), topic=(.+), partition=(\d+)><>Value",
            "log_log_$1",
            json!({"topic": "$2", "partition": "$3"}),
        ),
        gauge(r"(\w+)<type=(\w+), name=(\w+)><>Value", "$1_$2_$3", json!({})),
    ]
}
