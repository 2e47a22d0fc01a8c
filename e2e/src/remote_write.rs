//! Loads samples into a real Prometheus or VictoriaMetrics, so that hours of history take no time to make.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::http;

/// Each series is a list of labels, with its name under `__name__`.
#[derive(Default)]
pub struct Recording(BTreeMap<BTreeMap<String, String>, Vec<(i64, f64)>>);

impl Recording {
    /// `labels` are written as `name=value,name=value`. A series' samples must be added oldest first.
    pub fn add(&mut self, name: &str, labels: &str, second: i64, value: f64) {
        let pairs = labels.split(',').filter_map(|pair| pair.split_once('=')).chain([("__name__", name)]);
        let series = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        self.0.entry(series).or_default().push((second, value));
    }

    /// The server must be empty, since Prometheus takes nothing that is an hour older than what it has.
    pub fn send(&self, url: &str) -> Result<()> {
        let mut series: Vec<_> = self.0.iter().collect();
        series.sort_by_key(|(_, samples)| samples[0].0);
        let mut request = Vec::new();
        for (labels, samples) in series {
            let mut body = Vec::new();
            for (name, value) in labels {
                body.extend(field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat()));
            }
            for (second, value) in samples {
                let (double, integer) = ([1 << 3 | 1], [2 << 3]);
                let sample = [&double[..], &value.to_le_bytes(), &integer, &varint(*second as usize * 1000)].concat();
                body.extend(field(2, &sample));
            }
            request.extend(field(1, &body));
        }
        let post = http::client().post(format!("{url}/api/v1/write")).header("content-encoding", "snappy");
        http::send(post.body(snappy_literal(&request))).map(drop)
    }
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
