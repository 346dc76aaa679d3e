//! goose users who visit the service as a browser would, to sign in and to find its pages.
//! Whatever an answer or a link says, they send only to the address that they are given.

mod browser;
mod crawl;
mod excerpt;
mod frontier;
mod jar;
mod links;
mod session;
mod sign_in;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderMap;
use http::uri::PathAndQuery;
use tokio::sync::Semaphore;

use browser::Destination;
pub use crawl::Crawled;
use crawl::{Bounds, Crawl};
pub use excerpt::excerpt;
pub use session::Session;
pub use sign_in::SignIn;

use crate::load::users;

/// Hashing a password is slow, and those who queued behind many others would time out.
const SIGNING_IN_AT_ONCE: usize = 2;

/// The sessions come back even if one failed, since their secrets must be hidden all the same.
pub async fn sign_in(
    address: SocketAddr,
    headers: &HeaderMap,
    sign_in: &SignIn,
) -> (Vec<Session>, Result<(), String>) {
    let destination = Destination::new(address, headers);
    let shared = Arc::new((destination, sign_in.clone(), Semaphore::new(SIGNING_IN_AT_ONCE)));
    let visits = users::collect(sign_in.sessions.into(), move |user| {
        let shared = shared.clone();
        Box::pin(async move {
            let (destination, sign_in, turns) = &*shared;
            let _turn = turns.acquire().await;
            let mut session = Session::new(user.weighted_users_index + 1);
            let signed = session.sign_in(user, destination, sign_in).await;
            (session, signed)
        })
    });
    match visits.await {
        Ok(visits) => {
            let (sessions, signed): (_, Vec<_>) = visits.into_iter().unzip();
            (sessions, signed.into_iter().collect())
        }
        Err(error) => (Vec::new(), Err(format!("{error:#}"))),
    }
}

/// Begins at `from`, or at `/` if that is empty. It fails only if it cannot begin, so it may find no page.
/// Call it before [`sign_in`], since a service may end a user's older sessions when they sign in again.
pub async fn crawl(
    address: SocketAddr,
    headers: &HeaderMap,
    sign_in: Option<&SignIn>,
    from: &[PathAndQuery],
) -> Result<Crawled, String> {
    let crawl = Crawl {
        destination: Destination::new(address, headers),
        sign_in: sign_in.cloned(),
        from: if from.is_empty() { vec![PathAndQuery::from_static("/")] } else { from.into() },
        bounds: Bounds::STATED,
    };
    crawl.run().await
}
