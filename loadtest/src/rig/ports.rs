//! Ports for servers that open them later, or close them for a while.
//!
//! They lie below the range of outgoing ports, so no connection takes one meanwhile. Each stampede process claims a
//! block of them by listening on its first, so no other run on this machine does either.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

const FIRST: u16 = 15_000;
const BLOCKS: u16 = 48;
/// Three for each of an audit's instances, of which there may be 100.
const BLOCK: u16 = 350;

fn listen(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}

/// Each call gives the next one of the block that is not in use.
pub fn free_port() -> Result<u16> {
    static CLAIM: LazyLock<Option<(u16, TcpListener)>> = LazyLock::new(|| {
        let start = rand::random_range(0..BLOCKS);
        let mut firsts = (0..BLOCKS).map(|block| FIRST + (start + block) % BLOCKS * BLOCK);
        firsts.find_map(|first| Some((first, listen(first)?)))
    });
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let (first, _) =
        CLAIM.as_ref().context("no port is free: at most 48 runs can go at once on one machine")?;
    let next = || first + (TURN.fetch_add(1, Ordering::Relaxed) % usize::from(BLOCK)) as u16;
    let mut ports = std::iter::repeat_with(next).take(BLOCK.into());
    ports.find(|port| listen(*port).is_some()).context("no port is free")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_port_is_given_twice_before_it_is_opened_and_all_are_of_a_claimed_block() {
        let ports: BTreeSet<u16> = (0..300).map(|_| free_port().unwrap()).collect();
        let blocks: BTreeSet<u16> = ports.iter().map(|port| port - (port - FIRST) % BLOCK).collect();
        assert_eq!((ports.len(), blocks.len()), (300, 1));
        assert!(blocks.into_iter().all(|first| listen(first).is_none()));
    }
}
