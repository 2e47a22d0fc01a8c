//! Amazon MSK's token: a presigned URL for the action `kafka-cluster:Connect`, in Signature Version 4.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Client;
use sha2::{Digest, Sha256};

use super::token::{Token, fetch};
use crate::{
    kafka::{errors::quoted, wire::Address},
    model::{
        admin::ClusterError,
        connection::{AwsCredentials, AwsKeys, MskIam, Secret},
    },
};

const TOKEN_LIFE: Duration = Duration::from_secs(900);
const SERVICE: &str = "kafka-cluster";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct MskSigner {
    region: String,
    credentials: AwsCredentials,
}

impl MskSigner {
    pub fn new(iam: &MskIam, bootstrap: &[Address]) -> Result<Self, String> {
        let region = iam.region_of(bootstrap.first().map_or("", |first| &first.host));
        let region = region.ok_or("MSK IAM needs a region, and the bootstrap server's name shows none")?;
        // It becomes part of a host name, to which a web identity token is sent.
        if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(format!("\"{}\" is not an AWS region", quoted(region)));
        }
        Ok(Self { region: region.to_owned(), credentials: iam.credentials.clone() })
    }

    pub async fn token(&self, http: &Client, now: Timestamp) -> Result<Token, ClusterError> {
        let keys = match &self.credentials {
            AwsCredentials::Keys(keys) => keys.clone(),
            AwsCredentials::Ambient => own_keys(http, &self.region, |name| std::env::var(name).ok()).await?,
        };
        let url = format!("{}&User-Agent=evenkeel", presign(&keys, &self.region, now));
        Ok(Token::new(URL_SAFE_NO_PAD.encode(url), now, TOKEN_LIFE))
    }
}

fn presign(keys: &AwsKeys, region: &str, now: Timestamp) -> String {
    let host = format!("kafka.{region}.amazonaws.com");
    let moment = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/{SERVICE}/aws4_request", now.strftime("%Y%m%d"));
    // In the order of their names, as the signature requires.
    let parameters = [
        ("Action", Some(format!("{SERVICE}:Connect"))),
        ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256".to_owned())),
        ("X-Amz-Credential", Some(format!("{}/{scope}", keys.access_key_id.expose()))),
        ("X-Amz-Date", Some(moment.clone())),
        ("X-Amz-Expires", Some(TOKEN_LIFE.as_secs().to_string())),
        ("X-Amz-Security-Token", keys.session_token.as_ref().map(|token| token.expose().clone())),
        ("X-Amz-SignedHeaders", Some("host".to_owned())),
    ];
    let encoded =
        |(name, value): (&str, Option<String>)| Some(format!("{name}={}", utf8_percent_encode(&value?, RESERVED)));
    let query = parameters.into_iter().filter_map(encoded).collect::<Vec<_>>().join("&");
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{:x}", Sha256::digest(""));
    let to_sign = format!("AWS4-HMAC-SHA256\n{moment}\n{scope}\n{:x}", Sha256::digest(request));
    let root = format!("AWS4{}", keys.secret_access_key.expose()).into_bytes();
    let signature = scope.split('/').chain([to_sign.as_str()]).fold(root, |key, part| {
        let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
        mac.chain_update(part).finalize().into_bytes().to_vec()
    });
    let signature: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("https://{host}/?{query}&X-Amz-Signature={signature}")
}

/// Keys from the environment, or else in exchange for the pod's web identity token. Instance metadata is never asked.
async fn own_keys(http: &Client, region: &str, env: impl Fn(&str) -> Option<String>) -> Result<AwsKeys, ClusterError> {
    let secret = |name| env(name).filter(|value| !value.is_empty()).map(Secret::new);
    if let (Some(access_key_id), Some(secret_access_key)) =
        (secret("AWS_ACCESS_KEY_ID"), secret("AWS_SECRET_ACCESS_KEY"))
    {
        return Ok(AwsKeys { access_key_id, secret_access_key, session_token: secret("AWS_SESSION_TOKEN") });
    }
    let (Some(role), Some(file)) = (env("AWS_ROLE_ARN"), env("AWS_WEB_IDENTITY_TOKEN_FILE")) else {
        let message = "MSK IAM has no credentials: give keys in a Secret, set AWS_ACCESS_KEY_ID and \
                       AWS_SECRET_ACCESS_KEY, or set AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE";
        return Err(ClusterError::Denied(message.to_owned()));
    };
    let identity = tokio::fs::read_to_string(&file)
        .await
        .map_err(|error| ClusterError::Denied(format!("cannot read the web identity token {file}: {error}")))?;
    let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
    let url = env("AWS_ENDPOINT_URL_STS").unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com{suffix}/"));
    let form = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", &role),
        ("RoleSessionName", "evenkeel"),
        ("WebIdentityToken", identity.trim()),
    ];
    let server = format!("AWS STS at {url}");
    let (status, body) = fetch(http.post(&url).form(&form), &server).await?;
    let element = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim().to_owned());
    match ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| element(name).map(Secret::new)) {
        [Some(access_key_id), Some(secret_access_key), session_token] => {
            Ok(AwsKeys { access_key_id, secret_access_key, session_token })
        }
        _ => {
            let code = quoted(&element("Code").unwrap_or_default());
            let message =
                format!("{server} gave no keys for the role {role} ({status} {code}); check its trust policy");
            Err(if status.is_client_error() {
                ClusterError::Denied(message)
            } else {
                ClusterError::Unreachable(message)
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::kafka::auth::token::http_client;

    fn keys(session_token: Option<&str>) -> AwsKeys {
        let secret = |text: &str| Secret::new(text.to_owned());
        AwsKeys {
            access_key_id: secret("AKIDEXAMPLE"),
            secret_access_key: secret("not/a+real-key"),
            session_token: session_token.map(secret),
        }
    }

    /// The signatures are those of `SigV4QueryAuth` in botocore 1.45.8.
    #[test]
    fn the_url_is_signed_as_amazons_own_library_signs_it() {
        let signed = |token| presign(&keys(token), "eu-west-1", "2026-01-02T03:04:05Z".parse().unwrap());
        assert_eq!(
            signed(Some("se/ss+ion==")),
            "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256\
             &X-Amz-Credential=AKIDEXAMPLE%2F20260102%2Feu-west-1%2Fkafka-cluster%2Faws4_request\
             &X-Amz-Date=20260102T030405Z&X-Amz-Expires=900&X-Amz-Security-Token=se%2Fss%2Bion%3D%3D\
             &X-Amz-SignedHeaders=host&X-Amz-Signature=bcab1f14a2de6fa01dec7de5b3d82bd3db0ccb2d962d99559db1f15d676891b5"
        );
        assert!(signed(None).ends_with("=d9a47d380e3e67905e43d8c7fb6f29a828748e80356b7c4a1255c1a21098e30c"));
    }

    #[test]
    fn the_region_comes_from_the_brokers_name_and_cannot_name_another_host() {
        let region = |given: Option<&str>, server: &str| {
            let iam = MskIam { region: given.map(str::to_owned), credentials: AwsCredentials::Keys(keys(None)) };
            MskSigner::new(&iam, &[server.parse().unwrap()]).map(|signer| signer.region).ok()
        };
        assert_eq!(region(None, "b-1.prod.ab12.c2.kafka.eu-west-1.amazonaws.com:9098").as_deref(), Some("eu-west-1"));
        assert_eq!(region(None, "kafka:9098"), None);
        assert_eq!(region(Some("example.org/"), "kafka:9098"), None);
    }

    #[tokio::test]
    async fn a_web_identity_is_exchanged_for_keys_and_nothing_else_is_tried() {
        let sts = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "the-pods-token\n").unwrap();
        let variables = [
            ("AWS_ENDPOINT_URL_STS", format!("http://{}", sts.local_addr().unwrap())),
            ("AWS_ROLE_ARN", "arn:aws:iam::1:role/evenkeel".to_owned()),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", file.path().display().to_string()),
        ];
        tokio::spawn(async move {
            let (mut stream, _) = sts.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"WebIdentityToken=the-pods-token") {
                request.push(stream.read_u8().await.unwrap());
            }
            let reply = "HTTP/1.0 200 OK\r\n\r\n<Credentials><SessionToken>s</SessionToken><SecretAccessKey>\
                         not/a+real-key</SecretAccessKey><AccessKeyId>AKIDEXAMPLE</AccessKeyId></Credentials>";
            stream.write_all(reply.as_bytes()).await.unwrap();
        });
        let http = http_client(None).unwrap().no_proxy().build().unwrap();
        let env = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone());
        assert_eq!(own_keys(&http, "eu-west-1", env).await, Ok(keys(Some("s"))));
        assert!(matches!(own_keys(&http, "eu-west-1", |_| None).await, Err(ClusterError::Denied(_))));
    }
}
