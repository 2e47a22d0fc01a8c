//! How to reach a Prometheus, and which of its series are this cluster's.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    connection::{Login, Secret, Tls},
    ids::BrokerId,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PrometheusConnection {
    /// Everything before `/api/v1/query`, so it may have a path.
    pub url: String,
    pub selector: Selector,
    /// Absent means detected.
    pub dialect: Option<Dialect>,
    /// Absent means the dialect's.
    pub queries: Option<Queries>,
    /// Absent means detected.
    pub broker_label: Option<BrokerLabel>,
    /// Sent as `X-Scope-OrgID` and as `THANOS-TENANT`.
    pub tenant: Option<String>,
    pub headers: BTreeMap<String, Secret>,
    pub auth: Option<Auth>,
    /// For an `https` address, in PEM.
    pub tls: Tls,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Auth {
    Basic(Login),
    Bearer(Secret),
}

/// The names that an exporter gives to Kafka's metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Dialect {
    StrimziJmx,
    JmxExample,
    StrimziReporter,
    NoRules,
    NoRulesLowercase,
    Bitnami,
    Confluent,
    AutoMQ,
    Redpanda,
    OpenTelemetry,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The user's own PromQL, for an exporter that is no known dialect.
#[derive(Clone, Debug, PartialEq)]
pub struct Queries {
    /// Any series that each broker has exactly once. Its labels name the broker, and its samples show freshness.
    pub broker_series: Series,
    /// Bytes a second that producers write, with the label `topic` and the labels of `broker_series`.
    pub bytes_in: Template,
    /// Bytes a second that consumers read, labelled likewise.
    pub bytes_out: Template,
    /// Cores in use, with the labels of `broker_series`.
    pub cpu: Option<Template>,
    /// Each has the labels `topic` and `partition`. Absent means the dialect's.
    pub log_size: Option<Series>,
    pub log_start_offset: Option<Series>,
    pub log_end_offset: Option<Series>,
}

/// The label that names a series' broker.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerLabel {
    pub name: LabelName,
    /// Added to the number that the label's value ends with. Unused when there are `values`.
    pub offset: i32,
    /// The broker that each value of the label stands for.
    pub values: BTreeMap<String, BrokerId>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidPromQl {
    #[error("{0:?} is not a label name")]
    LabelName(String),
    #[error(r#"expected label matchers such as namespace="kafka", job=~"broker.*", but found {0:?}"#)]
    Matchers(String),
    #[error(r#"expected a series name, with matchers in braces if it needs any, but found {0:?}"#)]
    Series(String),
    #[error("the query needs $selector between the braces of each series, as in rate(bytes{{$selector}}[$window])")]
    NoSelector,
}

const LABEL: &str = "[a-zA-Z_][a-zA-Z0-9_]*";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

#[derive(Clone, Debug, PartialEq)]
pub struct LabelName(String);

impl LabelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for LabelName {
    type Err = InvalidPromQl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^{LABEL}$")));
        NAME.is_match(text).then(|| Self(text.to_owned())).ok_or_else(|| InvalidPromQl::LabelName(text.to_owned()))
    }
}

/// Label matchers. Parsing makes sure that they can be nothing more inside a query's braces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<String>);

impl Selector {
    pub fn matchers(&self) -> &[String] {
        &self.0
    }
}

impl FromStr for Selector {
    type Err = InvalidPromQl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        static MATCHER: LazyLock<Regex> = LazyLock::new(|| {
            let string = r#""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"#;
            pattern(&format!(r"^({LABEL})\s*(=~|!~|!=|=)\s*({string})\s*(?:,\s*|$)"))
        });
        let text = text.trim();
        let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).trim();
        let mut matchers = Vec::new();
        while !rest.is_empty() {
            let found = MATCHER.captures(rest).ok_or_else(|| InvalidPromQl::Matchers(rest.to_owned()))?;
            let (whole, parts) = found.extract::<3>();
            matchers.push(parts.concat());
            rest = &rest[whole.len()..];
        }
        Ok(Self(matchers))
    }
}

/// A series name with its matchers, as in `kafka_log_Log_Value{name="Size"}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    name: String,
    selector: Selector,
}

impl Series {
    /// The PromQL for it, narrowed by more matchers.
    pub fn select(&self, more: &[String]) -> String {
        let matchers: Vec<&str> = self.selector.0.iter().chain(more).map(String::as_str).collect();
        format!("{}{{{}}}", self.name, matchers.join(","))
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for Series {
    type Err = InvalidPromQl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        static SERIES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)^([a-zA-Z_:][a-zA-Z0-9_:]*)\s*(\{.*\})?$"));
        let found = SERIES.captures(text.trim()).ok_or_else(|| InvalidPromQl::Series(text.to_owned()))?;
        let selector = found.get(2).map_or("", |braces| braces.as_str()).parse()?;
        Ok(Self { name: found[1].to_owned(), selector })
    }
}

/// A query in which `$selector` stands for the matchers that pick this cluster's brokers, and `$window` for a range.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(String);

impl Template {
    pub fn fill(&self, matchers: &[String], window: &str) -> String {
        // The matchers go in last, so that a `$` in a label's value stays as it is.
        self.0.replace("$window", window).replace("$selector", &matchers.join(","))
    }
}

impl FromStr for Template {
    type Err = InvalidPromQl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.contains("$selector").then(|| Self(text.to_owned())).ok_or(InvalidPromQl::NoSelector)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_reads_with_or_without_braces() {
        for text in [r#"a="x,}", b=~'y.*'"#, r#" { a = "x,}",b=~'y.*', } "#] {
            assert_eq!(text.parse::<Selector>().unwrap().matchers(), [r#"a="x,}""#, "b=~'y.*'"]);
        }
        assert_eq!("{}".parse(), Ok(Selector::default()));
    }

    #[test]
    fn a_selector_cannot_leave_its_braces() {
        for text in [r#"a="x"} or up{b="y""#, r#"a="x\""#, "a=x", r#"a="x" b="y""#, r#"a="x" # c"#] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_series_keeps_its_own_matchers_beside_ours() {
        let series: Series = r#"log{name="Size"}"#.parse().unwrap();
        assert_eq!(series.select(&[r#"pod="a""#.into()]), r#"log{name="Size",pod="a"}"#);
        assert!("rate(log[5m])".parse::<Series>().is_err());
    }

    #[test]
    fn a_query_that_could_mix_clusters_is_refused() {
        assert_eq!("rate(bytes[$window])".parse::<Template>(), Err(InvalidPromQl::NoSelector));
    }
}
