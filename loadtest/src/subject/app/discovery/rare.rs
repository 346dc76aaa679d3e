//! Looks for a run's left-over work in plain writes and warm requests, sent one at a time. Many applications tidy up
//! in one request of a hundred, chosen by lot, and discovery sends too few to meet that.
//!
//! If work is still left over, the audit looks for it in up to 50 plain writes and 530 warm requests, for at most
//! 20 s each. What it finds there is no fill, unless a request's work aggregates, takes 150 ms or follows a miss. If
//! it finds every left-over read and store, the scenario runs again. The earlier run is kept as `NAME.void-1`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::survey::is_costly;
use crate::host::progress;
use crate::subject::app::map::{Page, Strangers, Work, skeleton};
use crate::subject::app::site::PATIENCE;
use crate::subject::app::traffic::Trace;
use crate::subject::app::{Deployment, Stage};

/// These would miss the work of one write in ten, or of one request in a hundred, once in 200 searches.
const MOST_WRITES: usize = 50;
const MOST_READS: usize = 530;
/// For the writes, and again for the reads.
const LONGEST_SEARCH: Duration = Duration::from_secs(20);

impl Stage<'_> {
    /// Returns those that it did not find.
    pub async fn seek_rare_work(
        &self,
        page: &Page,
        deployment: &Deployment,
        mut sought: Strangers,
        may_write: bool,
    ) -> Result<Strangers> {
        progress::step("  asking one at a time, in case some requests do that by lot");
        if !self.await_rest(&self.tap.timed()).await? {
            return Ok(sought);
        }
        let site = self.site(deployment, &page.request, &self.sessions[..1]);
        let began = Instant::now();
        for _ in 0..if may_write { MOST_WRITES } else { 0 } {
            if sought.is_empty() || began.elapsed() > LONGEST_SEARCH || site.write_one(0).await.is_err() {
                break;
            }
            let trace = self.trace().await?;
            self.excuse(&mut sought, &Work::of(&trace), &trace, "a write");
        }

        let usual_misses = misses(&page.warm.trace);
        let began = Instant::now();
        let mut was_warm = false;
        for _ in 0..MOST_READS {
            if sought.is_empty()
                || began.elapsed() > LONGEST_SEARCH
                || site.read_one(0, PATIENCE).await.is_err()
            {
                break;
            }
            let trace = self.trace().await?;
            // Whatever follows a miss, even after the answer, may be the fill of an entry that the map lacks.
            let is_warm = misses(&trace).is_subset(&usual_misses);
            if std::mem::replace(&mut was_warm, is_warm) && is_warm {
                let work = Work::of(&trace).only(|sent| !is_costly(sent));
                self.excuse(&mut sought, &work, &trace, "a warm request");
            }
        }
        Ok(sought)
    }

    /// Moves what `work` ran and `trace` stored from the sought to the known.
    fn excuse(&self, sought: &mut Strangers, work: &Work, trace: &Trace, doer: &str) {
        let work = work.clone().only(|sent| sought.work.has(sent.form));
        sought.work.0.retain(|step| !work.has(step.sent.form));
        let mut keys = trace.written();
        keys.retain(|key| sought.kinds_of_key.remove(&skeleton(key)));
        let shown = self.shown();
        let statements = shown.work(&work).into_iter().map(|sql| format!("runs: {sql}"));
        for what in statements.chain(keys.iter().map(|key| format!("stores {}", shown.key(key)))) {
            progress::step(format_args!("  now and then, {doer} {what}"));
        }
        self.background.borrow_mut().add(work.forms(), keys);
    }
}

fn misses(trace: &Trace) -> BTreeSet<String> {
    trace.touches.iter().filter(|touch| touch.missed()).map(|touch| skeleton(touch.key())).collect()
}
