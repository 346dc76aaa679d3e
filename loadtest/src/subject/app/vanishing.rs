//! A request that looks at an entry twice may find it gone the second time. Under load that takes luck, so here the
//! second look is held while the entry is deleted.
//!
//! `expiry` and `write-warm` end so, and that request must still be answered.

use std::time::Duration;

use anyhow::Result;

use super::App;
use super::site::PATIENCE;
use super::traffic::{Touch, Trace, Trap};
use crate::host::waiting;
use crate::model::cause::{CauseKind, Finding};
use crate::model::history::{Record, Recorder};
use crate::net::{Effect, Hold};

const COMES_WITHIN: Duration = Duration::from_secs(2);

impl App<'_> {
    pub(super) async fn remove_between_looks(&self, recorder: &Recorder) -> Result<()> {
        let Self { stage, page, .. } = self;
        if self.two_looks(&page.warm.trace).is_none() {
            return Ok(());
        }
        // A write may have changed the keys.
        let site = stage.checking_site(self.deployment, page)?;
        let is_right = async || {
            site.read_one(0, PATIENCE).await.is_ok_and(|it| site.answers.check(&it).failure.is_none())
        };
        is_right().await;
        self.quiet().await;
        stage.trace().await?;
        let was_right = is_right().await;
        let warm = stage.trace().await?;
        let Some((entry, first, second)) = self.two_looks(&warm).filter(|_| was_right) else { return Ok(()) };

        let is_like_it = |it: &&Touch| it.access.command == second.access.command && it.key() == second.key();
        let earlier = warm.touches.iter().filter(is_like_it).filter(|it| it.at < second.at).count();
        stage.tap.set_trap(Some(Trap::for_a_look(
            &second.access,
            earlier,
            Hold::with(Effect::Late, COMES_WITHIN),
        )));
        let remove = async {
            waiting::until(COMES_WITHIN, || !stage.tap.caught().is_empty()).await;
            stage.keyspace.delete([first.key(), second.key()]).await?;
            anyhow::Ok(!stage.tap.set_trap(None).is_empty())
        };
        let (is_right, was_caught) = tokio::join!(is_right(), remove);
        if was_caught? && !is_right {
            let [first, second] =
                [first, second].map(|it| format!("{} `{}`", it.access.command, stage.shown().key(it.key())));
            let evidence = format!(
                "A lone request sent {first}, and found it. The entry was deleted before its {second}, as an expiry or a write would do. The user got no right answer."
            );
            let finding = Finding::new(CauseKind::CheckThenRead, evidence).of_entry(&page.entries[entry].id);
            recorder.record(Record::Finding(
                finding.harming("a user whose entry went between two looks at it got no right answer"),
            ));
        }
        self.quiet().await;
        Ok(())
    }

    /// The first two at one entry, of which the second waited for the first's reply.
    fn two_looks<'a>(&self, trace: &'a Trace) -> Option<(usize, &'a Touch, &'a Touch)> {
        let is_a_hit = |it: &&Touch| it.node == 0 && it.access.looks() && it.access.succeeded == Some(true);
        let hits =
            trace.touches.iter().filter(is_a_hit).filter_map(|it| Some((self.page.entry_of(it.key())?, it)));
        let hits: Vec<_> = hits.collect();
        hits.iter().find_map(|(entry, first)| {
            let (_, second) = hits.iter().find(|(same, it)| same == entry && it.at > first.ended)?;
            Some((*entry, *first, *second))
        })
    }
}
