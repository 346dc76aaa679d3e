//! A thread that runs its tasks and watches their sockets by itself.
//!
//! Threads that share their tasks wake each other for every few bytes, which costs more than carrying those.

use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it ends its tasks.
pub struct EventLoop {
    pub handle: Handle,
    _stops: DropGuard,
}

impl EventLoop {
    pub fn start(name: &str) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let (made, handle) = std::sync::mpsc::channel();
        // Made on its own thread, because a runtime cannot be dropped within another if the thread fails to start.
        thread::Builder::new().name(name.into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = made.send(Ok(runtime.handle().clone()));
                    runtime.block_on(stopped);
                }
                Err(error) => drop(made.send(Err(error))),
            }
        })?;
        Ok(Self { handle: handle.recv().map_err(io::Error::other)??, _stops: stop.drop_guard() })
    }
}
