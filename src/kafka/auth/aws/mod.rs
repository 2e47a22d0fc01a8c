//! Amazon MSK's token: a presigned URL for the action `kafka-cluster:Connect`, in Signature Version 4.

mod credentials;
mod http;

use std::{error::Error, time::Duration};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use reqwest::{Client, Url};
use tracing::{Dispatch, instrument::WithSubscriber};

use super::token::Token;
use crate::{
    kafka::{errors::quoted, wire::Address},
    model::{admin::ClusterError, connection::MskIam, units::elapsed},
};

const TOKEN_LIFE: Duration = Duration::from_secs(900);

pub struct MskSigner {
    region: String,
    iam: MskIam,
}

impl MskSigner {
    pub fn new(iam: &MskIam, bootstrap: &[Address]) -> Result<Self, String> {
        let region = iam.region_of(bootstrap.first().map_or("", |first| &first.host));
        let region = region.ok_or("MSK IAM needs a region, and the bootstrap server's name shows none; give aws.region, or AWS_REGION to a command")?;
        // It becomes part of a host name, to which a web identity token is sent.
        if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(format!("\"{}\" is not an AWS region", quoted(region)));
        }
        Ok(Self { region: region.to_owned(), iam: iam.clone() })
    }

    pub async fn token(&self, http: &Client, now: Timestamp) -> Result<Token, ClusterError> {
        let signed = async {
            let credentials = Box::pin(credentials::find(&self.iam, &self.region, http)).await?;
            // MSK takes a token no longer than AWS takes its keys.
            let left = credentials.expiry().and_then(|end| end.try_into().ok()).map(|end| elapsed(now, end));
            let url = presign(credentials, &self.region, now)
                .map_err(|error| ClusterError::Denied(format!("cannot sign the token for MSK: {error}")))?;
            let life = left.unwrap_or(TOKEN_LIFE).min(TOKEN_LIFE);
            Ok(Token::new(URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent=evenkeel")), now, life))
        };
        // The SDK traces whole requests and answers, with the keys in them.
        signed.with_subscriber(Dispatch::none()).await
    }
}

fn presign(credentials: Credentials, region: &str, now: Timestamp) -> Result<Url, Box<dyn Error + Send + Sync>> {
    let mut url = Url::parse(&format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"))?;
    let (identity, mut settings) = (credentials.into(), SigningSettings::default());
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(TOKEN_LIFE));
    let signer = SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let signer = signer.time(now.into()).settings(settings).build()?.into();
    let request = SignableRequest::new("GET", url.as_str(), std::iter::empty(), SignableBody::empty())?;
    let signed = sign(request, &signer)?;
    url.query_pairs_mut().extend_pairs(signed.output().params());
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::connection::AwsCredentials;

    /// The signatures are those of `SigV4QueryAuth` in botocore 1.45.8.
    #[test]
    fn the_url_is_signed_as_amazons_own_library_signs_it() {
        let signed = |token: Option<&str>| {
            let keys = Credentials::new("AKIDEXAMPLE", "not/a+real-key", token.map(str::to_owned), None, "test");
            presign(keys, "eu-west-1", "2026-01-02T03:04:05Z".parse().unwrap()).unwrap().to_string()
        };
        let url = signed(Some("se/ss+ion=="));
        for part in [
            "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&",
            "&X-Amz-Credential=AKIDEXAMPLE%2F20260102%2Feu-west-1%2Fkafka-cluster%2Faws4_request",
            "&X-Amz-Security-Token=se%2Fss%2Bion%3D%3D",
            "&X-Amz-Signature=bcab1f14a2de6fa01dec7de5b3d82bd3db0ccb2d962d99559db1f15d676891b5",
        ] {
            assert!(url.contains(part), "{url}");
        }
        assert!(signed(None).contains("=d9a47d380e3e67905e43d8c7fb6f29a828748e80356b7c4a1255c1a21098e30c"));
    }

    #[test]
    fn the_region_comes_from_the_brokers_name_and_cannot_name_another_host() {
        let region = |given: Option<&str>, server: &str| {
            let iam = MskIam { region: given.map(str::to_owned), credentials: AwsCredentials::Ambient, role: None };
            MskSigner::new(&iam, &[server.parse().unwrap()]).map(|signer| signer.region).ok()
        };
        assert_eq!(region(None, "b-1.prod.ab12.c2.kafka.eu-west-1.amazonaws.com:9098").as_deref(), Some("eu-west-1"));
        assert_eq!(region(None, "kafka:9098"), None);
        assert_eq!(region(Some("example.org/"), "kafka:9098"), None);
    }
}
