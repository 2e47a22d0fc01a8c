//! Bearer tokens for OAUTHBEARER, from an OAuth server, a file or a Secret, or signed for Amazon MSK. Those that we ask for are
//! renewed at half their life.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, Url, redirect};
use serde_json::Value;
use tokio::{io::AsyncReadExt, sync::Mutex};

use super::{aws::MskSigner, issuer_tls};
use crate::{
    egress::Egress,
    kafka::{errors::quoted, wire::Address},
    model::{
        admin::ClusterError,
        connection::{MskIam, OAuth, OAuthClient, Secret, TokenFrom, Trust},
        units::after,
    },
};

const MAX_BODY_BYTES: usize = 256 << 10;
/// Shorter than the time allowed for connecting to a broker, so that the right server is blamed.
pub(super) const HTTP_TIMEOUT: Duration = Duration::from_secs(7);
/// For a server that does not say how long its token lasts.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Token {
    pub value: Secret,
    pub expires: Timestamp,
    renew_at: Timestamp,
}

impl Token {
    pub(super) fn new(value: String, issued: Timestamp, life: Duration) -> Self {
        Self { value: Secret::new(value), expires: after(issued, life), renew_at: after(issued, life / 2) }
    }
}

enum Issuer {
    OAuth { http: Client, client: OAuthClient, url: Url },
    Msk(Client, MskSigner),
    File(PathBuf),
    Secret(Secret),
}

pub struct TokenSource {
    issuer: Issuer,
    pub extensions: BTreeMap<String, String>,
    current: Mutex<Option<Token>>,
}

impl TokenSource {
    pub(super) fn oauth(OAuth { token, extensions }: &OAuth, egress: &Egress) -> Result<Self, String> {
        let issuer = match token.clone() {
            TokenFrom::Server(client) => {
                let url = Url::parse(&client.token_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                let url = url.ok_or("the OAuth token URL must be an https or http address")?;
                let http = egress.confine(http_client(client.trust.as_ref())?, url.as_str());
                Issuer::OAuth { http: built(http.map_err(|why| why.to_string())?)?, client, url }
            }
            TokenFrom::File(path) => Issuer::File(path),
            TokenFrom::Secret(token) => Issuer::Secret(token),
        };
        Ok(Self { issuer, extensions: extensions.clone(), current: Mutex::default() })
    }

    pub(super) fn msk(iam: &MskIam, bootstrap: &[Address]) -> Result<Self, String> {
        let issuer = Issuer::Msk(built(http_client(None)?)?, MskSigner::new(iam, bootstrap)?);
        Ok(Self { issuer, extensions: BTreeMap::new(), current: Mutex::default() })
    }

    pub fn is_msk(&self) -> bool {
        matches!(self.issuer, Issuer::Msk(..))
    }

    pub async fn token(&self) -> Result<Token, ClusterError> {
        let mut current = self.current.lock().await;
        let now = Timestamp::now();
        if let Some(token) = current.as_ref().filter(|token| now < token.renew_at) {
            return Ok(token.clone());
        }
        let fresh = match &self.issuer {
            Issuer::OAuth { http, client, url } => client_credentials(http, client, url, now).await,
            Issuer::Msk(http, signer) => signer.token(http, now).await,
            Issuer::File(path) => return given(&read(path).await?, &format!("the file {}", path.display()), now),
            Issuer::Secret(token) => return given(token.expose(), "the Secret", now),
        };
        match fresh {
            Ok(token) => Ok(current.insert(token).clone()),
            // The issuer may be back before the old token runs out.
            Err(error) => current.clone().filter(|token| Timestamp::now() < token.expires).ok_or(error),
        }
    }

    pub(super) async fn forget(&self) {
        *self.current.lock().await = None;
    }
}

async fn read(path: &Path) -> Result<String, ClusterError> {
    let mut text = String::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_BODY_BYTES as u64).read_to_string(&mut text).await };
    read.await
        .map_err(|error| ClusterError::Denied(format!("cannot read the token in {}: {error}", path.display())))?;
    Ok(text)
}

fn given(text: &str, place: &str, now: Timestamp) -> Result<Token, ClusterError> {
    let token = Some(text.trim()).filter(|token| is_token(token));
    let token = token.ok_or_else(|| ClusterError::Denied(format!("{place} must hold one token, and nothing else")))?;
    Ok(Token::new(token.to_owned(), now, ASSUMED_LIFE))
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn built(client: ClientBuilder) -> Result<Client, String> {
    client.build().map_err(|error| format!("cannot make an HTTP client: {error}"))
}

fn http_client(trust: Option<&Trust>) -> Result<ClientBuilder, String> {
    let tls = issuer_tls::config(trust)?;
    // A redirect would carry the credentials to a server that nobody named.
    Ok(Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none()).timeout(HTTP_TIMEOUT))
}

async fn client_credentials(
    http: &Client,
    client: &OAuthClient,
    url: &Url,
    now: Timestamp,
) -> Result<Token, ClusterError> {
    // Its user and query may hold secrets.
    let server = format!("the OAuth server {}{}", url.origin().ascii_serialization(), url.path());
    let mut form = vec![("grant_type", "client_credentials")];
    form.extend(client.scope.as_deref().map(|scope| ("scope", scope)));
    form.extend(client.audience.as_deref().map(|audience| ("audience", audience)));
    let request = http.post(url.clone()).basic_auth(&client.client_id, Some(client.client_secret.expose())).form(&form);
    let (status, body) = fetch(request, &server).await.map(|(head, body)| (head.status(), body))?;
    let body: Value = serde_json::from_str(&body).unwrap_or_default();
    if status.is_client_error() {
        let (id, code) = (quoted(&client.client_id), body["error"].as_str().map(quoted).unwrap_or_default());
        let message = format!("{server} refused the client {id} ({status} {code}); check its id, secret and scope");
        return Err(ClusterError::Denied(message));
    }
    let token = body["access_token"].as_str().filter(|token| is_token(token));
    let token = token.ok_or_else(|| ClusterError::Unreachable(format!("{server} answered {status} with no token")))?;
    let seconds = body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
    Ok(Token::new(token.to_owned(), now, seconds.map_or(ASSUMED_LIFE, Duration::from_secs)))
}

/// Sends a request, and reads a body of bounded size.
pub(super) async fn fetch(request: RequestBuilder, server: &str) -> Result<(Response, String), ClusterError> {
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        ClusterError::Unreachable(format!("cannot reach {server}: {}", causes.last().unwrap_or(&error)))
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            return Err(ClusterError::Unreachable(format!("{server} sent more than {MAX_BODY_BYTES} bytes")));
        }
    }
    Ok((response, String::from_utf8_lossy(&body).into_owned()))
}
