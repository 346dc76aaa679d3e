//! A child process that cannot outlive its owner.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cpus::{self, Cpus};
use crate::model::lock;

const ENDS_WITHIN: Duration = Duration::from_secs(10);

pub struct Process {
    child: Mutex<Child>,
    last_signal: Signal,
}

/// Where a child runs, and how it is ended.
#[derive(Clone)]
pub struct Placement {
    pub cpus: Vec<usize>,
    pub niceness: i32,
    pub last_signal: Signal,
}

impl Placement {
    /// For what shares the generator's CPUs: a send must never wait for its victim.
    pub fn below_the_generator(cpus: &Cpus) -> Self {
        Self { cpus: cpus.shared(), niceness: 15, last_signal: Signal::SIGKILL }
    }
}

impl Process {
    /// Call this on a thread that outlives the child: Linux signals the child when that thread ends.
    pub fn spawn(mut command: Command, terms: Placement) -> Result<Self> {
        let last_signal = terms.last_signal;
        // A group of its own, so that Ctrl-C reaches the harness alone, which ends things in order.
        command.process_group(0).stdin(Stdio::null());
        // SAFETY: between fork and exec this makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                #[cfg(target_os = "linux")]
                nix::sys::prctl::set_pdeathsig(terms.last_signal)?;
                nix::libc::nice(terms.niceness);
                cpus::pin(&terms.cpus)
            });
        }
        let child =
            command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { child: Mutex::new(child), last_signal })
    }

    pub fn child(&self) -> MutexGuard<'_, Child> {
        lock(&self.child)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.child().try_wait(), Ok(None))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // Once it has been waited for, its number may be another's.
        ensure!(self.is_running(), "it was not running");
        Ok(kill(Pid::from_raw(self.child().id().try_into()?), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal(self.last_signal);
        let began = Instant::now();
        while self.is_running() && began.elapsed() < ENDS_WITHIN {
            std::thread::sleep(Duration::from_millis(2));
        }
        let mut child = self.child();
        let _ = child.kill().and_then(|()| child.wait());
    }
}

/// The end of what a child wrote to a file.
pub fn last_lines(output: &mut File, count: usize) -> Vec<String> {
    let (mut said, length) = (Vec::new(), output.metadata().map_or(0, |file| file.len()));
    let _ = output
        .seek(SeekFrom::Start(length.saturating_sub(1 << 16)))
        .and_then(|_| output.take(1 << 16).read_to_end(&mut said));
    let mut lines: Vec<String> = String::from_utf8_lossy(&said).lines().map(Into::into).collect();
    lines.split_off(lines.len().saturating_sub(count))
}
