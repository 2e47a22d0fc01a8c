//! The hosts that a policy may have the operator connect to. Every connection is checked, after its name is resolved.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use ipnet::IpNet;
use reqwest::{
    ClientBuilder, Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use serde::Deserialize;

/// Where EC2 serves instance metadata over IPv6, which unlike every other such address is not link-local.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum HostPattern {
    Any,
    Name(String),
    /// With its leading dot.
    Suffix(String),
    Network(IpNet),
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = normalized(text);
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        match (name.parse::<IpNet>().or_else(|_| name.parse::<IpAddr>().map(IpNet::from)), name.strip_prefix("*.")) {
            _ if name == "*" => Ok(Self::Any),
            (Ok(network), _) => Ok(Self::Network(network)),
            (_, Some(domain)) if is_name(domain) => Ok(Self::Suffix(format!(".{domain}"))),
            _ if is_name(&name) => Ok(Self::Name(name)),
            _ => Err(format!("{text:?} is not like kafka.example.com, *.example.com or 10.0.0.0/8; give no port")),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl HostPattern {
    fn matches(&self, host: &str, address: Option<IpAddr>) -> bool {
        match self {
            Self::Any => true,
            Self::Name(name) => host == name,
            Self::Suffix(suffix) => host.ends_with(suffix),
            Self::Network(network) => address.is_some_and(|address| network.contains(&address)),
        }
    }
}

fn normalized(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} has a link-local address, which the operator never connects to")]
    LinkLocal(String),
    #[error(
        "{0} is not allowed: name a Service of this namespace as NAME.NAMESPACE.svc, or have the host added to the \
         operator's allowedAddresses"
    )]
    NotListed(String),
    #[error(
        "{0} is no host of Amazon MSK in this region, so it gets no token of the operator's own identity: have it \
         added to the operator's cloudIdentityHosts, or set credentialsSecret"
    )]
    NotForIdentity(String),
}

/// The default allows every host, which is right for the command line: it acts for whoever runs it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Egress {
    pub refuses_link_local: bool,
    /// Absent when every host is allowed.
    pub hosts: Option<Vec<HostPattern>>,
    /// Allowed beside `hosts`.
    pub services: Option<OwnServices>,
    /// Set when the login is the operator's own. A host must then be among these too.
    pub identity_hosts: Option<Vec<HostPattern>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnServices {
    pub namespace: String,
    /// Those of type `ExternalName`, which may stand for any host.
    pub aliases: Vec<String>,
}

impl OwnServices {
    fn includes(&self, host: &str) -> bool {
        let host = host.strip_suffix(".cluster.local").unwrap_or(host);
        let service = host.strip_suffix(&format!(".{}.svc", self.namespace)).and_then(|rest| rest.rsplit('.').next());
        service.is_some_and(|service| !self.aliases.iter().any(|alias| alias == service))
    }
}

impl Egress {
    /// Without an address, a host passes only on its name.
    pub fn check(&self, host: &str, address: Option<IpAddr>) -> Result<(), Refusal> {
        let host = normalized(host);
        let address = address.or_else(|| host.parse().ok()).map(|address| address.to_canonical());
        let is_link_local = |address| match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local() || address == EC2_METADATA,
        };
        let is_in = |patterns: &Option<Vec<HostPattern>>| {
            patterns.as_ref().is_none_or(|patterns| patterns.iter().any(|it| it.matches(&host, address)))
        };
        if self.refuses_link_local && address.is_some_and(is_link_local) {
            Err(Refusal::LinkLocal(host))
        } else if !is_in(&self.hosts) && !self.services.as_ref().is_some_and(|own| own.includes(&host)) {
            Err(Refusal::NotListed(host))
        } else if !is_in(&self.identity_hosts) {
            Err(Refusal::NotForIdentity(host))
        } else {
            Ok(())
        }
    }

    /// Refuses a host that no address could make allowed.
    pub fn check_name(&self, host: &str) -> Result<(), Refusal> {
        let mut patterns = self.hosts.iter().chain(&self.identity_hosts).flatten();
        let is_open =
            patterns.any(|it| matches!(it, HostPattern::Network(_))) && normalized(host).parse::<IpAddr>().is_err();
        self.check(host, None).or_else(|refusal| if is_open { Ok(()) } else { Err(refusal) })
    }

    /// The host's addresses, if all are allowed. A [`Refusal`] comes as the error's cause.
    pub async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.check_name(host).map_err(io::Error::other)?;
        let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
        addresses.iter().try_for_each(|it| self.check(host, Some(it.ip()))).map_err(io::Error::other)?;
        Ok(addresses)
    }

    /// For a client that asks only this URL, and follows no redirect.
    pub fn confine(&self, client: ClientBuilder, url: &str) -> Result<ClientBuilder, Refusal> {
        let Some(host) = host_of(url) else { return Ok(client) };
        self.check_name(&host)?;
        // A proxy would resolve the name itself, and its address is what this host is judged by.
        let client = if self.check(&host, None).is_ok() { client } else { client.no_proxy() };
        Ok(client.dns_resolver(Resolver { egress: self.clone(), host }))
    }
}

pub fn host_of(url: &str) -> Option<String> {
    Url::parse(url.trim()).ok()?.host_str().map(normalized)
}

struct Resolver {
    egress: Egress,
    /// Any other name is that of the operator's own proxy.
    host: String,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = if normalized(name.as_str()) == self.host { self.egress.clone() } else { Egress::default() };
        Box::pin(async move { Ok(Box::new(egress.resolve(name.as_str(), 0).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(texts: &[&str]) -> Option<Vec<HostPattern>> {
        Some(texts.iter().map(|text| text.parse().unwrap()).collect())
    }

    #[test]
    fn a_link_local_address_is_refused_whatever_its_name_or_spelling() {
        let egress = Egress { refuses_link_local: true, hosts: patterns(&["*"]), ..Egress::default() };
        for address in ["169.254.7.7", "::ffff:169.254.7.7", "fe80::1", "fd00:ec2::254"] {
            let refusal = egress.check("metrics.example.com", address.parse().ok());
            assert_eq!(refusal, Err(Refusal::LinkLocal("metrics.example.com".into())), "{address}");
        }
        for url in ["http://169.254.7.7/", "http://2851997447/", "http://[fe80::1]:9090"] {
            assert!(matches!(egress.confine(ClientBuilder::new(), url), Err(Refusal::LinkLocal(_))), "{url}");
        }
        assert_eq!(egress.check("metrics.example.com", "10.0.0.1".parse().ok()), Ok(()));
        assert_eq!(Egress::default().check("169.254.7.7", None), Ok(()));
    }

    #[test]
    fn a_host_is_allowed_by_its_name_its_network_or_as_a_service_of_the_namespace() {
        let services = Some(OwnServices { namespace: "a".into(), aliases: vec!["alias".into()] });
        let egress =
            Egress { hosts: patterns(&["*.example.com", "one.test", "10.1.0.0/16"]), services, ..<_>::default() };
        let allows = |host, address: &str| egress.check(host, address.parse().ok()).is_ok();
        for host in ["K.Example.com.", "one.test", "10.1.2.3", "kafka.a.svc", "kafka-0.kafka.a.svc.cluster.local"] {
            assert!(allows(host, ""), "{host}");
        }
        for host in ["badexample.com", "a.one.test", "kafka.b.svc", "kafka.a.svc.test", "alias.a.svc", "kafka.a"] {
            assert!(!allows(host, "10.2.0.1") && allows(host, "10.1.0.1"), "{host}");
        }
        assert!(["kafka:9092", "http://kafka", "*kafka", ""].iter().all(|text| text.parse::<HostPattern>().is_err()));
    }

    #[tokio::test]
    async fn a_name_is_judged_by_what_it_resolves_to() {
        let within = |networks| Egress { hosts: patterns(networks), ..Egress::default() };
        assert!(within(&["127.0.0.0/8", "::1"]).resolve("localhost", 1).await.is_ok());
        let error = within(&["10.0.0.0/8"]).resolve("localhost", 1).await.unwrap_err();
        assert_eq!(error.downcast::<Refusal>().ok(), Some(Refusal::NotListed("localhost".into())));
    }
}
