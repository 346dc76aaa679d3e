//! Our servers as faults meet them under an audit. Their links are broken, so that one pair serves every scenario.

use std::cell::Cell;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::{Deployment, Stage};
use crate::model::scenario::Service;
use crate::net::Toxic;
use crate::rig::Part;

pub struct Linked<'a> {
    pub stage: &'a Stage<'a>,
    pub deployment: &'a Deployment,
    pub service: Service,
    /// How it is frozen.
    pub silence: Toxic,
    pub back_since: Cell<Instant>,
}

impl Linked<'_> {
    pub async fn set(&self, toxic: Toxic, is_on: bool) -> Result<()> {
        let links = self.deployment.nodes().map(|node| node.link(self.service));
        let of_setup = self.stage.setup_links.iter().filter(|(service, _)| *service == self.service);
        let links = links.chain(of_setup.map(|(_, link)| link));
        try_join_all(links.map(|link| link.set(toxic, is_on))).await?;
        self.back_since.set(Instant::now());
        Ok(())
    }
}

#[async_trait(?Send)]
impl Part for Linked<'_> {
    async fn set_stopped(&self, is_stopped: bool) -> Result<()> {
        if self.service == Service::Postgres {
            // Unlike a closed port, a refusal shows that the service tried.
            return self.set(Toxic::Refuse, is_stopped).await;
        }
        if !is_stopped {
            self.stage.empty_as_by_a_restart().await?;
        }
        self.set(Toxic::Cut, is_stopped).await
    }

    async fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.set(self.silence, is_frozen).await
    }
}
