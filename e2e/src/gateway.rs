//! Stands before a real Prometheus, to time its queries, or to refuse or hold some of them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Form;
use axum::http::StatusCode;

use crate::prometheus::Prometheus;
use crate::{http, locked};

pub enum Treatment {
    Pass,
    /// As Prometheus does past its limit on samples.
    Refuse,
    NeverAnswer,
}

pub struct Gateway {
    server: http::Server,
    queries: Arc<Mutex<Vec<(String, Duration)>>>,
}

impl Gateway {
    pub fn start(prometheus: &Prometheus, treat: fn(&str) -> Treatment) -> Result<Self> {
        const TOO_MANY: &str = r#"{"status":"error","error":"query processing would load too many samples"}"#;
        let (queries, upstream) = (Arc::new(Mutex::new(Vec::new())), format!("{}/api/v1/query", prometheus.url()));
        let seen = Arc::clone(&queries);
        let answer = async move |Form(form): Form<HashMap<String, String>>| {
            let (start, query) = (Instant::now(), form.get("query").cloned().unwrap_or_default());
            let passed = async { http::client().post(&upstream).form(&form).send().await?.bytes().await };
            let answer = match treat(&query) {
                Treatment::Pass => passed.await.map_err(|_| (StatusCode::BAD_GATEWAY, "")),
                Treatment::Refuse => Err((StatusCode::UNPROCESSABLE_ENTITY, TOO_MANY)),
                Treatment::NeverAnswer => std::future::pending().await,
            };
            locked(&seen).push((query, start.elapsed()));
            answer
        };
        let server = http::Server::start(axum::Router::new().route("/api/v1/query", axum::routing::post(answer)))?;
        Ok(Self { server, queries })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address())
    }

    /// Those that have been answered, each with the time that it took.
    pub fn queries(&self) -> Vec<(String, Duration)> {
        locked(&self.queries).clone()
    }

    pub fn count(&self, part: &str) -> usize {
        locked(&self.queries).iter().filter(|(query, _)| query.contains(part)).count()
    }
}
