//! The series that each exporter has, and which exporters a Prometheus holds.

use super::{
    client::Client,
    promql::{quote, range},
};
use crate::{
    engine::ports::MetricsError,
    model::prometheus::{Dialect, PrometheusConnection, Queries, Series, Template},
};

/// Something that is measured for each second.
#[derive(Clone, Debug)]
pub enum Flow {
    Counter(Series),
    /// The first that a broker has of CPU time in seconds and in nanoseconds.
    CpuTime(Series, Option<Series>),
    Query(Template),
}

impl Flow {
    /// A query of the user's may make its label `topic` itself, so a matcher on that could select nothing.
    pub fn can_select_topics(&self) -> bool {
        !matches!(self, Self::Query(_))
    }

    pub fn rate(&self, matchers: &[String], seconds: u64) -> String {
        let rate = |series: &Series| format!("rate({}[{}])", series.select(matchers), range(seconds));
        match self {
            Self::Counter(series) | Self::CpuTime(series, None) => rate(series),
            Self::CpuTime(seconds, Some(nanoseconds)) => format!("{} or {} / 1e9", rate(seconds), rate(nanoseconds)),
            Self::Query(template) => template.fill(matchers, &range(seconds)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct InAndOut<T> {
    pub bytes_in: T,
    pub bytes_out: T,
}

/// Where one dialect keeps each figure.
#[derive(Clone, Debug)]
pub struct Names {
    pub title: String,
    /// Every broker has it once, even when idle. A controller may have it too.
    pub heartbeat: Series,
    pub topics: Option<InAndOut<Flow>>,
    /// Where the exporter counts bytes for each partition, these stand in for `topics`.
    pub partitions: Option<InAndOut<Series>>,
    pub totals: Option<InAndOut<Flow>>,
    pub topic_label: &'static str,
    pub partition_label: &'static str,
    pub log_size: Option<Series>,
    pub log_start: Option<Series>,
    pub log_end: Option<Series>,
    pub cpu: Option<Flow>,
    pub requests: Requests,
    /// In milliseconds, with the broker in `node_id`.
    pub balancer_delay: Option<Series>,
}

#[derive(Clone, Debug)]
pub enum Requests {
    /// Percentiles in milliseconds, and a counter of results, each with the kind of request in `label`.
    Percentiles { label: &'static str, total_time: Option<Time>, queue_time: Option<Time>, errors: Option<Series> },
    /// Buckets of seconds, with `produce` or `consume` in `label`.
    Histogram { label: &'static str, buckets: Series },
}

/// The percentiles of one time.
#[derive(Clone, Debug)]
pub struct Time {
    pub p99: Series,
    pub p95: Option<Series>,
}

fn only_p99(text: &str) -> Option<Time> {
    Some(Time { p99: series(text), p95: None })
}

/// The order in which they are tried. `JmxExample` has all of `StrimziJmx`'s series, so it comes first.
const DIALECTS: [Dialect; 10] = [
    Dialect::JmxExample,
    Dialect::StrimziJmx,
    Dialect::StrimziReporter,
    Dialect::NoRules,
    Dialect::NoRulesLowercase,
    Dialect::Bitnami,
    Dialect::Confluent,
    Dialect::AutoMQ,
    Dialect::Redpanda,
    Dialect::OpenTelemetry,
];

/// Exporters that are Kafka clients. They see offsets and lag, but no bytes.
const CLIENT_EXPORTER: &str = "kafka_brokers";

fn series(text: &str) -> Series {
    text.parse().expect("the series is a constant")
}

fn counters(bytes_in: &str, bytes_out: &str) -> Option<InAndOut<Flow>> {
    Some(InAndOut { bytes_in: Flow::Counter(series(bytes_in)), bytes_out: Flow::Counter(series(bytes_out)) })
}

impl Names {
    pub fn of(dialect: Dialect) -> Self {
        let names = match dialect {
            Dialect::StrimziJmx | Dialect::JmxExample => Self::with_rules("_total"),
            Dialect::StrimziReporter => Self::with_rules("persec_total"),
            Dialect::Confluent => Self::with_rules("persec"),
            Dialect::Bitnami => Self::bitnami(),
            Dialect::NoRules => Self::without_rules(str::to_owned),
            Dialect::NoRulesLowercase => Self::without_rules(str::to_lowercase),
            Dialect::AutoMQ => Self::automq(),
            Dialect::Redpanda => Self::redpanda(),
            Dialect::OpenTelemetry => Self::open_telemetry(),
        };
        Self { title: dialect.to_string(), ..names }
    }

    fn with_queries(self, queries: &Queries) -> Self {
        let flow = |template: &Template| Flow::Query(template.clone());
        Self {
            title: "Custom".into(),
            heartbeat: queries.broker_series.clone(),
            topics: Some(InAndOut { bytes_in: flow(&queries.bytes_in), bytes_out: flow(&queries.bytes_out) }),
            partitions: None,
            totals: None,
            topic_label: "topic",
            partition_label: "partition",
            log_size: queries.log_size.clone().or(self.log_size),
            log_start: queries.log_start_offset.clone().or(self.log_start),
            log_end: queries.log_end_offset.clone().or(self.log_end),
            cpu: queries.cpu.as_ref().map(flow).or(self.cpu),
            requests: self.requests,
            balancer_delay: self.balancer_delay,
        }
    }

    /// Rule sets differ mostly in how they end a counter's name.
    fn with_rules(ending: &str) -> Self {
        let bytes = |way, matcher| format!("kafka_server_brokertopicmetrics_bytes{way}{ending}{{topic{matcher}\"\"}}");
        let percentile = |name, nth| series(&format!(r#"kafka_network_requestmetrics_{name}{{quantile="0.{nth}"}}"#));
        let time = |name| Some(Time { p99: percentile(name, 99), p95: Some(percentile(name, 95)) });
        Self {
            title: String::new(),
            heartbeat: series(&bytes("in", "=")),
            topics: counters(&bytes("in", "!="), &bytes("out", "!=")),
            partitions: None,
            totals: counters(&bytes("in", "="), &bytes("out", "=")),
            topic_label: "topic",
            partition_label: "partition",
            log_size: Some(series("kafka_log_log_size")),
            log_start: Some(series("kafka_log_log_logstartoffset")),
            log_end: Some(series("kafka_log_log_logendoffset")),
            cpu: Some(cpu_time("java_lang_operatingsystem_processcputime")),
            requests: Requests::Percentiles {
                label: "request",
                total_time: time("totaltimems"),
                queue_time: time("requestqueuetimems"),
                errors: Some(series(&format!("kafka_network_requestmetrics_errors{ending}"))),
            },
            balancer_delay: None,
        }
    }

    fn bitnami() -> Self {
        let total = |way| format!("kafka_server_brokertopicmetrics_total_bytes{way}persec_count");
        Self {
            heartbeat: series(&total("in")),
            totals: counters(&total("in"), &total("out")),
            ..Self::with_rules("persec_count")
        }
    }

    fn without_rules(spell: fn(&str) -> String) -> Self {
        let bean = |family: &str, name: &str| series(&format!("{}{{name={}}}", spell(family), quote(name)));
        let percentile = |name, nth| bean(&format!("kafka_network_RequestMetrics_{nth}thPercentile"), name);
        let time = |name| Some(Time { p99: percentile(name, 99), p95: Some(percentile(name, 95)) });
        let family = spell("kafka_server_BrokerTopicMetrics_Count");
        let bytes = |way, matcher| format!(r#"{family}{{name="Bytes{way}PerSec",topic{matcher}""}}"#);
        Self {
            heartbeat: series(&bytes("In", "=")),
            topics: counters(&bytes("In", "!="), &bytes("Out", "!=")),
            totals: counters(&bytes("In", "="), &bytes("Out", "=")),
            log_size: Some(bean("kafka_log_Log_Value", "Size")),
            log_start: Some(bean("kafka_log_Log_Value", "LogStartOffset")),
            log_end: Some(bean("kafka_log_Log_Value", "LogEndOffset")),
            cpu: Some(cpu_time(&spell("java_lang_OperatingSystem_ProcessCpuTime"))),
            requests: Requests::Percentiles {
                label: "request",
                total_time: time("TotalTimeMs"),
                queue_time: time("RequestQueueTimeMs"),
                errors: Some(bean("kafka_network_RequestMetrics_Count", "ErrorsPerSec")),
            },
            ..Self::with_rules("")
        }
    }

    fn open_telemetry() -> Self {
        let total = |way| format!(r#"kafka_network_io_bytes_total{{direction="{way}",partition=""}}"#);
        Self {
            title: String::new(),
            heartbeat: series(&total("in")),
            topics: None,
            partitions: None,
            totals: counters(&total("in"), &total("out")),
            topic_label: "topic",
            partition_label: "partition",
            log_size: None,
            log_start: None,
            log_end: None,
            cpu: Some(Flow::CpuTime(series("jvm_cpu_time_seconds_total"), None)),
            requests: Requests::Percentiles {
                label: "type",
                total_time: only_p99("kafka_request_time_99p_milliseconds"),
                queue_time: None,
                errors: Some(series("kafka_request_failed_total")),
            },
            balancer_delay: None,
        }
    }

    fn automq() -> Self {
        let total = |way| format!(r#"kafka_broker_network_io_bytes_total{{direction="{way}"}}"#);
        let partition = |way| series(&format!(r#"kafka_network_io_bytes_total{{direction="{way}",partition!=""}}"#));
        Self {
            heartbeat: series(&total("in")),
            partitions: Some(InAndOut { bytes_in: partition("in"), bytes_out: partition("out") }),
            totals: counters(&total("in"), &total("out")),
            log_size: Some(series("kafka_log_size")),
            requests: Requests::Percentiles {
                label: "type",
                total_time: only_p99("kafka_request_time_99p_milliseconds"),
                queue_time: only_p99("kafka_request_queue_time_99p_milliseconds"),
                errors: Some(series("kafka_request_error_count_total")),
            },
            balancer_delay: Some(series("kafka_stream_auto_balancer_metrics_time_delay_milliseconds")),
            ..Self::open_telemetry()
        }
    }

    fn redpanda() -> Self {
        let bytes = |request| {
            format!(r#"redpanda_kafka_request_bytes_total{{redpanda_namespace="kafka",redpanda_request="{request}"}}"#)
        };
        Self {
            title: String::new(),
            heartbeat: series(r#"redpanda_cpu_busy_seconds_total{shard="0"}"#),
            topics: counters(&bytes("produce"), &bytes("consume")),
            partitions: None,
            totals: None,
            topic_label: "redpanda_topic",
            partition_label: "redpanda_partition",
            log_size: None,
            log_start: None,
            log_end: Some(series(r#"redpanda_kafka_max_offset{redpanda_namespace="kafka"}"#)),
            cpu: Some(Flow::CpuTime(series("redpanda_cpu_busy_seconds_total"), None)),
            requests: Requests::Histogram {
                label: "redpanda_request",
                buckets: series("redpanda_kafka_request_latency_seconds_bucket"),
            },
            balancer_delay: None,
        }
    }
}

fn cpu_time(in_nanoseconds: &str) -> Flow {
    Flow::CpuTime(series("process_cpu_seconds_total"), Some(series(in_nanoseconds)))
}

/// The dialects to try: the one that the policy gives, or else each whose series were there in the last `seconds`.
pub async fn candidates(
    client: &Client,
    connection: &PrometheusConnection,
    seconds: u64,
    at: i64,
) -> Result<Vec<Names>, MetricsError> {
    match (connection.dialect, &connection.queries) {
        (dialect, Some(queries)) => return Ok(vec![Names::of(dialect.unwrap_or(DIALECTS[0])).with_queries(queries)]),
        (Some(dialect), None) => return Ok(vec![Names::of(dialect)]),
        (None, None) => {}
    }
    let matchers = connection.selector.matchers();
    let rows = client.rows(&detection(matchers, seconds), at).await?;
    let seen = |title: &str| rows.iter().any(|row| row.labels.get("dialect") == Some(title));
    let found: Vec<_> = DIALECTS.into_iter().map(Names::of).filter(|names| seen(&names.title)).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let narrowed = if matchers.is_empty() { String::new() } else { format!(" under {{{}}}", matchers.join(",")) };
    let cure = match seen(CLIENT_EXPORTER) {
        true => "It has kafka_exporter's or the kafkametrics receiver's, which hold no bytes: scrape the brokers too",
        false => "Scrape the brokers' exporter, check prometheus.selector, or set prometheus.queries",
    };
    Err(MetricsError::Unusable(format!(
        "Prometheus at {} has no recent broker series in a known dialect{narrowed}. {cure}",
        client.address()
    )))
}

/// Names each series exactly, since some backends refuse a pattern on the name.
fn detection(matchers: &[String], seconds: u64) -> String {
    let recent = |series: &Series| format!("count_over_time({}[{}])", series.select(matchers), range(seconds));
    let tagged = |title: &str, query| format!(r#"label_replace(count({query}), "dialect", {}, "", "")"#, quote(title));
    let of_dialect = |dialect| {
        let names = Names::of(dialect);
        let mut query = recent(&names.heartbeat);
        if dialect == Dialect::JmxExample {
            query += &format!(" and {}", recent(&series("kafka_network_socketserver_networkprocessoravgidlepercent")));
        }
        tagged(&names.title, query)
    };
    let mut queries = DIALECTS.map(of_dialect).to_vec();
    queries.push(tagged(CLIENT_EXPORTER, recent(&series(CLIENT_EXPORTER))));
    queries.join(" or ")
}
