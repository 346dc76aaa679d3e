//! The warnings that a test's own thread has logged.

use std::cell::RefCell;
use std::io;
use std::sync::Once;

thread_local! {
    static LOGGED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Warnings;

impl Warnings {
    pub fn watch() -> Self {
        // One subscriber for all threads, since `tracing` remembers per call site whether anyone listens.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| Self).init()
        });
        Self.take();
        Self
    }

    pub fn take(&self) -> String {
        String::from_utf8(LOGGED.take()).unwrap()
    }
}

impl io::Write for Warnings {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
