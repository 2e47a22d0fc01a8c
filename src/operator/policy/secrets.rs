//! Reads a policy's Secrets. One that is to be sent anywhere needs a label, or whoever may write a policy could read it.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

use super::problem::Problem;
use crate::{
    api::{Secrets, names::CREDENTIALS_LABEL, policy::SecretNames},
    operator::calls::call,
};

pub struct Read {
    /// One that does not exist is left out, for the policy to name with the field that needs it.
    pub secrets: Secrets,
    /// About those that are left out for want of the label.
    pub unlabelled: Option<Problem>,
}

impl Read {
    pub fn whole(self) -> Result<Secrets, Problem> {
        self.unlabelled.map_or(Ok(self.secrets), Err)
    }
}

pub async fn read(client: &Client, namespace: &str, names: SecretNames) -> Result<Read, Problem> {
    let api = Api::<Secret>::namespaced(client.clone(), namespace);
    let (mut secrets, mut unlabelled) = (Secrets::new(), Vec::new());
    for name in names.all {
        let found = call(format!("read the Secret {name}"), api.get_opt(&name)).await;
        let Some(secret) = found.map_err(Problem::waiting_for_secret)? else { continue };
        if names.credentials.contains(&name) && secret.labels().get(CREDENTIALS_LABEL).is_none_or(|it| it != "true") {
            unlabelled.push(name);
        } else {
            secrets.insert(name, secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect());
        }
    }
    let message = format!(
        "a Secret is sent only with its owner's consent: run `kubectl label secret {} {CREDENTIALS_LABEL}=true \
         --namespace {namespace}`, or put that label in the template of whatever makes it",
        unlabelled.join(" ")
    );
    Ok(Read {
        secrets,
        unlabelled: (!unlabelled.is_empty()).then(|| Problem::not_allowed("SecretNotLabelled", message)),
    })
}
