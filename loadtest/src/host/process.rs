//! A program in a process group of its own. Nothing that it starts outlives it, even if we are killed.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::connections::{self, Gate};
use super::cpus::{self, Cpus};
use super::members::{self, Member};
use crate::model::lock;

/// Leads the group, and signals it when its input closes, which our death does too.
const WATCHDOG: &str = "trap '' HUP INT TERM QUIT; read -r _; kill -s \"$0\" 0";
const ENDS_WITHIN: Duration = Duration::from_secs(10);

pub struct Process {
    /// Not waited for until the end, so that the group's number cannot become another's.
    watchdog: Child,
    child: Mutex<Child>,
    /// `None` once it has been let go.
    last_signal: Option<Signal>,
    mark: Option<String>,
}

/// Where a program runs, and how it is ended.
#[derive(Clone)]
pub struct Placement {
    pub cpus: Vec<usize>,
    pub niceness: i32,
    pub last_signal: Signal,
    /// The name of a variable that it has been given, by which children that leave the group are found.
    pub mark: Option<String>,
}

impl Placement {
    pub const ANYWHERE: Self =
        Self { cpus: Vec::new(), niceness: 0, last_signal: Signal::SIGKILL, mark: None };

    /// For what shares the generator's CPUs: a send must never wait for its victim.
    pub fn below_the_generator(cpus: &Cpus) -> Self {
        Self { cpus: cpus.shared(), niceness: 15, ..Self::ANYWHERE }
    }
}

pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]);
    shell
}

impl Process {
    pub fn spawn(mut command: Command, placement: Placement, gate: Option<Gate>) -> Result<Self> {
        let Placement { cpus, niceness, last_signal, mark } = placement;
        // A group of its own, so that Ctrl-C reaches the harness alone, which ends things in order.
        let mut watchdog = shell(WATCHDOG);
        watchdog.arg(last_signal.as_str().trim_start_matches("SIG")).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.spawn().context("cannot run /bin/sh")?;
        command.process_group(watchdog.id().try_into()?).stdin(Stdio::null());
        // SAFETY: between fork and exec this makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                nix::libc::nice(niceness);
                cpus::pin(&cpus)
            });
        }
        let child = connections::spawn(&mut command, gate)
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { watchdog, child: Mutex::new(child), last_signal: Some(last_signal), mark })
    }

    pub fn child(&self) -> MutexGuard<'_, Child> {
        lock(&self.child)
    }

    /// How the program itself ended, if it has.
    pub fn exit(&self) -> Option<ExitStatus> {
        self.child().try_wait().ok().flatten()
    }

    /// The living processes of a marked program, where the system shows them.
    pub fn members(&self) -> Vec<Member> {
        self.mark.as_ref().map_or_else(Vec::new, |mark| members::of(self.group(), mark))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let was_running = self.exit().is_none();
        // Listed first: a stray is known by its parent, which the signal may end.
        let strays = self.members().into_iter().filter(|member| member.group != self.group());
        let _ = killpg(self.group(), signal);
        if signal == Signal::SIGSTOP {
            // The watchdog stays awake. In a container, nothing would wake it after our death.
            let _ = kill(self.group(), Signal::SIGCONT);
        }
        for stray in strays {
            let _ = kill(stray.id, signal);
        }
        ensure!(was_running, "it was not running");
        Ok(())
    }

    /// Lets whatever it has started live on.
    pub fn let_go(mut self) {
        self.last_signal = None;
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.watchdog.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let began = Instant::now();
        while let Some(signal) = self.last_signal.filter(|_| began.elapsed() < ENDS_WITHIN) {
            if self.signal(signal).is_err() && self.members().is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child().kill();
        let _ = self.child().wait();
        let _ = self.watchdog.kill().and_then(|()| self.watchdog.wait());
    }
}
