//! Calls to the API server: each has a deadline, and an error that says what was tried.

use std::{error::Error, fmt::Display, time::Duration};

use kube::{
    Api,
    api::{DynamicObject, ObjectMeta, Patch, PatchParams},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    api::names::{FINALIZER, MANAGER},
    engine::ports::StoreError,
};

const DEADLINE: Duration = Duration::from_secs(10);

pub type Objects = Api<DynamicObject>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot {what}: {cause}")]
pub struct KubeError {
    what: String,
    cause: String,
    /// The HTTP status, when the API server answered.
    pub(super) code: Option<u16>,
}

impl KubeError {
    pub(super) fn new(what: impl Display, cause: impl Display) -> Self {
        Self { what: what.to_string(), cause: cause.to_string(), code: None }
    }

    pub(super) fn conflict(what: impl Display) -> Self {
        Self { code: Some(409), ..Self::new(what, "it has changed since it was read") }
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    pub(super) fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

impl From<KubeError> for StoreError {
    fn from(error: KubeError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub async fn call<T>(what: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<T, KubeError> {
    call_within(DEADLINE, what, request).await
}

pub async fn call_within<T>(
    deadline: Duration,
    what: impl Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, KubeError> {
    // Boxed, since the client's futures are large and each policy's task would keep room for all of them.
    match tokio::time::timeout(deadline, Box::pin(request)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => {
            Err(KubeError { code: Some(status.code), ..KubeError::new(what, &status.message) })
        }
        Ok(Err(error)) => {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            Err(KubeError::new(what, causes.last().unwrap_or(&error)))
        }
        Err(_) => Err(KubeError::new(what, format_args!("the API server did not answer within {deadline:?}"))),
    }
}

/// For calls whose object may have gone meanwhile.
pub fn unless_gone<T>(result: Result<T, KubeError>) -> Result<Option<T>, KubeError> {
    match result {
        Err(error) if error.code == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

pub fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

/// Replaces the whole status, unless the object has gone. It fails on a later object of the same name.
pub async fn write_status(
    api: &Objects,
    object: &ObjectMeta,
    status: &impl Serialize,
) -> Result<Option<DynamicObject>, KubeError> {
    let name = object.name.as_deref().unwrap_or_default();
    let what = format!("write the status of {name}");
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(|error| KubeError::new(&what, error))?);
    unless_gone(call(what, api.patch_status(name, &as_manager(), &patch)).await)
}

pub fn has_finalizer(object: &ObjectMeta) -> bool {
    object.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
}

/// Adds or removes our finalizer, and leaves others' alone. Says whether the object was there.
pub async fn set_finalizer(api: &Objects, name: &str, wanted: bool) -> Result<bool, KubeError> {
    let what = format!("change the finalizers of {name}");
    let mut tries_left = 3;
    loop {
        let Some(object) = call(&what, api.get_metadata_opt(name)).await? else { return Ok(false) };
        if has_finalizer(&object.metadata) == wanted {
            return Ok(true);
        }
        let others =
            object.metadata.finalizers.iter().flatten().map(String::as_str).filter(|&other| other != FINALIZER);
        let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
        let patch =
            json!({"metadata": {"resourceVersion": object.metadata.resource_version, "finalizers": finalizers}});
        match unless_gone(call(&what, api.patch_metadata(name, &as_manager(), &Patch::Merge(patch))).await) {
            Err(error) if error.is_conflict() && tries_left > 0 => tries_left -= 1,
            result => return result.map(|patched| patched.is_some()),
        }
    }
}
