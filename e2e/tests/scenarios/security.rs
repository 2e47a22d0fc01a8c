//! TLS, SASL and ACLs on real brokers. The steps share one cluster, since starting it is most of the cost.

use std::cell::RefCell;
use std::fs;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use evenkeel_e2e::admin::{Throttles, round_robin};
use evenkeel_e2e::fake::{Cluster, Product};
use evenkeel_e2e::kdc::REALM;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::secured::Operation::{Alter, AlterConfigs, Describe, DescribeConfigs};
use evenkeel_e2e::secured::{On, Operation, PASSWORD, SecuredKafka, USER};
use evenkeel_e2e::stage::{check_at_rest, policy, resource, secret};

const WRONG_PASSWORD: &str = "not-the-pa55word";
const NEXT_PASSWORD: &str = "the-next-pa55word";
const TRUST: &str = "ssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n";

/// Exactly those of docs/kafka.md.
const TO_ACT: [(Operation, On); 4] =
    [(Alter, On::Cluster), (AlterConfigs, On::Cluster), (Describe, On::Topic("*")), (AlterConfigs, On::Topic("*"))];
const TO_LOOK: [(Operation, On); 4] = [
    (Describe, On::Cluster),
    (DescribeConfigs, On::Cluster),
    (Describe, On::Topic("*")),
    (DescribeConfigs, On::Topic("*")),
];
const FOR_GROUP_GATES: (Operation, On) = (Describe, On::Group("*"));
const FOR_THE_CANARY: (Operation, On) = (Operation::Write, On::Topic("canary"));

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(every_login_works_with_the_listed_acls_and_no_secret_leaks),
        scenario!(extensions_go_with_a_token_from_a_file_or_a_secret),
    ]
}

struct Session<'a> {
    lab: &'a Lab,
    secured: SecuredKafka,
    /// All that the product has printed or stored.
    said: RefCell<String>,
}

fn sasl(mechanism: &str, options: &str) -> String {
    format!(
        "security.protocol=SASL_SSL\n{TRUST}sasl.mechanism={mechanism}\nsasl.jaas.config=Module required \\\n {options};\n"
    )
}

fn login(mechanism: &str, user: &str, password: &str) -> String {
    sasl(mechanism, &format!("username=\"{user}\" password=\"{password}\""))
}

fn every_login_works_with_the_listed_acls_and_no_secret_leaks(lab: &Lab) -> Result<()> {
    let secured = SecuredKafka::start(lab, &[USER, "reader", "narrow", "nobody"])?;
    secured.allow(USER, &[&TO_ACT[..], &[FOR_GROUP_GATES, FOR_THE_CANARY]].concat())?;
    secured.allow("reader", &TO_LOOK)?;
    secured.allow(
        "narrow",
        &[TO_ACT[0], TO_ACT[1], (Describe, On::Topic("orders")), (AlterConfigs, On::Topic("orders"))],
    )?;
    let traffic = Traffic::start(&secured.kafka)?;
    for topic in ["orders", "payroll"] {
        secured.kafka.admin().create_topic(topic, &round_robin(2, 1, &[0, 1]), &[])?;
        traffic.fill(topic, [64 * KIB; 2])?;
    }
    secured.kafka.admin().create_topic("canary", &round_robin(1, 1, &[0]), &[])?;
    let _group = ConsumerGroup::start(&secured.kafka, "billing", &["orders"])?;

    let session = Session { lab, secured, said: RefCell::default() };
    session.every_way_in_works().context("logging in")?;
    session.what_java_takes_works().context("JKS, old certificates, Kerberos and token files")?;
    session.every_wrong_setting_is_named().context("wrong settings")?;
    session.a_missing_acl_is_named().context("missing ACLs")?;
    session.hidden_topics_keep_a_broker_from_being_drained().context("hidden topics")?;
    session.the_operator_outlives_its_logins().context("the operator")?;
    session.the_operator_logs_in_with_each_policys_own_keytab().context("Kerberos in the operator")?;
    session.nothing_secret_was_said()?;
    traffic.verify().map(drop)
}

impl Session<'_> {
    fn address(&self, listener: &str) -> Result<String> {
        Ok(self.secured.kafka.listener(0, listener)?.to_string())
    }

    fn oauth(&self, client: &str, secret: &str) -> String {
        let url = format!("sasl.oauthbearer.token.endpoint.url={}\n", self.secured.oauth.url());
        sasl("OAUTHBEARER", &format!("clientId=\"{client}\" clientSecret=\"{secret}\"")) + &url
    }

    fn run(&self, command: &[&str], address: &str, properties: &str, changes: Value) -> Result<Outcome> {
        self.lab.file("client.properties", properties)?;
        self.lab.file("policy.yaml", policy("prod", &self.secured.kafka, changes).to_string())?;
        let source =
            ["--policy", "policy.yaml", "--bootstrap-server", address, "--command-config", "client.properties"];
        let mut program = evenkeel()?;
        program.envs(self.secured.kdc.environment.clone());
        let outcome = run(program.current_dir(self.lab.path("")?).env("RUST_LOG", "trace").args(command).args(source))?;
        self.said.borrow_mut().extend([outcome.stdout.as_str(), &outcome.stderr]);
        Ok(outcome)
    }

    /// The canary makes `doctor` log in with librdkafka too.
    fn doctor(&self, address: &str, properties: &str) -> Result<Outcome> {
        self.run(
            &["doctor"],
            address,
            properties,
            json!({"gates": {"consumerLag": {"groups": ["^billing$"], "max": 1000}, "canary": {"topic": "canary"}}}),
        )
    }

    fn every_way_in_works(&self) -> Result<()> {
        let both = [fs::read(self.lab.path("client.key")?)?, fs::read(self.lab.path("client.pem")?)?].concat();
        self.lab.file("both.pem", both)?;
        let pem = format!("security.protocol=SSL\n{TRUST}ssl.keystore.type=PEM\nssl.keystore.location=both.pem\n");
        let pkcs12 = format!(
            "security.protocol=SSL\nssl.truststore.location=ca.p12\nssl.truststore.password=changeit\n\
             ssl.keystore.location=client.p12\nssl.keystore.password={PASSWORD}\n"
        );
        let (mtls, sasl) = (self.address("MTLS")?, self.address("SASL")?);
        // The group's first commit, and the ACLs, take a moment to arrive.
        wait_until("the first login works", || self.doctor(&mtls, &pem)?.success())?;
        for (address, properties) in [
            (&mtls, pkcs12),
            (&mtls.replace("127.0.0.1", "localhost"), pem + "ssl.endpoint.identification.algorithm=\n"),
            (&sasl, login("PLAIN", USER, PASSWORD)),
            (&sasl, login("SCRAM-SHA-256", USER, PASSWORD)),
            (&sasl, login("SCRAM-SHA-512", USER, PASSWORD)),
            (&sasl, self.oauth(USER, PASSWORD)),
        ] {
            let report = self.doctor(address, &properties)?.success().context(properties)?;
            ensure!(
                report.contains("group billing") && report.contains("Gate canary") && !report.contains("kafka-acls"),
                "{report}"
            );
        }
        Ok(())
    }

    fn what_java_takes_works(&self) -> Result<()> {
        let (old, mtls, address) = (self.address("OLD")?, self.address("MTLS")?, self.address("SASL")?);
        let jks = "security.protocol=SSL\nssl.truststore.location=ca.jks\nssl.keystore.location=old-client.jks\n\
                   ssl.keystore.password=changeit\nssl.key.password=of-the-key\n";
        // A certificate of version 1 has no alternative names.
        let unchecked = format!("{jks}ssl.endpoint.identification.algorithm=\n");
        self.lab.file(
            "both.pem",
            [fs::read(self.lab.path("encrypted.key")?)?, fs::read(self.lab.path("client.pem")?)?].concat(),
        )?;
        let encrypted =
            format!("security.protocol=SSL\n{TRUST}ssl.keystore.location=both.pem\nssl.key.password=of-the-key\n");
        let claims = json!({"sub": USER, "exp": jiff::Timestamp::now().as_second() + 600});
        let [head, body] = [json!({"alg": "none"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let token = self.lab.file("token", format!("{head}.{body}.\n"))?;
        let from_file = sasl("OAUTHBEARER", "extension_pool=\"a\"")
            + &format!("sasl.oauthbearer.token.endpoint.url=file:{}", token.display());
        let rc2 = "security.protocol=SSL\nssl.truststore.location=rc2.p12\nssl.truststore.password=changeit\n\
                   ssl.keystore.location=rc2.p12\nssl.keystore.password=changeit\n";
        for (address, properties) in
            [(&mtls, jks), (&mtls, rc2), (&old, &unchecked), (&mtls, &encrypted), (&address, &from_file)]
        {
            let report = self.doctor(address, properties)?.success().context(properties.to_owned())?;
            ensure!(report.contains("group billing"), "{report}");
        }
        let kerberos = |keytab: &str| {
            let options = format!("useKeyTab=true keyTab=\"{keytab}\" principal=\"{USER}@{REALM}\"");
            sasl("GSSAPI", &options) + "sasl.kerberos.service.name=kafka\n"
        };
        let report = self.doctor(&address, &kerberos("user.keytab"))?.success()?;
        ensure!(report.contains("group billing") && report.contains("Gate canary"), "{report}");

        for (address, properties, cause) in [
            (&address, kerberos("broker.keytab"), "the Kerberos login"),
            (&old, unchecked.replace("ca.jks", "other-ca.pem"), "the authority that signed"),
            (&old.replace("127.0.0.1", "localhost"), jks.to_owned(), "subject alternative names"),
        ] {
            let said = self.run(&["snapshot"], address, &properties, json!({}))?.exits_with(1)?.stderr;
            ensure!(said.contains(cause), "{said} does not say {cause:?}");
        }
        let said =
            self.run(&["snapshot"], &mtls, &jks.replace("of-the-key", "wrong"), json!({}))?.exits_with(2)?.stderr;
        ensure!(said.contains("ssl.key.password"), "{said}");
        Ok(())
    }

    fn every_wrong_setting_is_named(&self) -> Result<()> {
        let (mtls, sasl, plain) = (self.address("MTLS")?, self.address("SASL")?, self.address("PLAINTEXT")?);
        let (tls, good) = (format!("security.protocol=SSL\n{TRUST}"), login("PLAIN", USER, PASSWORD));
        for (address, properties, cause) in [
            (&sasl, login("PLAIN", USER, WRONG_PASSWORD), "check the user name and password"),
            (&sasl, login("SCRAM-SHA-512", USER, WRONG_PASSWORD), "check the user name and password"),
            (&sasl, self.oauth("expired", PASSWORD), "refused the OAUTHBEARER login"),
            (&sasl, good.replace("ca.pem", "other-ca.pem"), "the authority that signed"),
            (&sasl.replace("127.0.0.1", "localhost"), good.clone(), "subject alternative names"),
            (&sasl, tls.clone(), "may want a SASL login"),
            (&sasl, "security.protocol=PLAINTEXT".to_owned(), "TLS"),
            (&mtls, tls.clone(), "client certificate"),
            (&plain, tls, "may not use TLS"),
            (&plain, good.replace("SASL_SSL", "SASL_PLAINTEXT"), "does not use SASL"),
        ] {
            let said = self.run(&["snapshot"], address, &properties, json!({}))?.exits_with(1)?.stderr;
            ensure!(said.contains(address) && said.contains(cause), "{said} does not name {address} and {cause:?}");
        }
        let said = self.run(&["snapshot"], &sasl, &self.oauth(USER, WRONG_PASSWORD), json!({}))?.exits_with(1)?.stderr;
        ensure!(said.contains(&self.secured.oauth.url()) && said.contains("invalid_client"), "{said}");
        let said = self
            .run(&["snapshot"], &sasl, &good, json!({"kafka": {"expectedClusterId": "staging"}}))?
            .exits_with(1)?
            .stderr;
        ensure!(said.contains(&format!("{}, not staging", self.secured.kafka.cluster_id()?)), "{said}");
        Ok(())
    }

    fn a_missing_acl_is_named(&self) -> Result<()> {
        let (sasl, reader) = (self.address("SASL")?, login("PLAIN", "reader", PASSWORD));
        let said =
            self.run(&["snapshot"], &sasl, &login("PLAIN", "nobody", PASSWORD), json!({}))?.exits_with(1)?.stderr;
        ensure!(said.contains("the ACL Describe on the cluster"), "{said}");
        self.run(&["plan"], &sasl, &reader, json!({}))?.success()?;
        let report = self.doctor(&sasl, &reader)?.exits_with(1)?.stdout;
        for cure in ["Alter --cluster", "AlterConfigs --cluster", "AlterConfigs --topic", "Describe on all groups"] {
            ensure!(report.split_whitespace().collect::<Vec<_>>().join(" ").contains(cure), "no {cure:?} in {report}");
        }
        Ok(())
    }

    fn hidden_topics_keep_a_broker_from_being_drained(&self) -> Result<()> {
        let (apply, drain) = (["apply", "--yes", "--state", "state.json"], json!({"brokers": {"drain": [1]}}));
        let outcome =
            self.run(&apply, &self.address("SASL")?, &login("PLAIN", "narrow", PASSWORD), drain)?.exits_with(1)?;
        ensure!((outcome.stdout + &outcome.stderr).contains("payroll"), "the hidden topic is not named");
        Ok(())
    }

    /// One policy acts with a Secret that is rotated. The other only looks, with tokens that keep running out.
    fn the_operator_outlives_its_logins(&self) -> Result<()> {
        let (namespace, kafka) = (self.lab.namespace()?, &self.secured.kafka);
        let secret = |name: &str, data: Value| namespace.apply(&secret(name, data, !name.ends_with("ca-cert")));
        let apply = |name: &str, sasl: Value, mut changes: Value| {
            let tls = json!({"caSecret": {"name": "cluster-ca-cert"}});
            changes["kafka"] = json!({"bootstrapServers": [self.address("SASL")?], "tls": tls, "sasl": sasl});
            namespace.apply(&policy(name, kafka, changes))
        };
        secret("cluster-ca-cert", json!({"ca.crt": fs::read_to_string(self.lab.path("ca.pem")?)?}))?;
        secret(USER, json!({"password": PASSWORD}))?;
        secret("oauth", json!({"clientSecret": PASSWORD}))?;
        let operator =
            Operator::start_as(&namespace, "lab", |command| _ = command.env("RUST_LOG", "evenkeel=trace,info"))?;
        let tokens_before = self.secured.oauth.issued().len();
        let oauth = json!({"tokenUrl": self.secured.oauth.url(), "clientId": USER, "clientSecret": {"name": "oauth"}});
        apply("looks", json!({"mechanism": "OAUTHBEARER", "oauth": oauth}), json!({"mode": "Observe"}))?;
        let scram = json!({"mechanism": "SCRAM-SHA-512", "passwordSecret": {"name": USER}});
        apply("acts", scram.clone(), json!({"suspend": true, "brokers": {"drain": [1]}}))?;
        namespace.wait_for(Kind::POLICY, "acts", "Ready", "True")?;

        self.secured.set_scram_password(NEXT_PASSWORD)?;
        namespace.wait_until_says(Kind::POLICY, "acts", "refused the SCRAM-SHA-512 login")?;
        self.said.borrow_mut().push_str(&namespace.kubectl(&["get", "balancepolicies", "-o", "json"])?.success()?);
        secret(USER, json!({"password": NEXT_PASSWORD}))?;
        namespace.wait_for(Kind::POLICY, "acts", "Ready", "True")?;
        // As Strimzi replaces its authority's key: broker 0 still shows a certificate of the old one.
        let [old, new] = ["ca.pem", "other-ca.pem"].map(|file| anyhow::Ok(fs::read_to_string(self.lab.path(file)?)?));
        secret("cluster-ca-cert", json!({"ca.crt": new?, "ca-2026-01-05T10-00-00Z.crt": old?}))?;
        self.secured.show_other_authority(self.lab, 1)?;
        namespace.patch(Kind::POLICY, "acts", json!({"spec": {"suspend": false}}))?;
        wait_until("broker 1 is drained, and a second token is in use", || {
            ensure!(kafka.admin().metadata()?.replicas_on(1) == 0, "it holds replicas");
            ensure!(self.secured.oauth.issued().len() >= tokens_before + 2, "the token has not been renewed");
            check_at_rest(kafka.admin(), &Throttles::new())
        })?;
        namespace.wait_for(Kind::POLICY, "looks", "Ready", "True")?;

        let stored = namespace.kubectl(&["get", "balancepolicies,rebalanceplans,events,configmaps", "-o", "json"])?;
        self.said.borrow_mut().extend([stored.success()?, operator.get("/metrics")?, operator.log()]);
        Ok(())
    }

    /// The second policy names the same principal, and must not get in on the first one's tickets.
    fn the_operator_logs_in_with_each_policys_own_keytab(&self) -> Result<()> {
        let namespace = self.lab.namespace()?;
        namespace.apply(&secret("ca", json!({"ca.crt": fs::read_to_string(self.lab.path("ca.pem")?)?}), false))?;
        let apply = |name: &str, keytab: &str| {
            let mut keys = secret(name, json!({}), true);
            keys["data"] = json!({"keytab": BASE64_STANDARD.encode(fs::read(self.lab.path(keytab)?)?)});
            namespace.apply(&keys)?;
            let kerberos = json!({"principal": format!("{USER}@{REALM}"), "keytabSecret": {"name": name}});
            let kafka = json!({
                "bootstrapServers": [self.address("SASL")?],
                "tls": {"caSecret": {"name": "ca"}},
                "sasl": {"mechanism": "GSSAPI", "kerberos": kerberos},
            });
            namespace.apply(&policy(name, &self.secured.kafka, json!({"mode": "Observe", "kafka": kafka})))
        };
        apply("ours", "user.keytab")?;
        let mut without_kdc = Operator::start_as(&namespace, "lab", |command| _ = command.env_remove("KRB5_CONFIG"))?;
        namespace.wait_until_says(Kind::POLICY, "ours", "krb5Conf")?;
        without_kdc.kill();

        let environment = self.secured.kdc.environment.clone();
        let operator = Operator::start_as(&namespace, "lab", |command| _ = command.envs(environment))?;
        namespace.wait_for(Kind::POLICY, "ours", "Ready", "True")?;
        apply("theirs", "broker.keytab")?;
        namespace.wait_until_says(Kind::POLICY, "theirs", "the Kerberos login")?;
        apply("theirs", "user.keytab")?;
        namespace.wait_for(Kind::POLICY, "theirs", "Ready", "True")?;
        self.said.borrow_mut().push_str(&operator.log());
        Ok(())
    }

    fn nothing_secret_was_said(&self) -> Result<()> {
        let key = fs::read_to_string(self.lab.path("client.key")?)?;
        let mut secrets = self.secured.oauth.issued();
        secrets.extend(key.lines().nth(3).map(str::to_owned));
        for password in [PASSWORD, WRONG_PASSWORD, NEXT_PASSWORD] {
            let as_numbers = format!("{:?}", password.as_bytes()).replace(['[', ']'], "");
            // The end of a password is plain ASCII, however its start is escaped.
            secrets.extend([password[4..].to_owned(), BASE64_STANDARD.encode(password), as_numbers]);
        }
        let said = self.said.borrow();
        match secrets.iter().find_map(|secret| said.lines().find(|line| line.contains(secret))) {
            Some(line) => bail!("a secret was shown: {line}"),
            None => Ok(()),
        }
    }
}

/// Kafka shows no extension that its own validator has not asked for, so a fake broker takes them.
fn extensions_go_with_a_token_from_a_file_or_a_secret(lab: &Lab) -> Result<()> {
    let fake = Cluster::new(Product::KRaft, 1).start()?;
    let check_login = |arguments: &[&str], token: &str| {
        lab.cli(&[&["snapshot", "--bootstrap-server", &fake.address(0)], arguments].concat())?.success()?;
        let login = fake.with(|cluster| cluster.login.clone()).unwrap_or_default();
        ensure!(login == format!("n,,\x01auth=Bearer {token}\x01logicalCluster=lkc-1\x01\x01"), "{login:?}");
        Ok(())
    };
    let url = format!("sasl.oauthbearer.token.endpoint.url=file://{}", lab.file("token", "first\r\n")?.display());
    let properties = sasl("OAUTHBEARER", "extension_logicalCluster='lkc-1'").replace("SASL_SSL", "SASL_PLAINTEXT");
    lab.file("client.properties", properties + &url)?;
    check_login(&["--command-config", "client.properties"], "first")?;

    let sasl =
        json!({"mechanism": "OAUTHBEARER", "tokenSecret": {"name": "it"}, "extensions": {"logicalCluster": "lkc-1"}});
    let policy =
        resource("BalancePolicy", "prod", json!({"kafka": {"bootstrapServers": [fake.address(0)], "sasl": sasl}}));
    lab.file("policy.yaml", format!("{policy}\n---\n{}\n", secret("it", json!({"token": "second"}), false)))?;
    check_login(&["--policy", "policy.yaml"], "second")
}
