//! A TCP relay that can be cut, to take a server away from one client while it goes on running.

use std::net::SocketAddr;
use std::sync::Mutex;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::http::runtime;
use crate::{locked, ports};

pub struct Relay {
    address: SocketAddr,
    server: SocketAddr,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Result<Self> {
        let relay = Self { address: ports::free_address()?, server, task: Mutex::new(None) };
        relay.mend()?;
        Ok(relay)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the open connections and refuses new ones.
    pub fn cut(&self) {
        if let Some(task) = locked(&self.task).take() {
            task.abort();
            let _ = runtime().block_on(task);
        }
    }

    pub fn mend(&self) -> Result<()> {
        let mut task = locked(&self.task);
        if task.is_none() {
            let listener = runtime().block_on(TcpListener::bind(self.address))?;
            *task = Some(runtime().spawn(forward(listener, self.server)));
        }
        Ok(())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
    }
}

async fn forward(listener: TcpListener, server: SocketAddr) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut server = TcpStream::connect(server).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
