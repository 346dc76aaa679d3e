//! Starts the service's instances and workers, as processes or as containers, each behind links of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::{try_join, try_join_all};

use super::Stage;
use super::environment::{Addresses, Environment};
use super::instance::{Instance, START_TIMEOUT, TOO_SOON};
use super::request::Request;
use super::site::Site;
use super::visitor::Session;
use crate::host::output::Output;
use crate::host::process::{self, Placement, Process};
use crate::host::{members, owner};
use crate::model::error::bad_input;
use crate::model::history::FIRST_WORKER;
use crate::model::lock;
use crate::net::resp::Resp;
use crate::net::{Client, Link};
use crate::rig::{docker, free_port};

/// A send must never wait for the service.
const NICENESS: i32 = 5;

/// Instances that serve, and the workers beside them.
#[derive(Default)]
pub struct Deployment {
    pub instances: Vec<Instance>,
    pub workers: Vec<Instance>,
}

impl Deployment {
    pub fn nodes(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().chain(&self.workers)
    }

    pub fn node(&self, number: usize) -> Result<&Instance> {
        self.nodes().find(|node| usize::from(node.number) == number).context("there is no such instance")
    }
}

impl Stage<'_> {
    /// Starts fresh ones on an empty cache. No earlier ones may be left.
    pub async fn deploy(&self, count: u16) -> Result<Deployment> {
        self.check_attempts()?;
        self.remove_containers().await;
        self.tap.set_rules(Vec::new());
        self.empty_cache().await?;
        let instances = try_join_all((0..count).map(|number| self.start_instance(number)));
        let workers = self.plan.workers.iter().zip(FIRST_WORKER..);
        let workers = try_join_all(workers.map(|(command, number)| self.start_worker(command, number)));
        let (instances, workers) = self.starting(try_join(instances, workers)).await?;
        Ok(Deployment { instances, workers })
    }

    /// Instances that ignore `PORT` all want the same one, and all but one exit. One alone shows that cause.
    pub async fn deploy_first(&self, count: u16) -> Result<Deployment> {
        match self.deploy(count).await {
            Err(error) if error.to_string().contains(TOO_SOON) && self.attempt().is_none() => {
                self.start_instance(0).await.and(Err(error))
            }
            deployed => deployed,
        }
    }

    pub async fn renew_all(&self, deployment: &mut Deployment) -> Result<()> {
        let count = std::mem::take(deployment).instances.len();
        *deployment = self.deploy(count as u16).await?;
        Ok(())
    }

    pub(super) async fn renew(&self, deployment: &mut Deployment, number: usize) -> Result<()> {
        drop(deployment.instances.remove(number));
        deployment.instances.insert(number, self.starting(self.start_instance(number as u16)).await?);
        Ok(())
    }

    /// Redis keeps its data, and the workers go on.
    pub(super) async fn restart_instances(&self, deployment: &mut Deployment) -> Result<()> {
        let count = std::mem::take(&mut deployment.instances).len() as u16;
        let instances = try_join_all((0..count).map(|number| self.start_instance(number)));
        deployment.instances = self.starting(instances).await?;
        Ok(())
    }

    async fn start_instance(&self, number: u16) -> Result<Instance> {
        self.tap.forget_turns();
        let mut instance = self.spawn(self.plan.start.as_deref(), number).await?;
        match self.ready(&instance).await {
            Ok(address) => instance.address = address,
            Err(why) => return Err(self.blame(&instance, format!("the service did not start: {why}")).await),
        }
        Ok(instance)
    }

    async fn start_worker(&self, command: &str, number: u16) -> Result<Instance> {
        let worker = self.spawn(Some(command), number).await?;
        worker.settled().await;
        match worker.check_alive("as it started").await {
            Ok(()) => Ok(worker),
            Err(why) => Err(self.blame(&worker, format!("--worker did not start: {why}")).await),
        }
    }

    /// With no command, the image runs its own.
    pub(super) async fn spawn(&self, command: Option<&str>, number: u16) -> Result<Instance> {
        let decoys = if self.is_trusted.get() { Vec::new() } else { self.foreign.decoys() };
        self.spawn_with(command, number, decoys, Client::Node(number)).await
    }

    pub(super) async fn spawn_with(
        &self,
        command: Option<&str>,
        number: u16,
        mut env: Vec<String>,
        client: Client,
    ) -> Result<Instance> {
        let postgres = Arc::new(Link::open(
            free_port()?,
            self.servers.postgres.port,
            self.relay.clone(),
            client.clone(),
        )?);
        let resp = Resp { listener: self.tap.clone() };
        let redis = Arc::new(Link::open(free_port()?, self.servers.redis[0].port, resp, client)?);
        let port = free_port()?;
        let addresses = Addresses {
            instance: number,
            port,
            pg_port: postgres.port,
            redis_port: redis.port,
            password: self.password.clone(),
        };
        let mark = members::new_mark();
        lock(&self.marks).insert(number, mark.clone());
        // A container inherits no variable that would have to be replaced.
        env.retain(|_| self.plan.image.is_none());
        env.extend_from_slice(&self.plan.env);
        let mut environment = Environment::new(&addresses, &env).map_err(bad_input)?;
        environment.0.push((mark.clone(), owner::this()));
        let output = Output::default();
        let node = match &self.plan.image {
            Some(image) => {
                docker::service(image, command, &environment.0, mark, &output).await.map_err(bad_input)?
            }
            None => {
                let mut shell = process::shell(command.unwrap_or_default());
                environment.apply(&mut shell);
                output.capture(&mut shell)?;
                let placement = Placement { niceness: NICENESS, mark: Some(mark), ..Placement::ANYWHERE };
                let gate = (!self.is_trusted.get()).then(|| self.foreign.gate(&redis));
                Process::spawn(shell, placement, gate)?.into()
            }
        };
        Ok(Instance { node, number, output, address: (Ipv4Addr::LOCALHOST, port).into(), postgres, redis })
    }

    pub(super) async fn ready(&self, instance: &Instance) -> Result<SocketAddr, String> {
        let began = Instant::now();
        let limit = self.plan.start_timeout.unwrap_or(START_TIMEOUT);
        let address = instance.listening(self.plan.start_timeout).await?;
        if let Some(health) = &self.plan.health {
            let health = Request::get(health.clone());
            let site = Site::new(self, &[address], &health, &[Session::default()]).by_its_own_address();
            loop {
                let left = limit.saturating_sub(began.elapsed()).max(Duration::from_secs(1));
                let why = match site.ask(0, &health, None, left).await {
                    Ok(answer) if answer.status().is_success() => break,
                    Ok(answer) => format!("status {}", answer.status().as_u16()),
                    Err(why) => why,
                };
                instance.check_alive("as it started").await?;
                if began.elapsed() > limit {
                    return Err(format!("--health did not succeed within {limit:?} ({why})"));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        instance.settled().await;
        instance.check_alive("as it started").await.map(|()| address)
    }
}
