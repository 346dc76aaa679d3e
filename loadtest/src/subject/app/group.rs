//! A shell command in a process group of its own. Nothing that it starts outlives it, even if we are killed.

use std::collections::VecDeque;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rand::distr::{Alphanumeric, SampleString};

use super::environment::Environment;
use crate::host::connections::{self, Gate};
use crate::host::members::{self, MARK, Member};
use crate::host::owner;
use crate::model::lock;

/// Leads the group, and kills it when its input closes, which our death does too.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
const KEPT_BYTES: usize = 32 << 10;
const SHOWN_LINES: usize = 20;
const ENDS_WITHIN: Duration = Duration::from_secs(5);
/// A send must never wait for the service.
const NICENESS: i32 = 5;

pub struct Group {
    /// Not waited for until the end, so that the group's number cannot become another's.
    watchdog: Child,
    shell: Mutex<Child>,
    /// A variable that the command's children inherit, by which those that leave the group are found.
    mark: String,
    output: Arc<Mutex<VecDeque<u8>>>,
}

impl Group {
    pub fn spawn(command: &str, environment: &Environment, gate: Option<Gate>) -> Result<Self> {
        let shell = |script: &str| {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script]);
            shell
        };
        let (mut reader, writer) = std::io::pipe()?;
        let mark = format!("{MARK}{}", Alphanumeric.sample_string(&mut rand::rng(), 12));
        let mut user = shell(command);
        environment.apply(&mut user);
        user.env(&mark, owner::this()).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
        unsafe {
            user.pre_exec(|| {
                nix::libc::nice(NICENESS);
                Ok(())
            });
        }
        let mut watchdog = shell(WATCHDOG);
        watchdog.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.spawn().context("cannot run /bin/sh")?;
        user.process_group(watchdog.id().try_into()?);
        let shell = connections::spawn(&mut user, gate).context("cannot run the command")?;

        let output = Arc::new(Mutex::new(VecDeque::new()));
        let kept = output.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                let mut kept = lock(&kept);
                kept.extend(&buffer[..read]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Ok(Self { watchdog, shell: Mutex::new(shell), mark, output })
    }

    /// How the command itself ended, if it has.
    pub fn exit(&self) -> Option<ExitStatus> {
        lock(&self.shell).try_wait().ok().flatten()
    }

    /// The living processes, where the system shows them.
    pub fn members(&self) -> Vec<Member> {
        members::of(self.id(), &self.mark)
    }

    pub fn signal(&self, signal: Signal) {
        // Listed first: a stray is known by its parent, which the signal may end.
        let strays = self.members().into_iter().filter(|member| member.group != self.id());
        let _ = killpg(self.id(), signal);
        if signal == Signal::SIGSTOP {
            // The watchdog stays awake. In a container, nothing would wake it after our death.
            let _ = kill(self.id(), Signal::SIGCONT);
        }
        for stray in strays {
            let _ = kill(stray.id, signal);
        }
    }

    /// The last lines that it printed. They may hold secrets.
    pub fn last_output(&self) -> String {
        let mut output = lock(&self.output);
        // A line that lost its start could show the end of a secret, which would not be recognised.
        let cut = usize::from(output.len() == KEPT_BYTES);
        let text = String::from_utf8_lossy(output.make_contiguous());
        let lines: Vec<&str> = text.lines().skip(cut).filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.watchdog.id().cast_signed())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let began = Instant::now();
        self.signal(Signal::SIGKILL);
        while !self.members().is_empty() && began.elapsed() < ENDS_WITHIN {
            self.signal(Signal::SIGKILL);
            std::thread::sleep(Duration::from_millis(2));
        }
        let mut shell = lock(&self.shell);
        let _ = shell.kill().and_then(|()| shell.wait());
        let _ = self.watchdog.wait();
    }
}
