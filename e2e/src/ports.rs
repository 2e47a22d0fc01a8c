//! Loopback ports that stay free between being chosen and being used, and while their server restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::locked;

const BLOCK_SIZE: u16 = 100;

/// Ports are taken in blocks. Listening on a block's first port tells other labs on this machine to keep out.
struct Block {
    _claim: TcpListener,
    unused: Range<u16>,
}

static BLOCKS: Mutex<Vec<Block>> = Mutex::new(Vec::new());

/// An address that nothing listens on, and that no lab will be given again while this process lives.
pub fn free_address() -> Result<SocketAddr> {
    let mut blocks = locked(&BLOCKS);
    loop {
        match blocks.last_mut().and_then(|block| block.unused.next()) {
            Some(port) if listen(port).is_some() => return Ok((Ipv4Addr::LOCALHOST, port).into()),
            Some(_) => {}
            None => blocks.push(claim_block()?),
        }
    }
}

fn claim_block() -> Result<Block> {
    let ephemeral = ephemeral_ports();
    (20_000..65_000)
        .step_by(BLOCK_SIZE.into())
        .filter(|first| first + BLOCK_SIZE <= *ephemeral.start() || first > ephemeral.end())
        .find_map(|first| Some(Block { _claim: listen(first)?, unused: first + 1..first + BLOCK_SIZE }))
        .with_context(|| format!("no block of ports from 20000 up is free outside the ephemeral range {ephemeral:?}"))
}

/// The kernel hands these to outgoing connections at any moment.
fn ephemeral_ports() -> RangeInclusive<u16> {
    let setting = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    match setting.split_whitespace().filter_map(|port| port.parse().ok()).collect::<Vec<_>>()[..] {
        [first, last] => first..=last,
        _ => 32_768..=u16::MAX,
    }
}

fn listen(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}
