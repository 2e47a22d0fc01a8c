//! Stands in for prometheus-adapter: serves one of its external rules to the API server, from a real Prometheus.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::Namespace;
use crate::process::run;
use crate::prometheus::Prometheus;
use crate::wait::{seconds, wait_until};
use crate::{http, paths, ports};

const API: &str = "external.metrics.k8s.io/v1beta1";
const API_SERVICE: &str = "v1beta1.external.metrics.k8s.io";

/// Registered until it is dropped.
pub struct MetricsAdapter {
    namespace: Namespace,
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl MetricsAdapter {
    /// `rule` is an entry of the adapter's `externalRules`.
    pub fn start(namespace: &Namespace, prometheus: Arc<Prometheus>, rule: Value) -> Result<Self> {
        let (tls, address, is_stopped) = (self_signed()?, ports::free_address()?, Arc::<AtomicBool>::default());
        let (listener, has_to_stop) = (TcpListener::bind(address)?, Arc::clone(&is_stopped));
        let rule = Arc::new(Rule { rule, prometheus });
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !has_to_stop.load(Ordering::Relaxed)) {
                let (tls, rule) = (Arc::clone(&tls), Arc::clone(&rule));
                thread::spawn(move || rule.serve(socket, tls));
            }
        });
        let adapter = Self { namespace: namespace.clone(), address, is_stopped };

        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        namespace
            .apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "adapter"}, "spec": spec}))?;
        namespace.apply(&json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": API_SERVICE},
            "spec": {
                "group": "external.metrics.k8s.io",
                "version": "v1beta1",
                "service": {"namespace": namespace.name(), "name": "adapter", "port": address.port()},
                "insecureSkipTLSVerify": true,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            },
        }))?;
        wait_until("the API server reaches the adapter", || namespace.kubernetes().get(&format!("/apis/{API}")))?;
        Ok(adapter)
    }
}

impl Drop for MetricsAdapter {
    fn drop(&mut self) {
        // An API that does not answer would fail every later client's discovery.
        let _ = self.namespace.kubectl(&["delete", "apiservice", API_SERVICE]);
        self.is_stopped.store(true, Ordering::Relaxed);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn self_signed() -> Result<Arc<ServerConfig>> {
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=adapter";
    let pem = run(Command::new(paths::program("openssl")?).args(request.split(' ')))?.success()?.into_bytes();
    let (certificate, key) = (CertificateDer::from_pem_slice(&pem)?, PrivateKeyDer::from_pem_slice(&pem)?);
    // This installs the provider.
    http::client();
    let provider = CryptoProvider::get_default().context("there is no provider")?;
    let builder = ServerConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(vec![certificate], key)?))
}

struct Rule {
    rule: Value,
    prometheus: Arc<Prometheus>,
}

impl Rule {
    fn serve(&self, socket: TcpStream, tls: Arc<ServerConfig>) -> Result<()> {
        socket.set_read_timeout(Some(seconds(20)))?;
        let mut stream = StreamOwned::new(ServerConnection::new(tls)?, socket);
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1)).context("there is no request")?;
        let (status, body) = match self.answer(&Url::parse(&format!("https://adapter{target}"))?) {
            Ok(answer) => ("200 OK", answer),
            Err(error) => {
                let message = format!("{error:#}");
                (
                    "404 Not Found",
                    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": message}),
                )
            }
        };
        let body = body.to_string();
        let headers = format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
        write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}")?;
        Ok(stream.flush()?)
    }

    fn answer(&self, url: &Url) -> Result<Value> {
        let path = url.path().strip_prefix(&format!("/apis/{API}")).context("there is no such API")?;
        match path.split('/').collect::<Vec<_>>()[..] {
            [""] => Ok(json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API, "resources": []})),
            ["", "namespaces", namespace, metric] => {
                let selector = url.query_pairs().find(|(name, _)| name == "labelSelector").unwrap_or_default().1;
                let rows = self.prometheus.query(&self.query(namespace, metric, &selector)?)?.into_iter().map(|row| {
                    let (now, value) = (jiff::Timestamp::now(), row.value.to_string());
                    json!({"metricName": metric, "metricLabels": row.labels, "timestamp": now, "value": value})
                });
                Ok(json!({"apiVersion": API, "kind": "ExternalMetricValueList", "items": rows.collect::<Vec<_>>()}))
            }
            _ => bail!("there is no {path}"),
        }
    }

    /// The adapter adds the asker's namespace to the selector, under the label that the rule maps to namespaces.
    fn query(&self, namespace: &str, metric: &str, selector: &str) -> Result<String> {
        let field = |name: &str| self.rule[name].as_str().with_context(|| format!("the rule has no {name}"));
        let found = self.prometheus.query(field("seriesQuery")?)?;
        let is_metric = |labels: &BTreeMap<String, String>| labels.get("__name__").is_some_and(|name| name == metric);
        ensure!(found.iter().any(|series| is_metric(&series.labels)), "the rule finds no {metric}");
        let mut overrides = self.rule["resources"]["overrides"].as_object().into_iter().flatten();
        let (label, _) =
            overrides.find(|(_, it)| it["resource"] == "namespace").context("no label is the namespace")?;
        let pairs = selector.split(',').filter_map(|pair| pair.split_once('=')).chain([(label.as_str(), namespace)]);
        let matchers: Vec<_> = pairs.map(|(label, value)| format!("{label}={value:?}")).collect();
        Ok(field("metricsQuery")?.replace("<<.Series>>", metric).replace("<<.LabelMatchers>>", &matchers.join(",")))
    }
}
