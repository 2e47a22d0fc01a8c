//! Runs the engine for every `BalancePolicy`, keeps its state in Kubernetes, and publishes what it does.
//!
//! The replicas of an install elect a leader. The leader's [`supervisor`] gives each policy a task of its own, which
//! reads all that it needs from the API server before each reconcile pass; watches only wake it.

mod access;
mod calls;
mod conditions;
mod context;
mod events;
mod hooks;
mod http;
mod lease;
mod liveness;
mod metrics;
mod namespaces;
mod notify;
mod policy;
pub mod store;
mod supervisor;

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use kube::{
    Client, Resource,
    api::{ApiResource, ListParams},
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

pub use self::{calls::KubeError, store::read_plan};
use self::{calls::call, context::Context, supervisor::Supervisor};
use crate::{
    api::{BalancePolicy, BrokerMaintenance, BrokerScaler, RebalancePlan},
    engine::ports::Claim,
};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Serve /healthz, /readyz and /metrics on this address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serve the policies of this namespace; may be repeated [default: all]
    #[arg(long = "namespace", short, value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Serve only the policies that match this label selector
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<String>,
    /// Keep Leases and journals here; installs that may reach one Kafka cluster must share it [default: the operator's own]
    #[arg(long, value_name = "NAME")]
    lease_namespace: Option<String>,
    /// A name that no other running replica has, such as the pod's; a restart under it need not wait for the Lease
    #[arg(long, value_name = "NAME", env = "EVENKEEL_IDENTITY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    identity: Option<String>,
    /// Watch nodes, for policies that set autoscaling.leavingNodes
    #[arg(long)]
    watch_nodes: bool,
    #[command(flatten)]
    access: access::AccessOptions,
    /// Fail /healthz when one reconcile pass has taken this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = crate::cli::duration)]
    stuck_after: Duration,
    /// How to write the log; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Json,
    Text,
}

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error("cannot find a Kubernetes cluster; run in one, or set KUBECONFIG: {0}")]
    NoCluster(Box<kube::Error>),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot wait for signals: {0}")]
    Signals(io::Error),
    #[error("the CRD of {0} is not installed; run `evenkeel crds | kubectl apply --server-side -f -`")]
    MissingCrd(String),
    #[error(transparent)]
    Refused(KubeError),
}

/// Runs until SIGTERM or Ctrl-C.
pub async fn run(options: Options) -> Result<(), OperatorError> {
    start_logging(options.log_format);
    let mut terminate = signal(SignalKind::terminate()).map_err(OperatorError::Signals)?;
    let client = Client::try_default().await.map_err(|error| OperatorError::NoCluster(error.into()))?;
    let listener =
        TcpListener::bind(options.listen).await.map_err(|error| OperatorError::Listen(options.listen, error))?;
    let context = Arc::new(Context::new(client, options));
    info!(version = env!("CARGO_PKG_VERSION"), identity = context.leader.holder(), "starting");
    tokio::spawn(http::serve(listener, context.clone()));

    let mut supervisor = Supervisor::new(context.clone());
    let result = tokio::select! {
        result = serve(&context, &mut supervisor) => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    info!("stopping; moves in flight stay throttled, and the next leader adopts them");
    supervisor.stop().await;
    context.leader.release().await;
    result
}

fn start_logging(format: LogFormat) {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,evenkeel=info,kube_client=off"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_ansi(false);
    match format {
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => logger.init(),
    }
}

/// Leads whenever no other replica does. It ends only with an error that waiting cannot fix.
async fn serve(context: &Context, supervisor: &mut Supervisor) -> Result<(), OperatorError> {
    check_resource::<BalancePolicy>(context, context.options.selector.as_deref()).await?;
    check_resource::<RebalancePlan>(context, None).await?;
    check_resource::<BrokerMaintenance>(context, None).await?;
    check_resource::<BrokerScaler>(context, None).await?;
    loop {
        contend_until(context, |claim| *claim == Claim::Held).await;
        info!("leading");
        tokio::select! {
            () = supervisor.run() => {}
            () = contend_until(context, |claim| *claim != Claim::Held) => warn!("another replica has taken over"),
        }
        let _turn = context.liveness.begin("the hand-over to another replica");
        supervisor.stop().await;
    }
}

async fn contend_until(context: &Context, is_wanted: impl Fn(&Claim) -> bool) {
    let mut last = None;
    loop {
        let _turn = context.liveness.begin("the renewal of the leader's Lease");
        let outcome = context.leader.attempt().await;
        context.is_ready.store(outcome.is_ok(), Ordering::Relaxed);
        match &outcome {
            Ok(claim) if is_wanted(claim) => return,
            _ if last.as_ref() == Some(&outcome) => {}
            Ok(Claim::HeldBy(leader)) => info!(leader, "standing by"),
            Ok(Claim::Held) => {}
            Err(error) => warn!(%error, "cannot reach the leader's Lease"),
        }
        sleep(if outcome == Ok(Claim::Held) { lease::RENEW_EVERY } else { RETRY_AFTER }).await;
        last = Some(outcome);
    }
}

/// Waits for the API server, and fails when it lacks the resource or lets us list it nowhere. A namespace that has
/// been deleted has taken our Role with it, and must not keep the others from being served.
async fn check_resource<K: Resource<DynamicType = ()>>(
    context: &Context,
    selector: Option<&str>,
) -> Result<(), OperatorError> {
    let resource = ApiResource::erase::<K>(&());
    let one = ListParams::default().labels(selector.unwrap_or_default()).limit(1);
    let mut refusal = None;
    for namespace in context.scopes() {
        let api = context.api_in(namespace, &resource);
        let what = format!("list {} in {}", resource.plural, namespace.unwrap_or("all namespaces"));
        refusal = loop {
            let Err(error) = call(&what, api.list_metadata(&one)).await else { return Ok(()) };
            match error.code {
                Some(404) => return Err(OperatorError::MissingCrd(resource.kind)),
                Some(400 | 401 | 403) => break Some(error),
                _ => warn!(%error, "waiting for the API server"),
            }
            sleep(2 * RETRY_AFTER).await;
        };
    }
    refusal.map_or(Ok(()), |error| Err(OperatorError::Refused(error)))
}
