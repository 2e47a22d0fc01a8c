//! The right to write a policy gives no more than that. Every address here is a listener of the scenario's own.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::secret;

use super::{fake, policy_for};

/// A port that nobody is to connect to.
struct Untouched(TcpListener);

impl Untouched {
    fn on(host: &str) -> Result<Self> {
        let listener = TcpListener::bind((host, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    fn address(&self) -> Result<String> {
        Ok(self.0.local_addr()?.to_string())
    }

    fn check(&self) -> Result<()> {
        ensure!(self.0.accept().is_err(), "the operator has connected to {}", self.address()?);
        Ok(())
    }

    /// Applies the policy, and waits until it says why it does not connect.
    fn is_spared(&self, namespace: &Namespace, policy: &Value, words: &str) -> Result<Object> {
        namespace.apply(policy)?;
        wait_until("the policy says why not", || {
            self.check().map_err(evenkeel_e2e::wait::give_up)?;
            let found = namespace.get(Kind::POLICY, policy["metadata"]["name"].as_str().unwrap_or_default())?;
            found.check_mentions(words).map(|()| found)
        })
    }
}

pub fn a_secret_is_sent_only_once_it_has_the_label(lab: &Lab) -> Result<()> {
    let (namespace, kafka, theirs) = (lab.namespace()?, fake()?, Untouched::on("127.0.0.1")?);
    let (_operator, url) = (Operator::start(&namespace)?, format!("http://{}", theirs.address()?));
    namespace.apply(&secret("payroll", json!({"password": "pa55word", "username": "clerk", "url": url}), false))?;
    let command =
        format!("kubectl label secret payroll evenkeel.dev/credentials=true --namespace {}", namespace.name());
    let (sasl, named) = (
        json!({"mechanism": "PLAIN", "passwordSecret": {"name": "payroll"}}),
        json!({"name": "payroll", "key": "password"}),
    );
    for policy in [
        policy_for("login", &theirs.address()?, json!({"kafka": {"sasl": sasl}})),
        policy_for(
            "header",
            &kafka.address(0),
            json!({"prometheus": {"url": url, "headers": [{"name": "X", "valueSecret": named}]}}),
        ),
        policy_for("hook", &kafka.address(0), json!({"notifications": [{"urlSecret": {"name": "payroll"}}]})),
    ] {
        theirs.is_spared(&namespace, &policy, &command)?;
    }
    let as_authority =
        policy_for("keys", &theirs.address()?, json!({"kafka": {"tls": {"caSecret": {"name": "payroll"}}}}));
    let said = theirs.is_spared(&namespace, &as_authority, "has no key ca.crt")?.summary();
    ensure!(!said.contains("username"), "{said}");

    namespace.kubectl(&["delete", "balancepolicies", "--all"])?.success()?;
    namespace.kubectl(&command.split(' ').skip(1).collect::<Vec<_>>())?.success()?;
    namespace.apply(&policy_for("login", &kafka.address(0), json!({"kafka": {"sasl": sasl}})))?;
    namespace.wait_for(Kind::POLICY, "login", "Ready", "True")?;
    ensure!(kafka.with(|it| it.login.clone()).as_deref() == Some("\0clerk\0pa55word"));
    Ok(())
}

pub fn the_operators_identity_goes_to_no_host_of_a_policys_choice(lab: &Lab) -> Result<()> {
    let (namespace, theirs) = (lab.namespace()?, Untouched::on("127.0.0.1")?);
    let values = json!({"cloudIdentityNamespaces": [namespace.name()], "cloudIdentityHosts": ["*.kafka.example.com"]});
    let keys = [("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"), ("AWS_SECRET_ACCESS_KEY", "not-a-real-key")];
    let _operator = Operator::start_with(&namespace, "lab", values, |command| _ = command.envs(keys))?;
    let sasl = json!({"mechanism": "AWS_MSK_IAM", "aws": {"region": "eu-west-1"}});
    for (name, tls, words) in [
        ("plain", Value::Null, "CloudIdentityDenied: spec.kafka.tls"),
        ("unchecked", json!({"skipHostnameCheck": true}), "CloudIdentityDenied: spec.kafka.tls"),
        ("checked", json!({}), "cloudIdentityHosts"),
    ] {
        let policy = policy_for(name, &theirs.address()?, json!({"kafka": {"sasl": sasl, "tls": tls}}));
        theirs.is_spared(&namespace, &policy, words)?;
    }
    Ok(())
}

pub fn a_policy_reaches_only_the_addresses_that_are_allowed(lab: &Lab) -> Result<()> {
    let (namespace, kafka) = (lab.namespace()?, fake()?);
    let (theirs, mimir) = (Untouched::on("127.0.0.2")?, Untouched::on("127.0.0.3")?);
    let allowed = json!([
        {"hosts": ["127.0.0.1"]},
        {"hosts": ["127.0.0.2"], "namespaces": ["another"]},
        {"hosts": ["127.0.0.3"], "tenants": ["ours"]},
    ]);
    let _operator = Operator::start_with(&namespace, "lab", json!({"allowedAddresses": allowed}), |_| {})?;
    let (ours, url) = (kafka.address(0), format!("http://{}", theirs.address()?));
    namespace.apply(&secret("login", json!({"clientSecret": "x", "url": url}), true))?;
    let oauth = json!({"mechanism": "OAUTHBEARER", "oauth": {"tokenUrl": url, "clientId": "a", "clientSecret": {"name": "login"}}});
    let stalls = json!({"notifications": [{"urlSecret": {"name": "login"}}], "prometheus": {"url": url}});
    for (policy, words) in [
        (policy_for("kafka", &theirs.address()?, json!({})), "AddressNotAllowed: spec.kafka.bootstrapServers"),
        (policy_for("token", &ours, json!({"kafka": {"sasl": oauth}})), "AddressNotAllowed: spec.kafka.sasl.oauth"),
        (policy_for("metrics", &ours, json!({"prometheus": {"url": url}})), "AddressNotAllowed: spec.prometheus.url"),
        (policy_for("hook", &ours, stalls), "a message was not delivered: its host"),
    ] {
        theirs.is_spared(&namespace, &policy, words)?;
    }
    let as_tenant = |tenant: &str| {
        let prometheus = json!({"url": format!("http://{}", mimir.address()?), "tenant": tenant});
        anyhow::Ok(policy_for("tenant", &ours, json!({"prometheus": prometheus})))
    };
    mimir.is_spared(&namespace, &as_tenant("theirs")?, "AddressNotAllowed")?;
    namespace.apply(&as_tenant("ours")?)?;
    wait_until("it asks as its own tenant", || Ok(mimir.0.accept()?))?;
    theirs.check()
}

pub fn a_service_that_stands_for_another_host_is_not_the_namespaces_own(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    let _operator = Operator::start_with(&namespace, "lab", json!({"allowedAddresses": []}), |_| {})?;
    let alias = json!({"type": "ExternalName", "externalName": "localhost"});
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "alias"}, "spec": alias}))?;
    namespace.apply(&policy_for("alias", &format!("alias.{}.svc:9092", namespace.name()), json!({})))?;
    namespace.wait_until_says(Kind::POLICY, "alias", "AddressNotAllowed").map(drop)
}

pub fn the_command_line_goes_through_a_proxy_unless_told_not_to(lab: &Lab) -> Result<()> {
    let (namespace, proxy) = (lab.namespace()?, TcpListener::bind("127.0.0.1:0")?);
    let (url, server) = (format!("http://{}", proxy.local_addr()?), namespace.kubernetes().address());
    let (tell, asked) = mpsc::channel();
    // It serves one client, and leads only to the lab's API server.
    thread::spawn(move || -> Result<()> {
        let (mut client, mut server) = (proxy.accept()?.0, TcpStream::connect(server)?);
        let head: Vec<_> =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        tell.send(head)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || copy(&mut from, &mut to));
        Ok(copy(&mut server, &mut client).map(drop)?)
    });
    namespace.apply(&policy_for("prod", "kafka.invalid:9092", json!({})))?;
    let status = |no_proxy: &str| {
        let mut command = evenkeel()?;
        command.env("KUBECONFIG", namespace.kubeconfig()?).env("HTTPS_PROXY", &url).env_remove("no_proxy");
        let shown = run(command.env("NO_PROXY", no_proxy).arg("status"))?.success()?;
        ensure!(shown.contains("prod"), "{shown}");
        Ok(())
    };
    status("127.0.0.1")?;
    ensure!(asked.try_recv().is_err(), "NO_PROXY was ignored");
    status("example.com")?;
    ensure!(asked.try_recv()?[0].starts_with(&format!("CONNECT {server} ")));
    Ok(())
}
