//! `stampede doctor`: what is missing or too small on this machine, and the remedy. It changes nothing.

use anyhow::Result;

use crate::host::cpus;
use crate::host::limits::{self, Limit, RESERVE};
use crate::judge::Status;
use crate::model::units::count;
use crate::rig::{docker, local};

const ROOMY_BACKLOG: u64 = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// The herd to check the limits against
    #[arg(long, value_name = "N", default_value_t = 3000)]
    users: u32,
    /// Print only the backend that a run would use: docker, local or none
    #[arg(long)]
    print_backend: bool,
}

pub fn main(args: &Args) -> Result<Status> {
    let look = async { tokio::join!(async { docker::engine().await.is_ok() }, docker::missing_images()) };
    let (has_engine, images) = tokio::runtime::Runtime::new()?.block_on(look);
    let postgres = local::find_postgres();
    let redis = local::find_redis();
    let backend = match (&images, &postgres, &redis) {
        (Ok(_), ..) => "docker",
        (_, Ok(_), Ok(_)) => "local",
        _ => "none",
    };
    if args.print_backend {
        super::print(backend);
        return Ok(Status::Held);
    }

    let has_servers = backend != "none";
    let remedy = match (has_engine, cfg!(target_os = "macos")) {
        (true, _) => "reach a registry, or name your own images in POSTGRES_IMAGE and REDIS_IMAGE",
        (false, true) => "install Docker Desktop, and run `open -a Docker`",
        (false, false) => "install Docker, run `sudo systemctl start docker`, and join the group `docker`",
    };
    let images = images.map_err(|why| anyhow::anyhow!("{why}: {remedy}"));
    let pulls =
        |missing: Vec<String>| if missing.is_empty() { "" } else { ", to be pulled on the first run" };
    let servers = [
        ("Docker", images.map(|missing| docker::images().join(" and ") + pulls(missing))),
        ("PostgreSQL", postgres.map(|path| path.display().to_string())),
        ("Redis", redis.map(|path| path.display().to_string())),
    ];
    for (name, found) in servers {
        match found {
            Ok(found) => line("ok", name, found),
            Err(why) => line(if has_servers { "unused" } else { "MISSING" }, name, why),
        }
    }
    let wanted = u64::from(args.users) + RESERVE;
    let fits = [
        limit("Open files", Some(limits::descriptors(wanted)), wanted, "TOO LOW"),
        limit("Local ports", limits::ports(), wanted, "TOO LOW"),
    ];
    limit("Listen backlog", limits::backlog(), ROOMY_BACKLOG, "low");
    match cpus::allowed() {
        0 => {
            line("note", "CPUs", "this system cannot pin a process: use Docker to keep Postgres off the load")
        }
        1 => line("note", "CPUs", "only one, so Postgres will starve the load and runs may be inconclusive"),
        cpus => line("ok", "CPUs", format_args!("{cpus}, of which Postgres gets one")),
    }

    let users = count(args.users.into(), "user");
    if has_servers && fits == [true; 2] {
        super::print(format_args!("\nReady for {users}, on the {backend} backend."));
        return Ok(Status::Held);
    }
    super::print(format_args!("\nNot ready for {users}."));
    Ok(Status::Unproven)
}

fn limit(name: &str, limit: Option<Limit>, wanted: u64, when_short: &str) -> bool {
    let Some(Limit { value, remedy }) = limit else {
        line("note", name, "the limit could not be read");
        return true;
    };
    if value >= wanted {
        line("ok", name, count(value, ""));
    } else {
        line(
            when_short,
            name,
            format_args!("{}, below {}: run `{remedy}`", count(value, ""), count(wanted, "")),
        );
    }
    value >= wanted
}

fn line(state: &str, name: &str, detail: impl std::fmt::Display) {
    super::print(format_args!("{state:8} {name:15} {detail}"));
}
