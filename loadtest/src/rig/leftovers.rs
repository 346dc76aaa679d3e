//! Removes what a killed run left: its folder, its containers with their volumes, and its processes.
//! Each names its owner, and is touched only if that process is known to have ended.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use testcontainers::bollard::Docker;
use testcontainers::bollard::models::ContainerSummary;
use testcontainers::bollard::query_parameters::ListContainersOptions;
use tokio::time::timeout;

use super::docker::{self, OWNER};
use crate::host::{members, owner, progress, scratch};
use crate::model::units::count;

/// The file, in a run's temporary folder, that holds the mark of the containers that a user's command started.
pub const MARK: &str = "mark";
pub const MARK_LENGTH: usize = 16;
const COMPOSE_PROJECT: &str = "com.docker.compose.project";
/// An engine that hangs must not hold up a command that has no need of it.
const LISTS_WITHIN: Duration = Duration::from_secs(3);

pub fn remove(folders: &[PathBuf]) -> Result<()> {
    let processes = members::abandoned().into_iter().filter(|id| kill(*id, Signal::SIGKILL).is_ok()).count();
    let containers = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut removed = remove_abandoned_containers().await;
        for mark in folders.iter().filter_map(|folder| scratch::read(folder, MARK)) {
            removed += remove_marked_containers(&mark, 0).await;
        }
        removed
    });
    let folders = folders.iter().filter(|folder| scratch::remove(folder)).count();
    let removed = [(folders, "folder"), (containers, "container"), (processes, "program")];
    let removed: Vec<_> =
        removed.iter().filter(|(many, _)| *many > 0).map(|(many, what)| count(*many as u64, what)).collect();
    if !removed.is_empty() {
        progress::step(format_args!("removed what a killed run left: {}", removed.join(", ")));
    }
    Ok(())
}

async fn containers() -> Option<(Docker, Vec<ContainerSummary>)> {
    let list = async {
        let engine = docker::engine().await.ok()?;
        let all = ListContainersOptions { all: true, ..ListContainersOptions::default() };
        let containers = engine.list_containers(Some(all)).await.ok()?;
        Some((engine, containers))
    };
    timeout(LISTS_WITHIN, list).await.ok().flatten()
}

fn owner_of(container: &ContainerSummary) -> Option<&String> {
    container.labels.as_ref()?.get(OWNER)
}

async fn remove_abandoned_containers() -> usize {
    let Some((engine, containers)) = containers().await else { return 0 };
    let abandoned = containers.iter().filter(|it| owner_of(it).is_some_and(|name| owner::has_ended(name)));
    let mut removed = 0;
    for id in abandoned.filter_map(|container| container.id.as_ref()) {
        removed += usize::from(docker::remove(&engine, id, true).await);
    }
    removed
}

/// Those that a user's command started, which outlive its `docker run`. They are known by a random mark in the
/// password that they were given. `since` is in seconds since 1970, and only saves looking at older ones.
pub async fn remove_marked_containers(mark: &str, since: i64) -> usize {
    let Some((engine, containers)) = containers().await.filter(|_| mark.len() == MARK_LENGTH) else {
        return 0;
    };
    let recent = containers.iter().filter(|it| owner_of(it).is_none() && it.created >= Some(since));
    let mut removed = 0;
    for id in recent.filter_map(|container| container.id.as_ref()) {
        let Some(config) = engine.inspect_container(id, None).await.ok().and_then(|it| it.config) else {
            continue;
        };
        if [config.env, config.cmd].iter().flatten().flatten().any(|given| given.contains(mark)) {
            // Compose hands a container's volumes on to the one that replaces it, so those may be the user's.
            let is_composed = config.labels.is_some_and(|labels| labels.contains_key(COMPOSE_PROJECT));
            removed += usize::from(docker::remove(&engine, id, !is_composed).await);
        }
    }
    removed
}
