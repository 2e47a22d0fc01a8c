use super::*;
use crate::import::text::Text;

fn parsed(body: &str) -> Result<KafkaConnection, String> {
    let text = Text::sample(body);
    Properties::parse(&text).and_then(|file| connection(&file)).map_err(|error| error.to_string())
}

fn sasl_of(body: &str) -> Result<Sasl, String> {
    Ok(parsed(&format!("security.protocol=SASL_SSL\n{body}"))?.sasl.unwrap())
}

#[test]
fn a_scram_file_reads_as_java_reads_it() {
    let connection = parsed(
        r#"# prod \
        bootstrap.servers : a:9093, b\:9093
        ! also a comment
        security.protocol sasl_ssl
        sasl.mechanism=PLAIN
        sasl.mechanism = SCRAM-SHA-512
        ssl.endpoint.identification.algorithm=
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
            username = 'evenkeel' \
            password="a \\"b\\";=#\u00e9\\\\";"#,
    );
    let login = Login { username: "evenkeel".into(), password: Secret::new(r#"a "b";=#é\"#.into()) };
    let expected = KafkaConnection {
        bootstrap_servers: vec!["a:9093".into(), "b:9093".into()],
        tls: Some(Tls { skip_hostname_check: true, ..Tls::default() }),
        sasl: Some(Sasl::ScramSha512(login)),
        expected_cluster_id: None,
    };
    assert_eq!(connection, Ok(expected));
}

#[test]
fn oauth_reads_the_same_in_kafkas_and_strimzis_names() {
    let kafkas =
        "sasl.oauthbearer.token.endpoint.url=https://id/t\nsasl.jaas.config=M required clientId=a clientSecret=b;";
    let strimzis = r#"sasl.jaas.config=M required oauth.client.id="a" oauth.client.secret="b" oauth.token.endpoint.uri="https://id/t";"#;
    let [kafkas, strimzis] = [kafkas, strimzis].map(|lines| sasl_of(&format!("sasl.mechanism=OAUTHBEARER\n{lines}")));
    assert!(
        matches!(&kafkas, Ok(Sasl::OAuthBearer(OAuth { token: TokenFrom::Server(client), .. })) if client.client_secret.expose() == "b")
    );
    assert_eq!(kafkas, strimzis);
}

#[test]
fn both_of_msks_mechanisms_mean_iam() {
    let handler = "sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    for lines in ["sasl.mechanism=AWS_MSK_IAM".to_owned(), format!("sasl.mechanism=OAUTHBEARER\n{handler}")] {
        assert!(matches!(sasl_of(&lines), Ok(Sasl::MskIam(_))), "{lines}");
    }
}

#[test]
fn inline_pem_gets_its_line_breaks_back() {
    let body = "security.protocol=SSL\nssl.truststore.certificates=-----BEGIN CERTIFICATE----- \\\n QUJD \\\n REVG\\\n-----END CERTIFICATE-----";
    let pem = b"-----BEGIN CERTIFICATE-----\nQUJD\nREVG\n-----END CERTIFICATE-----\n".to_vec();
    assert_eq!(parsed(body).unwrap().tls.unwrap().trust, Some(Trust::Pem(Secret::new(pem))));
}

#[test]
fn what_cannot_work_is_refused_with_its_line_and_without_its_secret() {
    for (lines, expected) in [
        ("", "sasl.kerberos.service.name is needed"),
        ("sasl.jaas.config=M required username=a password=hunter2;", "sasl.mechanism is not set"),
        ("sasl.mechanism=OAUTHBEARER\nsasl.jaas.config=M required extension_auth=hunter2;", "the extension \"auth\""),
        (
            "sasl.mechanism=PLAIN\nsasl.jaas.config=M required password=\"hunter2;",
            "line 3: sasl.jaas.config has a quote",
        ),
        ("sasl.mechanism=PLAIN\nsasl.jaas.config=M required hunter2;", "is not of the form"),
        ("sasl.mechanism=PLAIN\nsasl.jaas.config=M required password=hunter2;", "must give a username"),
        ("config.providers=env\nsasl.jaas.config=${env:hunter2}", "uses a config provider"),
        ("ssl.keystore.password=hunter2\\user", "line 2: has a \\u"),
        ("ssl.truststore.location=/no/such.p12", "names /no/such.p12, which cannot be read"),
    ] {
        let error = sasl_of(lines).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{lines}: {error}");
    }
}
