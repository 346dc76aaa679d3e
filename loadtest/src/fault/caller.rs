//! The user who comes ahead of the herd, starts the fill, and leaves. No figure counts their request.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::task::AbortOnDropHandle;

use crate::host::waiting;
use crate::load::{Call, Client};
use crate::model::history::{Key, Stream};
use crate::subject::Subject;

const FILL_BEGINS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Caller(RefCell<Option<AbortOnDropHandle<()>>>);

impl Caller {
    /// Returns once a fill is running.
    pub async fn start_the_fill(&self, subject: &dyn Subject, client: &Arc<Client>) {
        let target = client.target.clone();
        let asking = tokio::spawn(async move {
            let call = Call { stream: Stream::Herd, key: Key::HOT, version: None };
            if let Ok(mut connection) = target.fleet(call.stream).0[0].connect().await {
                let _ = connection.exchange(target.request(&call, 0)).await;
            }
        });
        self.0.replace(Some(AbortOnDropHandle::new(asking)));
        // Without a fill, the fault finds nothing to strike, and says so.
        waiting::until(FILL_BEGINS_WITHIN, || !subject.loading(&client.recorder).is_empty()).await;
    }

    pub(super) fn leave(&self) -> Result<()> {
        ensure!(self.0.take().is_some_and(|asking| !asking.is_finished()), "the caller was not waiting");
        Ok(())
    }
}
