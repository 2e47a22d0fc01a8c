//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;
use tracing::error;

use super::context::Context;

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let routes = Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(context);
    if let Err(error) = axum::serve(listener, routes).await {
        error!(%error, "the HTTP endpoints have stopped");
    }
}

async fn alive(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let Some(what) = context.liveness.stuck(context.options.stuck_after) else {
        return (StatusCode::OK, "ok\n".to_owned());
    };
    error!("{what} is stuck");
    (StatusCode::SERVICE_UNAVAILABLE, format!("{what} is stuck\n"))
}

/// A replica that stands by is ready too, or a rolling update would never end.
async fn ready(State(context): State<Arc<Context>>) -> impl IntoResponse {
    match context.is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the leader's Lease cannot be reached\n"),
    }
}

async fn metrics(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let text = context.board.render(context.leader.is_held()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
