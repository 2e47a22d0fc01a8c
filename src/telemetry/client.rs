//! Sends instant queries, with bounds on time and size.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{
    Certificate, Response, StatusCode, Url,
    header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

use super::answer::{self, BadAnswer, Row, Samples};
use crate::{
    egress::{Egress, host_of},
    engine::ports::MetricsError,
    model::{
        connection::{Identity, Tls, Trust},
        prometheus::{Auth, PrometheusConnection},
        units::{Bytes, KIB, MIB, span},
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for one value of each of 700,000 partitions.
const LARGEST_ANSWER: Bytes = Bytes(64 * MIB);
/// For an answer whose every series is kept with its labels, which takes several times its size.
const LARGEST_KEPT_ANSWER: Bytes = Bytes(16 * MIB);
/// About 20,000 series, of which a gate needs one.
const LARGEST_GATE_ANSWER: Bytes = Bytes(4 * MIB);
/// Of a policy's answers above this size, one is read at a time.
const SMALL_ANSWER: Bytes = Bytes(MIB);
const GATES_AT_A_TIME: usize = 4;
/// For the answers of all policies together. One policy can take little more than half.
const ALL_ANSWERS: Bytes = Bytes(128 * MIB);
static ROOM: Semaphore = Semaphore::const_new(ALL_ANSWERS.0 as usize);
/// An answer takes no room up to this size, so that large ones never crowd out a gate.
const TINY_ANSWER: Bytes = Bytes(64 * KIB);

#[derive(Clone)]
pub struct Client {
    api: prometheus_http_query::Client,
    address: Arc<str>,
    timeout: Duration,
    /// Set once a proxy has refused a POST.
    only_get: Arc<AtomicBool>,
    /// A server may repeat these in an error.
    secrets: Arc<[String]>,
    reading_large_answer: Arc<Mutex<()>>,
    gate_turns: Arc<Semaphore>,
    room: &'static Semaphore,
}

struct Answer<'a> {
    status: StatusCode,
    body: Vec<u8>,
    _held: (Option<MutexGuard<'a, ()>>, Vec<SemaphorePermit<'static>>),
}

impl Client {
    pub fn new(connection: &PrometheusConnection, egress: &Egress) -> Result<Self, MetricsError> {
        let unusable = |why: String| MetricsError::Unusable(format!("the Prometheus settings are unusable: {why}"));
        let address = base_url(&connection.url).map_err(unusable)?;
        let headers = headers(connection).map_err(unusable)?;
        // Behind one ingress, this header chooses the server.
        let named = headers.get(HOST).and_then(|host| host_of(&format!("http://{}", host.to_str().ok()?)));
        if headers.contains_key(HOST) && egress.check(&named.unwrap_or_default(), None).is_err() {
            return Err(unusable("the header Host names a host that is not in the operator's allowedAddresses".into()));
        }
        let secrets = secrets(connection, &headers);
        // Fails only when a provider is already installed, which serves as well.
        #[expect(deprecated, reason = "ring is the provider that the Kubernetes client uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = reqwest::Client::builder()
            .default_headers(headers)
            .user_agent(concat!("evenkeel/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would drop the query from a POST, and could take our headers to another host.
            .redirect(Policy::none());
        let builder = match address.starts_with("https") {
            true => with_tls(builder, &connection.tls).map_err(unusable)?,
            // Spares loading the system's authorities.
            false => builder.tls_certs_only([]),
        };
        let builder = egress.confine(builder, &address).map_err(|why| unusable(why.to_string()))?;
        let http = builder.build().map_err(|error| unusable(root_cause(&error)))?;
        let api = prometheus_http_query::Client::from(http, &address).map_err(|error| unusable(root_cause(&error)))?;
        Ok(Self {
            api,
            address: address.into(),
            timeout: QUERY_TIMEOUT,
            only_get: Arc::default(),
            secrets,
            reading_large_answer: Arc::default(),
            gate_turns: Arc::new(Semaphore::new(GATES_AT_A_TIME)),
            room: &ROOM,
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// `at` is in seconds since 1970.
    pub async fn rows(&self, query: &str, at: i64) -> Result<Vec<Row>, MetricsError> {
        let mut rows = Vec::new();
        self.ask(query, at, LARGEST_KEPT_ANSWER, |body| answer::each_row(body, &mut |row| rows.push(row))).await?;
        Ok(rows)
    }

    pub async fn each_row(&self, query: &str, at: i64, mut take: impl FnMut(Row)) -> Result<(), MetricsError> {
        self.ask(query, at, LARGEST_ANSWER, move |body| answer::each_row(body, &mut take)).await
    }

    /// For a query of the user's, which may be of any width.
    pub async fn each_gate_row(&self, query: &str, at: i64, mut take: impl FnMut(Row)) -> Result<(), MetricsError> {
        let _turn = self.gate_turns.acquire().await;
        self.ask(query, at, LARGEST_GATE_ANSWER, move |body| answer::each_row(body, &mut take)).await
    }

    pub async fn samples(&self, query: &str, at: i64) -> Result<Vec<Samples>, MetricsError> {
        self.ask(query, at, LARGEST_KEPT_ANSWER, answer::samples).await
    }

    async fn ask<T>(
        &self,
        query: &str,
        at: i64,
        limit: Bytes,
        read: impl FnOnce(&[u8]) -> Result<T, BadAnswer>,
    ) -> Result<T, MetricsError> {
        tracing::debug!(query, at, "asking Prometheus");
        let Answer { status, body, _held } = tokio::time::timeout(self.timeout, self.fetch(query, at, limit))
            .await
            .unwrap_or_else(|_| Err(format!("did not answer within {}", span(self.timeout))))
            .map_err(|why| MetricsError::Unreachable(self.blame(&why)))?;
        match read(&body) {
            Ok(answer) if status.is_success() => Ok(answer),
            Err(bad @ (BadAnswer::Refused(_) | BadAnswer::WrongType(_))) if !is_about_access(status) => {
                Err(MetricsError::Unusable(format!("{}. The query: {}", self.blame(&bad), answer::excerpt(query))))
            }
            Err(bad) if status.is_success() => Err(MetricsError::Unreachable(self.blame(&bad))),
            _ => Err(MetricsError::Unreachable(self.blame(&format!("answered HTTP {status}{}", advice(status))))),
        }
    }

    async fn fetch(&self, query: &str, at: i64, limit: Bytes) -> Result<Answer<'_>, String> {
        let mut response = self.send(query, at).await.map_err(|e| format!("cannot be reached: {}", root_cause(&e)))?;
        let (mut body, mut turn, mut room) = (Vec::new(), None, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|e| format!("broke off: {}", root_cause(&e)))? {
            let size = Bytes((body.len() + chunk.len()) as u64);
            if size > limit {
                let cure = if limit == LARGEST_GATE_ANSWER { "; put the query in max(...)" } else { "" };
                return Err(format!("sent more than {limit} in one answer to {}{cure}", answer::excerpt(query)));
            }
            if size > SMALL_ANSWER && turn.is_none() {
                turn = Some(self.reading_large_answer.lock().await);
            }
            if size > TINY_ANSWER {
                let taken = self.room.try_acquire_many(chunk.len() as u32);
                room.push(taken.map_err(|_| format!("sent an answer while others took all of {ALL_ANSWERS}"))?);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Answer { status: response.status(), body, _held: (turn, room) })
    }

    async fn send(&self, query: &str, at: i64) -> Result<Response, prometheus_http_query::Error> {
        let request = || self.api.query(query).at(at).timeout(self.timeout.as_millis() as i64);
        if !self.only_get.load(Ordering::Relaxed) {
            let response = request().post_raw().await?;
            if !matches!(response.status(), StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED) {
                return Ok(response);
            }
            self.only_get.store(true, Ordering::Relaxed);
        }
        request().get_raw().await
    }

    fn blame(&self, what: &dyn std::fmt::Display) -> String {
        let what = self.secrets.iter().fold(what.to_string(), |text, secret| text.replace(secret, "[redacted]"));
        format!("Prometheus at {} {what}", self.address)
    }
}

fn is_about_access(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn advice(status: StatusCode) -> &'static str {
    match status {
        _ if is_about_access(status) => "; check prometheus.auth and prometheus.tenant",
        _ if status.is_redirection() => "; redirects are not followed, so give the final URL",
        StatusCode::NOT_FOUND => "; the URL needs all that comes before /api/v1/query, such as /prometheus on Mimir",
        _ => "",
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// A URL that is refused is not repeated, since it may hold a password.
fn base_url(text: &str) -> Result<String, String> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("the URL must be like http://prometheus:9090 or https://host/path")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("the URL holds a login; put it in prometheus.auth".into());
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err("the URL must end with its path".into());
    }
    let base = url.as_str().trim_end_matches('/');
    Ok(base.strip_suffix("/api/v1/query").or(base.strip_suffix("/api/v1")).unwrap_or(base).to_owned())
}

fn headers(connection: &PrometheusConnection) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str| {
        let name = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header name"))?;
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| format!("the value of the header {name} holds a line break or a control character"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
        Ok::<_, String>(())
    };
    if let Some(tenant) = &connection.tenant {
        add("X-Scope-OrgID", tenant)?;
        add("THANOS-TENANT", tenant)?;
    }
    for (name, value) in &connection.headers {
        add(name, value.expose())?;
    }
    match &connection.auth {
        Some(Auth::Bearer(token)) => add(AUTHORIZATION.as_str(), &format!("Bearer {}", token.expose().trim()))?,
        Some(Auth::Basic(login)) => {
            let pair = BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password.expose()));
            add(AUTHORIZATION.as_str(), &format!("Basic {pair}"))?;
        }
        None => {}
    }
    Ok(headers)
}

fn secrets(connection: &PrometheusConnection, headers: &HeaderMap) -> Arc<[String]> {
    /// Anything shorter would blot out ordinary words.
    const SHORTEST: usize = 6;
    let password = match &connection.auth {
        Some(Auth::Basic(login)) => Some(login.password.expose().as_str()),
        _ => None,
    };
    let credential = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.rsplit(' ').next());
    let others = connection.headers.values().map(|value| value.expose().trim());
    others.chain(password).chain(credential).filter(|secret| secret.len() >= SHORTEST).map(str::to_owned).collect()
}

fn with_tls(mut builder: reqwest::ClientBuilder, tls: &Tls) -> Result<reqwest::ClientBuilder, String> {
    const ONLY_PEM: &str = "its certificates and keys must be in PEM";
    match &tls.trust {
        Some(Trust::Pem(pem)) => {
            let authorities = Certificate::from_pem_bundle(pem.expose()).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(authorities.ok_or("the CA holds no certificate in PEM")?);
        }
        Some(Trust::Store(_)) => return Err(ONLY_PEM.into()),
        None if tls.skip_hostname_check => return Err("skipping the host name check needs a CA".into()),
        None => {}
    }
    match &tls.identity {
        Some(Identity::Pem { certificates, key }) => {
            let mut pem = certificates.expose().clone();
            if key != certificates {
                pem.push(b'\n');
                pem.extend(key.expose());
            }
            let identity = reqwest::Identity::from_pem(&pem);
            builder = builder.identity(identity.map_err(|_| "the client certificate or its key is not plain PEM")?);
        }
        Some(Identity::Store(_)) => return Err(ONLY_PEM.into()),
        None => {}
    }
    Ok(builder.tls_danger_accept_invalid_hostnames(tls.skip_hostname_check))
}

#[cfg(test)]
mod tests;
