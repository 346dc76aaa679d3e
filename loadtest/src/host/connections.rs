//! Decides each connection of a command before it is made, by a seccomp filter that its children inherit.
//! This guards against mistaken settings, and is no sandbox. Linux has it from 5.7 on.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Address {
    Internet(SocketAddr),
    File(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Internet(address) => address.fmt(formatter),
            Self::File(path) => write!(formatter, "{path:?}"),
        }
    }
}

/// Whether a connection may be made. One that may not is refused, as if nothing listened there.
pub type Gate = Box<dyn FnMut(&Address) -> bool + Send>;

/// Where the system cannot ask the gate, every connection is made.
pub fn spawn(command: &mut Command, gate: Option<Gate>) -> io::Result<Child> {
    match gate {
        #[cfg(target_os = "linux")]
        Some(gate) => linux::spawn(command, gate),
        _ => command.spawn(),
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::fs::File;
    use std::net::IpAddr;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::FileExt;
    use std::{mem, thread};

    use nix::errno::Errno;
    use nix::libc;

    use super::*;

    pub fn spawn(command: &mut Command, gate: Gate) -> io::Result<Child> {
        // A filter binds the thread that sets it for good, so that thread does nothing else.
        let filtered = || (filter_this_thread(), command.spawn());
        let (questions, child) = thread::scope(|scope| scope.spawn(filtered).join())
            .map_err(|_| io::Error::other("the thread that starts it panicked"))?;
        if let Some(questions) = questions {
            thread::spawn(move || answer(&questions, gate));
        }
        child
    }

    fn filter_this_thread() -> Option<OwnedFd> {
        let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(
                libc::BPF_LD | libc::BPF_W | libc::BPF_ABS,
                mem::offset_of!(libc::seccomp_data, nr) as u32,
                0,
            ),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_connect as u32, 1),
            step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
            step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // Without the second, older kernels slow a filtered process down.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // This one does nothing here. Kernels that can ask but cannot then go on do not know it, and refuse the filter.
        let flags = flags | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
        let set = || {
            // SAFETY: the program outlives the call, which copies it.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
            })
        };
        // Only an administrator may filter a process that could still gain rights, as by `sudo`.
        let questions = set().or_else(|error| match error {
            Errno::EACCES => nix::sys::prctl::set_no_new_privs().and_then(|()| set()),
            _ => Err(error),
        });
        // SAFETY: the call made this descriptor, and nothing else has it.
        Some(unsafe { OwnedFd::from_raw_fd(questions.ok()? as i32) })
    }

    /// Returns when the last filtered process has ended.
    fn answer(questions: &OwnedFd, mut gate: Gate) {
        let fd = questions.as_raw_fd();
        loop {
            let mut ready = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            // SAFETY: each call gets the structure that it is defined for. Zeroes are valid in a question.
            let question = unsafe {
                if libc::poll(&raw mut ready, 1, -1) > 0 && ready.revents & libc::POLLIN == 0 {
                    return;
                }
                let mut question: libc::seccomp_notif = mem::zeroed();
                // A signal may have taken the question back.
                if ready.revents == 0
                    || libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut question) < 0
                {
                    continue;
                }
                question
            };
            let (error, flags) = match destination(&question).is_none_or(|address| gate(&address)) {
                true => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                false => (-libc::ECONNREFUSED, 0),
            };
            let mut reply = libc::seccomp_notif_resp { id: question.id, val: 0, error, flags };
            // SAFETY: it gets the structure that it is defined for.
            unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
        }
    }

    fn destination(question: &libc::seccomp_notif) -> Option<Address> {
        let [_, place, length, ..] = question.data.args;
        let mut bytes = vec![0; (length as libc::socklen_t as usize).min(size_of::<libc::sockaddr_un>())];
        File::open(format!("/proc/{}/mem", question.pid)).ok()?.read_exact_at(&mut bytes, place).ok()?;
        let (family, rest) = bytes.split_first_chunk()?;
        let host = match u16::from_ne_bytes(*family).into() {
            libc::AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?).to_canonical(),
            libc::AF_UNIX => {
                return Some(Address::File(OsStr::from_bytes(rest.split(|byte| *byte == 0).next()?).into()));
            }
            _ => return None,
        };
        Some(Address::Internet(SocketAddr::new(host, u16::from_be_bytes(*rest.first_chunk()?))))
    }
}
