//! Asks AWS's SDK for the keys of the identity that is meant.

use std::error::Error;

use aws_config::{
    BehaviorVersion, Region,
    default_provider::credentials::DefaultCredentialsChain,
    profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig,
    sts::AssumeRoleProvider,
    web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider},
};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider as Provider, error::CredentialsError},
};
use aws_smithy_runtime_api::client::{http::SharedHttpClient, result::ConnectorError};
use reqwest::Client;

use super::http;
use crate::{
    kafka::{auth::token::HTTP_TIMEOUT, errors::quoted},
    model::{
        admin::ClusterError,
        connection::{AwsCredentials, AwsRole, MskIam},
    },
};

/// Trust policies may name it. The SDK's own has the time in it.
const SESSION_NAME: &str = "evenkeel";
const CURE: &str = "give keys in a Secret or in the environment, a profile, or a role for the pod or the instance";

pub async fn find(iam: &MskIam, region: &str, http: &Client) -> Result<Credentials, ClusterError> {
    let (http, region) = (http::client(http.clone()), Region::new(region.to_owned()));
    let config = ProviderConfig::default().with_http_client(http.clone()).with_region(Some(region.clone()));
    let mut provider = match &iam.credentials {
        AwsCredentials::Keys(keys) => {
            let token = keys.session_token.as_ref().map(|token| token.expose().clone());
            Provider::new(Credentials::new(
                keys.access_key_id.expose(),
                keys.secret_access_key.expose(),
                token,
                None,
                "given",
            ))
        }
        AwsCredentials::Profile(name) => profile(name, &config),
        AwsCredentials::Ambient => ambient(config, &region).await,
    };
    if let Some(role) = &iam.role {
        provider = assume(role, provider, http, region).await;
    }
    let found = tokio::time::timeout(HTTP_TIMEOUT, provider.provide_credentials()).await;
    let late = |_| {
        ClusterError::Unreachable(format!("AWS gave no credentials for MSK IAM in time; if there are none, {CURE}"))
    };
    found.map_err(late)?.map_err(|error| explain(&error))
}

fn profile(name: &str, config: &ProviderConfig) -> Provider {
    Provider::new(ProfileFileCredentialsProvider::builder().configure(config).profile_name(name).build())
}

/// In the order of MSK's own library. The SDK's chain would go on from a misspelt profile to the instance's role.
async fn ambient(config: ProviderConfig, region: &Region) -> Provider {
    let env = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    match (env("AWS_ACCESS_KEY_ID"), env("AWS_ROLE_ARN").zip(env("AWS_WEB_IDENTITY_TOKEN_FILE")), env("AWS_PROFILE")) {
        (None, Some((role_arn, file)), _) => {
            let session_name = env("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| SESSION_NAME.to_owned());
            let identity = StaticConfiguration { web_identity_token_file: file.into(), role_arn, session_name };
            Provider::new(
                WebIdentityTokenCredentialsProvider::builder()
                    .configure(&config)
                    .static_configuration(identity)
                    .build(),
            )
        }
        (None, None, Some(name)) => profile(&name, &config),
        _ => Provider::new(DefaultCredentialsChain::builder().configure(config).region(region.clone()).build().await),
    }
}

async fn assume(role: &AwsRole, source: Provider, http: SharedHttpClient, region: Region) -> Provider {
    let region = role.region.clone().map_or(region, Region::new);
    let sts =
        aws_config::defaults(BehaviorVersion::latest()).http_client(http).region(region).credentials_provider(source);
    let mut builder = AssumeRoleProvider::builder(&role.arn)
        .session_name(role.session_name.as_deref().unwrap_or(SESSION_NAME))
        .configure(&sts.load().await);
    if let Some(id) = &role.external_id {
        builder = builder.external_id(id);
    }
    Provider::new(builder.build().await)
}

fn explain(error: &CredentialsError) -> ClusterError {
    let causes = || std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| error.source());
    let cause = causes().last().unwrap_or(error).to_string();
    match error {
        // The chain's own message lists every source, a line for each.
        CredentialsError::CredentialsNotLoaded(_) => ClusterError::Denied(format!(
            "MSK IAM has no credentials ({}): {CURE}",
            quoted(cause.lines().next().unwrap_or_default())
        )),
        _ if causes().any(|cause| cause.is::<ConnectorError>()) => ClusterError::Unreachable(quoted(&cause)),
        _ => ClusterError::Denied(format!("AWS gave no credentials for MSK IAM: {}", quoted(&cause))),
    }
}
