//! Says why a service cannot be audited, if discovery shows that it cannot.

use anyhow::Result;

use crate::subject::app::blame::{ELSEWHERE, NO_REDIS};
use crate::subject::app::isolation::SERVICE;
use crate::subject::app::map::{Page, Work};
use crate::subject::app::{Deployment, Stage};

const LISTED: usize = 8;
const OUT_OF_REACH: &str = "a new instance on an empty Redis did not run the query again, so the cache is \
    somewhere that the audit cannot empty, such as another Redis or a file. Have it read REDIS_URL, or have \
    --start give each instance a new folder";

impl Stage<'_> {
    /// `left_out` says why one of the pages that were found gave no good answer.
    pub(super) async fn check_findings(
        &self,
        deployment: &Deployment,
        pages: &[Page],
        left_out: Option<&String>,
    ) -> Result<()> {
        self.check_for_others(&deployment.instances[0], SERVICE).await?;
        match self.objection(pages, left_out) {
            Some(why) => Err(self.refuse(deployment, why).await),
            None => Ok(()),
        }
    }

    fn objection(&self, pages: &[Page], left_out: Option<&String>) -> Option<String> {
        let contact = self.tap.contact();
        let has_entries = pages.iter().any(|page| !page.entries.is_empty());
        let has_uncached = pages.iter().any(|page| !page.uncached.is_empty());
        let Some(first) = pages.first() else {
            let why = left_out.map_or("give --path a page that has links, to start from", String::as_str);
            return Some(format!("no page gave a good answer: {why}"));
        };
        let why = if contact.expected.is_some() || contact.redis_refusal.is_some() {
            "the service cannot use the audit's servers".into()
        } else if contact.connections == 0 {
            format!(
                "the service answered without connecting to the audit's Postgres, so it talks to some other database, or to none. {ELSEWHERE}"
            )
        } else if !contact.used_redis && !self.plan.in_memory && (has_entries || !has_uncached) {
            NO_REDIS.into()
        } else if has_entries {
            return self.unmatched(pages);
        } else if let Some(page) = pages.iter().find(|page| !page.out_of_reach.is_empty()) {
            format!("{OUT_OF_REACH}. The first request ran:{}", self.listed(&page.out_of_reach))
        } else if pages.len() > 1 {
            format!(
                "none of the {} pages has an entry: no warm request reads a key that a cold one stores",
                pages.len()
            )
        } else if has_uncached {
            let unstored = first.never_stored(&self.shown()).map(|it| it.text + " ").unwrap_or_default();
            format!(
                "--path has no cache: warm requests run the same queries as the first, so every user is a query. {unstored}They run:{}",
                self.listed(&first.uncached)
            )
        } else {
            "the first request to --path ran no query, so there is no fill to test: check --path".into()
        };
        Some(why)
    }

    fn unmatched(&self, pages: &[Page]) -> Option<String> {
        let matches =
            |work: &Work| work.executions().any(|sent| self.plan.matches(sent.statement()) != Some(false));
        let fills = pages.iter().flat_map(|page| &page.entries).flat_map(|entry| &entry.fills);
        let filled = fills.fold(Work::default(), |work, fill| work.and(&fill.work));
        let why = match () {
            () if self.plan.matching.is_none() || matches(&filled) => return None,
            () if pages.iter().any(|page| matches(&page.uncached)) => {
                "warm requests run what --match finds too, so it is not cached"
            }
            () => "no statement of a fill contains the text of --match",
        };
        Some(format!("{why}. The fills run:{}", self.listed(&filled)))
    }

    fn listed(&self, work: &Work) -> String {
        self.shown().work(work).iter().take(LISTED).map(|statement| format!("\n  {statement}")).collect()
    }
}
