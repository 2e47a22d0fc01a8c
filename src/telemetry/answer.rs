//! Reads the JSON that a query returns. A partial answer is an error.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::model::snapshot::Snapshot;

/// Sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Vec<(Box<str>, Box<str>)>);

impl Labels {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Whether a label holds the cluster's id, as one does on each of AutoMQ's series.
    pub fn names_cluster(&self, snapshot: &Snapshot) -> bool {
        self.iter().any(|(_, value)| Some(value) == snapshot.cluster_id.as_deref())
    }

    pub fn without(&self, dropped: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, _)| !dropped(name)).cloned().collect())
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        pairs.sort_unstable();
        Self(pairs)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        write!(f, "{{{}}}", excerpt(&pairs.join(", ")))
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs;

        impl<'de> Visitor<'de> for Pairs {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of labels")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                let mut pairs = Vec::with_capacity(2);
                while let Some(pair) = map.next_entry()? {
                    pairs.push(pair);
                }
                pairs.sort_unstable();
                Ok(Labels(pairs))
            }
        }

        deserializer.deserialize_map(Pairs)
    }
}

/// One series at one moment. The value may be NaN or infinite.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub labels: Labels,
    pub value: f64,
}

impl Row {
    /// Whether it can be a size or a rate.
    pub fn is_amount(&self) -> bool {
        self.value.is_finite() && self.value >= 0.0
    }
}

/// One series with its samples, each a time in seconds and a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Samples {
    pub labels: Labels,
    pub points: Vec<(f64, f64)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadAnswer {
    #[error("did not answer as Prometheus's API does ({0}); check the URL and its path")]
    NotPrometheus(String),
    #[error("refused a query: {0}")]
    Refused(String),
    #[error("gave a partial answer, which is not used: {0}")]
    Partial(String),
    #[error("returned a {0} where a single value for each series was expected")]
    WrongType(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    status: String,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    #[serde(default)]
    is_partial: bool,
    #[serde(borrow)]
    data: Option<Data<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

#[derive(Deserialize)]
struct Point<'a>(f64, #[serde(borrow)] Cow<'a, str>);

impl Point<'_> {
    fn value(&self) -> f64 {
        self.1.parse().unwrap_or(f64::NAN)
    }
}

/// Hands over one row at a time, since an answer may have one for each partition.
pub fn each_row(body: &[u8], take: &mut dyn FnMut(Row)) -> Result<(), BadAnswer> {
    let data = open(body)?;
    let result = data.result.get();
    match data.result_type.as_str() {
        "vector" => {
            let read = serde_json::Deserializer::from_str(result).deserialize_seq(Vector(take));
            read.map_err(|error| not_prometheus(result.as_bytes(), &error))
        }
        "scalar" => {
            let point: Point = parse(result.as_bytes())?;
            take(Row { labels: Labels::default(), value: point.value() });
            Ok(())
        }
        other => Err(BadAnswer::WrongType(excerpt(other))),
    }
}

struct Vector<'a>(&'a mut dyn FnMut(Row));

impl<'de> Visitor<'de> for Vector<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of series")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Instant<'a> {
            metric: Labels,
            #[serde(borrow)]
            value: Point<'a>,
        }

        while let Some(Instant { metric, value }) = list.next_element()? {
            self.0(Row { labels: metric, value: value.value() });
        }
        Ok(())
    }
}

pub fn samples(body: &[u8]) -> Result<Vec<Samples>, BadAnswer> {
    #[derive(Deserialize)]
    struct Range<'a> {
        metric: Labels,
        #[serde(borrow)]
        values: Vec<Point<'a>>,
    }

    let series: Vec<Range> = parse(open(body)?.result.get().as_bytes())?;
    let points = |one: &Range| one.values.iter().map(|p| (p.0, p.value())).filter(|p| p.1.is_finite()).collect();
    Ok(series.into_iter().map(|one| Samples { points: points(&one), labels: one.metric }).collect())
}

fn open(body: &[u8]) -> Result<Data<'_>, BadAnswer> {
    let envelope: Envelope = parse(body)?;
    if envelope.status != "success" {
        return Err(BadAnswer::Refused(excerpt(envelope.error.as_deref().unwrap_or("it gave no reason"))));
    }
    if envelope.is_partial {
        return Err(BadAnswer::Partial("some storage nodes did not answer".into()));
    }
    // Remarks on the query itself start with "PromQL". Any other warning means that data may be missing.
    if let Some(warning) = envelope.warnings.iter().flatten().find(|warning| !warning.starts_with("PromQL ")) {
        return Err(BadAnswer::Partial(excerpt(warning)));
    }
    envelope.data.ok_or_else(|| BadAnswer::NotPrometheus("the answer has no data".into()))
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, BadAnswer> {
    serde_json::from_slice(json).map_err(|error| not_prometheus(json, &error))
}

/// The body is never quoted, since it may come from a server that the policy's author cannot otherwise read.
fn not_prometheus(json: &[u8], error: &serde_json::Error) -> BadAnswer {
    let what = match json.trim_ascii_start().first() {
        None => "the body is empty",
        Some(b'<') => "the body is HTML",
        Some(_) if error.is_eof() => "the body is cut off",
        Some(_) if error.is_data() => "the JSON has another shape",
        Some(_) => "the body is not JSON",
    };
    BadAnswer::NotPrometheus(what.into())
}

/// A server's text, made short and printable.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 300;
    let mut short: String = text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(LONGEST).is_some() {
        short.push('…');
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(body: &[u8]) -> Result<Vec<Row>, BadAnswer> {
        let mut rows = Vec::new();
        each_row(body, &mut |row| rows.push(row)).map(|()| rows)
    }

    fn answer(extra: &str) -> Result<Vec<Row>, BadAnswer> {
        let data = r#"{"resultType":"vector","result":[{"metric":{"pod":"a"},"value":[1.5,"7"]}]}"#;
        rows(format!(r#"{{"status":"success",{extra}"data":{data}}}"#).as_bytes())
    }

    #[test]
    fn a_partial_answer_is_no_answer() {
        assert!(matches!(answer(r#""warnings":["store 3 is down"],"#), Err(BadAnswer::Partial(_))));
        assert!(matches!(answer(r#""isPartial":true,"#), Err(BadAnswer::Partial(_))));
    }

    #[test]
    fn a_remark_on_the_query_is_harmless() {
        let rows = answer(r#""warnings":["PromQL info: metric might not be a counter"],"isPartial":false,"#).unwrap();
        assert_eq!((rows[0].labels.get("pod"), rows[0].value), (Some("a"), 7.0));
    }

    #[test]
    fn an_error_keeps_the_servers_words_whatever_its_type() {
        let refused = rows(br#"{"status":"error","errorType":"422","error":"too many series"}"#);
        assert_eq!(refused, Err(BadAnswer::Refused("too many series".into())));
    }
}
