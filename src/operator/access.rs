//! What the operator's options let the policies of one namespace reach.

use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt, api::ListParams};
use serde::Deserialize;

use super::calls::{KubeError, call};
use crate::{
    egress::{Egress, HostPattern, OwnServices},
    model::{
        connection::{AwsCredentials, KafkaConnection, MskIam, Sasl},
        prometheus::PrometheusConnection,
    },
};

#[derive(Debug, clap::Args)]
pub struct AccessOptions {
    /// What policies may reach beyond their namespace's Services, as in [{"hosts": ["*.example.com"], "namespaces": ["a"], "tenants": ["a"]}] [default: all]
    #[arg(long, value_name = "JSON", env = "EVENKEEL_ALLOWED_ADDRESSES", value_parser = entries)]
    allowed_addresses: Option<Entries>,
    /// Let the policies of this namespace use the operator's own cloud identity; may be repeated
    #[arg(long = "cloud-identity-namespace", value_name = "NAME", value_delimiter = ',')]
    cloud_identity_namespaces: Vec<String>,
    /// Also send the token of that identity to this host, which stands before Amazon MSK; may be repeated
    #[arg(long = "cloud-identity-host", value_name = "HOST", value_delimiter = ',')]
    cloud_identity_hosts: Vec<HostPattern>,
    #[arg(skip = std::env::var_os("KRB5_CONFIG").is_some())]
    has_krb5_config: bool,
}

#[derive(Clone, Debug, Deserialize)]
struct Entries(Vec<Entry>);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    hosts: Vec<HostPattern>,
    /// Absent means all.
    namespaces: Option<Vec<String>>,
    /// With these, the hosts are only a Prometheus, and are asked only as one of them.
    tenants: Option<Vec<String>>,
}

fn entries(json: &str) -> serde_json::Result<Entries> {
    serde_json::from_str(json)
}

pub struct Access<'a> {
    options: &'a AccessOptions,
    services: OwnServices,
}

impl AccessOptions {
    pub async fn of(&self, client: &kube::Client, namespace: &str) -> Result<Access<'_>, KubeError> {
        let mut services = OwnServices { namespace: namespace.to_owned(), aliases: Vec::new() };
        if self.allowed_addresses.is_some() {
            let api = Api::<Service>::namespaced(client.clone(), namespace);
            let listed = call("list the Services", api.list(&ListParams::default())).await?;
            let is_alias = |it: &&Service| it.spec.as_ref().is_some_and(|spec| spec.external_name.is_some());
            services.aliases = listed.iter().filter(is_alias).map(ResourceExt::name_any).collect();
        }
        Ok(Access { options: self, services })
    }
}

impl Access<'_> {
    /// For a request that is made as no tenant.
    pub fn egress(&self) -> Egress {
        self.as_tenants(&[])
    }

    /// A header can name a tenant too.
    pub fn to_prometheus(&self, prometheus: &PrometheusConnection) -> Egress {
        let names_tenant = |name: &str| ["x-scope-orgid", "thanos-tenant"].contains(&&*name.to_ascii_lowercase());
        let in_headers = prometheus.headers.iter().filter(|(name, _)| names_tenant(name)).map(|(_, it)| it.expose());
        self.as_tenants(&prometheus.tenant.iter().chain(in_headers).collect::<Vec<_>>())
    }

    fn as_tenants(&self, tenants: &[&String]) -> Egress {
        let applies = |entry: &&Entry| {
            let is_tenant =
                |allowed: &Vec<String>| !tenants.is_empty() && tenants.iter().all(|it| allowed.contains(it));
            entry.namespaces.as_ref().is_none_or(|names| names.contains(&self.services.namespace))
                && entry.tenants.as_ref().is_none_or(is_tenant)
        };
        let hosts = |all: &Entries| all.0.iter().filter(applies).flat_map(|entry| entry.hosts.clone()).collect();
        Egress {
            refuses_link_local: true,
            hosts: self.options.allowed_addresses.as_ref().map(hosts),
            services: Some(self.services.clone()),
            identity_hosts: None,
        }
    }

    /// With no settings, Kerberos would ask DNS for the KDC of any realm that a policy names, and connect to that.
    pub fn check_kerberos(&self, kafka: &KafkaConnection) -> Result<(), &'static str> {
        match matches!(kafka.sasl, Some(Sasl::Gssapi(_))) && !self.options.has_krb5_config {
            true => Err("spec.kafka.sasl.kerberos: the operator knows no KDC; have the chart's krb5Conf set"),
            false => Ok(()),
        }
    }

    /// Fails when the policy may not have the operator's own cloud identity. MSK's token names a region and no
    /// cluster, so whoever gets it has the role's rights on them all.
    pub fn to_kafka(&self, kafka: &KafkaConnection) -> Result<Egress, String> {
        let Some(Sasl::MskIam(iam @ MskIam { credentials: AwsCredentials::Ambient, .. })) = &kafka.sasl else {
            return Ok(self.egress());
        };
        let namespace = &self.services.namespace;
        if !self.options.cloud_identity_namespaces.contains(namespace) {
            return Err(format!(
                "spec.kafka.sasl.aws: set credentialsSecret, or run the operator with --cloud-identity-namespace \
                 {namespace} to let this namespace use the operator's own identity"
            ));
        }
        if !kafka.tls.as_ref().is_some_and(|tls| tls.trust.is_none() && !tls.skip_hostname_check) {
            return Err(
                "spec.kafka.tls: the operator's own identity goes only over TLS that is checked in full against \
                        the system's authorities; write `tls: {}`, or set credentialsSecret"
                    .into(),
            );
        }
        let region = iam.region_of(kafka.bootstrap_servers.first().map_or("", String::as_str)).unwrap_or_default();
        let of_msk = ["kafka", "kafka-serverless"].into_iter().flat_map(|service| {
            ["com", "com.cn"].map(|top| HostPattern::Suffix(format!(".{service}.{region}.amazonaws.{top}")))
        });
        let hosts = of_msk.chain(self.options.cloud_identity_hosts.iter().cloned());
        Ok(Egress { identity_hosts: Some(hosts.collect()), ..self.egress() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::connection::{Secret, Tls, Trust};

    fn options(allowed: Option<&str>) -> AccessOptions {
        AccessOptions {
            allowed_addresses: allowed.map(|json| entries(json).unwrap()),
            cloud_identity_namespaces: vec!["a".into()],
            cloud_identity_hosts: vec!["proxy.example.com".parse().unwrap()],
            has_krb5_config: false,
        }
    }

    fn access<'a>(options: &'a AccessOptions, namespace: &str) -> Access<'a> {
        Access { options, services: OwnServices { namespace: namespace.into(), aliases: Vec::new() } }
    }

    #[test]
    fn an_entry_holds_only_for_its_namespaces_and_tenants() {
        let options =
            options(Some(r#"[{"hosts": ["kafka"], "namespaces": ["a"]}, {"hosts": ["mimir"], "tenants": ["a"]}]"#));
        let reaches = |namespace, host| access(&options, namespace).egress().check(host, None).is_ok();
        assert_eq!([reaches("a", "kafka"), reaches("b", "kafka"), reaches("a", "mimir")], [true, false, false]);
        let asks = |tenant: Option<&str>, header: Option<&str>| {
            let headers = header.map(|value| ("X-Scope-OrgID".into(), Secret::new(value.into()))).into_iter().collect();
            let prometheus = PrometheusConnection { tenant: tenant.map(Into::into), headers, ..Default::default() };
            access(&options, "a").to_prometheus(&prometheus).check("mimir", None).is_ok()
        };
        assert!(asks(Some("a"), None) && asks(None, Some("a")));
        assert!(!asks(None, None) && !asks(Some("a|b"), None) && !asks(Some("a"), Some("b")));
    }

    #[test]
    fn the_operators_identity_goes_only_to_msk_and_over_checked_tls() {
        let options = options(None);
        let egress = |namespace, tls| {
            access(&options, namespace).to_kafka(&KafkaConnection {
                bootstrap_servers: vec!["b-1.prod.c2.kafka.eu-west-1.amazonaws.com:9098".into()],
                sasl: Some(Sasl::MskIam(MskIam { region: None, credentials: AwsCredentials::Ambient, role: None })),
                tls,
                expected_cluster_id: None,
            })
        };
        let own_ca = Tls { trust: Some(Trust::Pem(Secret::default())), ..Tls::default() };
        for tls in [None, Some(own_ca), Some(Tls { skip_hostname_check: true, ..Tls::default() })] {
            assert!(egress("a", tls).is_err());
        }
        assert!(egress("b", Some(Tls::default())).is_err());
        let reaches = |host| egress("a", Some(Tls::default())).unwrap().check(host, None).is_ok();
        assert!(reaches("b-2.prod.c2.kafka.eu-west-1.amazonaws.com") && reaches("proxy.example.com"));
        assert!(!reaches("b-2.prod.c2.kafka.us-east-1.amazonaws.com") && !reaches("x.elb.eu-west-1.amazonaws.com"));
        assert!(!reaches("kafka.a.svc"));
    }
}
