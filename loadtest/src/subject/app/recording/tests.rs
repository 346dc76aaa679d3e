use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;

const LOG: &str = r#"10.0.0.1 - ann [10/Oct/2026:13:55:36 +0000] "GET /about HTTP/1.0" 200 2326
10.0.0.1 - - [10/Oct/2026:13:55:37 +0000] "GET /top?page=2 HTTP/1.1" 200 12 "https://a.example/" "Mozilla/5.0"
shop.example:443 10.0.0.2 - - [10/Oct/2026:13:55:38 +0000] "HEAD /top?page=2 HTTP/2.0" 304 0 "-" "curl"
10.0.0.1 - - [10/Oct/2026:13:55:39 +0000] "GET http://shop.example/caf\xC3\xA9 HTTP/1.1" 200 1
10.0.0.1 - - [10/Oct/2026:13:55:40 +0000] "POST /cart HTTP/1.1" 200 1
10.0.0.1 - - [10/Oct/2026:13:55:41 +0000] "GET /gone HTTP/1.1" 404 1
10.0.0.1 - - [10/Oct/2026:13:55:42 +0000] "GET /app.css?v=1 HTTP/1.1" 200 1
10.0.0.1 - - [10/Oct/2026:13:55:43 +0000] "GET /accounts/logout/ HTTP/1.1" 200 1
"#;
const LOG_PAGES: &str = "/top?page=2 2, /about 1, /caf%C3%A9 1";

/// The pages with their requests, and how many lines were left out.
fn found(bytes: impl AsRef<[u8]>) -> (String, u64) {
    let recorded = read(bytes.as_ref(), 100).unwrap();
    let pages: Vec<_> = recorded.pages.iter().map(|(page, requests)| format!("{page} {requests}")).collect();
    (pages.join(", "), recorded.left_out)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::none());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn har() -> String {
    let entry = |method: &str, url: &str, status: i32, mime_type: &str| {
        json!({
            "request": { "method": method, "url": url, "headers": [] },
            "response": { "status": status, "content": { "mimeType": mime_type, "text": "private" } },
        })
    };
    let entries = json!([
        entry("GET", "https://shop.example", 200, "text/html"),
        entry("GET", "https://api.example/top?n=1#best", 200, "application/json"),
        entry("GET", "https://shop.example/top?n=1", 304, "x-unknown"),
        entry("GET", "https://shop.example/avatar/1", 200, "image/png"),
        entry("GET", "https://shop.example/blocked", -1, ""),
        entry("GET", "data:text/html,hello", 200, "text/html"),
        entry("POST", "https://shop.example/cart", 200, "text/html"),
        { "request": { "method": "GET", "url": "https://shop.example/pending" }, "response": null },
    ]);
    format!("{:#}", json!({ "log": { "version": "1.2", "entries": entries } }))
}

#[test]
fn a_list_is_taken_as_written_but_for_its_hosts() {
    let list = "# pages\n\n/a\nGET /b  # busy\nhttps://ann:pw@shop.example:8443/b#end\nget /café\n\
        \"/logo.png\"\nHTTP://shop.example?x=1\nPOST /cart\nno path\n/a 17";
    assert_eq!(found(list), ("/b 2, /a 1, /caf%C3%A9 1, /logo.png 1, /?x=1 1".into(), 3));
}

#[test]
fn a_log_gives_the_pages_that_were_served_with_the_most_requested_first() {
    assert_eq!(found(LOG), (LOG_PAGES.into(), 4));
}

#[test]
fn json_lines_are_read_as_each_server_writes_them() {
    for line in [
        r#"{"request":"GET /top?n=1 HTTP/1.1","uri":"/index.php","status":"200"}"#,
        r#"{"request_method":"GET","request_uri":"\/top?n=1","uri":"/index.php","args":"n=1","status":200}"#,
        r#"{"method":"GET","uri":"/top","args":"n=1","status":200}"#,
        r#"{"request":{"method":"GET","host":"a","uri":"/top?n=1","headers":{"Path":["/x"]}},"status":200}"#,
        r#"{"RequestMethod":"GET","RequestPath":"/top?n=1","DownstreamStatus":200.0}"#,
        r#"{"req":{"method":"GET","url":"/top?n=1"},"res":{"statusCode":304}}"#,
        r#"{"httpRequest":{"requestMethod":"GET","requestUrl":"https://a.example/top?n=1","status":200}}"#,
        r#"{"log":{"level":"info"},"http.request.method":"GET","url":{"path":"/top","query":"n=1"},"http":{"response":{"status_code":200}}}"#,
        r#"{"log":"::1 - - [x] \"GET /top?n=1 HTTP/1.1\" 200 1\n","stream":"stdout"}"#,
    ] {
        assert_eq!(found(format!("{line}\n{{\"msg\":\"started\"}}")), ("/top?n=1 1".into(), 1), "{line}");
    }
}

#[test]
fn a_har_file_gives_its_pages_whatever_their_hosts() {
    assert_eq!(found(har()), ("/top?n=1 2, / 1".into(), 5));
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    for clean in [LOG, &har(), "/café\n/b\n/b\n"] {
        let marked = format!("\u{feff}{clean}");
        let (start, rest) = clean.as_bytes().split_at(4);
        let variants = [
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            gzip(&marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()),
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            clean.trim_end().into(),
            [gzip(start), gzip(rest)].concat(),
        ];
        for (number, variant) in variants.iter().enumerate() {
            assert_eq!(found(variant), found(clean), "variant {number}");
        }
    }
}

#[test]
fn stray_and_cut_lines_are_left_out() {
    let long = "x".repeat(2 << 20);
    let cut = br#"10.0.0.1 - - [x] "GET /cut HTTP/1.1" 20"#;
    let log = [b"/logout\n\0\0\xff\n", long.as_bytes(), b"\n", LOG.as_bytes(), cut].concat();
    assert_eq!(found(log), (LOG_PAGES.into(), 8));

    let packed = gzip(b"/whole\n/cut-in-the-middle\n");
    assert_eq!(found(&packed[..packed.len() - 20]), ("/whole 1".into(), 1));
}

#[test]
fn popular_pages_are_found_among_more_paths_than_memory_holds() {
    let padding = "x".repeat(4000);
    let mut tally = Tally::default();
    for number in 0..20_000 {
        tally.add(Ok(format!("/{number}/{padding}")));
        if number >= 10_000 && number % 100 == 0 {
            tally.add(Ok("/late".into()));
        }
    }
    let recorded = tally.finish(100).unwrap();
    assert_eq!(recorded.pages.len(), 100);
    assert_eq!(recorded.pages[0], (PathAndQuery::from_static("/late"), 100));
    assert!(recorded.pages[99].0.as_str().starts_with("/98/"));
    assert_eq!(recorded.left_out, 20_000 - 99);
}

#[test]
fn a_file_without_pages_is_refused_with_the_cause_and_none_of_its_content() {
    let har = har();
    let refusals = [
        ("# private\n", "has no requests in it"),
        ("private words\n", "has no line that is a path"),
        ("PK\x03\x04\0private", "is not text"),
        ("[\n {\"uri\":\"/private\"}]", "is a JSON array"),
        ("POST /private\n", "(1 neither GET nor HEAD)"),
        (r#"- "GET /private HTTP/1.1" 302 0"#, "(1 not answered with 2xx or 304)"),
        (&har[..har.len() / 2], "is a HAR file that is cut short"),
        (r#"{"log":{"entries":"private"}}"#, "is not valid HAR at line 1"),
    ];
    for (text, cause) in refusals {
        let why = read(text.as_bytes(), 100).unwrap_err();
        assert!(why.contains(cause) && !why.contains("private"), "{why}");
    }
    assert!(pages(Path::new("no/such.log"), 100).unwrap_err().starts_with("no/such.log cannot be read: "));
}

#[test]
fn a_damaged_file_gives_paths_or_an_error() {
    let mut random = StdRng::seed_from_u64(1);
    let json = br#"{"request":{"method":"GET","uri":"/top"},"status":200}"#;
    let samples = [LOG.into(), har().into_bytes(), json.into(), gzip(b"GET http://a/b?c#d\n/e\n")];
    for sample in samples.iter().cycle().take(1000) {
        let mut bytes: Vec<u8> = sample.clone();
        for _ in 0..3 {
            let at = random.random_range(..bytes.len());
            bytes[at] = random.random();
        }
        let pages = read(&bytes[..], 100).map(|recorded| recorded.pages).unwrap_or_default();
        assert!(pages.iter().all(|(page, _)| page.as_str().starts_with('/')));
    }
}
