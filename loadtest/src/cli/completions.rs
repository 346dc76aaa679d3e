//! `stampede completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::judge::Status;

#[derive(clap::Args)]
#[command(after_help = "Example:
  stampede completions bash > ~/.local/share/bash-completion/completions/stampede")]
pub struct Args {
    shell: Shell,
}

pub fn main(args: &Args) -> Result<Status> {
    // The generator panics if its reader has gone, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "stampede", &mut script);
    super::print(String::from_utf8(script)?.trim_end());
    Ok(Status::Held)
}
