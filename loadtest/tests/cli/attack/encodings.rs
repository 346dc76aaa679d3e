//! Compressed answers are judged by what they hold.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::shop::serve;
use super::{Ended, attack};

const RIGHT: &[u8] = br#"{"top":["kettle"]}"#;

pub fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// Attacks a service whose answers have these encodings and bodies, before and after its purge.
fn attack_with(warm: (&'static str, Vec<u8>), herd: (&'static str, Vec<u8>), more: &str) -> Ended {
    let purges = Arc::new(AtomicU64::new(0));
    let seen = purges.clone();
    let top = async move || {
        let (encoding, body) = if seen.load(SeqCst) == 0 { warm } else { herd };
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, "application/json".parse().unwrap());
        headers.extend((!encoding.is_empty()).then(|| (CONTENT_ENCODING, encoding.parse().unwrap())));
        (headers, body)
    };
    let purge = axum::routing::get(async move || purges.store(1, SeqCst));
    let web = serve(Router::new().route("/purge", purge).fallback(top));
    attack(&format!("{0} --trigger 'curl -s {0}/purge' --require herd.failed==0 {more}", web.url))
}

#[test]
fn a_compressed_answer_is_right_or_wrong_by_what_it_holds() {
    let right = || ("gzip", gzip(RIGHT));
    attack_with(right(), right(), "--expect kettle").exits(0);
    attack_with(right(), ("", RIGHT.into()), "").exits(0);
    for (herd, how) in [
        (("gzip", gzip(br#"{"top":null,"a":1}"#)), "null or nothing in `top`"),
        (("", gzip(RIGHT)), "had no Content-Encoding"),
        (("gzip", RIGHT.into()), "were not in it"),
    ] {
        let ended = attack_with(right(), herd, "").exits(1).says(how);
        assert_eq!(ended.number("herd.failures.wrong_answer"), 100);
    }
}

#[test]
fn hits_that_lost_their_encoding_are_no_example_of_a_right_answer() {
    let lost = || ("", gzip(RIGHT));
    attack_with(lost(), lost(), "--expect kettle").exits(1).says("had no Content-Encoding");
    attack_with(lost(), ("gzip", gzip(RIGHT)), "").exits(3).says("warm answers were compressed");
}

#[test]
fn an_encoding_that_cannot_be_read_never_passes() {
    let unknown = || ("compress", RIGHT.to_vec());
    attack_with(unknown(), unknown(), "").exits(3).says("`compress`");
    attack_with(("", RIGHT.into()), unknown(), "--expect kettle").exits(3).says("`compress`");
}
