//! A service that compresses its answers is judged by what they hold.

use axum::Router;
use axum::body::to_bytes;
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use axum::response::Response;

use super::{WRITE, assert_results, audit};
use crate::attack::encodings::gzip;

/// Compresses every answer if `gzip` is given, and says so unless that is 1.
pub fn compressing(routes: Router, gzip_option: Option<u64>) -> Router {
    let Some(option) = gzip_option else { return routes };
    routes.layer(axum::middleware::map_response(move |answer: Response| async move {
        let (mut head, body) = answer.into_parts();
        head.headers.remove(CONTENT_LENGTH);
        head.headers.extend((option != 1).then(|| (CONTENT_ENCODING, "gzip".parse().unwrap())));
        (head, gzip(&to_bytes(body, usize::MAX).await.unwrap()))
    }))
}

#[test]
fn a_sound_service_shows_its_writes_and_the_expected_text() {
    let ended = audit("shield gzip", &format!("write-race {WRITE} --expect top"));
    assert_results(&ended, &[("write-race", "survived", "a write landed inside a fill")]);
}

#[test]
fn answers_without_their_data_or_their_encoding_lose() {
    for (shop, cause) in [("shield gzip null", "waiters-get-nothing"), ("shield gzip=1", "encoding-lost")] {
        let ended = audit(shop, "cold-start");
        assert_results(&ended, &[("cold-start", "lost", "without its data")]);
        assert!(ended.exits(1).file("out/report.html").contains(cause));
    }
}
