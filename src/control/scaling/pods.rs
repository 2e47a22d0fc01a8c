//! Which broker a pod runs. The host that a broker advertises is proof; a number in the pod's name is only a guess.

use crate::model::{
    ids::BrokerId,
    snapshot::{Broker, Snapshot},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub ip: Option<String>,
    /// Its id has been given, and so holds against a host outside Kubernetes that merely looks like a pod's name.
    pub has_given_id: bool,
}

#[derive(Debug, PartialEq)]
pub enum Match {
    Proven,
    /// With the cause.
    Disproven(String),
    /// The broker shows no host, or one that names no pod.
    Unknown,
}

fn workload_of(pod: &str) -> Option<&str> {
    pod.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok()).map(|(workload, _)| workload)
}

impl Pod {
    /// Absent when the host names no pod. A pod's is `POD.SERVICE.NAMESPACE.svc…`, or the start of that.
    fn is_at(&self, host: &str) -> Option<bool> {
        let labels: Vec<_> = host.split('.').collect();
        match labels[..] {
            _ if self.ip.as_deref() == Some(host) => Some(true),
            [pod, _, namespace, "svc", ..] => Some(pod == self.name && namespace == self.namespace),
            [pod] | [pod, _] if workload_of(pod).is_some() => Some(pod == self.name),
            [pod, _, namespace] if namespace == self.namespace => Some(pod == self.name),
            [pod, ..] if !self.has_given_id && workload_of(pod) == workload_of(&self.name) => Some(pod == self.name),
            _ => None,
        }
    }

    pub fn broker(&self, snapshot: &Snapshot) -> Option<BrokerId> {
        let is_here = |broker: &&Broker| broker.host.as_deref().is_some_and(|host| self.is_at(host) == Some(true));
        let mut found = snapshot.brokers.iter().filter(is_here);
        found.next().filter(|_| found.next().is_none()).map(|broker| broker.id)
    }

    pub fn runs(&self, id: BrokerId, snapshot: &Snapshot) -> Match {
        let (pod, host) = (&self.name, snapshot.broker(id).and_then(|broker| broker.host.as_deref()));
        match (self.broker(snapshot), host) {
            (Some(found), _) if found == id => Match::Proven,
            (Some(found), _) => Match::Disproven(format!("pod {pod} would be broker {id}, but runs broker {found}")),
            (None, Some(host)) if self.is_at(host) == Some(false) => {
                Match::Disproven(format!("pod {pod} would be broker {id}, but that broker runs on {host}"))
            }
            _ => Match::Unknown,
        }
    }

    /// The number that ends its name.
    pub fn ordinal(&self) -> Option<u32> {
        self.name.rsplit_once('-')?.1.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_names_this_pod_another_or_none() {
        let pod =
            Pod { namespace: "kafka".into(), name: "b-2".into(), ip: Some("10.0.0.7".into()), has_given_id: false };
        let cases: [(Option<bool>, &[&str]); 3] = [
            (Some(true), &["b-2", "b-2.b", "b-2.b.kafka.svc.cluster.local", "b-2.example.com", "10.0.0.7"]),
            (Some(false), &["a-2", "a-2.a-headless", "a-2.brokers.kafka.svc", "b-2.b.other.svc", "b-1.example.com"]),
            (None, &["10.0.0.8", "localhost", "broker-2.example.com", "ip-10-0-1-2.ec2.internal", "out-2.kafka.svc"]),
        ];
        for (verdict, hosts) in cases {
            hosts.iter().for_each(|host| assert_eq!(pod.is_at(host), verdict, "{host}"));
        }
        let given = Pod { has_given_id: true, ..pod };
        assert_eq!(
            ["b-1.example.com", "b-2.example.com", "b-1.b.kafka"].map(|host| given.is_at(host)),
            [None, None, Some(false)]
        );
    }
}
