//! The TCP sockets of some processes, as `/proc` shows them. Where there is none, they seem to have none.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use super::members::Member;

const LISTENING: &str = "0A";

pub struct Sockets {
    /// The ports on which they listen.
    pub ports: BTreeSet<u16>,
    /// What they have connected to, or are connecting to, other than each other.
    pub servers: BTreeSet<SocketAddr>,
    /// The ports at their own end of each connection.
    pub own_ports: BTreeSet<u16>,
}

pub fn of(members: &[Member]) -> Sockets {
    let descriptors =
        members.iter().flat_map(|member| fs::read_dir(format!("/proc/{}/fd", member.id))).flatten();
    let theirs: HashSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    read(|inode| theirs.contains(Path::new(&format!("socket:[{inode}]"))))
}

/// Those of every process.
pub fn all() -> Sockets {
    read(|_| true)
}

fn read(is_wanted: impl Fn(&str) -> bool) -> Sockets {
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let mut ports = BTreeSet::new();
    let mut connections = Vec::new();
    for line in tables.iter().flat_map(|table| table.lines()) {
        let fields: Vec<_> = line.split_whitespace().take(10).collect();
        let [_, local, peer, state, _, _, _, _, _, inode] = fields[..] else { continue };
        if !is_wanted(inode) {
            continue;
        }
        match address(local).zip(address(peer)) {
            Some((local, _)) if state == LISTENING => drop(ports.insert(local.port())),
            ends => connections.extend(ends),
        }
    }
    let is_inner = |local: &SocketAddr, peer: &SocketAddr| {
        ports.contains(&local.port()) || (peer.ip().is_loopback() && ports.contains(&peer.port()))
    };
    // A pair of sockets that wakes an event loop has both its ends here.
    let own: HashSet<_> = connections.iter().map(|(local, _)| local).collect();
    let outer = connections.iter().filter(|(local, peer)| !is_inner(local, peer) && !own.contains(peer));
    let servers = outer.map(|(_, peer)| *peer).collect();
    let own_ports = own.iter().map(|local| local.port()).collect();
    Sockets { ports, servers, own_ports }
}

/// Each four bytes of the host are written as a number in this machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let words = (0..host.len()).step_by(8).map(|at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok());
    let bytes: Vec<u8> = words.flatten().flat_map(u32::to_ne_bytes).collect();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(Ipv4Addr::from(four)),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}
