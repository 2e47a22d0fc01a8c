//! MSK's IAM login. A fake broker takes the token, and one stand-in plays every AWS service that gives keys. A unit test
//! checks the signature.

use std::collections::HashMap;
use std::process::Command;

use axum::extract::Form;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use evenkeel_e2e::fake::{Cluster, Product};
use evenkeel_e2e::http::Server;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::product::SAMPLE_FOR;
use evenkeel_e2e::stage::{resource, secret};

const SECRET_KEY: &str = "not-a-real-key";
const POD_TOKEN: &str = "the-pods-own-token";
const ROLE: &str = "arn:aws:iam::111122223333:role/evenkeel";
const EXPIRES: &str = "2099-01-01T00:00:00Z";
/// The SHA-1 of the SSO session's name, `lab`, under which the AWS CLI keeps its token.
const SSO_CACHE: &str = "3953f9ddf975ab5097ee468d99555c5b441169bf";

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(keys_come_from_wherever_awss_own_tools_find_them)]
}

/// Each way gives an access key id that names it.
fn aws() -> Result<Server> {
    let given = |headers: &HeaderMap, name: &str, value: &str| match headers.get(name).is_some_and(|it| it == value) {
        true => Ok(()),
        false => Err(StatusCode::UNAUTHORIZED),
    };
    let keys = |id: &str| {
        Json(
            json!({"Code": "Success", "AccessKeyId": id, "SecretAccessKey": SECRET_KEY, "Token": "t", "Expiration": EXPIRES}),
        )
    };
    let pod = async move |headers: HeaderMap| given(&headers, "authorization", POD_TOKEN).map(|()| keys("POD"));
    let instance =
        async move |headers: HeaderMap| given(&headers, "x-aws-ec2-metadata-token", "session").map(|()| keys("NODE"));
    let sso = async move |headers: HeaderMap| {
        let keys = json!({"accessKeyId": "SSO", "secretAccessKey": SECRET_KEY, "expiration": 4_000_000_000_000_u64});
        given(&headers, "x-amz-sso_bearer_token", POD_TOKEN).map(|()| Json(json!({"roleCredentials": keys})))
    };
    let routes = Router::new()
        .route("/", post(sts))
        .route("/v1/credentials", get(pod))
        .route("/federation/credentials", get(sso))
        .route("/latest/api/token", put(async || ([("x-aws-ec2-metadata-token-ttl-seconds", "21600")], "session")))
        .route("/latest/meta-data/iam/security-credentials/", get(async || "node-role"))
        .route("/latest/meta-data/iam/security-credentials/node-role", get(instance));
    Server::start(routes)
}

async fn sts(headers: HeaderMap, Form(form): Form<HashMap<String, String>>) -> (StatusCode, String) {
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let signer =
        headers.get("authorization").and_then(|it| it.to_str().ok()?.split_once("Credential=")?.1.split('/').next());
    let id = match (field("RoleArn"), field("WebIdentityToken"), signer) {
        (ROLE, POD_TOKEN, _) => format!("IRSA-{}", field("RoleSessionName")),
        (ROLE, "", Some(signer)) => format!("ROLE-OF-{signer}{}", field("ExternalId")),
        _ => {
            let error = "<Error><Code>AccessDenied</Code><Message>not trusted</Message></Error>";
            return (StatusCode::FORBIDDEN, format!("<ErrorResponse>{error}</ErrorResponse>"));
        }
    };
    let action = field("Action");
    let keys = format!(
        "<Credentials><AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{SECRET_KEY}</SecretAccessKey>\
         <SessionToken>t</SessionToken><Expiration>{EXPIRES}</Expiration></Credentials>"
    );
    (StatusCode::OK, format!("<{action}Response><{action}Result>{keys}</{action}Result></{action}Response>"))
}

/// Every endpoint is the stand-in. So is the proxy, which would get a request for any other.
fn confined(lab: &Lab, aws: &str) -> Result<Command> {
    let mut command = evenkeel()?;
    command.current_dir(lab.path("")?).env_clear().env("HOME", lab.path("")?).env("PATH", "/usr/bin:/bin");
    command.envs([(SAMPLE_FOR, "0"), ("RUST_LOG", "trace"), ("NO_PROXY", "127.0.0.1")]);
    let endpoints = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL_SSO", "AWS_ENDPOINT_URL_SSO_OIDC"];
    command
        .envs(endpoints.into_iter().chain(["AWS_EC2_METADATA_SERVICE_ENDPOINT", "ALL_PROXY"]).map(|name| (name, aws)));
    Ok(command)
}

fn write_profiles(lab: &Lab) -> Result<()> {
    std::fs::create_dir_all(lab.path(".aws/sso/cache")?)?;
    lab.file(".aws/credentials", format!("[plain]\naws_access_key_id=PROFILE\naws_secret_access_key={SECRET_KEY}\n"))?;
    lab.file("keys.json", json!({"Version": 1, "AccessKeyId": "PROCESS", "SecretAccessKey": SECRET_KEY}).to_string())?;
    let token = json!({"accessToken": POD_TOKEN, "expiresAt": EXPIRES});
    lab.file(&format!(".aws/sso/cache/{SSO_CACHE}.json"), token.to_string())?;
    let config = format!(
        "[profile admin]\nrole_arn={ROLE}\nsource_profile=plain\n[profile process]\ncredential_process=cat keys.json\n\
         [profile sso]\nsso_session=lab\nsso_account_id=111122223333\nsso_role_name=admin\n\
         [sso-session lab]\nsso_region=eu-west-1\nsso_start_url=https://lab.invalid/start\n"
    );
    lab.file(".aws/config", config).map(drop)
}

fn keys_come_from_wherever_awss_own_tools_find_them(lab: &Lab) -> Result<()> {
    let (fake, server) = (Cluster::new(Product::KRaft, 1).start()?, aws()?);
    let url = format!("http://{}", server.address());
    write_profiles(lab)?;
    lab.file("token", POD_TOKEN)?;
    // Gives the access key id that signed, or else what was said.
    let log_in = |source: &[&str], environment: &[(&str, &str)]| -> Result<String> {
        fake.with(|cluster| cluster.login = None);
        let outcome = run(confined(lab, &url)?.envs(environment.iter().copied()).arg("snapshot").args(source))?;
        let said = outcome.stdout.clone() + &outcome.stderr;
        ensure!(!said.contains(SECRET_KEY) && !said.contains(POD_TOKEN), "a secret was shown: {said}");
        let Some(login) = fake.with(|cluster| cluster.login.clone()) else { return Ok(outcome.exits_with(1)?.stderr) };
        outcome.success()?;
        let token = login.strip_prefix("n,,\x01auth=Bearer ").context("it is no bearer token")?;
        let signed = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.trim_end_matches('\x01'))?)?;
        let query = signed.strip_prefix("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&");
        let id = query.and_then(|query| query.split_once("Credential=")?.1.split_once("%2F"));
        ensure!(!signed.contains(SECRET_KEY), "{signed}");
        Ok(id.with_context(|| format!("the token is {signed}"))?.0.to_owned())
    };
    let with_policy = |aws: Value, environment: &[(&str, &str)]| {
        let kafka = json!({"bootstrapServers": [fake.address(0)], "sasl": {"mechanism": "AWS_MSK_IAM", "aws": aws}});
        let keys = secret("aws", json!({"AWS_ACCESS_KEY_ID": "SECRET", "AWS_SECRET_ACCESS_KEY": SECRET_KEY}), false);
        lab.file(
            "policy.yaml",
            format!("{}\n---\n{keys}\n", resource("BalancePolicy", "msk", json!({"kafka": kafka}))),
        )?;
        log_in(&["--policy", "policy.yaml"], environment)
    };
    let keys = [("AWS_ACCESS_KEY_ID", "ENVIRONMENT"), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];
    let found = with_policy(json!({"region": "eu-west-1", "credentialsSecret": {"name": "aws"}}), &keys)?;
    ensure!(found == "SECRET", "{found}");

    let (pod_url, file) = (format!("{url}/v1/credentials"), "AWS_WEB_IDENTITY_TOKEN_FILE");
    let pod = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*pod_url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token")];
    for (environment, id) in [
        (&keys[..], "ENVIRONMENT"),
        (&[("AWS_PROFILE", "plain")], "PROFILE"),
        (&[("AWS_PROFILE", "admin")], "ROLE-OF-PROFILE"),
        (&[("AWS_PROFILE", "process")], "PROCESS"),
        (&[("AWS_PROFILE", "sso")], "SSO"),
        (&[("AWS_ROLE_ARN", ROLE), (file, "token")], "IRSA-evenkeel"),
        (&pod, "POD"),
        (&[], "NODE"),
    ] {
        let found = with_policy(json!({"region": "eu-west-1"}), environment)?;
        ensure!(found == id, "with {environment:?}: {found}");
    }
    // A way that is set up and fails must not fall back on the instance's role.
    for (environment, cause) in [
        (&[("AWS_ROLE_ARN", ROLE), (file, "keys.json")][..], "not trusted"),
        (&[("AWS_PROFILE", "misspelt")], "misspelt"),
        (&[("AWS_EC2_METADATA_DISABLED", "true")], "MSK IAM has no credentials"),
    ] {
        let said = with_policy(json!({"region": "eu-west-1"}), environment)?;
        ensure!(said.contains(cause), "with {environment:?}: {said}");
    }

    let role = format!("awsRoleArn=\"{ROLE}\"");
    for (options, id) in [
        ("awsProfileName=plain".to_owned(), "PROFILE"),
        (format!("{role} awsRoleExternalId=-1"), "ROLE-OF-ENVIRONMENT-1"),
        (format!("{role} awsRoleAccessKeyId=JAAS awsRoleSecretAccessKey={SECRET_KEY}"), "ROLE-OF-JAAS"),
    ] {
        let login = format!("sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=Module required {options};");
        lab.file("client.properties", format!("security.protocol=SASL_PLAINTEXT\n{login}"))?;
        let source = ["--bootstrap-server", &fake.address(0), "--command-config", "client.properties"];
        let found = log_in(&source, &[keys[0], keys[1], ("AWS_REGION", "eu-west-1")])?;
        ensure!(found == id, "with {options}: {found}");
    }
    Ok(())
}
