//! History, HA pairs and a neighbouring cluster, on each kind of server and behind each kind of door.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::{Process, run};
use evenkeel_e2e::{http, paths, ports};

use super::{Site, story};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(six_hours_of_moves_restarts_and_duplicates_give_the_true_rates),
        scenario!(a_gateway_gets_its_tenant_and_token_and_a_partial_answer_is_not_used),
        scenario!(prometheus_is_read_over_mutual_tls_with_a_password_under_a_prefix),
        scenario!(victoria_metrics_gives_the_same_rates).extras(),
    ]
}

pub fn site_with_history(lab: &Lab) -> Result<(Site<'_>, Prometheus)> {
    let (site, prometheus) = (Site::of_story(lab)?, Prometheus::scraping(&[])?);
    story::recording().send(&prometheus.url())?;
    Ok((site, prometheus))
}

fn six_hours_of_moves_restarts_and_duplicates_give_the_true_rates(lab: &Lab) -> Result<()> {
    let (site, prometheus) = site_with_history(lab)?;
    let url = prometheus.url();
    story::check(&site.snapshot(json!({"url": url}))?)?;

    let rate = |way| format!("rate(kafka_server_brokertopicmetrics_bytes{way}_total{{topic!='',$selector}}[$window])");
    let series = "kafka_server_brokertopicmetrics_bytesout_total{topic=''}";
    let queries = json!({"brokerSeries": series, "bytesIn": rate("in"), "bytesOut": rate("out")});
    let own = json!({"url": url, "queries": queries, "brokerLabel": {"name": "pod"}, "selector": "namespace='prod'"});
    story::check(&site.snapshot(own)?).context("with the user's own queries")?;

    let twin = Site::new(lab, story::BROKERS, &story::topics())?;
    twin.check_unknown(json!({"url": url}), "other sizes than Kafka reports")?;
    site.check_unknown(json!({"url": url, "window": "1m"}), "prometheus.window to 4m")?;
    site.check_unknown(json!({"url": url, "selector": "pod!='kafka-1'"}), "no recent series of broker 1")?;
    site.check_unknown(json!({"url": url, "selector": "namespace='prod'", "brokerLabel": {"name": "rack"}}), "Seen: ")
}

/// The gateway acts as Mimir's does, and reports a missing store as Thanos does.
fn a_gateway_gets_its_tenant_and_token_and_a_partial_answer_is_not_used(lab: &Lab) -> Result<()> {
    let (site, prometheus) = site_with_history(lab)?;
    let store_is_down = Arc::new(AtomicBool::new(false));
    let (is_partial, upstream) = (Arc::clone(&store_is_down), format!("{}/api/v1/query", prometheus.url()));
    let query = async move |headers: HeaderMap, form: Bytes| {
        let has = |name, value| headers.get(name).is_some_and(|found| found == value);
        if !has("x-scope-orgid", "team-a") || !has("authorization", "Bearer open-sesame") {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let request = http::client().post(&upstream).header("content-type", "application/x-www-form-urlencoded");
        let answer = async { request.body(form).send().await?.json::<Value>().await }.await;
        let mut answer = answer.map_err(|_| StatusCode::BAD_GATEWAY)?;
        if is_partial.load(Ordering::Relaxed) {
            answer["warnings"] = json!(["store-1 did not answer"]);
        }
        Ok(axum::Json(answer))
    };
    let gateway = http::Server::start(axum::Router::new().route("/prometheus/api/v1/query", post(query)))?;

    let site = site.with_secret(json!({"token": "open-sesame\n"}));
    let url = format!("http://{}/prometheus/", gateway.address());
    let auth = json!({"bearerSecret": {"name": "prometheus", "key": "token"}});
    site.check_unknown(json!({"url": url, "auth": auth}), "401")?;
    let settings = json!({"url": url, "auth": auth, "tenant": "team-a"});
    story::check(&site.snapshot(settings.clone())?)?;
    store_is_down.store(true, Ordering::Relaxed);
    site.check_unknown(settings, "partial answer, which is not used: store-1")
}

fn prometheus_is_read_over_mutual_tls_with_a_password_under_a_prefix(lab: &Lab) -> Result<()> {
    /// Of the password `secret`, by bcrypt.
    const HASH: &str = "$2b$04$yRxx8icb4di9rk/8RWs8x.v3ZiVLiqpD4U.aqyllwlVDAS.Ez32Jy";
    let (site, prometheus) = site_with_history(lab)?;
    let certify = |name: &str, more: &str| {
        let command = format!("req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.crt -subj /CN={name}");
        let mut openssl = Command::new(paths::program("openssl")?);
        run(openssl.current_dir(lab.path("")?).args(command.split(' ')).args(more.split_whitespace()))?.success()
    };
    certify("ca", "")?;
    certify("tls", "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1")?;
    let tls = json!({
        "cert_file": "tls.crt", "key_file": "tls.key",
        "client_ca_file": "ca.crt", "client_auth_type": "RequireAndVerifyClientCert",
    });
    let web = lab.file("web.yaml", json!({"tls_server_config": tls, "basic_auth_users": {"me": HASH}}).to_string())?;
    let prefix = format!("--web.external-url=https://{}/metrics", prometheus.address());
    prometheus.restart_with(&[format!("--web.config.file={}", web.display()), prefix])?;

    let mut secret = json!({"username": "me", "password": "secret"});
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        secret[name] = std::fs::read_to_string(lab.path(name)?)?.into();
    }
    let site = site.with_secret(secret);
    let (url, named) = (format!("https://{}/metrics", prometheus.address()), json!({"name": "prometheus"}));
    let auth = json!({"basic": {"passwordSecret": named}});
    let settings = json!({"url": url, "auth": auth, "tls": {"caSecret": named, "certificateSecret": named}});
    wait_until("the rates are read", || story::check(&site.snapshot(settings.clone())?))?;
    site.check_unknown(json!({"url": url, "auth": auth, "tls": {"certificateSecret": named}}), "certificate")
}

fn victoria_metrics_gives_the_same_rates(lab: &Lab) -> Result<()> {
    let (site, address) = (Site::of_story(lab)?, ports::free_address()?);
    let mut command = Command::new("victoria-metrics");
    command.arg(format!("-httpListenAddr={address}")).arg("-storageDataPath").arg(lab.path("victoria")?);
    let _server = Process::start("victoria-metrics", &mut command)?;
    let url = format!("http://{address}");
    wait_until("VictoriaMetrics is up", || http::get(&format!("{url}/health")))?;
    story::recording().send(&url)?;
    wait_until("the rates are read", || {
        http::get(&format!("{url}/internal/force_flush"))?;
        story::check(&site.snapshot(json!({"url": format!("{url}/prometheus")}))?)
    })
}
