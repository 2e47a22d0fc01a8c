//! Loads samples into a real Prometheus or VictoriaMetrics, so that hours of history take no time to make.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::http;
use crate::wait::seconds;

/// The samples of each series, by its name and its labels.
#[derive(Default)]
pub struct Recording(BTreeMap<(String, String), Vec<(i64, f64)>>);

impl Recording {
    /// `labels` are written as `name=value,name=value`. A series' samples must be added oldest first.
    pub fn add(&mut self, name: &str, labels: &str, second: i64, value: f64) {
        self.0.entry((name.to_owned(), labels.to_owned())).or_default().push((second, value));
    }

    /// The server must be empty, since Prometheus takes nothing that is an hour older than what it has.
    pub fn send(&self, url: &str) -> Result<()> {
        let mut series: Vec<_> = self.0.iter().collect();
        series.sort_by_key(|(_, samples)| samples[0].0);
        let encoded = |((name, labels), samples): (&(String, String), &Vec<_>)| {
            encode_series(&encode_labels(name, labels), &encode_samples(samples.iter().copied()))
        };
        send(url, &series.into_iter().map(encoded).collect::<Vec<_>>().concat())
    }
}

pub fn encode_labels(name: &str, labels: &str) -> Vec<u8> {
    let pairs = labels.split(',').filter_map(|pair| pair.split_once('=')).chain([("__name__", name)]);
    let label =
        |(name, value): (&str, &str)| field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat());
    pairs.collect::<BTreeMap<_, _>>().into_iter().map(label).collect::<Vec<_>>().concat()
}

/// Each is a second and a value.
pub fn encode_samples(samples: impl Iterator<Item = (i64, f64)>) -> Vec<u8> {
    let (double, integer) = ([1 << 3 | 1], [2 << 3]);
    let sample = |(second, value): (i64, f64)| {
        field(2, &[&double[..], &value.to_le_bytes(), &integer, &varint(second as usize * 1000)].concat())
    };
    samples.map(sample).collect::<Vec<_>>().concat()
}

pub fn encode_series(labels: &[u8], samples: &[u8]) -> Vec<u8> {
    field(1, &[labels, samples].concat())
}

/// Sends encoded series, one after the other.
pub fn send(url: &str, series: &[u8]) -> Result<()> {
    let post = http::client().post(format!("{url}/api/v1/write")).header("content-encoding", "snappy");
    http::send(post.timeout(seconds(120)).body(snappy_literal(series))).map(drop)
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// A Protocol Buffers field that holds a string or a message.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2], &varint(content.len())[..], content].concat()
}

/// A Snappy block of one literal, which compresses nothing.
fn snappy_literal(data: &[u8]) -> Vec<u8> {
    const LITERAL_WITH_LONG_LENGTH: u8 = 63 << 2;
    [&varint(data.len())[..], &[LITERAL_WITH_LONG_LENGTH], &(data.len() as u32 - 1).to_le_bytes(), data].concat()
}
