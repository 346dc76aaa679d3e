//! The `stampede` command.

mod attack;
mod cli;
mod compare;
mod exit;
mod folder;
mod history;
mod interrupt;
mod limits;
mod load;
mod matrix;
mod observe;
mod pace;
mod progress;
mod report;
mod require;
mod run;
mod scenario;
mod shard;
mod sql;
mod stack;
mod summary;
mod values;
mod watch;

use std::process::ExitCode;

use exit::Status;

fn main() -> ExitCode {
    let status = cli::main().unwrap_or_else(|error| {
        progress::error(&error);
        Status::of_error(&error)
    });
    ExitCode::from(status as u8)
}
