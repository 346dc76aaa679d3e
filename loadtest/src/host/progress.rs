//! Says what is happening, on standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::model::plain;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// For work that is done so often that its steps would bury its results.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    IS_QUIET.store(true, Ordering::Relaxed);
    let done = work();
    IS_QUIET.store(false, Ordering::Relaxed);
    done
}

pub fn is_quiet() -> bool {
    IS_QUIET.load(Ordering::Relaxed)
}

pub fn step(what: impl Display) {
    if is_quiet() {
        return;
    }
    // The live view may lie below the cursor. It draws itself again under this line.
    let wipe = if can_draw() { "\x1b[J" } else { "" };
    let what = plain::lines(&what.to_string());
    let line = format!("{wipe}{:6.1}s  {what}\n", STARTED.elapsed().as_secs_f64());
    // A closed terminal must not stop a run before it has cleaned up.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Whether standard error is a terminal that can move its cursor.
pub fn can_draw() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

pub fn error(error: &anyhow::Error) {
    // Many libraries repeat their cause in their own message.
    let mut said = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !said.contains(&cause) {
            said = format!("{said}: {cause}");
        }
    }
    let _ = writeln!(std::io::stderr(), "error: {}", plain::lines(&said));
}
