//! Blocking HTTP, and the one runtime behind it and behind any server that a scenario runs itself.

use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use reqwest::{Client, ClientBuilder, RequestBuilder};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::wait::seconds;

pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime starts"));
    &RUNTIME
}

/// Trusts no certificate until it is given one, and never goes through a proxy.
pub fn client_builder() -> ClientBuilder {
    #[expect(deprecated, reason = "ring is the provider that kube brings, and loopback needs no post-quantum keys")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().tls_certs_only([]).timeout(seconds(20))
}

pub fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| client_builder().pool_max_idle_per_host(0).build().expect("the settings are valid"));
    &CLIENT
}

/// The body of a successful answer.
pub fn send(request: RequestBuilder) -> Result<String> {
    runtime().block_on(async {
        let response = request.send().await?;
        let (url, status) = (response.url().clone(), response.status());
        let body = response.text().await?;
        ensure!(status.is_success(), "{url} answered {status}: {body}");
        Ok(body)
    })
}

pub fn get(url: &str) -> Result<String> {
    send(client().get(url))
}

/// A scenario's own HTTP server on loopback. It stops accepting when it is dropped.
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    pub fn start(routes: axum::Router) -> Result<Self> {
        let listener = runtime().block_on(TcpListener::bind(crate::ports::free_address()?))?;
        Ok(Self { address: listener.local_addr()?, task: runtime().spawn(axum::serve(listener, routes).into_future()) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
