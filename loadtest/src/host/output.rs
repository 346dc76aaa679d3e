//! The end of what a program prints. It may hold secrets.

use std::collections::VecDeque;
use std::io::{self, PipeWriter, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::model::lock;

const KEPT_BYTES: usize = 32 << 10;
/// A program's last words may still be in the pipe when it has ended.
const ARRIVES_WITHIN: Duration = Duration::from_millis(150);

#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<VecDeque<u8>>>);

impl Output {
    /// Takes both of a command's streams.
    pub fn capture(&self, command: &mut Command) -> io::Result<()> {
        let pipe = self.pipe()?;
        command.stdout(pipe.try_clone()?).stderr(pipe);
        Ok(())
    }

    pub fn pipe(&self) -> io::Result<PipeWriter> {
        let (mut reader, writer) = io::pipe()?;
        let mut output = self.clone();
        std::thread::spawn(move || io::copy(&mut reader, &mut output));
        Ok(writer)
    }

    pub async fn last_lines(&self, count: usize) -> String {
        tokio::time::sleep(ARRIVES_WITHIN).await;
        let mut kept = lock(&self.0);
        // A line that lost its start could show the end of a secret, which would not be recognised.
        let cut = usize::from(kept.len() == KEPT_BYTES);
        let text = String::from_utf8_lossy(kept.make_contiguous());
        let lines: Vec<&str> = text.lines().skip(cut).filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = lock(&self.0);
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
