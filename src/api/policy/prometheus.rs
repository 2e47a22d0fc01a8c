//! `spec.prometheus`.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    at_least_a_second,
    kafka::login,
    secrets::{SecretKey, Secrets},
    tls::{CertificateSecret, TlsSpec},
};
use crate::{
    api::{
        invalid::{Checked, InvalidPolicy, each, require},
        shapes::{HEADER_NAME, HTTP_URL},
        values::{Id, Span},
    },
    model::{
        prometheus::{Auth, BrokerLabel, Dialect, PrometheusConnection, Queries},
        settings::MetricsSettings,
    },
};

const ONE_LOGIN: &str = "give either basic or bearerSecret";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PrometheusSpec {
    /// Everything before `/api/v1/query`, such as `http://prometheus.monitoring.svc:9090`. A login goes into `auth`.
    #[schemars(regex(pattern = HTTP_URL))]
    pub url: String,
    /// Label matchers that pick this cluster's series, as in `namespace="kafka"`. Needed when Prometheus holds several.
    #[schemars(length(max = 4096))]
    pub selector: Option<String>,
    /// Recent load, which drives leadership and gates. At least four scrapes long. Default: `5m`.
    pub window: Option<Span>,
    /// Lasting load, which drives copies, is taken over as much of this as exists. Default: `24h`.
    pub history: Option<Span>,
    /// A broker whose newest sample is older than this has unknown traffic. Default: `2m`.
    pub max_age: Option<Span>,
    /// The exporter's names for Kafka's metrics. Default: detected.
    pub dialect: Option<Dialect>,
    /// The label that names a series' broker. Default: detected.
    pub broker_label: Option<BrokerLabelSpec>,
    /// Your own PromQL, for an exporter that is no known dialect.
    pub queries: Option<QueriesSpec>,
    /// For Mimir, Cortex and Thanos. Sent as `X-Scope-OrgID` and `THANOS-TENANT`.
    pub tenant: Option<String>,
    /// More headers for every request.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub headers: Vec<Header>,
    /// How to log in.
    pub auth: Option<AuthSpec>,
    /// For an `https` address.
    #[serde(default)]
    pub tls: PemTlsSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrokerLabelSpec {
    /// The label.
    pub name: String,
    /// A broker's id is this plus the number that the label's value ends with. Default: 0.
    #[serde(default)]
    pub offset: i32,
    /// In place of `offset`: the broker that each value of the label stands for.
    #[serde(default)]
    pub values: BTreeMap<String, Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QueriesSpec {
    /// Any series that each broker has exactly once. Its labels name the broker, and its samples show freshness.
    #[schemars(length(max = 8192))]
    pub broker_series: String,
    /// Bytes a second that producers write, with the label `topic` and the labels of `brokerSeries`. Write `$selector`
    /// between each series' braces, and `$window` for its range.
    #[schemars(length(max = 8192))]
    pub bytes_in: String,
    /// Bytes a second that consumers read, likewise.
    #[schemars(length(max = 8192))]
    pub bytes_out: String,
    /// Cores in use, with the labels of `brokerSeries`.
    #[schemars(length(max = 8192))]
    pub cpu: Option<String>,
    /// The series of each log's size, with the labels `topic` and `partition`.
    #[schemars(length(max = 8192))]
    pub log_size: Option<String>,
    /// The series of each log's first offset, likewise.
    #[schemars(length(max = 8192))]
    pub log_start_offset: Option<String>,
    /// The series of each log's end offset, likewise.
    #[schemars(length(max = 8192))]
    pub log_end_offset: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Header {
    /// The header's name.
    #[schemars(regex(pattern = HEADER_NAME))]
    pub name: String,
    /// Its value. Default key: `value`.
    pub value_secret: SecretKey,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.basic) != has(self.bearerSecret)", "message": ONE_LOGIN}]))]
pub struct AuthSpec {
    /// A user name and a password.
    pub basic: Option<BasicAuth>,
    /// A bearer token. Default key: `token`.
    pub bearer_secret: Option<SecretKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BasicAuth {
    /// Default: the key `username` of the password's Secret, or else that Secret's name.
    pub username: Option<String>,
    /// Default key: `password`.
    pub password_secret: SecretKey,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PemTlsSpec {
    /// The authorities to trust, in PEM. Default keys: every `ca*.crt`. Without it, the system's are trusted.
    pub ca_secret: Option<SecretKey>,
    /// For mutual TLS: a certificate and its key, in PEM.
    pub certificate_secret: Option<CertificateSecret>,
}

fn parsed<T: FromStr<Err: Display>>(text: &str, field: &str) -> Checked<T> {
    text.parse().map_err(|error| InvalidPolicy::at(format!("spec.prometheus.{field}"), error))
}

fn parsed_if_given<T: FromStr<Err: Display>>(text: Option<&String>, field: &str) -> Checked<Option<T>> {
    text.map(|text| parsed(text, field)).transpose()
}

impl PrometheusSpec {
    pub(super) fn settings(&self) -> Checked<MetricsSettings> {
        self.without_secrets()?;
        let default = MetricsSettings::default();
        let window = at_least_a_second(self.window, default.window, "spec.prometheus.window")?;
        let history = Span::or(self.history, default.history.max(window));
        require(history >= window, "spec.prometheus.history", "must not be shorter than window")?;
        let max_age = at_least_a_second(self.max_age, default.max_age, "spec.prometheus.maxAge")?;
        Ok(MetricsSettings { window, history, max_age })
    }

    fn without_secrets(&self) -> Checked<PrometheusConnection> {
        let one_login = self.auth.as_ref().is_none_or(|auth| auth.basic.is_some() != auth.bearer_secret.is_some());
        require(one_login, "spec.prometheus.auth", ONE_LOGIN)?;
        Ok(PrometheusConnection {
            url: self.url.clone(),
            selector: parsed_if_given(self.selector.as_ref(), "selector")?.unwrap_or_default(),
            dialect: self.dialect,
            queries: self.queries.as_ref().map(QueriesSpec::parse).transpose()?,
            broker_label: self.broker_label.as_ref().map(BrokerLabelSpec::parse).transpose()?,
            tenant: self.tenant.clone(),
            ..PrometheusConnection::default()
        })
    }

    pub(super) fn connection(&self, secrets: &Secrets) -> Checked<PrometheusConnection> {
        let headers = each(&self.headers, "spec.prometheus.headers", |header, path| {
            Ok((header.name.clone(), header.value_secret.text(secrets, &["value"], &format!("{path}.valueSecret"))?))
        })?;
        let auth = match &self.auth {
            Some(AuthSpec { basic: Some(BasicAuth { username, password_secret }), .. }) => {
                Some(Auth::Basic(login(username.as_deref(), password_secret, secrets, "spec.prometheus.auth.basic")?))
            }
            Some(AuthSpec { bearer_secret: Some(token), .. }) => {
                Some(Auth::Bearer(token.text(secrets, &["token"], "spec.prometheus.auth.bearerSecret")?))
            }
            _ => None,
        };
        let PemTlsSpec { ca_secret, certificate_secret } = self.tls.clone();
        let tls =
            TlsSpec { ca_secret, certificate_secret, ..TlsSpec::default() }.resolve(secrets, "spec.prometheus.tls")?;
        Ok(PrometheusConnection { headers: headers.into_iter().collect(), auth, tls, ..self.without_secrets()? })
    }
}

impl BrokerLabelSpec {
    fn parse(&self) -> Checked<BrokerLabel> {
        let values = self.values.iter().map(|(value, &id)| (value.clone(), id.into())).collect();
        Ok(BrokerLabel { name: parsed(&self.name, "brokerLabel.name")?, offset: self.offset, values })
    }
}

impl QueriesSpec {
    fn parse(&self) -> Checked<Queries> {
        Ok(Queries {
            broker_series: parsed(&self.broker_series, "queries.brokerSeries")?,
            bytes_in: parsed(&self.bytes_in, "queries.bytesIn")?,
            bytes_out: parsed(&self.bytes_out, "queries.bytesOut")?,
            cpu: parsed_if_given(self.cpu.as_ref(), "queries.cpu")?,
            log_size: parsed_if_given(self.log_size.as_ref(), "queries.logSize")?,
            log_start_offset: parsed_if_given(self.log_start_offset.as_ref(), "queries.logStartOffset")?,
            log_end_offset: parsed_if_given(self.log_end_offset.as_ref(), "queries.logEndOffset")?,
        })
    }
}
