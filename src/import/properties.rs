//! The `client.properties` that Kafka's own tools take with `--command-config`. No message quotes a value that could
//! be a secret.

mod syntax;
#[cfg(test)]
mod tests;

use std::{fs::File, io::Read, path::Path};

use reqwest::Url;

use self::syntax::{Jaas, Properties};
use super::{InputError, text};
use crate::model::connection::{
    AwsCredentials, AwsKeys, AwsRole, Identity, KafkaConnection, Kerberos, Keytab, Login, MskIam, OAuth, OAuthClient,
    Sasl, Secret, Store, Tls, TokenFrom, Trust, check_extension,
};

const JAAS: &str = "sasl.jaas.config";

/// The bootstrap servers are those of the file, which may name none. Keys that do not concern connecting are ignored.
pub fn read(path: &Path) -> Result<KafkaConnection, InputError> {
    connection(&Properties::parse(&text::read(path, text::SMALL)?)?)
}

fn connection(file: &Properties) -> Result<KafkaConnection, InputError> {
    const PROTOCOL: &str = "security.protocol";
    let (with_sasl, with_tls) = match file.get(PROTOCOL)?.unwrap_or("PLAINTEXT").to_uppercase().as_str() {
        "PLAINTEXT" => (false, false),
        "SSL" => (false, true),
        "SASL_PLAINTEXT" => (true, false),
        "SASL_SSL" => (true, true),
        _ => return Err(file.error(PROTOCOL, "must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
    };
    let servers = file.get("bootstrap.servers")?.unwrap_or_default().split(',').map(str::trim);
    Ok(KafkaConnection {
        bootstrap_servers: servers.filter(|server| !server.is_empty()).map(str::to_owned).collect(),
        tls: with_tls.then(|| tls(file)).transpose()?,
        sasl: with_sasl.then(|| sasl(file)).transpose()?,
        expected_cluster_id: None,
    })
}

fn tls(file: &Properties) -> Result<Tls, InputError> {
    const TRUST_STORE: &str = "ssl.truststore.location";
    let trust = match (file.get("ssl.truststore.certificates")?, file.get(TRUST_STORE)?) {
        (Some(pem), _) => Some(Trust::Pem(inline_pem(pem))),
        (None, Some(path)) => Some(store(file, TRUST_STORE, path, file.get("ssl.truststore.password")?)?),
        (None, None) => None,
    };
    Ok(Tls {
        trust,
        identity: identity(file)?,
        key_password: file.get("ssl.key.password")?.map(|password| Secret::new(password.to_owned())),
        skip_hostname_check: file.is_blank("ssl.endpoint.identification.algorithm"),
    })
}

fn identity(file: &Properties) -> Result<Option<Identity>, InputError> {
    const KEY_STORE: &str = "ssl.keystore.location";
    const KEY: &str = "ssl.keystore.key";
    if let Some(key) = file.get(KEY)? {
        let chain = file.get("ssl.keystore.certificate.chain")?;
        let chain = chain.ok_or_else(|| file.error(KEY, "needs ssl.keystore.certificate.chain beside it"))?;
        return Ok(Some(Identity::Pem { certificates: inline_pem(chain), key: inline_pem(key) }));
    }
    let Some(path) = file.get(KEY_STORE)? else { return Ok(None) };
    Ok(Some(match store(file, KEY_STORE, path, file.get("ssl.keystore.password")?)? {
        Trust::Pem(both) => Identity::Pem { certificates: both.clone(), key: both },
        Trust::Store(store) => Identity::Store(store),
    }))
}

/// The content decides the kind of store. Java opens PKCS12 under the type JKS too, so the stated type is often wrong.
fn store(file: &Properties, key: &str, path: &str, password: Option<&str>) -> Result<Trust, InputError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|store| store.take(text::SMALL.0 + 1).read_to_end(&mut bytes))
        .map_err(|error| file.error(key, format!("names {path}, which cannot be read: {error}")))?;
    if bytes.len() as u64 > text::SMALL.0 {
        return Err(file.error(key, format!("names {path}, which is larger than the limit of {}", text::SMALL)));
    }
    Ok(if String::from_utf8_lossy(&bytes).contains("-----BEGIN ") {
        Trust::Pem(Secret::new(bytes))
    } else {
        Trust::Store(Store {
            store: Secret::new(bytes),
            password: Secret::new(password.unwrap_or_default().to_owned()),
        })
    })
}

/// Continued lines lose their line breaks, which PEM needs around its markers.
fn inline_pem(value: &str) -> Secret<Vec<u8>> {
    let parts = value.split("-----").map(|part| match part.starts_with("BEGIN ") || part.starts_with("END ") {
        true => format!("-----{part}-----\n"),
        false => part.split_whitespace().map(|line| format!("{line}\n")).collect(),
    });
    Secret::new(parts.collect::<String>().into_bytes())
}

fn sasl(file: &Properties) -> Result<Sasl, InputError> {
    const MECHANISM: &str = "sasl.mechanism";
    const SUPPORTED: &str =
        "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM, or mutual TLS";
    let jaas = file.get(JAAS)?.map(Jaas::parse).transpose().map_err(|why| file.error(JAAS, why))?.unwrap_or_default();
    let login = || match (jaas.option("username"), jaas.option("password")) {
        (Some(username), Some(password)) => {
            Ok(Login { username: username.into(), password: Secret::new(password.into()) })
        }
        _ => Err(file.error(JAAS, "must give a username and a password")),
    };
    let handler = file.get("sasl.login.callback.handler.class")?.unwrap_or_default();
    match file.get(MECHANISM)?.map(str::to_uppercase).as_deref() {
        Some("PLAIN") => login().map(Sasl::Plain),
        Some("SCRAM-SHA-256" | "SCRAM-SHA-512") if jaas.option("tokenauth").is_some_and(|on| on == "true") => {
            Err(file
                .error(JAAS, "uses a delegation token, which Evenkeel does not support; give a user's own password"))
        }
        Some("SCRAM-SHA-256") => login().map(Sasl::ScramSha256),
        Some("SCRAM-SHA-512") => login().map(Sasl::ScramSha512),
        Some("AWS_MSK_IAM") => Ok(Sasl::MskIam(msk(&jaas))),
        Some("OAUTHBEARER") if handler.starts_with("software.amazon.msk.") => Ok(Sasl::MskIam(msk(&jaas))),
        Some("OAUTHBEARER") => oauth(file, &jaas).map(Sasl::OAuthBearer),
        None if jaas.option("username").is_some() => {
            Err(file.error(MECHANISM, format!("is not set, which means GSSAPI; {SUPPORTED}")))
        }
        Some("GSSAPI") | None => kerberos(file, &jaas).map(Sasl::Gssapi),
        Some(_) => Err(file.error(MECHANISM, format!("is not known; {SUPPORTED}"))),
    }
}

fn kerberos(file: &Properties, jaas: &Jaas) -> Result<Kerberos, InputError> {
    const SERVICE: &str = "sasl.kerberos.service.name";
    let service = file.get(SERVICE)?.or(jaas.option("serviceName"));
    let service = service
        .ok_or_else(|| file.error(SERVICE, "is needed for GSSAPI, the default sasl.mechanism; it is usually kafka"))?;
    if jaas.option("ticketCache").is_some() {
        return Err(file.error(JAAS, "has ticketCache, which Evenkeel does not read; name that cache in KRB5CCNAME"));
    }
    let uses_keytab = jaas.option("useKeyTab").is_some_and(|on| on.eq_ignore_ascii_case("true"));
    let option = |name| jaas.option(name).map(str::to_owned);
    Ok(Kerberos {
        service: service.to_owned(),
        principal: option("principal"),
        keytab: option("keyTab").filter(|_| uses_keytab).map(Keytab::File),
    })
}

/// As in MSK's own library, a profile comes before a role, and the role's keys serve only to assume it.
fn msk(jaas: &Jaas) -> MskIam {
    let option = |name| jaas.option(name).map(str::to_owned);
    if let Some(profile) = option("awsProfileName") {
        return MskIam { region: None, credentials: AwsCredentials::Profile(profile), role: None };
    }
    let role = option("awsRoleArn").map(|arn| AwsRole {
        arn,
        session_name: option("awsRoleSessionName"),
        external_id: option("awsRoleExternalId"),
        region: option("awsStsRegion"),
    });
    let secret = |name| option(name).filter(|_| role.is_some()).map(Secret::new);
    let credentials = match (secret("awsRoleAccessKeyId"), secret("awsRoleSecretAccessKey")) {
        (Some(access_key_id), Some(secret_access_key)) => AwsCredentials::Keys(AwsKeys {
            access_key_id,
            secret_access_key,
            session_token: secret("awsRoleSessionToken"),
        }),
        _ => AwsCredentials::Ambient,
    };
    MskIam { region: None, credentials, role }
}

const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";

fn oauth(file: &Properties, jaas: &Jaas) -> Result<OAuth, InputError> {
    let extensions = jaas.options_under("extension_").chain(jaas.options_under("oauth.sasl.extension."));
    let extensions = extensions.map(|(name, value)| check_extension(name, value).map(|()| (name.into(), value.into())));
    let extensions =
        extensions.collect::<Result<_, _>>().map_err(|why| file.error(JAAS, format!("is wrong: {why}")))?;
    let path = file.get(TOKEN_URL)?.filter(|url| url.starts_with("file:")).map(|url| {
        let path = Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
        path.ok_or_else(|| file.error(TOKEN_URL, "must name a file as in file:///path/to/token"))
    });
    let token = match (
        path.transpose()?.or(jaas.option("oauth.access.token.location").map(Into::into)),
        jaas.option("oauth.access.token"),
    ) {
        (Some(path), _) => TokenFrom::File(path),
        (None, Some(token)) => TokenFrom::Secret(Secret::new(token.to_owned())),
        (None, None) => TokenFrom::Server(oauth_client(file, jaas)?),
    };
    Ok(OAuth { token, extensions })
}

/// Kafka's names before and since 4.1, and those of Strimzi's OAuth library.
fn oauth_client(file: &Properties, jaas: &Jaas) -> Result<OAuthClient, InputError> {
    let find = |key: &str, options: &[&str]| -> Result<Option<String>, InputError> {
        Ok(file.get(key)?.or_else(|| options.iter().find_map(|option| jaas.option(option))).map(str::to_owned))
    };
    let require = |key, options: &[&str]| {
        let missing = || file.error(key, format!("is needed for OAUTHBEARER, or else {} in {JAAS}", options[0]));
        find(key, options)?.ok_or_else(missing)
    };
    let trust_option = |name| jaas.option(name).or_else(|| jaas.option(&format!("oauth.{name}")));
    let trust = trust_option("ssl.truststore.location");
    Ok(OAuthClient {
        token_url: require(TOKEN_URL, &["oauth.token.endpoint.uri"])?,
        client_id: require("sasl.oauthbearer.client.credentials.client.id", &["clientId", "oauth.client.id"])?,
        client_secret: Secret::new(require(
            "sasl.oauthbearer.client.credentials.client.secret",
            &["clientSecret", "oauth.client.secret"],
        )?),
        scope: find("sasl.oauthbearer.scope", &["scope", "oauth.scope"])?,
        audience: jaas.option("oauth.audience").map(str::to_owned),
        trust: trust.map(|path| store(file, JAAS, path, trust_option("ssl.truststore.password"))).transpose()?,
    })
}
