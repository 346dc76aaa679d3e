//! Asks the person at the terminal, if there is one.

use std::io::{IsTerminal, Write, stderr, stdin};

use tokio::sync::oneshot;

use crate::model::plain;

/// Whether they said yes, or `None` in a script.
pub async fn ask(question: &str) -> Option<bool> {
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return None;
    }
    write!(stderr(), "\n{} [y/N] ", plain::lines(question)).ok()?;
    let (sender, answer) = oneshot::channel();
    // Not one of the runtime's threads, for which it would wait after Ctrl-C.
    std::thread::spawn(move || sender.send(stdin().lines().next()));
    let answer = answer.await.ok().flatten().and_then(Result::ok).unwrap_or_default();
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
