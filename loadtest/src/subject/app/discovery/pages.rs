//! The pages to map: those that were named, those of a recording, and those that a crawl finds.
//!
//! A page from a file or a crawl that gives no good answer is left out, with a note. Pages that share their entries
//! are audited once, though `other-users` runs on more of them. Keys that differ only by an id or a hash, with the
//! same statements behind them, are one entry. A page that fills an entry without the lock that another page takes is
//! audited too, and the map then gives that entry no lock.

use anyhow::Result;
use http::uri::PathAndQuery;

use crate::host::progress;
use crate::model::units::count;
use crate::subject::app::request::Request;
use crate::subject::app::{Deployment, Stage, visitor};

pub struct Wanted {
    pub request: Request,
    /// The user gave it by name, so it must answer.
    pub is_named: bool,
}

impl Stage<'_> {
    pub(super) async fn find_pages(
        &self,
        deployment: &mut Deployment,
        notes: &mut Vec<(&'static str, String)>,
    ) -> Result<Vec<Wanted>> {
        let plan = self.plan;
        let mut found = plan.recorded.clone();
        if plan.crawls {
            let from: Vec<_> = plan.reads.iter().map(|read| read.path.clone()).chain(found.clone()).collect();
            found.extend(self.crawl(deployment, &from, notes).await?);
            // These instances have every page in their memory, and their first requests are behind them.
            self.renew_all(deployment).await?;
        }
        let named = plan.reads.iter().map(|read| Wanted { request: read.clone(), is_named: true });
        let mut pages: Vec<Wanted> = Vec::new();
        for page in
            named.chain(found.into_iter().map(|path| Wanted { request: Request::get(path), is_named: false }))
        {
            let is_health = plan.health.as_ref() == Some(&page.request.path);
            if !is_health && pages.iter().all(|other| other.request.path != page.request.path) {
                pages.push(page);
            }
        }
        Ok(pages)
    }

    async fn crawl(
        &self,
        deployment: &Deployment,
        from: &[PathAndQuery],
        notes: &mut Vec<(&'static str, String)>,
    ) -> Result<Vec<PathAndQuery>> {
        progress::step("following the site's links");
        let address = deployment.instances[0].address;
        let crawled = match visitor::crawl(address, &self.plan.headers, self.plan.sign_in.as_ref(), from)
            .await
        {
            Ok(crawled) => crawled,
            Err(why) => return Err(self.refuse(deployment, format!("--crawl could not begin: {why}")).await),
        };
        crawled.secrets.iter().for_each(|secret| self.secrets.borrow_mut().add(secret));
        let pages = count(crawled.pages.len() as u64, "page");
        progress::step(format_args!("  found {pages}"));
        notes.extend(
            crawled.stopped_by.map(|bound| ("Crawl", format!("was stopped after {pages}, by {bound}"))),
        );
        Ok(crawled.pages)
    }
}
