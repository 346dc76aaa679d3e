//! What the operating system allows a herd: descriptors, ports and the listen backlog.

use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::resource::{UsageWho, getrusage};
use rlimit::Resource;

use crate::model::error::bad_input;
use crate::model::units::count;

/// Descriptors and ports kept for the steady streams, the observers and the program itself.
pub const RESERVE: u64 = 500;

/// A limit of the system, and the command that raises it.
pub struct Limit {
    pub value: u64,
    pub remedy: String,
}

/// Many desktops start at 256 or 1,024. Child processes inherit the raised limit.
pub fn raise_descriptors() {
    // If this fails, the limit as it stands is checked against the herd.
    let Ok(limit) = rlimit::increase_nofile_limit(u64::MAX) else { return };
    // Linux doubles its table of descriptors as needed, and each time stops all threads that open one for some
    // milliseconds. Using a high number now, before there are threads, makes it large once.
    if let Ok(high) = fcntl(std::io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(limit.min(1 << 16) as i32 - 1)) {
        let _ = nix::unistd::close(high);
    }
}

/// Linux tries all the even ports before any odd one, so past 14,000 connections each takes forty times as long.
/// From 6.8 on, a socket that names a range has both kinds tried alike. The system's own range still bounds it.
pub fn use_any_port(socket: &impl AsRawFd) {
    const IP_LOCAL_PORT_RANGE: libc::c_int = 51;
    const ALL: u32 = (65_535 << 16) | 1;
    if cfg!(target_os = "linux") {
        let range = std::ptr::from_ref(&ALL).cast();
        let size = size_of::<u32>() as libc::socklen_t;
        // SAFETY: `range` points to `size` bytes. An older kernel refuses the option, which does no harm.
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, IP_LOCAL_PORT_RANGE, range, size) };
    }
}

pub fn descriptors(wanted: u64) -> Limit {
    let value = Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
    let remedy = if cfg!(target_os = "macos") {
        format!("sudo sysctl -w kern.maxfilesperproc={wanted} && ulimit -n {wanted}")
    } else {
        format!("sudo prlimit --nofile={wanted}:{wanted} --pid $$")
    };
    Limit { value, remedy }
}

/// The ports from which one address can be reached.
pub fn ports() -> Option<Limit> {
    let (range, remedy) = if cfg!(target_os = "macos") {
        let range = [sysctl("net.inet.ip.portrange.first"), sysctl("net.inet.ip.portrange.last")].concat();
        (range, "sudo sysctl -w net.inet.ip.portrange.first=10000")
    } else {
        (sysctl("net.ipv4.ip_local_port_range"), "sudo sysctl -w net.ipv4.ip_local_port_range='10000 65535'")
    };
    let [first, last] = range[..] else { return None };
    Some(Limit { value: last.abs_diff(first) + 1, remedy: remedy.into() })
}

pub fn backlog() -> Option<Limit> {
    let name = if cfg!(target_os = "macos") { "kern.ipc.somaxconn" } else { "net.core.somaxconn" };
    Some(Limit { value: *sysctl(name).first()?, remedy: format!("sudo sysctl -w {name}=4096") })
}

fn sysctl(name: &str) -> Vec<u64> {
    let text = if cfg!(target_os = "linux") {
        std::fs::read(format!("/proc/sys/{}", name.replace('.', "/")))
    } else {
        Command::new("sysctl").args(["-n", name]).output().map(|output| output.stdout)
    };
    String::from_utf8_lossy(&text.unwrap_or_default()).split_whitespace().flat_map(str::parse).collect()
}

/// How many connections a second this machine can open to itself, keep for `wait` and close, beside other work.
pub fn new_connections_a_second(wait: Duration) -> f64 {
    /// Both ends of this many take about half of a CPU.
    const FOR_EACH_CPU: f64 = 2000.0;
    let cpus = std::thread::available_parallelism().map_or(1, usize::from).max(super::cpus::allowed());
    // Those that have just been closed still have their ports.
    let open_at_once = descriptors(0).value.min(ports().map_or(u64::MAX, |ports| ports.value)) / 2;
    (open_at_once as f64 / wait.as_secs_f64()).min(FOR_EACH_CPU * cpus as f64)
}

/// Refuses a herd that could not all be connected at once to so many addresses.
pub fn check_herd(users: u32, addresses: usize) -> Result<()> {
    let refuse = |what: &str, wanted: u64, limit: Limit| {
        if wanted <= limit.value {
            return Ok(());
        }
        Err(bad_input(format!(
            "a herd of {} needs {}, and this system allows {}: lower --users, or run `{}`",
            count(users.into(), ""),
            count(wanted, what),
            count(limit.value, ""),
            limit.remedy
        )))
    };
    let wanted = u64::from(users) + RESERVE;
    refuse("open file", wanted, descriptors(wanted))?;
    let each = u64::from(users).div_ceil(addresses.max(1) as u64) + RESERVE;
    ports().map_or(Ok(()), |ports| refuse("local port", each, ports))
}

pub fn peak_rss_mb() -> Option<f64> {
    let unit = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };
    getrusage(UsageWho::RUSAGE_SELF).ok().map(|usage| (usage.max_rss() as f64 * unit / 1e5).round() / 10.0)
}
