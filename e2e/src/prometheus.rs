//! A real Prometheus.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::kafka::Kafka;
use crate::paths::{self, Scratch, unique_name};
use crate::process::Process;
use crate::wait::{seconds, wait_until};
use crate::{http, locked, ports};

pub const SCRAPE_INTERVAL: Duration = seconds(3);
/// The shortest window that gives steady rates at that interval.
pub const WINDOW: Duration = seconds(12);
const EXTRA_TARGETS: &str = "extra-targets.json";

/// One series of an instant query's answer.
#[derive(Clone, Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

pub struct Prometheus {
    name: String,
    address: SocketAddr,
    extra_targets: Mutex<Vec<Value>>,
    process: Mutex<Option<Process>>,
    scratch: Scratch,
}

impl Prometheus {
    /// Starts a Prometheus that scrapes every node of these clusters, later ones included.
    pub fn scraping(clusters: &[&Kafka]) -> Result<Self> {
        let scratch = Scratch::new()?;
        let mut files: Vec<_> = clusters.iter().map(|kafka| kafka.targets_file()).collect();
        files.push(scratch.write(EXTRA_TARGETS, "[]")?);
        let interval = format!("{}s", SCRAPE_INTERVAL.as_secs());
        let config = json!({
            "global": {"scrape_interval": interval, "scrape_timeout": interval},
            "scrape_configs": [{"job_name": "kafka", "file_sd_configs": [{"files": files, "refresh_interval": "2s"}]}],
        });
        scratch.write("prometheus.yaml", config.to_string())?;
        let prometheus = Self {
            name: unique_name("prometheus"),
            address: ports::free_address()?,
            extra_targets: Mutex::default(),
            process: Mutex::default(),
            scratch,
        };
        prometheus.start()?;
        Ok(prometheus)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Starts it again, with the samples that it had. Does nothing while it runs.
    pub fn start(&self) -> Result<()> {
        let mut slot = locked(&self.process);
        if slot.is_some() {
            return Ok(());
        }
        let process = slot.insert(self.launch(&[])?);
        wait_until("Prometheus is ready", || {
            process.check_alive()?;
            http::get(&format!("{}/-/ready", self.url())).map(drop)
        })
    }

    /// Does not wait for it, since the arguments may change how it is reached.
    pub fn restart_with(&self, arguments: &[String]) -> Result<()> {
        self.stop();
        *locked(&self.process) = Some(self.launch(arguments)?);
        Ok(())
    }

    fn launch(&self, arguments: &[String]) -> Result<Process> {
        let mut command = Command::new(paths::program("prometheus")?);
        command.arg(format!("--web.listen-address={}", self.address));
        command.args(["--web.enable-admin-api", "--web.enable-remote-write-receiver"]).args(arguments);
        command.arg("--config.file").arg(self.scratch.path("prometheus.yaml"));
        command.arg("--storage.tsdb.path").arg(self.scratch.path("data"));
        Process::start(&self.name, &mut command)
    }

    pub fn stop(&self) {
        locked(&self.process).take();
    }

    /// Also scrapes `/metrics` at this address, from within ten seconds on. The labels may replace `job`.
    pub fn add_target(&self, address: SocketAddr, labels: Value) -> Result<()> {
        let mut targets = locked(&self.extra_targets);
        targets.push(json!({"targets": [address], "labels": labels}));
        self.scratch.write(EXTRA_TARGETS, serde_json::to_vec(&*targets)?).map(drop)
    }

    /// Deletes every sample so far.
    pub fn forget(&self) -> Result<()> {
        let url = format!("{}/api/v1/admin/tsdb/delete_series", self.url());
        http::send(http::client().post(url).form(&[("match[]", r#"{__name__=~".+"}"#)])).map(drop)
    }

    pub(crate) fn reset(&self) -> Result<()> {
        locked(&self.extra_targets).clear();
        self.scratch.write(EXTRA_TARGETS, "[]")?;
        self.start()?;
        self.forget()
    }

    pub fn query(&self, promql: &str) -> Result<Vec<Sample>> {
        let request = http::client().post(format!("{}/api/v1/query", self.url())).form(&[("query", promql)]);
        let answer: Value = serde_json::from_str(&http::send(request)?)?;
        let series = answer["data"]["result"].as_array().context("the answer is no vector")?;
        let sample = |series: &Value| {
            let value = series["value"][1].as_str().context("a series has no value")?.parse()?;
            Ok(Sample { labels: serde_json::from_value(series["metric"].clone())?, value })
        };
        series.iter().map(sample).collect()
    }

    /// One of its own metrics that has no label.
    pub fn own_metric(&self, name: &str) -> Result<f64> {
        let page = http::get(&format!("{}/metrics", self.url()))?;
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("Prometheus has no {name}"))?.parse()?)
    }

    /// The value of a query that gives exactly one series.
    pub fn value(&self, promql: &str) -> Result<f64> {
        let samples = self.query(promql)?;
        ensure!(samples.len() == 1, "`{promql}` gave {samples:?}");
        Ok(samples[0].value)
    }

    /// Waits until there is a whole [`WINDOW`] of scrapes of every running broker.
    pub fn wait_for_window(&self, kafka: &Kafka) -> Result<()> {
        wait_until("Prometheus has a whole window of every broker", || {
            kafka.admin().running_brokers().into_iter().try_for_each(|broker| {
                let up = format!(r#"up{{pod="{}"}}"#, kafka.pod(broker));
                self.value(&format!("{up} == 1 and {up} offset {}s == 1", WINDOW.as_secs())).map(drop)
            })
        })
    }
}
