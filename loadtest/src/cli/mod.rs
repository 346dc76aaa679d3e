//! The command line. Each command checks its input, then hands plain values to the rest of the program.

mod attack;
mod audit;
mod brief;
mod compare;
mod doctor;
mod export;
mod given;
mod lab;
mod limit;
mod list;
mod matrix;
mod output;
mod plan;
mod report;
mod request;
mod run;
mod seed;
mod serve;
mod sql;
mod sweep;
#[cfg(test)]
mod tests;
mod value;
mod watch;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand};
use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::host::{interrupt, limits, progress, scratch};
use crate::judge::Status;
use crate::model::plain;
use crate::rig::{docker, leftovers};

const AFTER_HELP: &str = "\
Examples:
  stampede run --strategy naive          see a stampede
  stampede run --strategy xfetch         see it stopped
  stampede audit --start './serve --port $PORT' --schema dump.sql --path /hot
  stampede limit --start './serve --port $PORT' --schema dump.sql --path '/products/{1..2000}'
  stampede attack http://127.0.0.1:8080/hot --trigger './purge.sh'

Exit status: 0 every requirement held, 1 one failed, 2 bad input, 3 no run or an inconclusive one.";

/// Makes a cache stampede happen, shows what stops it, and proves it.
#[derive(Parser)]
#[command(name = "stampede", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See a stampede, or a strategy that stops it, on disposable servers
    Run(Box<run::Args>),
    /// Start your service, in any language, and try every scenario on it
    Audit(Box<audit::AuditArgs>),
    /// Find the traffic from which a service cannot recover its cache
    Limit(Box<limit::LimitArgs>),
    /// Send one herd at a service that already runs
    Attack(Box<attack::AttackArgs>),
    /// Rank several strategies on one scenario
    Compare(Box<compare::Args>),
    /// Plot what a setting does, over several of its values
    Sweep(Box<sweep::Args>),
    /// Run strategies against scenarios, and name the simplest that survives them all
    Matrix(Box<matrix::Args>),
    /// Draw a saved run again, merge its shards, or compare several runs
    Report(report::Args),
    /// Compare cache-aside, write-through and write-behind on a slow database
    Lab(lab::Args),
    /// Describe the strategies and scenarios, or print a scenario's file
    List(list::Args),
    /// Check this machine's servers and limits
    Doctor(doctor::Args),
    /// Put the demonstration's data into a Postgres of your own
    Seed(seed::Args),
    /// Run the demonstration service alone
    Serve(Box<serve::Args>),
    /// Print a completion script for your shell
    #[command(after_help = "Example:
  stampede completions bash > ~/.local/share/bash-completion/completions/stampede")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let status = dispatch().unwrap_or_else(|error| {
        progress::error(&error);
        Status::of_error(&error)
    });
    ExitCode::from(status as u8)
}

impl Command {
    fn may_use_docker(&self) -> bool {
        use Command::{Audit, Compare, Doctor, Lab, Limit, Matrix, Run, Sweep};
        matches!(self, Run(_) | Lab(_) | Compare(_) | Sweep(_) | Matrix(_) | Doctor(_) | Audit(_) | Limit(_))
    }
}

fn parse() -> Command {
    let mut words = std::env::args_os().skip(1);
    let wants_brief = words.len() == 0 || words.any(|word| word == "-h");
    match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error)
            if wants_brief
                && matches!(error.kind(), DisplayHelp | DisplayHelpOnMissingArgumentOrSubcommand) =>
        {
            brief::shorten(Cli::command()).try_get_matches().err().unwrap_or(error).exit()
        }
        Err(error) => error.exit(),
    }
}

fn dispatch() -> Result<Status> {
    let command = parse();
    let abandoned = scratch::abandoned();
    let may_use_docker = command.may_use_docker() || !abandoned.is_empty();
    if may_use_docker
        && std::env::var_os("DOCKER_HOST").is_none()
        && let Some(host) = docker::host_of_context()
    {
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::set_var("DOCKER_HOST", host) };
    }
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "error,stampede_service=info,stampede_cache=warn".into());
    let colour =
        std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(colour).init();
    if may_use_docker {
        leftovers::remove(&abandoned)?;
    }
    limits::raise_descriptors();
    interrupt::install()?;
    match command {
        Command::Run(args) => run::main(&args),
        Command::Lab(args) => lab::main(&args),
        Command::Compare(args) => compare::main(*args),
        Command::Sweep(args) => sweep::main(*args),
        Command::Matrix(args) => matrix::main(*args),
        Command::List(args) => list::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::Seed(args) => seed::main(&args),
        Command::Serve(args) => serve::main(&args),
        Command::Audit(args) => audit::main(&args),
        Command::Limit(args) => limit::main(&args),
        Command::Attack(args) => attack::main(&args),
        Command::Completions { shell } => completions(shell),
        Command::Report(args) => report::main(args),
    }
}

/// Writes a result to standard output.
fn print(text: impl std::fmt::Display) {
    print_coloured(&plain::lines(&text.to_string()));
}

/// For plain text to which we have added colours. A reader that has gone, as `head` does, is no error.
fn print_coloured(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn completions(shell: clap_complete::Shell) -> Result<Status> {
    // The generator panics if its reader has gone, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stampede", &mut script);
    print(String::from_utf8(script)?.trim_end());
    Ok(Status::Held)
}
