//! Says what is happening, on standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Instant;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn step(what: impl Display) {
    // A closed terminal must not stop a run before it has cleaned up.
    let _ = writeln!(std::io::stderr(), "{:6.1}s  {what}", STARTED.elapsed().as_secs_f64());
}

pub fn error(error: &anyhow::Error) {
    // Many libraries repeat their cause in their own message.
    let mut said = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !said.contains(&cause) {
            said = format!("{said}: {cause}");
        }
    }
    let _ = writeln!(std::io::stderr(), "error: {said}");
}
